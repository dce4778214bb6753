/* Finds the call site of a range: the innermost frames outside the frameworks, and the user's own frame that
 * led to them. The report chooses among these. It runs no Python code, holds no reference and does not need
 * the GIL, so PyTorch's operators and Kokkos' kernels can ask too. */
#define Py_BUILD_CORE_MODULE
#include "base/base.h"
#include "calls.h"
#include "frames.h"
#include <limits.h>
#include <sched.h>
#include <stdio.h>

enum { CACHE_BITS = 11, DEPTH = 4, NAME_BYTES = 512 };

/* The origin of a code object, or the site of a stack. The key is a hash of either. */
typedef struct {
    uint64_t key;
    uint32_t value;
} cached;

static _Thread_local cached cache[1U << CACHE_BITS];

/* Which frames make a site. `text` is NULL where only their key is needed. */
typedef struct {
    char *text;
    uint64_t key;
    int count;
    bool has_own, is_mapped;
    int *walked; /* NULL, or counts the frames that were looked at */
} stack;

/* Callers multiply the sites. So once half of them are used, only the innermost frame and the user's are
 * kept.
 */
static bool is_crowded;

/* Finalization frees the state of daemon threads, which may be reading it without the GIL. */
static int detached_readers;
static bool is_exiting;

/* As os.fsencode does under UTF-8, but without the GIL. What does not fit is cut off. */
static void encode(PyObject *text, char *out, size_t size) {
    const char *end = out + size - 5;
    for (Py_ssize_t i = 0; i < PyUnicode_GET_LENGTH(text) && out < end; i++) {
        Py_UCS4 letter = PyUnicode_READ_CHAR(text, i);
        if (letter < 0x80 || (letter >= 0xDC80 && letter <= 0xDCFF)) {
            *out++ = (char)letter;
            continue;
        }
        unsigned trailing = 1U + (letter >= 0x800) + (letter >= 0x10000);
        *out++ = (char)(0xFF80U >> trailing | letter >> 6 * trailing);
        while (trailing--)
            *out++ = (char)(0x80U | (letter >> 6 * trailing & 0x3FU));
    }
    *out = '\0';
}

static inline uint64_t mix(uint64_t value) {
    return value * 0x9E3779B97F4A7C15U;
}

/* Code without a stamp gets a new key each time. */
static inline uint64_t key_of(const PyCodeObject *code, uint32_t maps) {
    static uint32_t unstamped;
    uint64_t stamp = nb_code_stamp(code);
    stamp = stamp ? stamp + maps : (uint64_t)__atomic_add_fetch(&unstamped, 1, __ATOMIC_RELAXED) << 32U;
    return mix((uintptr_t)code + stamp * 0xD6E8FEB86659FD93U);
}

static __attribute__((noinline)) nb_origin find_origin(const PyCodeObject *code) {
    char file[PATH_MAX];
    encode(code->co_filename, file, sizeof file);
    return nb_is_mapped(code) ? NB_MAPPED : nb_origin_of(file);
}

static void put_frame(char *text, const nb_frame *frame, nb_origin origin) {
    char file[PATH_MAX];
    char function[NAME_BYTES];
    encode(frame->code->co_filename, file, sizeof file);
#if PY_VERSION_HEX >= 0x030B0000
    encode(frame->code->co_qualname, function, sizeof function);
#else
    encode(frame->code->co_name, function, sizeof function);
#endif
    size_t length = strlen(text);
    int added =
        snprintf(text + length, NB_SITE_BYTES - length, "%s%s\x1f%s\x1f%u\x1f%s", length ? "\x1e" : "",
                 origin == NB_INSTALLED ? "installed" : "source", file, nb_frame_line(frame), function);
    if (length + (size_t)added >= NB_SITE_BYTES)
        text[length] = '\0';
}

