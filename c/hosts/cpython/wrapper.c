/* Stands in for a function or a method, and looks like it to inspect, help and pickle. */
#include "calls.h"

typedef struct {
    PyObject ob_base;
    vectorcallfunc vectorcall;
    PyObject *wrapped;
    nb_annotation *annotation;
    PyObject *reduction; /* what __reduce__ answers */
    PyObject *weak_references;
    int is_method; /* the called object is the first argument */
} wrapper;

static PyObject *wrapper_call(PyObject *self, PyObject *const *arguments, size_t flags, PyObject *keywords) {
    wrapper *w = (wrapper *)self;
    Py_ssize_t count = PyVectorcall_NARGS(flags);
    if (!nb_is_listening() || NB_LOAD(w->annotation->closed) || count < w->is_method)
        return PyObject_Vectorcall(w->wrapped, arguments, flags, keywords);
    nb_call call = {.annotation = w->annotation,
                    .called = w->is_method ? arguments[0] : w->wrapped,
                    .is_method = w->is_method,
                    .arguments = arguments + w->is_method,
                    .count = count - w->is_method,
                    .keywords = keywords};
    Py_INCREF(self); /* uninstall may happen during the call */
    PyObject *result =
        nb_enter(&call) ? nb_leave(&call, PyObject_Vectorcall(w->wrapped, arguments, flags, keywords)) : NULL;
    Py_DECREF(self);
    return result;
}

static PyObject *wrapper_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    PyObject *wrapped = NULL;
    PyObject *annotation = NULL;
    PyObject *reduction = NULL;
    int is_method = 0;
    if (!PyArg_ParseTuple(arguments, "OO!pO", &wrapped, &nb_annotation_type, &annotation, &is_method,
                          &reduction))
        return NULL;
    wrapper *w = (wrapper *)type->tp_alloc(type, 0);
    if (w) {
        w->vectorcall = wrapper_call;
        w->wrapped = Py_NewRef(wrapped);
        w->annotation = (nb_annotation *)Py_NewRef(annotation);
        w->reduction = Py_NewRef(reduction);
        w->is_method = is_method;
    }
    return (PyObject *)w;
}

static PyObject *wrapper_bind(PyObject *self, PyObject *instance, PyObject *owner) {
    const wrapper *w = (wrapper *)self;
    bool binds = w->is_method || PyFunction_Check(w->wrapped);
    return binds && instance && instance != Py_None ? PyMethod_New(self, instance) : Py_NewRef(self);
}

/* All else is the wrapped function's, __class__ too, so that isinstance and inspect see a function. */
static PyObject *wrapper_getattr(PyObject *self, PyObject *name) {
    static const char *const own[] = {"__call__", "__get__", "__reduce__", "__reduce_ex__", "__deepcopy__"};
    PyObject *wrapped = ((wrapper *)self)->wrapped;
    if (PyUnicode_CompareWithASCIIString(name, "__wrapped__") == 0)
        return Py_NewRef(wrapped);
    for (size_t i = 0; i < sizeof own / sizeof own[0]; i++)
        if (PyUnicode_CompareWithASCIIString(name, own[i]) == 0)
            return PyObject_GenericGetAttr(self, name);
    return PyObject_GetAttr(wrapped, name);
}

static int wrapper_setattr(PyObject *self, PyObject *name, PyObject *value) {
    return PyObject_SetAttr(((wrapper *)self)->wrapped, name, value);
}

static PyObject *wrapper_repr(PyObject *self) {
    return PyObject_Repr(((wrapper *)self)->wrapped);
}

/* Tables keyed by the function, such as a dispatcher's, find it under either form. */
static Py_hash_t wrapper_hash(PyObject *self) {
    return PyObject_Hash(((wrapper *)self)->wrapped);
}

static PyObject *wrapper_compare(PyObject *self, PyObject *other, int operation) {
    return PyObject_RichCompare(((wrapper *)self)->wrapped, other, operation);
}

static PyObject *wrapper_reduce(PyObject *self, PyObject *unused) {
    return Py_NewRef(((wrapper *)self)->reduction);
}

static PyObject *wrapper_copy(PyObject *self, PyObject *memo) {
    return Py_NewRef(self);
}

static int wrapper_traverse(PyObject *self, visitproc visit, void *arg) {
    Py_VISIT(((wrapper *)self)->wrapped);
    Py_VISIT(((wrapper *)self)->annotation);
    Py_VISIT(((wrapper *)self)->reduction);
    return 0;
}

static void wrapper_dealloc(PyObject *self) {
    wrapper *w = (wrapper *)self;
    PyObject_GC_UnTrack(self);
    if (w->weak_references)
        PyObject_ClearWeakRefs(self);
    Py_DECREF(w->wrapped);
    Py_DECREF(w->annotation);
    Py_DECREF(w->reduction);
    Py_TYPE(self)->tp_free(self);
}

static PyMethodDef wrapper_methods[] = {
    {"__reduce__", wrapper_reduce, METH_NOARGS, NULL},
    {"__deepcopy__", wrapper_copy, METH_O, NULL},
    {0},
};

PyTypeObject nb_wrapper_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "nvtxbridge._calls.Wrapper",
    .tp_basicsize = sizeof(wrapper),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_HAVE_VECTORCALL,
    .tp_vectorcall_offset = offsetof(wrapper, vectorcall),
    .tp_weaklistoffset = offsetof(wrapper, weak_references),
    .tp_call = PyVectorcall_Call,
    .tp_new = wrapper_new,
    .tp_dealloc = wrapper_dealloc,
    .tp_traverse = wrapper_traverse,
    .tp_descr_get = wrapper_bind,
    .tp_getattro = wrapper_getattr,
    .tp_setattro = wrapper_setattr,
    .tp_repr = wrapper_repr,
    .tp_hash = wrapper_hash,
    .tp_richcompare = wrapper_compare,
    .tp_methods = wrapper_methods,
};
