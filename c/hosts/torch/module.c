/* nvtxbridge.connectors.torch._callbacks. Its functions are described in _callbacks.pyi. */
#include "hooks.h"
#include "torch.h"

static PyObject *text_or_none(const char *text) {
    return text ? PyUnicode_FromString(text) : Py_NewRef(Py_None);
}

static PyObject *find(PyObject *module, PyObject *path) {
    const char *bytes = PyBytes_AsString(path);
    nvtxbridge_start();
    nb_framework = nvtxbridge_framework("torch");
    return bytes ? text_or_none(nb_find_libtorch(bytes)) : NULL;
}

static PyObject *start_probe(PyObject *module, PyObject *number) {
    long long sequence_number = PyLong_AsLongLong(number);
    if (PyErr_Occurred())
        return NULL;
    nb_start_probe(sequence_number);
    Py_RETURN_NONE;
}

static PyObject *finish_probe(PyObject *module, PyObject *unused) {
    return text_or_none(nb_finish_probe());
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

static PyObject *wait_for_device(PyObject *module, PyObject *unused) {
    PyThreadState *state = PyEval_SaveThread();
    nb_wait_for_device(NULL);
    PyEval_RestoreThread(state);
    Py_RETURN_NONE;
}

static PyObject *count_captures(PyObject *module, PyObject *number) {
    int change = (int)PyLong_AsLong(number);
    if (PyErr_Occurred())
        return NULL;
    PyThreadState *state = PyEval_SaveThread();
    nb_count_captures(change);
    PyEval_RestoreThread(state);
    Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
    {"find", find, METH_O, NULL},
    {"start_probe", start_probe, METH_O, NULL},
    {"finish_probe", finish_probe, METH_NOARGS, NULL},
    {"connect", connect, METH_NOARGS, NULL},
    {"disconnect", disconnect, METH_NOARGS, NULL},
    {"define", define, METH_VARARGS, NULL},
    {"hook_modules", nb_hook_modules, METH_VARARGS, NULL},
    {"module_name", module_name, METH_O, NULL},
    {"enter_compilation", enter_compilation, METH_O, NULL},
    {"leave_compilation", leave_compilation, METH_O, NULL},
    {"wait_for_device", wait_for_device, METH_NOARGS, NULL},
    {"count_captures", count_captures, METH_O, NULL},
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
    } constants[] = {{"FUNCTIONS", NB_FUNCTIONS},
                     {"NODES", NB_NODES},
                     {"IGNORED", NB_IGNORED},
                     {"VIEW", NB_VIEW},
                     {"SCOPE", NB_SCOPE}};
    PyObject *module = PyModule_Create(&definition);
    for (size_t i = 0; module && i < sizeof constants / sizeof constants[0]; i++)
        if (PyModule_AddIntConstant(module, constants[i].name, constants[i].value) < 0)
            Py_CLEAR(module);
#ifdef Py_GIL_DISABLED
    if (module)
        PyUnstable_Module_SetGIL(module, Py_MOD_GIL_NOT_USED);
#endif
    return module;
}
