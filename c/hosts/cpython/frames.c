/* The calling thread's Python frames, read from the interpreter's own structures. Its public functions need
 * the GIL and allocate frame objects. A thread's frames, and their code, cannot change while it runs C. */
#define Py_BUILD_CORE_MODULE
#include "frames.h"

#if PY_VERSION_HEX >= 0x030F0000
/* A layout that this file does not know yet: ranges have no Python site. */
bool nb_next_frame(PyThreadState *thread, nb_frame *frame) {
    return false;
}

#elif PY_VERSION_HEX >= 0x030B0000
#if PY_VERSION_HEX >= 0x030E0000
#include <internal/pycore_interpframe.h>
#else
#include <internal/pycore_frame.h>
#endif

bool nb_next_frame(PyThreadState *thread, nb_frame *frame) {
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

bool nb_next_frame(PyThreadState *thread, nb_frame *frame) {
    const PyFrameObject *last = frame->position;
    const PyFrameObject *next = last ? last->f_back : thread->frame;
    if (next)
        *frame = (nb_frame){next, next->f_code, next->f_lasti * (int)sizeof(_Py_CODEUNIT)};
    return next != NULL;
}
#endif

#if PY_VERSION_HEX >= 0x030C0000
void nb_watch_code_objects(void) {
}

uint32_t nb_code_stamp(const PyCodeObject *code) {
    return code->co_version;
}

#else
/* Code has no version before 3.12, so the stamp is the number of code objects that have died. */
static uint32_t deaths = 1;
static destructor original_dealloc;

static void count_death(PyObject *code) {
    __atomic_store_n(&deaths, deaths + 1, __ATOMIC_RELAXED);
    original_dealloc(code);
}

void nb_watch_code_objects(void) {
    if (!original_dealloc) {
        original_dealloc = PyCode_Type.tp_dealloc;
        PyCode_Type.tp_dealloc = count_death;
    }
}

uint32_t nb_code_stamp(const PyCodeObject *code) {
    return __atomic_load_n(&deaths, __ATOMIC_RELAXED);
}
#endif

/* The search goes on from the last one in the same code. Starting anew, as PyCode_Addr2Line does, would take
 * quadratic time in a long generated function. */
uint32_t nb_frame_line(const nb_frame *frame) {
    static _Thread_local struct {
        const PyCodeObject *code;
        uint32_t stamp;
        PyCodeAddressRange range;
    } last;
    const PyCodeObject *code = frame->code;
    uint32_t stamp = nb_code_stamp(code);
    if (last.code != code || last.stamp != stamp || !stamp) {
        const char *table = PyBytes_AS_STRING(code->co_linetable);
        const char *end = table + PyBytes_GET_SIZE(code->co_linetable);
        last.range = (PyCodeAddressRange){-1, 0, -1, {code->co_firstlineno, (void *)table, (void *)end}};
        last.code = code;
        last.stamp = stamp;
    }
    int line = frame->offset < 0 ? -1 : _PyCode_CheckLineNumber(frame->offset, &last.range);
    return (uint32_t)(line > 0 ? line : code->co_firstlineno);
}