/* True if a compiler's map has given the site, which then needs only the user's own line. */
static bool describe(char *text, nb_frame frame, nb_origin origin, bool is_mapped) {
    static const char backward[] = "compiled\037backward";
    if (origin == NB_MAPPED) {
        const char *mapped = nb_mapped_site(frame.code, nb_frame_line(&frame));
        (void)snprintf(text, NB_SITE_BYTES, "%s", mapped ? mapped : "");
        return mapped != NULL;
    }
    if (is_mapped &&
        strncmp(text, backward, strlen(backward)) == 0) /* the line that runs is that of backward() */
        return true;
    bool is_first_own = origin == NB_USER && !strstr(text, "source\x1f");
    if (is_first_own || !*text || !(is_mapped || NB_LOAD(is_crowded)))
        put_frame(text, &frame, origin);
    return is_mapped;
}

/* Past the depth, only the user's own frame is still wanted. */
NB_INLINE void add(stack *found, nb_frame frame, nb_origin origin, uint64_t code_key) {
    if (found->count >= DEPTH && (found->has_own || origin == NB_INSTALLED))
        return;
    found->count++;
    found->has_own |= origin == NB_USER;
    found->key = mix((found->key ^ code_key) + (uint32_t)frame.offset);
    if (found->text)
        found->is_mapped = describe(found->text, frame, origin, found->is_mapped);
}

NB_INLINE uint64_t walk(PyThreadState *thread, cached *table, stack found) {
    uint32_t maps = NB_LOAD(nb_map_count);
    nb_frame generated = {0}; /* it belongs to whoever runs it */
    for (nb_frame frame = {0}; !(found.count >= DEPTH && found.has_own) && nb_next_frame(thread, &frame);) {
        if (found.walked)
            ++*found.walked;
        uint64_t key = key_of(frame.code, maps);
        cached *entry = &table[key >> (64U - CACHE_BITS)];
        if (NB_UNLIKELY(entry->key != key))
            *entry = (cached){key, find_origin(frame.code)};
        nb_origin origin = entry->value;
        if (NB_UNLIKELY(origin == NB_GENERATED)) {
            generated = generated.code ? generated : frame;
            continue;
        }
        if (NB_UNLIKELY(generated.code) && origin == NB_USER)
            add(&found, generated, NB_USER, key_of(generated.code, maps));
        generated.code = NULL;
        if (origin != NB_SKIPPED && (origin != NB_MAPPED || !found.count))
            add(&found, frame, origin, key);
    }
    if (NB_UNLIKELY(generated.code)) /* python -c has no caller */
        add(&found, generated, NB_USER, key_of(generated.code, maps));
    return found.key;
}

static NB_COLD uint32_t make_site(PyThreadState *thread) {
    char *text = calloc(1, NB_SITE_BYTES);
    if (!text)
        return 0;
    walk(thread, cache, (stack){.text = text});
    uint32_t site = nvtxbridge_site(text);
    free(text);
    if (site > NB_SITES / 2)
        NB_STORE(is_crowded, true);
    return site;
}

uint32_t nb_site_in(PyThreadState *thread) {
    cached *table = cache;
    /* The compiler would otherwise look the address up again for each frame. */
    __asm__("" : "+r"(table)); // NOLINT(portability-no-assembler)
    uint64_t key = walk(thread, table, (stack){0});
    cached *entry = &table[key >> (64U - CACHE_BITS)];
    if (NB_UNLIKELY(entry->key != key))
        *entry = (cached){key, make_site(thread)};
    return entry->value;
}

#ifdef Py_GIL_DISABLED
uint32_t nb_site_of_caller(void) {
    return nb_site_in(nb_running_thread());
}

#else
enum { RECENT_BITS = 8, RECENT_FRAMES = 8 };

/* The last stack that had some innermost frame. Its frames can be compared side by side, whereas a walk must
 * wait for each frame before it can load the next. */
typedef struct {
    uint32_t site, maps;
    int count;     /* 0 if it has too many frames */
    bool is_whole; /* there were no more */
    nb_frame frames[RECENT_FRAMES];
    uint32_t stamps[RECENT_FRAMES];
} recent_stack;

