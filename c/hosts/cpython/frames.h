/* The calling thread's Python frames, read from the interpreter's own structures. Its public functions need
 * the GIL and allocate frame objects. A thread's frames, and their code, cannot change while it runs C.
 * Define Py_BUILD_CORE_MODULE before any include. */
#ifndef NB_FRAMES_H
#define NB_FRAMES_H
#include <Python.h>
#include <stdbool.h>

typedef struct {
    const void *position;
    const PyCodeObject *code;
    int offset; /* of the running instruction, in bytes */
} nb_frame;

/* nb_next_frame steps from a zeroed frame to the innermost one, and from there outwards. It gives false after
 * the outermost. */
#if PY_VERSION_HEX >= 0x03100000
/* A layout that this file does not know yet. The public functions serve a thread that holds the GIL. */
static inline bool nb_next_frame(PyThreadState *thread, nb_frame *frame) {
    if (thread != PyThreadState_GetUnchecked())
        return false;
    PyFrameObject *last = (PyFrameObject *)frame->position;
    PyFrameObject *next = last ? PyFrame_GetBack(last) : PyThreadState_GetFrame(thread);
    if (!next)
        return false;
    PyCodeObject *code = PyFrame_GetCode(next);
    *frame = (nb_frame){next, code, PyFrame_GetLasti(next)};
    Py_DECREF(code); /* the running frame keeps both alive */
    Py_DECREF(next);
    return true;
}

#elif PY_VERSION_HEX >= 0x030B0000
#if PY_VERSION_HEX >= 0x030E0000
#include <internal/pycore_interpframe.h>
#else
#include <internal/pycore_frame.h>
#endif

static inline bool nb_next_frame(PyThreadState *thread, nb_frame *frame) {
    const _PyInterpreterFrame *last = frame->position;
#if PY_VERSION_HEX >= 0x030D0000
    _PyInterpreterFrame *next = last ? last->previous : thread->current_frame;
#else
    _PyInterpreterFrame *next = last ? last->previous : thread->cframe->current_frame;
#endif
    while (next && _PyFrame_IsIncomplete(next))
        next = next->previous;
    if (!next)
        return false;
#if PY_VERSION_HEX >= 0x030D0000
    PyCodeObject *code = _PyFrame_GetCode(next);
#else
    PyCodeObject *code = next->f_code;
#endif
    *frame = (nb_frame){next, code, _PyInterpreterFrame_LASTI(next) * (int)sizeof(_Py_CODEUNIT)};
    return true;
}

#else
#include <frameobject.h>

static inline bool nb_next_frame(PyThreadState *thread, nb_frame *frame) {
    const PyFrameObject *last = frame->position;
    const PyFrameObject *next = last ? last->f_back : thread->frame;
    if (next)
        *frame = (nb_frame){next, next->f_code, next->f_lasti * (int)sizeof(_Py_CODEUNIT)};
    return next != NULL;
}
#endif

uint32_t nb_frame_line(const nb_frame *frame);

/* Code has no version before 3.12, so there the stamp is the number of code objects that have died. */
extern uint32_t nb_code_deaths;
void nb_watch_code_objects(void);

/* A later code object at the same address has another stamp, unless the stamp is 0. Watch first. */
static inline uint32_t nb_code_stamp(const PyCodeObject *code) {
#if PY_VERSION_HEX >= 0x030C0000
    return code->co_version;
#else
    return __atomic_load_n(&nb_code_deaths, __ATOMIC_RELAXED);
#endif
}

#endif
