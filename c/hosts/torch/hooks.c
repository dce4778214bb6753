/* Module's methods stay the very objects that they were, and only their vectorcall pointers change. So
 * Dynamo, torch.fx, TorchScript and pickle, which all look at the objects, see nothing. */
#include "hooks.h"
#include "torch.h"
#include <time.h>

typedef struct {
    PyFunctionObject *function;
    vectorcallfunc original;
} hook;

static hook call_hook, getattr_hook;
/* These are kept after the hooks are removed, for calls in flight. See hook_modules in _callbacks.pyi. */
static PyObject *module_type, *known_modules, *name_module, *adopt_children, *set_eval_frame;
static PyObject *forward_hooks; /* the attribute's name */
static PyObject *sample_function;

static _Thread_local void *running_module;        /* only an id: it may be gone */
static _Thread_local const nb_name *running_name; /* of the innermost module that has a region */
static _Thread_local bool is_in_helper;

/* Calls one of the connector's Python functions, and keeps Dynamo from compiling it. */
static PyObject *call_helper(PyObject *function, PyObject *first, PyObject *second) {
    PyObject *dynamo = PyObject_CallOneArg(set_eval_frame, Py_None);
    if (!dynamo)
        return NULL;
    is_in_helper = true;
    Py_INCREF(function);
    PyObject *result = PyObject_CallFunctionObjArgs(function, first, second, NULL);
    Py_DECREF(function);
    is_in_helper = false;
    PyObject *error[3];
    PyErr_Fetch(&error[0], &error[1], &error[2]);
    Py_XDECREF(PyObject_CallOneArg(set_eval_frame, dynamo));
    Py_DECREF(dynamo);
    PyErr_Restore(error[0], error[1], error[2]);
    return result;
}

/* A new reference to the module's entry, or NULL. */
static PyObject *entry_of(PyObject *module) {
    PyObject *id = PyLong_FromVoidPtr(module);
    PyObject *entry = id ? PyObject_GetItem(known_modules, id) : NULL;
    Py_XDECREF(id);
    if (!entry)
        PyErr_Clear();
    return entry;
}

/* A new reference to the number that module_name() gave, or to 0 or None for no region. NULL with an
 * exception. */
static PyObject *name_of(PyObject *module) {
    PyObject *entry = entry_of(module);
    PyObject *name =
        entry && PyTuple_GET_ITEM(entry, 0) != Py_None ? Py_NewRef(PyTuple_GET_ITEM(entry, 0)) : NULL;
    Py_XDECREF(entry);
    if (name)
        return name;
    PyObject *caller = PyLong_FromVoidPtr(running_module);
    name = caller ? call_helper(name_module, module, caller) : NULL;
    Py_XDECREF(caller);
    return name;
}

static bool is_module(PyObject *object) {
    return PyObject_TypeCheck(object, (PyTypeObject *)module_type);
}

static bool is_watched(void) {
    return !is_in_helper && !nb_is_compiling();
}

static bool is_wanted(void) {
    return running_module ? nb_wants_inner_modules() : nb_is_marking();
}

/* They may put hooks on the module's output, as FSDP2's do. */
static bool has_forward_hooks(PyObject *module) {
    PyObject *hooks = PyObject_GenericGetAttr(module, forward_hooks);
    bool has_any = hooks && PyDict_Check(hooks) && PyDict_GET_SIZE(hooks) > 0;
    if (!hooks)
        PyErr_Clear();
    Py_XDECREF(hooks);
    return has_any;
}

static PyObject *call_module(PyObject *function, PyObject *const *arguments, size_t flags,
                             PyObject *keywords) {
    if (!is_wanted() || PyVectorcall_NARGS(flags) == 0 || !is_module(arguments[0]) || !is_watched())
        return call_hook.original(function, arguments, flags, keywords);
    PyObject *number = name_of(arguments[0]);
    if (!number)
        return NULL; /* as from Ctrl-C */
    nb_module_call call = {number == Py_None ? NULL : PyLong_AsVoidPtr(number), nb_tasks->greenlet(), 0};
    Py_DECREF(number);
    void *caller = running_module;
    const nb_name *outer_name = running_name;
    if (call.name == outer_name && caller != arguments[0]) /* a compiled wrapper has opened its region */
        call.name = NULL;
    running_module = arguments[0];
    running_name = call.name ? call.name : outer_name;
    uint64_t first_node = nb_libtorch.next_sequence_number();
    nb_enter_module(&call);
    PyObject *result = call_hook.original(function, arguments, flags, keywords);
    bool has_made_nodes = result && nb_libtorch.next_sequence_number() != first_node;
    nb_leave_module(&call, has_made_nodes && has_forward_hooks(arguments[0]));
    running_module = caller;
    running_name = outer_name;
    return result;
}