static __attribute__((noinline)) uint32_t remember_stack(PyThreadState *thread, recent_stack *recent) {
    int count = 0;
    uint32_t site = nb_site_in(thread);
    walk(thread, cache, (stack){.walked = &count});
    nb_frame frame = {0};
    bool fits = count <= RECENT_FRAMES;
    for (int i = 0; fits && i < count && nb_next_frame(thread, &frame); i++) {
        recent->frames[i] = frame;
        recent->stamps[i] = nb_code_stamp(frame.code);
        fits = recent->stamps[i] != 0;
    }
    recent->site = site;
    recent->maps = nb_map_count;
    recent->count = fits ? count : 0;
    recent->is_whole = !nb_next_frame(thread, &frame);
    return site;
}

NB_INLINE bool is_same(nb_frame frame, const recent_stack *recent, int place) {
    const nb_frame *known = &recent->frames[place];
    return frame.position == known->position && frame.code == known->code && frame.offset == known->offset &&
           nb_code_stamp(frame.code) == recent->stamps[place];
}

/* Its position is NULL past the outermost. */
NB_INLINE nb_frame frame_outside(PyThreadState *thread, const void *position) {
    nb_frame frame = {.position = position};
    return nb_next_frame(thread, &frame) ? frame : (nb_frame){0};
}

uint32_t nb_site_of_caller(void) {
    static recent_stack stacks[1U << RECENT_BITS]; /* under the GIL */
    if (NB_UNLIKELY(nb_sampler_is_due))
        nb_start_sampler();
    PyThreadState *thread = nb_running_thread();
    const nb_frame top = frame_outside(thread, NULL);
    recent_stack *recent = &stacks[mix((uintptr_t)top.code + (uint32_t)top.offset) >> (64U - RECENT_BITS)];
    bool holds = recent->count && recent->maps == nb_map_count && is_same(top, recent, 0);
    /* Each remembered position has just been found on the stack, so it is safe to read. */
    for (int i = 1; holds && i < recent->count; i++)
        holds = is_same(frame_outside(thread, recent->frames[i - 1].position), recent, i);
    if (holds && recent->is_whole)
        holds = !frame_outside(thread, recent->frames[recent->count - 1].position).position;
    return NB_LIKELY(holds) ? recent->site : remember_stack(thread, recent);
}
#endif

uint32_t nb_read_frames(uint32_t (*read)(PyThreadState *thread)) {
    PyThreadState *thread = PyGILState_GetThisThreadState();
    if (!thread)
        return 0;
    if (thread == nb_running_thread())
        return read(thread);
    __atomic_add_fetch(&detached_readers, 1, __ATOMIC_SEQ_CST);
    uint32_t found = __atomic_load_n(&is_exiting, __ATOMIC_SEQ_CST) ? 0 : read(thread);
    __atomic_sub_fetch(&detached_readers, 1, __ATOMIC_RELEASE);
    return found;
}

static uint32_t find_site(void) {
    if (NB_LOAD(nb_sampler_is_due))
        nb_start_sampler();
    return nb_read_frames(nb_site_in);
}

static PyObject *stop_detached_readers(PyObject *module, PyObject *unused) {
    __atomic_store_n(&is_exiting, true, __ATOMIC_SEQ_CST);
    while (__atomic_load_n(&detached_readers, __ATOMIC_SEQ_CST) > 0)
        sched_yield();
    Py_RETURN_NONE;
}

static void reset_after_fork(void) {
    detached_readers = 0;
}

static void remove_finder(void) {
    nvtxbridge_set_site_finder(NULL);
}

bool nb_start_finding_sites(void) {
    static PyMethodDef definition = {"stop_detached_readers", stop_detached_readers, METH_NOARGS, NULL};
    PyObject *add = nb_import("atexit", "register");
    PyObject *added = add ? PyObject_CallFunction(add, "N", PyCFunction_New(&definition, NULL)) : NULL;
    Py_XDECREF(add);
    if (!added)
        return false;
    Py_DECREF(added);
    nb_find_folders();
    nb_watch_code_objects();
    if (pthread_atfork(NULL, NULL, reset_after_fork) == 0 && Py_AtExit(remove_finder) == 0)
        nvtxbridge_set_site_finder(find_site);
    return true;
}
