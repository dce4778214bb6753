#define Py_BUILD_CORE_MODULE
#include "frames.h"

#if PY_VERSION_HEX >= 0x030C0000
void nb_watch_code_objects(void) {
}

#else
uint32_t nb_code_deaths = 1;
static destructor original_dealloc;

static void count_death(PyObject *code) {
    __atomic_store_n(&nb_code_deaths, nb_code_deaths + 1, __ATOMIC_RELAXED);
    original_dealloc(code);
}

void nb_watch_code_objects(void) {
    if (!original_dealloc) {
        original_dealloc = PyCode_Type.tp_dealloc;
        PyCode_Type.tp_dealloc = count_death;
    }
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