/* A model need not be called itself, as in model.encoder(x). Then this is the only sight of it. */
static PyObject *get_child(PyObject *function, PyObject *const *arguments, size_t flags, PyObject *keywords) {
    PyObject *child = getattr_hook.original(function, arguments, flags, keywords);
    if (!child || !is_wanted() || PyVectorcall_NARGS(flags) != 2 || !is_module(child) || !is_watched())
        return child;
    PyObject *known = entry_of(child);
    known = known ? known : call_helper(adopt_children, arguments[0], arguments[1]);
    if (!known)
        Py_CLEAR(child);
    Py_XDECREF(known);
    return child;
}

static void set_vectorcall(PyFunctionObject *function, vectorcallfunc vectorcall) {
#if PY_VERSION_HEX >= 0x030C0000
    PyFunction_SetVectorcall(function, vectorcall);
#else
    function->vectorcall = vectorcall;
#endif
}

static void add_hook(hook *added, PyObject *function, vectorcallfunc vectorcall) {
    if (added->function) /* another hook lies on top of ours, so ours was never removed */
        return;
    *added = (hook){(PyFunctionObject *)Py_NewRef(function), ((PyFunctionObject *)function)->vectorcall};
    set_vectorcall(added->function, vectorcall);
}

static void remove_hook(hook *removed, vectorcallfunc vectorcall) {
    if (removed->function && removed->function->vectorcall == vectorcall) {
        set_vectorcall(removed->function, removed->original);
        Py_CLEAR(removed->function);
    }
}

PyObject *nb_hook_modules(PyObject *module, PyObject *arguments) {
    PyObject **kept[] = {&module_type, &known_modules, &name_module, &adopt_children, &set_eval_frame};
    PyObject *given[5];
    PyObject *call = NULL;
    PyObject *getattr = NULL;
    if (!PyArg_ParseTuple(arguments, "O!O!O!O!OOO", &PyType_Type, &given[0], &PyFunction_Type, &call,
                          &PyFunction_Type, &getattr, &PyDict_Type, &given[1], &given[2], &given[3],
                          &given[4]))
        return NULL;
    if (!forward_hooks && !(forward_hooks = PyUnicode_InternFromString("_forward_hooks")))
        return NULL;
    for (size_t i = 0; i < sizeof kept / sizeof kept[0]; i++)
        Py_XSETREF(*kept[i], Py_NewRef(given[i]));
    add_hook(&call_hook, call, call_module);
    add_hook(&getattr_hook, getattr, get_child);
    Py_RETURN_NONE;
}

/* The allocator has no hook that is free to use, and only Python can read its statistics. So an operator asks
 * for a pending call, which the main thread makes as soon as it runs Python again. */
static atomic_bool is_sample_pending;

static int take_sample(void *unused) {
    is_sample_pending = false;
    if (!sample_function || is_in_helper)
        return 0;
    PyObject *result = call_helper(sample_function, NULL, NULL);
    Py_XDECREF(result);
    return result ? 0 : -1;
}

/* A sample costs as much as several launches. They come in bursts of up to 200, and then one each
 * millisecond. */
static void request_sample(void) {
    static _Atomic int64_t due_us;
    enum { INTERVAL_US = 1000, BURST_US = 200 * INTERVAL_US };
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    int64_t now_us = now.tv_sec * 1000000 + now.tv_nsec / 1000;
    if (due_us > now_us || atomic_exchange(&is_sample_pending, true))
        return;
    due_us = (due_us > now_us - BURST_US ? due_us : now_us - BURST_US) + INTERVAL_US;
    if (Py_AddPendingCall(take_sample, NULL) < 0)
        is_sample_pending = false;
}

PyObject *nb_sample_memory(PyObject *module, PyObject *function) {
    nb_after_operator = function == Py_None ? NULL : request_sample;
    Py_XSETREF(sample_function, function == Py_None ? NULL : Py_NewRef(function));
    Py_RETURN_NONE;
}

void nb_remove_hooks(void) {
    remove_hook(&call_hook, call_module);
    remove_hook(&getattr_hook, get_child);
}
