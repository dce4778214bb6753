/* Wraps the buffer protocol of an extension type, through which NumPy reads its objects. */
#include "calls.h"

enum { MOST_TYPES = 16 };

/* An entry keeps its type and its `original` for good, since calls may be in flight. */
static struct wrapped {
    PyTypeObject *type;
    getbufferproc original;
    nb_annotation *annotation;
} wrapped[MOST_TYPES];

static int get_buffer(PyObject *self, Py_buffer *view, int flags) {
    struct wrapped *entry = wrapped;
    while (!PyObject_TypeCheck(self, entry->type))
        entry++;
    nb_call call = {.called = self, .is_method = true};
    NB_LOCK_TABLES();
    call.annotation = nb_is_listening() ? entry->annotation : NULL;
    Py_XINCREF(call.annotation);
    NB_UNLOCK_TABLES();
    if (!call.annotation)
        return entry->original(self, view, flags);
    int status = -1;
    if (nb_enter(&call)) {
        status = entry->original(self, view, flags);
        nb_leave(&call, NULL);
    }
    Py_DECREF(call.annotation);
    return status;
}

/* wrap_buffer(owner, annotation) */
PyObject *nb_wrap_buffer(PyObject *module, PyObject *arguments) {
    PyTypeObject *owner = NULL;
    PyObject *annotation = NULL;
    if (!PyArg_ParseTuple(arguments, "O!O!", &PyType_Type, &owner, &nb_annotation_type, &annotation))
        return NULL;
    PyBufferProcs *slots = owner->tp_as_buffer;
    bool is_own =
        slots && slots->bf_getbuffer &&
        !(owner->tp_base && owner->tp_base->tp_as_buffer && owner->tp_base->tp_as_buffer->bf_getbuffer);
    if (!is_own)
        return PyErr_Format(PyExc_TypeError, "%s does not define the buffer protocol itself", owner->tp_name);
    NB_LOCK_TABLES();
    struct wrapped *entry = wrapped;
    while (entry < wrapped + MOST_TYPES && entry->type && entry->type != owner)
        entry++;
    bool is_free = entry < wrapped + MOST_TYPES && !entry->annotation;
    if (is_free && !entry->type)
        *entry = (struct wrapped){(PyTypeObject *)Py_NewRef((PyObject *)owner), slots->bf_getbuffer, NULL};
    if (is_free) {
        entry->annotation = (nb_annotation *)Py_NewRef(annotation);
        slots->bf_getbuffer = get_buffer;
    }
    NB_UNLOCK_TABLES();
    return is_free
               ? Py_NewRef(Py_None)
               : PyErr_Format(PyExc_TypeError, "the buffer of %s cannot be wrapped again", owner->tp_name);
}

/* The caller holds a reference, so none of these is the last. */
void nb_release_buffers(const nb_annotation *annotation) {
    NB_LOCK_TABLES();
    for (struct wrapped *entry = wrapped; entry < wrapped + MOST_TYPES; entry++) {
        if (entry->annotation == annotation) {
            entry->type->tp_as_buffer->bf_getbuffer = entry->original;
            Py_CLEAR(entry->annotation);
        }
    }
    NB_UNLOCK_TABLES();
}
