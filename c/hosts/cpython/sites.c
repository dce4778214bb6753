/* Finds the call site of a range: the innermost frames outside the frameworks, and the user's own frame that
 * led to them. The report chooses among these. It runs no Python code, holds no reference and does not need
 * the GIL, so PyTorch's operators and Kokkos' kernels can ask too. */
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

/* The frames that make a site, innermost first. The last place is kept for the user's own. */
typedef struct {
    nb_frame frames[DEPTH + 1];
    nb_origin origins[DEPTH + 1];
    int count;
    bool has_own;
    uint64_t key;
} stack;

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

static inline uint64_t mix(uint64_t key, uint64_t value) {
    key = (key ^ value) * 0x9E3779B97F4A7C15U;
    return key ^ key >> 32U;
}

/* Code without a stamp gets a new key each time. */
static inline uint64_t key_of(const PyCodeObject *code, uint32_t maps) {
    static uint32_t unstamped;
    uint64_t stamp = nb_code_stamp(code);
    stamp = stamp ? stamp + maps : (uint64_t)__atomic_add_fetch(&unstamped, 1, __ATOMIC_RELAXED) << 32U;
    return mix((uintptr_t)code * 0xD6E8FEB86659FD93U, stamp);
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

/* Callers multiply the sites. So once half of them are used, only the innermost frame and the user's are
 * kept.
 */
static __attribute__((noinline)) uint32_t find_site_of(const stack *found) {
    static bool is_crowded;
    char *text = calloc(1, NB_SITE_BYTES);
    if (!text)
        return 0;
    const nb_frame *first = found->frames;
    bool is_mapped = found->origins[0] == NB_MAPPED;
    const char *mapped = is_mapped ? nb_mapped_site(first->code, nb_frame_line(first)) : NULL;
    (void)snprintf(text, NB_SITE_BYTES, "%s", mapped ? mapped : "");
    for (int i = is_mapped; i < found->count; i++) {
        bool is_first_own = found->origins[i] != NB_INSTALLED && !strstr(text, "source\x1f");
        if (is_first_own || !*text || !(mapped || NB_LOAD(is_crowded)))
            put_frame(text, &found->frames[i], found->origins[i]);
    }
    uint32_t site = nvtxbridge_site(text);
    free(text);
    if (site > NB_SITES / 2)
        NB_STORE(is_crowded, true);
    return site;
}

static inline void add(stack *found, const nb_frame *frame, nb_origin origin, uint64_t code_key) {
    if (found->count >= DEPTH && (found->has_own || origin == NB_INSTALLED))
        return;
    found->has_own |= origin == NB_USER;
    found->frames[found->count] = *frame;
    found->origins[found->count++] = origin;
    found->key = mix(found->key + (uint32_t)frame->offset, code_key);
}

uint32_t nb_site_in(PyThreadState *thread) {
    cached *table = cache;
    uint32_t maps = NB_LOAD(nb_map_count);
    stack found;
    found.count = 0, found.has_own = false, found.key = 0;
    nb_frame generated = {0}; /* it belongs to whoever runs it */
    for (nb_frame frame = {0}; !(found.count >= DEPTH && found.has_own) && nb_next_frame(thread, &frame);) {
        uint64_t key = key_of(frame.code, maps);
        cached *entry = &table[key >> (64U - CACHE_BITS)];
        if (entry->key != key)
            *entry = (cached){key, find_origin(frame.code)};
        nb_origin origin = entry->value;
        if (origin == NB_GENERATED) {
            generated = generated.code ? generated : frame;
            continue;
        }
        if (origin == NB_USER && generated.code)
            add(&found, &generated, NB_USER, key_of(generated.code, maps));
        generated.code = NULL;
        if (origin != NB_SKIPPED && (origin != NB_MAPPED || !found.count))
            add(&found, &frame, origin, key);
    }
    if (generated.code) /* python -c has no caller */
        add(&found, &generated, NB_USER, key_of(generated.code, maps));
    if (!found.count)
        return 0;
    cached *entry = &table[found.key >> (64U - CACHE_BITS)];
    if (entry->key != found.key)
        *entry = (cached){found.key, find_site_of(&found)};
    return entry->value;
}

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
