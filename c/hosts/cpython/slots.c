/* Wraps the tp_call of an extension type. The wrapper becomes the type's __call__ as a slot descriptor, and
 * CPython itself then puts it into tp_call of the type and of every subclass, present and future. */
#include "calls.h"

enum { SLOTS = 64 };

/* A C function pointer carries no data, so each wrapped slot has a function of its own. `original` never
 * changes, because a bound __call__ may outlive the wrapping. */
static struct slot {
    ternaryfunc original;
    nb_annotation *annotation;
} slots[SLOTS];

static __attribute__((noinline)) PyObject *call_marked(PyObject *self, PyObject *arguments,
                                                       PyObject *keywords, const struct slot *slot) {
    nb_call call = {.called = self,
                    .is_method = true,
                    .arguments = &PyTuple_GET_ITEM(arguments, 0),
                    .count = PyTuple_GET_SIZE(arguments),
                    .keywords = keywords};
    NB_LOCK_TABLES();
    call.annotation = slot->annotation;
    Py_XINCREF(call.annotation); /* uninstall may happen during the call */
    NB_UNLOCK_TABLES();
    if (!call.annotation)
        return slot->original(self, arguments, keywords);
    PyObject *result = nb_enter(&call) ? nb_leave(&call, slot->original(self, arguments, keywords)) : NULL;
    Py_DECREF(call.annotation);
    return result;
}

// clang-format off
#define EIGHT(X, a) X(a, 0) X(a, 1) X(a, 2) X(a, 3) X(a, 4) X(a, 5) X(a, 6) X(a, 7)
#define EACH_SLOT(X) EIGHT(X, 0) EIGHT(X, 1) EIGHT(X, 2) EIGHT(X, 3) EIGHT(X, 4) EIGHT(X, 5) EIGHT(X, 6) EIGHT(X, 7)
// clang-format on
#define DEFINE_CALL(a, b)                                                                                    \
    static PyObject *call_##a##b(PyObject *self, PyObject *arguments, PyObject *keywords) {                  \
        const struct slot *slot = &slots[8 * (a) + (b)];                                                     \
        return nb_is_listening() ? call_marked(self, arguments, keywords, slot)                              \
                                 : slot->original(self, arguments, keywords);                                \
    }
#define LIST_CALL(a, b) call_##a##b,

EACH_SLOT(DEFINE_CALL)
static const ternaryfunc calls[SLOTS] = {EACH_SLOT(LIST_CALL)};

/* wrap_slot(owner, descriptor, annotation) -> a descriptor to store as owner.__call__, or None if no slot is
 * free
 */
PyObject *nb_wrap_slot(PyObject *module, PyObject *arguments) {
    PyTypeObject *owner = NULL;
    PyWrapperDescrObject *descriptor = NULL;
    PyObject *annotation = NULL;
    if (!PyArg_ParseTuple(arguments, "O!O!O!", &PyType_Type, &owner, &PyWrapperDescr_Type, &descriptor,
                          &nb_annotation_type, &annotation))
        return NULL;
    if (descriptor->d_base->offset != (int)offsetof(PyTypeObject, tp_call) ||
        !PyType_IsSubtype(owner, PyDescr_TYPE(descriptor)))
        Py_RETURN_NONE;
    ternaryfunc original = (ternaryfunc)descriptor->d_wrapped;
    int i = 0;
    NB_LOCK_TABLES();
    while (i < SLOTS && (slots[i].annotation || (slots[i].original && slots[i].original != original)))
        i++;
    if (i < SLOTS)
        slots[i] = (struct slot){original, (nb_annotation *)Py_NewRef(annotation)};
    NB_UNLOCK_TABLES();
    return i < SLOTS ? PyDescr_NewWrapper(owner, descriptor->d_base, (void *)calls[i]) : Py_NewRef(Py_None);
}

/* The caller holds a reference, so none of these is the last. */
void nb_release_slots(const nb_annotation *annotation) {
    for (int i = 0; i < SLOTS; i++) {
        NB_LOCK_TABLES();
        nb_annotation *released = slots[i].annotation == annotation ? slots[i].annotation : NULL;
        if (released)
            slots[i].annotation = NULL;
        NB_UNLOCK_TABLES();
        Py_XDECREF(released);
    }
}
