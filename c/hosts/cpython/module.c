#include "calls.h"

const int *nb_listening;
static PyObject *rename_function;
#ifdef Py_GIL_DISABLED
pthread_mutex_t nb_tables_mutex = PTHREAD_MUTEX_INITIALIZER;
#endif

void nb_start_once(void) {
    static bool started;
    if (!NB_LOAD(started)) {
        nvtxbridge_start();
        NB_STORE(started, true);
    }
}

const char *nb_utf8(PyObject **text) {
    const char *utf8 = PyUnicode_AsUTF8(*text);
    if (utf8)
        return utf8;
    PyErr_Clear();
    PyObject *bytes = PyUnicode_AsEncodedString(*text, "utf-8", "backslashreplace");
    PyObject *escaped = bytes ? PyUnicode_FromEncodedObject(bytes, "utf-8", NULL) : NULL;
    Py_XDECREF(bytes);
    if (escaped) {
        Py_SETREF(*text, escaped);
        utf8 = PyUnicode_AsUTF8(escaped);
    }
    PyErr_Clear();
    return utf8;
}

PyObject *nb_import(const char *module_name, const char *name) {
    PyObject *module = PyImport_ImportModule(module_name);
    PyObject *member = module ? PyObject_GetAttrString(module, name) : NULL;
    Py_XDECREF(module);
    return member;
}

static bool read_event(PyObject *const *arguments, Py_ssize_t count, nvtxbridge_style *style) {
    if (count != 4 || !PyUnicode_Check(arguments[0])) {
        PyErr_Format(PyExc_TypeError, "a label must be a str");
        return false;
    }
    *style =
        (nvtxbridge_style){(uint16_t)PyLong_AsLong(arguments[1]), (uint16_t)PyLong_AsLong(arguments[2]), 0};
    if (!PyErr_Occurred() &&
        (!nvtxbridge_kind_name(style->kind) || !nvtxbridge_framework_name(style->framework)))
        PyErr_Format(PyExc_ValueError, "no such kind or framework");
    return !PyErr_Occurred();
}

static void call_wait(void *wait) {
    Py_XDECREF(nb_call_wait(wait, NULL));
}

static PyObject *wait_unmarked(PyObject *module, PyObject *wait) {
    return nb_call_wait(wait, NULL);
}

/* begin(label, kind, framework, wait) -> handle. Unlike cffi it keeps the GIL, so the rename hook can run. */
static PyObject *begin(PyObject *module, PyObject *const *arguments, Py_ssize_t count) {
    nvtxbridge_style style;
    if (!read_event(arguments, count, &style))
        return NULL;
    nb_start_once();
    PyObject *text = Py_NewRef(arguments[0]);
    uint64_t handle = 0;
    if (style.kind == NVTXBRIDGE_MARK)
        nvtxbridge_mark(nb_utf8(&text), style);
    else if (style.kind == NVTXBRIDGE_SECTION)
        handle = nvtxbridge_start_span(nb_utf8(&text), style);
    else
        handle =
            nvtxbridge_begin(nb_utf8(&text), style, arguments[3] == Py_None ? NULL : call_wait, arguments[3]);
    Py_DECREF(text);
    if (PyErr_Occurred()) {
        nvtxbridge_end(handle);
        return NULL;
    }
    return PyLong_FromUnsignedLongLong(handle);
}

static PyObject *note_work(PyObject *module, PyObject *arguments) {
    PyObject *text = NULL;
    int is_span = 0;
    if (!PyArg_ParseTuple(arguments, "Up", &text, &is_span))
        return NULL;
    nb_note_work(text, is_span);
    Py_RETURN_NONE;
}

static PyObject *end(PyObject *module, PyObject *number) {
    uint64_t handle = PyLong_AsUnsignedLongLong(number);
    if (PyErr_Occurred())
        return NULL;
    nvtxbridge_end(handle);
    Py_RETURN_NONE;
}

/* set_attribute(type, name[, value]): sets or deletes, also on an immutable type. type.__setattr__ does the
 * work, since it also updates the slots, the subclasses and the interpreter's caches. */
static PyObject *set_attribute(PyObject *module, PyObject *arguments) {
    PyTypeObject *type = NULL;
    PyObject *name = NULL;
    PyObject *value = NULL;
    if (!PyArg_ParseTuple(arguments, "O!U|O", &PyType_Type, &type, &name, &value))
        return NULL;
    /* The interpreter calls its own types directly, and from 3.12 on keeps their attributes elsewhere. */
    if (!type->tp_dict || (!(type->tp_flags & Py_TPFLAGS_HEAPTYPE) && !strchr(type->tp_name, '.')))
        return PyErr_Format(PyExc_TypeError, "cannot wrap the interpreter's own type %s", type->tp_name);
    unsigned long immutable = type->tp_flags & Py_TPFLAGS_IMMUTABLETYPE;
    type->tp_flags &= ~immutable;
    int status = PyType_Type.tp_setattro((PyObject *)type, name, value);
    type->tp_flags |= immutable;
    return status < 0 ? NULL : Py_NewRef(Py_None);
}

