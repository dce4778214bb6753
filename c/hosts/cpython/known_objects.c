/* Names by object, without keeping the object alive. An entry must go when its object does, since the next
 * object gets the same address. A weak reference tells when; CuPy's kernels allow none, so for such types
 * tp_free does. Replacing tp_dealloc instead would make Cython skip finalizers and base classes. */
#include "calls.h"

static nb_known *no_buckets[1];
static nb_known **buckets = no_buckets;
static size_t bucket_count = 1;
static size_t entry_count;
static PyObject *watched_types;

static nb_known **bucket_of(const void *object) {
    return &buckets[((uintptr_t)object * 0x9E3779B97F4A7C15U >> 32U) & (bucket_count - 1)];
}

const nb_known *nb_recall(const nb_site *site, const PyObject *object) {
    const nb_known *known = *bucket_of(object);
    while (known && (known->object != object || known->site != site))
        known = known->next;
    return known;
}

/* Drops the entries of an object or of a site. Their strings are exact, so releasing them runs no Python
 * code. */
static void drop_from(nb_known **link, const void *object, const nb_site *site) {
    while (*link) {
        nb_known *known = *link;
        if (known->object != object && known->site != site) {
            link = &known->next;
            continue;
        }
        *link = known->next;
        entry_count--;
        Py_DECREF(known->text);
        Py_XDECREF(known->weak);
        PyMem_Free(known);
    }
}

static void free_tracked(void *object) {
    drop_from(bucket_of(object), object, NULL);
    PyObject_GC_Del(object);
}

static void free_untracked(void *object) {
    drop_from(bucket_of(object), object, NULL);
    PyObject_Free(object);
}

static bool watch_type(PyTypeObject *type) {
    if (type->tp_free == free_tracked || type->tp_free == free_untracked)
        return true;
    /* A class with __slots__ is left alone: assigning to its objects' __class__ compares tp_free. */
    if ((type->tp_flags & Py_TPFLAGS_HEAPTYPE) && ((PyHeapTypeObject *)type)->ht_slots)
        return false;
    if (type->tp_free != PyObject_GC_Del && type->tp_free != PyObject_Free)
        return false;
    watched_types = watched_types ? watched_types : PyList_New(0);
    if (!watched_types || PyList_Append(watched_types, (PyObject *)type) < 0)
        return false;
    type->tp_free = type->tp_free == PyObject_GC_Del ? free_tracked : free_untracked;
    return true;
}

static void unwatch_types(void) {
    for (Py_ssize_t i = 0; watched_types && i < PyList_GET_SIZE(watched_types); i++) {
        PyTypeObject *type = (PyTypeObject *)PyList_GET_ITEM(watched_types, i);
        if (type->tp_free == free_tracked || type->tp_free == free_untracked)
            type->tp_free = type->tp_free == free_tracked ? PyObject_GC_Del : PyObject_Free;
    }
    Py_CLEAR(watched_types);
}

void nb_forget_site(const nb_site *site) {
    for (size_t i = 0; i < bucket_count; i++)
        drop_from(&buckets[i], NULL, site);
    if (entry_count == 0)
        unwatch_types();
}

static PyObject *on_death(PyObject *address, PyObject *weak) {
    void *object = PyLong_AsVoidPtr(address);
    drop_from(bucket_of(object), object, NULL);
    Py_RETURN_NONE;
}

static PyObject *watch_object(PyObject *object) {
    static PyMethodDef definition = {"forget", on_death, METH_O, NULL};
    PyObject *address = PyLong_FromVoidPtr(object);
    PyObject *callback = address ? PyCFunction_New(&definition, address) : NULL;
    PyObject *weak = callback ? PyWeakref_NewRef(object, callback) : NULL;
    Py_XDECREF(address);
    Py_XDECREF(callback);
    PyErr_Clear();
    return weak;
}

static void link_in(nb_known *known) {
    nb_known **bucket = bucket_of(known->object);
    known->next = *bucket;
    *bucket = known;
}

static void grow(void) {
    nb_known **old = buckets;
    size_t old_count = bucket_count;
    nb_known **larger = PyMem_Calloc(old_count * 8, sizeof(nb_known *));
    if (!larger)
        return;
    buckets = larger;
    bucket_count *= 8;
    for (size_t i = 0; i < old_count; i++) {
        for (nb_known *known = old[i], *next = NULL; known; known = next) {
            next = known->next;
            link_in(known);
        }
    }
    if (old != no_buckets)
        PyMem_Free((void *)old);
}

/* An object whose end cannot be seen is not remembered: its name function runs at every call. */
void nb_remember(const nb_site *site, PyObject *object, PyObject *text, nvtxbridge_label *label) {
    PyObject *weak = watch_object(object);
    PyObject *exact = text == Py_None ? Py_NewRef(text) : PyUnicode_FromObject(text);
    nb_known *known = exact && (weak || watch_type(Py_TYPE(object))) ? PyMem_Malloc(sizeof *known) : NULL;
    if (!known) {
        Py_XDECREF(weak);
        Py_XDECREF(exact);
        PyErr_Clear();
        return;
    }
    if (++entry_count > bucket_count)
        grow();
    *known = (nb_known){object, site, label, exact, weak, NULL};
    link_in(known);
}
