/* nvtxbridge.connectors.torch._callbacks. Its functions are described in _callbacks.pyi. */
#include "hooks.h"
#include "shapes.h"
#include "torch.h"

const nb_task_calls *nb_tasks;

static PyObject *text_or_none(const char *text) {
    return text ? PyUnicode_FromString(text) : Py_NewRef(Py_None);
}

static PyObject *find(PyObject *module, PyObject *path) {
    const char *bytes = PyBytes_AsString(path);
    nvtxbridge_start();
    nb_framework = nvtxbridge_framework("torch");
    nb_compiled_framework = nvtxbridge_framework("torch.compile");
    return bytes ? text_or_none(nb_find_libtorch(bytes)) : NULL;
}

static PyObject *start_probe(PyObject *module, PyObject *number) {
    long long sequence_number = PyLong_AsLongLong(number);
    if (PyErr_Occurred())
        return NULL;
    nb_start_probe(sequence_number);
    Py_RETURN_NONE;
}

/* The Python object of one of PyTorch's own nodes begins with a pointer to that node. */
static PyObject *finish_probe(PyObject *module, PyObject *node) {
    bool is_own = !PyType_HasFeature(Py_TYPE(node), Py_TPFLAGS_HEAPTYPE) && node != Py_None &&
                  Py_TYPE(node)->tp_basicsize > (Py_ssize_t)sizeof *node;
    return text_or_none(nb_finish_probe(is_own ? *(const void **)(node + 1) : NULL));
}

static bool give_models(void) {
    PyObject *table = PyImport_ImportModule("nvtxbridge._operators");
    PyObject *models = table ? PyObject_GetAttrString(table, "MODELS") : NULL;
    PyObject *name = NULL;
    PyObject *model = NULL;
    for (Py_ssize_t place = 0; models && PyDict_Next(models, &place, &name, &model);) {
        char key[128];
        (void)snprintf(key, sizeof key, "aten::%s", PyUnicode_AsUTF8(name));
        nb_give_model(key, (unsigned)PyLong_AsUnsignedLongMask(model));
    }
    Py_XDECREF(table);
    Py_XDECREF(models);
    return models != NULL;
}

static PyObject *probe_tensor(PyObject *module, PyObject *arguments) {
    PyObject *address = NULL;
    unsigned long long own_keys = 0;
    unsigned long long plain_keys = 0;
    if (!PyArg_ParseTuple(arguments, "O!KK", &PyLong_Type, &address, &own_keys, &plain_keys) ||
        !give_models())
        return NULL;
    return PyBool_FromLong(nb_probe_tensor(PyLong_AsVoidPtr(address), own_keys, plain_keys));
}

static PyObject *connect(PyObject *module, PyObject *unused) {
    nb_connect(true);
    Py_RETURN_NONE;
}

static PyObject *disconnect(PyObject *module, PyObject *unused) {
    nb_connect(false);
    nb_remove_hooks();
    Py_RETURN_NONE;
}

static PyObject *define(PyObject *module, PyObject *arguments) {
    int space = 0;
    int role = 0;
    const char *key = NULL;
    const char *label = NULL;
    if (!PyArg_ParseTuple(arguments, "iyiy", &space, &key, &role, &label))
        return NULL;
    nb_define_name((nb_namespace)space, key, (nb_role)role, label);
    Py_RETURN_NONE;
}

static PyObject *module_name(PyObject *module, PyObject *path) {
    const char *bytes = PyBytes_AsString(path);
    return bytes ? PyLong_FromVoidPtr((void *)nb_name_of(NB_MODULES, bytes, NULL)) : NULL;
}

static PyObject *enter_compilation(PyObject *module, PyObject *label) {
    const char *bytes = PyBytes_AsString(label);
    if (!bytes)
        return NULL;
    nb_enter_compilation(label, bytes);
    Py_RETURN_NONE;
}

static PyObject *leave_compilation(PyObject *module, PyObject *label) {
    nb_leave(label);
    Py_RETURN_NONE;
}

