#define Py_BUILD_CORE_MODULE
#include "calls.h"
#include "frames.h"

/* (handle, depth, the same of the span around it or None). A new task inherits it from the one that made it.
 */
static PyObject *innermost_span;
static PyObject *greenlet_name, *parent_name;

/* The count goes up with each switch of greenlets, and with each step of a task. */
static bool has_switched(const PyThreadState *thread) {
    return thread->context_ver > 1;
}

uintptr_t nb_current_greenlet(void) {
    static PyObject *found;
    if (!has_switched(PyThreadState_Get()))
        return 0;
    PyObject *get_current = NB_LOAD(found);
    if (!get_current) {
        PyObject *module = PyDict_GetItem(PyImport_GetModuleDict(), greenlet_name);
        get_current = module ? PyObject_GetAttrString(module, "getcurrent") : NULL;
        NB_STORE(found, get_current);
    }
    PyObject *current = get_current ? PyObject_CallNoArgs(get_current) : NULL;
    PyObject *parent = current ? PyObject_GetAttr(current, parent_name) : NULL;
    uintptr_t id = parent && parent != Py_None ? (uintptr_t)current : 0;
    Py_XDECREF(current);
    Py_XDECREF(parent);
    PyErr_Clear();
    return id;
}

static bool is_called(const nb_frame *frame, const char *name) {
    return PyUnicode_GET_LENGTH(frame->code->co_name) == (Py_ssize_t)strlen(name) &&
           memcmp(PyUnicode_DATA(frame->code->co_name), name, strlen(name)) == 0;
}

static bool is_resumable(const nb_frame *frame) {
    return frame->code->co_flags & (CO_GENERATOR | CO_COROUTINE | CO_ASYNC_GENERATOR);
}

/* ExitStack and other context managers enter on behalf of their own caller. */
static bool is_delegate(const nb_frame *frame) {
    return !is_resumable(frame) && (is_called(frame, "__enter__") || is_called(frame, "enter_context"));
}

/* Steps outwards to the frame whose block it is, and tells whether that one can be suspended. */
static bool has_resumable_owner(PyThreadState *thread, nb_frame *frame) {
    while (nb_next_frame(thread, frame))
        if (!is_delegate(frame))
            return is_resumable(frame);
    return false;
}

bool nb_can_be_suspended(void) {
    return has_resumable_owner(PyThreadState_Get(), &(nb_frame){0}) || nb_current_greenlet();
}

static uint64_t field_of(PyObject *span, Py_ssize_t index) {
    return PyLong_AsUnsignedLongLong(PyTuple_GET_ITEM(span, index));
}

uint64_t nb_start_task_span(const char *label, nvtxbridge_style style) {
    PyObject *newest = NULL;
    PyContextVar_Get(innermost_span, Py_None, &newest);
    PyObject *outer = newest ? newest : Py_None;
    while (outer != Py_None && !nvtxbridge_is_span_open(field_of(outer, 0)))
        outer = PyTuple_GET_ITEM(outer, 2);
    uint32_t depth = outer == Py_None ? 1 : (uint32_t)field_of(outer, 1) + 1;
    uint64_t handle = nvtxbridge_start_task_span(label, style, depth);
    PyObject *span = handle ? Py_BuildValue("KIO", (unsigned long long)handle, depth, outer) : NULL;
    Py_XDECREF(span ? PyContextVar_Set(innermost_span, span) : NULL);
    Py_XDECREF(span);
    Py_XDECREF(newest);
    PyErr_Clear();
    return handle;
}

enum { PLAIN_BLOCK, MAY_BE_IN_GREENLET, RESUMABLE_BLOCK };

/* The innermost frames are the framework's: its __enter__, and perhaps the __call__ of an operator. */
static uint32_t classify_block(PyThreadState *thread) {
    nb_frame frame = {0};
    while (nb_next_frame(thread, &frame) && is_called(&frame, "__call__")) {
    }
    if (!frame.code || !is_called(&frame, "__enter__"))
        return PLAIN_BLOCK;
    /* Frameworks put these blocks into many a @contextmanager, whose generator is only a delegate. */
    while (has_resumable_owner(thread, &frame))
        if (!nb_next_frame(thread, &frame) || !is_called(&frame, "__enter__"))
            return RESUMABLE_BLOCK;
    return has_switched(thread) ? MAY_BE_IN_GREENLET : PLAIN_BLOCK;
}

/* Taking the GIL is safe here: the thread has only just given it up, for this very call. */
static bool start_block(const char *label, nvtxbridge_style style, uint64_t *span) {
    uint32_t sort = nb_read_frames(classify_block);
    if (sort == PLAIN_BLOCK)
        return false;
    PyGILState_STATE state = PyGILState_Ensure();
    bool is_span = sort == RESUMABLE_BLOCK || nb_current_greenlet();
    *span = is_span ? nb_start_task_span(label, style) : 0;
    PyGILState_Release(state);
    return is_span;
}

bool nb_start_tasks(PyObject *module) {
    static const nb_task_calls calls = {nb_current_greenlet, nb_start_task_span, start_block};
    innermost_span = PyContextVar_New("nvtxbridge", NULL);
    greenlet_name = PyUnicode_InternFromString("greenlet");
    parent_name = PyUnicode_InternFromString("parent");
    PyObject *capsule = PyCapsule_New((void *)&calls, NB_TASKS_CAPSULE, NULL);
    bool is_added = innermost_span && greenlet_name && parent_name &&
                    PyModule_AddObjectRef(module, "tasks", capsule) == 0;
    Py_XDECREF(capsule);
    return is_added;
}
