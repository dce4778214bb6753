/* Names by object, without keeping the object alive. An entry must go when its object does, since the next
 * object gets the same address. A weak reference tells when; CuPy's kernels allow none, so for such types
 * tp_free does. Replacing tp_dealloc instead would make Cython skip finalizers and base classes. */
#include "calls.h"

typedef struct entry {
    const PyObject *object; /* not owned */
    const nb_annotation *annotation;
    nb_name name;
    PyObject *weak;
    struct entry *next;
} entry;

typedef struct watched_type {
    PyTypeObject *type;
    struct watched_type *next;
} watched_type;

static entry *no_buckets[1];
static entry **buckets = no_buckets;
static size_t bucket_count = 1;
static size_t entry_count;
static watched_type *watched_types;

static entry **bucket_of(const void *object) {
    return &buckets[((uintptr_t)object * 0x9E3779B97F4A7C15U >> 32U) & (bucket_count - 1)];
}

nb_name nb_name_cache_get(const nb_annotation *annotation, const PyObject *object) {
    NB_LOCK_TABLES();
    const entry *found = *bucket_of(object);
    while (found && (found->object != object || found->annotation != annotation))
        found = found->next;
    nb_name name = found ? found->name : (nb_name){NULL, NULL};
    Py_XINCREF(name.text);
    NB_UNLOCK_TABLES();
    return name;
}

/* Moves the entries of an object or of an annotation from a bucket to the front of `removed`. */
static entry *unlink_from(entry **link, const void *object, const nb_annotation *annotation, entry *removed) {
    while (*link) {
        entry *found = *link;
        if (found->object != object && found->annotation != annotation) {
            link = &found->next;
            continue;
        }
        *link = found->next;
        entry_count--;
        found->next = removed;
        removed = found;
    }
    return removed;
}

/* The strings are exact, so releasing them runs no Python code, which must not run inside tp_free. */
static void free_entries(entry *removed) {
    for (entry *next = NULL; removed; removed = next) {
        next = removed->next;
        Py_XDECREF(removed->name.text);
        Py_XDECREF(removed->weak);
        PyMem_RawFree(removed);
    }
}

static void remove_object(const void *object) {
    NB_LOCK_TABLES();
    entry *removed = unlink_from(bucket_of(object), object, NULL, NULL);
    NB_UNLOCK_TABLES();
    free_entries(removed);
}

static void free_tracked(void *object) {
    remove_object(object);
    PyObject_GC_Del(object);
}

static void free_untracked(void *object) {
    remove_object(object);
    PyObject_Free(object);
}

static bool watch_type(PyTypeObject *type) {
    if (type->tp_free == free_tracked || type->tp_free == free_untracked)
        return true;
    /* A class with __slots__ is left alone: assigning to its objects' __class__ compares tp_free. The
     * interpreter's own types keep free lists, which bypass it. */
    if (type->tp_flags & Py_TPFLAGS_HEAPTYPE ? ((PyHeapTypeObject *)type)->ht_slots != NULL
                                             : !strchr(type->tp_name, '.'))
        return false;
    if (type->tp_free != PyObject_GC_Del && type->tp_free != PyObject_Free)
        return false;
    watched_type *watched = PyMem_RawMalloc(sizeof *watched);
    if (!watched)
        return false;
    *watched = (watched_type){(PyTypeObject *)Py_NewRef((PyObject *)type), watched_types};
    watched_types = watched;
    type->tp_free = type->tp_free == PyObject_GC_Del ? free_tracked : free_untracked;
    return true;
}

static watched_type *unwatch_types(void) {
    watched_type *all = watched_types;
    for (; watched_types; watched_types = watched_types->next) {
        PyTypeObject *type = watched_types->type;
        if (type->tp_free == free_tracked || type->tp_free == free_untracked)
            type->tp_free = type->tp_free == free_tracked ? PyObject_GC_Del : PyObject_Free;
    }
    return all;
}

void nb_name_cache_clear(const nb_annotation *annotation) {
    entry *removed = NULL;
    NB_LOCK_TABLES();
    for (size_t i = 0; i < bucket_count; i++)
        removed = unlink_from(&buckets[i], NULL, annotation, removed);
    watched_type *unwatched = entry_count == 0 ? unwatch_types() : NULL;
    NB_UNLOCK_TABLES();
    free_entries(removed);
    for (watched_type *next = NULL; unwatched; unwatched = next) {
        next = unwatched->next;
        Py_DECREF(unwatched->type);
        PyMem_RawFree(unwatched);
    }
}

static PyObject *on_death(PyObject *address, PyObject *weak) {
    remove_object(PyLong_AsVoidPtr(address));
    Py_RETURN_NONE;
}

static PyObject *watch_object(PyObject *object) {
    static PyMethodDef definition = {"on_death", on_death, METH_O, NULL};
    if (!PyType_SUPPORTS_WEAKREFS(Py_TYPE(object)))
        return NULL;
    PyObject *address = PyLong_FromVoidPtr(object);
    PyObject *callback = address ? PyCFunction_New(&definition, address) : NULL;
    PyObject *weak = callback ? PyWeakref_NewRef(object, callback) : NULL;
    Py_XDECREF(address);
    Py_XDECREF(callback);
    PyErr_Clear();
    return weak;
}

static void link_in(entry *added) {
    entry **bucket = bucket_of(added->object);
    added->next = *bucket;
    *bucket = added;
}

static void grow(void) {
    entry **old = buckets;
    size_t old_count = bucket_count;
    entry **larger = (entry **)PyMem_RawCalloc(old_count * 8, sizeof(entry *));
    if (!larger)
        return;
    buckets = larger;
    bucket_count *= 8;
    for (size_t i = 0; i < old_count; i++) {
        for (entry *moved = old[i], *next = NULL; moved; moved = next) {
            next = moved->next;
            link_in(moved);
        }
    }
    if (old != no_buckets)
        PyMem_RawFree((void *)old);
}

/* An object whose end cannot be seen is not cached: its name function runs at every call. */
void nb_name_cache_put(const nb_annotation *annotation, PyObject *object, nb_name name) {
    entry *added = PyMem_RawMalloc(sizeof *added);
    if (!added)
        return;
    if (name.text)
        name.text = name.text == Py_None ? Py_NewRef(Py_None) : PyUnicode_FromObject(name.text);
    PyErr_Clear();
    *added = (entry){object, annotation, name, watch_object(object), NULL};
    NB_LOCK_TABLES();
    bool is_kept = (name.label || name.text) && !NB_LOAD(annotation->closed) &&
                   (added->weak || watch_type(Py_TYPE(object)));
    if (is_kept) {
        if (++entry_count > bucket_count)
            grow();
        link_in(added);
    }
    NB_UNLOCK_TABLES();
    if (!is_kept)
        free_entries(added);
}
