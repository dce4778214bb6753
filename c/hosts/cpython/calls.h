/* nvtxbridge._calls: ranges around Python calls, with no Python frame of their own. The GIL guards all of it.
 */
#ifndef NB_CALLS_H
#define NB_CALLS_H
#define PY_SSIZE_T_CLEAN
#include "nvtxbridge.h"
#include <Python.h>

/* One wrapped callable: how its calls are named and marked. */
typedef struct {
    PyObject ob_base;
    PyObject *name;   /* a str, or a function of the called object */
    PyObject *wait;   /* for `sync`, or None */
    PyObject *unless; /* the first argument's type for which there is no range, or None */
    nvtxbridge_label *label;
    nvtxbridge_style style;
    bool outermost; /* no range inside another such call of the same framework */
    bool closed;
    bool warned;
} nb_site;

typedef struct {
    uint64_t handle;
    uint64_t *inside; /* the thread's flags to restore, or NULL */
} nb_call;

extern PyTypeObject nb_site_type, nb_wrapper_type, nb_region_type;
extern const int *nb_listening;
/* A function of the package, for what is easier in Python. */
PyObject *nb_helper(const char *module_name, const char *name);

static inline bool nb_is_listening(void) {
    return __atomic_load_n(nb_listening, __ATOMIC_RELAXED);
}

void nb_start_once(void);
/* UTF-8 that lives as long as *text does. A str that has none is replaced by its escaped form. */
const char *nb_utf8(PyObject **text);
/* Clears the current exception, and returns it with its traceback. */
PyObject *nb_take_error(void);
/* Makes it the current exception again, and takes over the reference. */
void nb_raise(PyObject *error);
/* Swallows and reports the current exception. False for one that the program must see, as from Ctrl-C. */
bool nb_forgive(bool *warned, const char *what);

/* False only with an exception that must not be swallowed. */
bool nb_enter(nb_site *site, PyObject *subject, PyObject *first_argument, nb_call *call);
PyObject *nb_leave(nb_site *site, nb_call call, PyObject *result);

/* What a site's name function said of an object. `text` is None for no range. */
typedef struct nb_known {
    PyObject *object; /* not owned */
    const nb_site *site;
    nvtxbridge_label *label;
    PyObject *text;
    PyObject *weak;
    struct nb_known *next;
} nb_known;

const nb_known *nb_recall(const nb_site *site, const PyObject *object);
void nb_remember(const nb_site *site, PyObject *object, PyObject *text, nvtxbridge_label *label);
void nb_forget_site(const nb_site *site);

PyObject *nb_wrap_slot(PyObject *module, PyObject *arguments);
void nb_release_slots(const nb_site *site);

#endif
