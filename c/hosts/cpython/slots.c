/* Wraps the tp_call of an extension type. The wrapper becomes the type's __call__ as a slot descriptor, and
 * CPython itself then puts it into tp_call of the type and of every subclass, present and future. */
#include "calls.h"

enum { SLOTS = 64 };

/* A C function pointer carries no data, so each wrapped slot has a function of its own. `original` never
 * changes, because a bound __call__ may outlive the wrapping. */
static struct slot {
    ternaryfunc original;
    nb_site *site;
} slots[SLOTS];

static __attribute__((noinline)) PyObject *call_marked(PyObject *self, PyObject *arguments,
                                                       PyObject *keywords, const struct slot *slot) {
    nb_site *site = (nb_site *)Py_NewRef((PyObject *)slot->site); /* uninstall may happen during the call */
    PyObject *first = PyTuple_GET_SIZE(arguments) > 0 ? PyTuple_GET_ITEM(arguments, 0) : NULL;
    nb_call call;
    PyObject *result = nb_enter(site, self, first, &call)
                           ? nb_leave(site, call, slot->original(self, arguments, keywords))
                           : NULL;
    Py_DECREF(site);
    return result;
}

// clang-format off
#define EIGHT(X, a) X(a, 0) X(a, 1) X(a, 2) X(a, 3) X(a, 4) X(a, 5) X(a, 6) X(a, 7)
#define EACH_SLOT(X) EIGHT(X, 0) EIGHT(X, 1) EIGHT(X, 2) EIGHT(X, 3) EIGHT(X, 4) EIGHT(X, 5) EIGHT(X, 6) EIGHT(X, 7)
// clang-format on
#define DEFINE_CALL(a, b)                                                                                    \
    static PyObject *call_##a##b(PyObject *self, PyObject *arguments, PyObject *keywords) {                  \
        const struct slot *slot = &slots[8 * (a) + (b)];                                                     \
        return nb_is_listening() && slot->site ? call_marked(self, arguments, keywords, slot)                \
                                               : slot->original(self, arguments, keywords);                  \
    }
#define LIST_CALL(a, b) call_##a##b,

EACH_SLOT(DEFINE_CALL)
static const ternaryfunc calls[SLOTS] = {EACH_SLOT(LIST_CALL)};

/* wrap_slot(owner, descriptor, site) -> a descriptor to store as owner.__call__, or None if no slot is free
 */
PyObject *nb_wrap_slot(PyObject *module, PyObject *arguments) {
    PyTypeObject *owner = NULL;
    PyWrapperDescrObject *descriptor = NULL;
    PyObject *site = NULL;
    if (!PyArg_ParseTuple(arguments, "O!O!O!", &PyType_Type, &owner, &PyWrapperDescr_Type, &descriptor,
                          &nb_site_type, &site))
        return NULL;
    if (descriptor->d_base->offset != (int)offsetof(PyTypeObject, tp_call) ||
        !PyType_IsSubtype(owner, PyDescr_TYPE(descriptor)))
        Py_RETURN_NONE;
    ternaryfunc original = (ternaryfunc)descriptor->d_wrapped;
    for (int i = 0; i < SLOTS; i++) {
        if (slots[i].site || (slots[i].original && slots[i].original != original))
            continue;
        slots[i] = (struct slot){original, (nb_site *)Py_NewRef(site)};
        return PyDescr_NewWrapper(owner, descriptor->d_base, (void *)calls[i]);
    }
    Py_RETURN_NONE;
}

void nb_release_slots(const nb_site *site) {
    for (int i = 0; i < SLOTS; i++)
        if (slots[i].site == site)
            Py_CLEAR(slots[i].site);
}