static PyObject *set_checkpoint(PyObject *module, PyObject *number) {
    uint32_t checkpoint = (uint32_t)PyLong_AsUnsignedLongMask(number);
    return PyErr_Occurred() ? NULL : PyLong_FromUnsignedLong(nb_set_checkpoint(checkpoint));
}

static PyObject *recomputation_scope(PyObject *module, PyObject *unused) {
    return PyLong_FromVoidPtr(nb_is_marking() && !nb_is_compiling() ? (void *)nb_recomputation_scope()
                                                                    : NULL);
}

typedef struct {
    PyObject *const *arguments; /* the function is the first */
    Py_ssize_t count;
    PyObject *result;
} python_call;

static void make_call(void *context) {
    python_call *call = context;
    call->result =
        PyObject_Vectorcall(call->arguments[0], call->arguments + 1, (size_t)call->count - 1, NULL);
}

static PyObject *recompute(PyObject *module, PyObject *const *arguments, Py_ssize_t count) {
    if (count < 3)
        return PyErr_Format(PyExc_TypeError, "recompute() takes a scope, a checkpoint and a function");
    const nb_scope *scope = PyLong_AsVoidPtr(arguments[0]);
    uint32_t checkpoint = (uint32_t)PyLong_AsUnsignedLongMask(arguments[1]);
    python_call call = {arguments + 2, count - 2, NULL};
    if (PyErr_Occurred())
        return NULL;
    if (scope && nb_is_marking() && !nb_is_compiling())
        nb_recompute(scope, checkpoint, make_call, &call);
    else
        make_call(&call);
    return call.result;
}

static PyObject *wait_for_device(PyObject *module, PyObject *unused) {
    PyThreadState *state = PyEval_SaveThread();
    nb_wait_for_devices(0);
    PyEval_RestoreThread(state);
    Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
    {"find", find, METH_O, NULL},
    {"start_probe", start_probe, METH_O, NULL},
    {"finish_probe", finish_probe, METH_O, NULL},
    {"probe_tensor", probe_tensor, METH_VARARGS, NULL},
    {"connect", connect, METH_NOARGS, NULL},
    {"disconnect", disconnect, METH_NOARGS, NULL},
    {"define", define, METH_VARARGS, NULL},
    {"hook_modules", nb_hook_modules, METH_VARARGS, NULL},
    {"module_name", module_name, METH_O, NULL},
    {"enter_compilation", enter_compilation, METH_O, NULL},
    {"leave_compilation", leave_compilation, METH_O, NULL},
    {"set_checkpoint", set_checkpoint, METH_O, NULL},
    {"recomputation_scope", recomputation_scope, METH_NOARGS, NULL},
    {"recompute", (PyCFunction)(void (*)(void))recompute, METH_FASTCALL, NULL},
    {"wait_for_device", wait_for_device, METH_NOARGS, NULL},
    {"sample_memory", nb_sample_memory, METH_O, NULL},
    {0},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "nvtxbridge.connectors.torch._callbacks",
                                 .m_size = -1, .m_methods = functions};

PyMODINIT_FUNC PyInit__callbacks(void); // NOLINT(bugprone-reserved-identifier)

PyMODINIT_FUNC PyInit__callbacks(void) { // NOLINT(bugprone-reserved-identifier)
    static const struct {
        const char *name;
        int value;
    } constants[] = {{"FUNCTIONS", NB_FUNCTIONS}, {"NODES", NB_NODES}, {"IGNORED", NB_IGNORED},
                     {"VIEW", NB_VIEW},           {"FENCE", NB_FENCE}, {"SCOPE", NB_SCOPE}};
    nb_tasks = PyCapsule_Import(NB_TASKS_CAPSULE, 0);
    PyObject *module = nb_tasks ? PyModule_Create(&definition) : NULL;
    for (size_t i = 0; module && i < sizeof constants / sizeof constants[0]; i++)
        if (PyModule_AddIntConstant(module, constants[i].name, constants[i].value) < 0)
            Py_CLEAR(module);
#ifdef Py_GIL_DISABLED
    if (module)
        PyUnstable_Module_SetGIL(module, Py_MOD_GIL_NOT_USED);
#endif
    return module;
}
