/* The options of one Bridge.wrap, as a Python object. */
#include "calls.h"

static PyObject *annotation_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    static char *names[] = {"text", "kind",    "framework",       "name",  "per_call", "argument",
                            "wait", "wait_on", "waits_on_result", "group", "unless",   "work",
                            NULL};
    nb_annotation options = {0};
    if (!PyArg_ParseTupleAndKeywords(
            arguments, keywords, "UHHOp(nO)O(nO)pKOO", names, &options.text, &options.style.kind,
            &options.style.framework, &options.name, &options.per_call, &options.argument.position,
            &options.argument.keyword, &options.wait, &options.wait_on.position, &options.wait_on.keyword,
            &options.waits_on_result, &options.group, &options.unless, &options.work))
        return NULL;
    if (!nvtxbridge_kind_name(options.style.kind) || !nvtxbridge_framework_name(options.style.framework))
        return PyErr_Format(PyExc_ValueError, "no such kind or framework");
    options.is_simple = options.style.kind == NVTXBRIDGE_KERNEL && options.name != Py_None &&
                        !options.group && options.argument.position == -1 &&
                        options.argument.keyword == Py_None && options.wait == Py_None &&
                        options.unless == Py_None && options.work == Py_None;
    nb_annotation *self = (nb_annotation *)type->tp_alloc(type, 0);
    if (!self)
        return NULL;
    size_t header = sizeof(PyObject);
    memcpy((char *)self + header, (char *)&options + header, sizeof options - header);
    Py_INCREF(self->text);
    Py_INCREF(self->name);
    Py_INCREF(self->wait);
    Py_INCREF(self->unless);
    Py_INCREF(self->work);
    Py_INCREF(self->argument.keyword);
    Py_INCREF(self->wait_on.keyword);
    nb_utf8(&self->text); /* escaped now, while no other thread can read it */
    nb_start_once();
    return (PyObject *)self;
}

static PyObject *annotation_close(PyObject *object, PyObject *unused) {
    nb_annotation *self = (nb_annotation *)object;
    NB_STORE(self->closed, true);
    nb_release_slots(self);
    nb_release_buffers(self);
    if (self->name != Py_None)
        nb_name_cache_clear(self);
    Py_RETURN_NONE;
}

static int annotation_traverse(PyObject *object, visitproc visit, void *arg) {
    nb_annotation *self = (nb_annotation *)object;
    Py_VISIT(self->name);
    Py_VISIT(self->wait);
    Py_VISIT(self->unless);
    Py_VISIT(self->work);
    return 0;
}

static void annotation_dealloc(PyObject *object) {
    nb_annotation *self = (nb_annotation *)object;
    PyObject_GC_UnTrack(object);
    if (!self->closed && self->name != Py_None)
        nb_name_cache_clear(self);
    Py_DECREF(self->text);
    Py_DECREF(self->name);
    Py_DECREF(self->wait);
    Py_DECREF(self->unless);
    Py_DECREF(self->work);
    Py_DECREF(self->argument.keyword);
    Py_DECREF(self->wait_on.keyword);
    Py_TYPE(object)->tp_free(object);
}

static PyMethodDef annotation_methods[] = {
    {"close", annotation_close, METH_NOARGS, "Mark no further call. Calls in flight end their ranges."},
    {0},
};

PyTypeObject nb_annotation_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "nvtxbridge._calls.Annotation",
    .tp_basicsize = sizeof(nb_annotation),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC,
    .tp_new = annotation_new,
    .tp_dealloc = annotation_dealloc,
    .tp_traverse = annotation_traverse,
    .tp_methods = annotation_methods,
};
