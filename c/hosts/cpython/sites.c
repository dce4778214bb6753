/* Finds the call site of a range: the innermost frame of the user's code or, if there is none, of an
 * installed package that is no framework. It runs no Python code, holds no reference and does not need the
 * GIL, so PyTorch's operators and Kokkos' kernels can ask too. */
#include "calls.h"
#include "frames.h"
#include <limits.h>
#include <sched.h>

enum { CACHE_BITS = 10, WHOLE_CODE = INT_MIN, NAME_BYTES = 512 };

/* The site of an instruction or, for the offset WHOLE_CODE, the origin of the code. */
typedef struct {
    const PyCodeObject *code; /* only compared */
    uint32_t stamp;
    int offset;
    uint32_t value;
} cached;

static _Thread_local cached cache[1U << CACHE_BITS];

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

static __attribute__((noinline)) uint32_t compute(const nb_frame *frame, int offset) {
    char file[PATH_MAX];
    char function[NAME_BYTES];
    encode(frame->code->co_filename, file, sizeof file);
    if (offset == WHOLE_CODE)
        return nb_origin_of(file);
#if PY_VERSION_HEX >= 0x030B0000
    encode(frame->code->co_qualname, function, sizeof function);
#else
    encode(frame->code->co_name, function, sizeof function);
#endif
    return nvtxbridge_site(file, nb_frame_line(frame), function);
}

static inline uint32_t look_up(cached *table, const nb_frame *frame, int offset) {
    uint32_t stamp = nb_code_stamp(frame->code);
    uint64_t key = (uintptr_t)frame->code ^ (uint64_t)(uint32_t)offset << 32U;
    cached *entry = &table[key * 0x9E3779B97F4A7C15U >> (64U - CACHE_BITS)];
    if (entry->code != frame->code || entry->stamp != stamp || entry->offset != offset || !stamp)
        *entry = (cached){frame->code, stamp, offset, compute(frame, offset)};
    return entry->value;
}

uint32_t nb_site_in(PyThreadState *thread) {
    cached *table = cache;
    nb_frame installed = {0};
    nb_frame generated = {0}; /* it belongs to whoever runs it */
    for (nb_frame frame = {0}; nb_next_frame(thread, &frame);) {
        nb_origin origin = look_up(table, &frame, WHOLE_CODE);
        if (origin == NB_USER)
            return generated.code ? look_up(table, &generated, generated.offset)
                                  : look_up(table, &frame, frame.offset);
        if (origin == NB_INSTALLED && !installed.code)
            installed = frame;
        if (origin != NB_GENERATED)
            generated.code = NULL;
        else if (!generated.code)
            generated = frame;
    }
    const nb_frame *chosen = generated.code ? &generated : &installed; /* python -c has no caller */
    return chosen->code ? look_up(table, chosen, chosen->offset) : 0;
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
