#include "calls.h"

/* A bit per framework: this thread is inside one of its outermost calls. */
static _Thread_local uint64_t inside;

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

static void wait_for_device(void *context) {
    nb_site *site = context;
    PyObject *result = PyObject_CallNoArgs(site->wait);
    if (!result)
        nb_forgive(&site->warned, "waiting for the device");
    Py_XDECREF(result);
}

static uint64_t begin(nb_site *site, nvtxbridge_label *label, PyObject *text) {
    nvtxbridge_wait wait = site->wait == Py_None ? NULL : wait_for_device;
    if (label)
        return nvtxbridge_begin_interned(label, wait, site);
    if (text == Py_None)
        return 0;
    Py_INCREF(text);
    uint64_t handle = nvtxbridge_begin(nb_utf8(&text), site->style, wait, site);
    Py_DECREF(text);
    return handle;
}

/* A function that fails leaves the object the name of its type. */
static PyObject *ask_name(nb_site *site, PyObject *subject) {
    PyObject *text = PyObject_CallOneArg(site->name, subject);
    if (text && text != Py_None && !PyUnicode_Check(text)) {
        PyErr_Format(PyExc_TypeError, "expected a str, got %s", Py_TYPE(text)->tp_name);
        Py_CLEAR(text);
    }
    if (!text && nb_forgive(&site->warned, "a connector's name function"))
        text = PyUnicode_FromString(Py_TYPE(subject)->tp_name);
    return text;
}

static uint64_t begin_for(nb_site *site, PyObject *subject) {
    if (PyUnicode_Check(site->name)) {
        if (!site->label)
            site->label = nvtxbridge_intern(nb_utf8(&site->name), site->style);
        return begin(site, site->label, site->name);
    }
    const nb_known *known = nb_recall(site, subject);
    if (known)
        return begin(site, known->label, known->text);
    static _Thread_local bool asking; /* the name function may call what it names */
    if (asking)
        return 0;
    asking = true;
    PyObject *text = ask_name(site, subject);
    asking = false;
    if (!text)
        return 0;
    nvtxbridge_label *label = text == Py_None ? NULL : nvtxbridge_intern(nb_utf8(&text), site->style);
    if (!site->closed)
        nb_remember(site, subject, text, label);
    uint64_t handle = begin(site, label, text);
    Py_DECREF(text);
    return handle;
}

static bool is_unnamed(const nb_site *site, const PyObject *subject) {
    const nb_known *known = PyUnicode_Check(site->name) ? NULL : nb_recall(site, subject);
    return known && known->text == Py_None;
}

bool nb_enter(nb_site *site, PyObject *subject, PyObject *first_argument, nb_call *call) {
    *call = (nb_call){0};
    uint64_t bit = (uint64_t)1 << site->style.framework;
    uint64_t *flags = site->outermost ? &inside : NULL;
    if ((flags && (*flags & bit)) || (site->unless != Py_None && first_argument &&
                                      PyObject_TypeCheck(first_argument, (PyTypeObject *)site->unless)))
        return true;
    call->handle = begin_for(site, subject);
    if ((!call->handle || site->wait != Py_None) && PyErr_Occurred()) {
        nvtxbridge_end(call->handle);
        return false;
    }
    /* Also when the settings hide this call: its inner calls are the same launch. */
    if (flags && (call->handle || !is_unnamed(site, subject))) {
        *flags |= bit;
        call->inside = flags;
    }
    return true;
}

PyObject *nb_leave(nb_site *site, nb_call call, PyObject *result) {
    if (call.inside)
        *call.inside &= ~((uint64_t)1 << site->style.framework);
    if (call.handle && result && site->wait != Py_None && nvtxbridge_syncs()) {
        wait_for_device(site);
        if (PyErr_Occurred())
            Py_CLEAR(result);
    }
    nvtxbridge_end(call.handle);
    return result;
}

static PyObject *site_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    static char *names[] = {"name", "kind", "framework", "wait", "outermost", "unless", NULL};
    PyObject *name = NULL;
    PyObject *wait = Py_None;
    PyObject *unless = Py_None;
    nvtxbridge_style style = {0};
    int outermost = 0;
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "OHH|OpO", names, &name, &style.kind,
                                     &style.framework, &wait, &outermost, &unless))
        return NULL;
    if (!nvtxbridge_kind_name(style.kind) || !nvtxbridge_framework_name(style.framework))
        return PyErr_Format(PyExc_ValueError, "no such kind or framework");
    if (!PyUnicode_Check(name) && !PyCallable_Check(name))
        return PyErr_Format(PyExc_TypeError, "name must be a str or a function, not %s",
                            Py_TYPE(name)->tp_name);
    if (unless != Py_None && !PyType_Check(unless))
        return PyErr_Format(PyExc_TypeError, "unless must be a type, not %s", Py_TYPE(unless)->tp_name);
    nb_site *site = (nb_site *)type->tp_alloc(type, 0);
    if (!site)
        return NULL;
    nb_start_once();
    site->name = Py_NewRef(name);
    site->wait = Py_NewRef(wait);
    site->unless = Py_NewRef(unless);
    site->style = style;
    site->outermost = outermost;
    return (PyObject *)site;
}

static PyObject *site_close(PyObject *self, PyObject *unused) {
    nb_site *site = (nb_site *)self;
    site->closed = true;
    nb_release_slots(site);
    if (!PyUnicode_Check(site->name))
        nb_forget_site(site);
    Py_RETURN_NONE;
}

static int site_traverse(PyObject *self, visitproc visit, void *arg) {
    Py_VISIT(((nb_site *)self)->name);
    Py_VISIT(((nb_site *)self)->wait);
    Py_VISIT(((nb_site *)self)->unless);
    return 0;
}

static void site_dealloc(PyObject *self) {
    nb_site *site = (nb_site *)self;
    PyObject_GC_UnTrack(self);
    if (!site->closed && !PyUnicode_Check(site->name))
        nb_forget_site(site);
    Py_DECREF(site->name);
    Py_DECREF(site->wait);
    Py_DECREF(site->unless);
    Py_TYPE(self)->tp_free(self);
}

static PyMethodDef site_methods[] = {
    {"close", site_close, METH_NOARGS, "Mark no further call. Calls in flight end their ranges."},
    {0},
};

PyTypeObject nb_site_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "nvtxbridge._calls.Site",
    .tp_basicsize = sizeof(nb_site),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC,
    .tp_new = site_new,
    .tp_dealloc = site_dealloc,
    .tp_traverse = site_traverse,
    .tp_methods = site_methods,
};