/* use_vectorcall(type, on) -> whether it was on. A vectorcall bypasses __call__. */
static PyObject *use_vectorcall(PyObject *module, PyObject *arguments) {
    PyTypeObject *type = NULL;
    int on = 0;
    if (!PyArg_ParseTuple(arguments, "O!p", &PyType_Type, &type, &on))
        return NULL;
    bool was_on = type->tp_flags & Py_TPFLAGS_HAVE_VECTORCALL;
    if (on && type->tp_vectorcall_offset > 0)
        type->tp_flags |= Py_TPFLAGS_HAVE_VECTORCALL;
    else
        type->tp_flags &= ~Py_TPFLAGS_HAVE_VECTORCALL;
    return PyBool_FromLong(was_on);
}

static PyObject *decode(const char *text) {
    return PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "backslashreplace");
}

/* Not PyGILState_Check, which always says yes once the process has had a subinterpreter. */
static bool holds_main_gil(void) {
    PyThreadState *running = nb_running_thread();
    return running && running == PyGILState_GetThisThreadState() &&
           PyThreadState_GetInterpreter(running) == PyInterpreterState_Main();
}

static int raise_later(void *error) {
    nb_restore_error(error);
    return -1;
}

/* Python runs only where the thread has the GIL already, and never under the SYCL runtime's locks: waiting
 * for the GIL in either place could deadlock the host. */
static char *rename_label(const char *name, const char *label, nvtxbridge_style style) {
    static _Thread_local bool renaming;
    static bool warned;
    if (renaming || style.framework == NVTXBRIDGE_SYCL || style.kind == NVTXBRIDGE_FENCE ||
        !Py_IsInitialized() || !holds_main_gil() || PyErr_Occurred())
        return NULL;
    NB_LOCK_TABLES();
    PyObject *function = Py_XNewRef(rename_function);
    NB_UNLOCK_TABLES();
    if (!function)
        return NULL;
    renaming = true;
    PyObject *text =
        PyObject_CallFunction(function, "NNss", decode(name), decode(label), nvtxbridge_kind_name(style.kind),
                              nvtxbridge_framework_name(style.framework));
    renaming = false;
    const char *utf8 = text && PyUnicode_Check(text) ? nb_utf8(&text) : NULL;
    char *renamed = utf8 && *utf8 ? nvtxbridge_name(utf8, NVTXBRIDGE_RAW) : NULL;
    if (!text && !nb_suppress_error(&warned, "a rename hook")) {
        /* There is no way to raise it through the host, so it waits for Python as a signal would. */
        PyObject *error = nb_fetch_error();
        if (Py_AddPendingCall(raise_later, error) < 0)
            Py_DECREF(error);
    }
    Py_XDECREF(text);
    Py_DECREF(function);
    return renamed;
}

static PyObject *set_rename(PyObject *module, PyObject *function) {
    NB_LOCK_TABLES();
    PyObject *replaced = rename_function;
    rename_function = function == Py_None ? NULL : Py_NewRef(function);
    NB_UNLOCK_TABLES();
    nvtxbridge_set_rename(function == Py_None ? NULL : rename_label);
    Py_XDECREF(replaced);
    Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
    {"begin", (PyCFunction)(void (*)(void))begin, METH_FASTCALL, NULL},
    {"note_work", note_work, METH_VARARGS, NULL},
    {"end", end, METH_O, NULL},
    {"wait", wait_unmarked, METH_O, NULL},
    {"wrap_buffer", nb_wrap_buffer, METH_VARARGS, NULL},
    {"is_inside", nb_is_inside, METH_O, NULL},
    {"set_attribute", set_attribute, METH_VARARGS, NULL},
    {"use_vectorcall", use_vectorcall, METH_VARARGS, NULL},
    {"wrap_slot", nb_wrap_slot, METH_VARARGS, NULL},
    {"skip_folder", nb_skip_folder, METH_O, NULL},
    {"record_of", nb_record_of, METH_O, NULL},
    {"map_lines", nb_map_lines, METH_VARARGS, NULL},
    {"set_tracing_hook", nb_set_tracing_hook, METH_O, NULL},
    {"set_rename", set_rename, METH_O, NULL},
    {"add_device_table", nb_add_device_table, METH_VARARGS, NULL},
    {0},
};

/* The GPU may wait for a callback that needs the GIL. */
static void pause_without_gil(void (*wait)(void)) {
    PyThreadState *thread = PyGILState_GetThisThreadState();
    PyThreadState *released = thread && thread == nb_running_thread() ? PyEval_SaveThread() : NULL;
    wait();
    if (released)
        PyEval_RestoreThread(released);
}

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "nvtxbridge._calls", .m_size = -1,
                                 .m_methods = functions};

PyMODINIT_FUNC PyInit__calls(void) { // NOLINT(bugprone-reserved-identifier)
    nb_listening = nvtxbridge_listening();
    nvtxbridge_set_pauser(pause_without_gil);
    PyObject *module = PyModule_Create(&definition);
    if (module && (PyModule_AddType(module, &nb_annotation_type) < 0 ||
                   PyModule_AddType(module, &nb_wrapper_type) < 0 ||
                   PyModule_AddType(module, &nb_region_type) < 0 || !nb_prepare_sampler() ||
                   !nb_start_finding_sites() || !nb_start_device_tables() || !nb_start_tasks(module)))
        Py_CLEAR(module);
#ifdef Py_GIL_DISABLED
    if (module)
        PyUnstable_Module_SetGIL(module, Py_MOD_GIL_NOT_USED);
#endif
    return module;
}
