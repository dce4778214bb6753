/* nvtxbridge._calls: ranges around Python calls, with no Python frame of their own. */
#ifndef NB_CALLS_H
#define NB_CALLS_H
#define PY_SSIZE_T_CLEAN
#include "tasks.h"
#include <Python.h>

/* The GIL guards this module's tables. A free-threaded Python takes this mutex instead. Nothing that can
 * block or run Python code happens under it, so no thread holds it when the interpreter pauses or forks. */
#ifdef Py_GIL_DISABLED
extern pthread_mutex_t nb_tables_mutex;
#define NB_LOCK_TABLES() pthread_mutex_lock(&nb_tables_mutex)
#define NB_UNLOCK_TABLES() pthread_mutex_unlock(&nb_tables_mutex)
#else
#define NB_LOCK_TABLES() (void)0
#define NB_UNLOCK_TABLES() (void)0
#endif
#define NB_LOAD(place) __atomic_load_n(&(place), __ATOMIC_ACQUIRE)
#define NB_STORE(place, value) __atomic_store_n(&(place), value, __ATOMIC_RELEASE)

/* A parameter of a wrapped callable. Positions do not count `self`. */
enum { NB_SELF = -2 };
typedef struct {
    Py_ssize_t position; /* -1 if it has none, or NB_SELF */
    PyObject *keyword;   /* None if it has none */
} nb_parameter;

/* How the calls of one wrapped callable are named and marked. Bridge.wrap documents the options. */
typedef struct {
    PyObject ob_base;
    PyObject *text;   /* the label of a call that `name` does not name */
    PyObject *name;   /* a function, or None */
    PyObject *wait;   /* a function, or None */
    PyObject *unless; /* a type, a function, or None */
    PyObject *work;   /* a text, a function that gives one or None, or None */
    nb_parameter argument;
    nb_parameter wait_on;
    nvtxbridge_label *label; /* `text`, once it has been used */
    nvtxbridge_style style;
    uint64_t group; /* the bit of its `outermost` group, or 0 */
    int per_call;
    int waits_on_result;
    bool is_simple; /* a kernel that is named after the called object, and has no other option */
    bool closed;
    bool warned;
} nb_annotation;

/* One call of a wrapped callable. The wrapper fills in the arguments, which it only borrows. */
typedef struct {
    nb_annotation *annotation;
    PyObject *called;
    bool is_method; /* `called` is the call's `self` */
    PyObject *const *arguments;
    Py_ssize_t count;
    PyObject *keywords; /* a dict, a vectorcall's tuple of names, or NULL */
    uint64_t handle;
    uint64_t span;    /* in its place, for a region in a greenlet */
    uint64_t *groups; /* the thread's open groups, if this call opened one */
} nb_call;

extern PyTypeObject nb_annotation_type, nb_wrapper_type, nb_region_type;
extern const int *nb_listening;

static inline bool nb_is_listening(void) {
    return __atomic_load_n(nb_listening, __ATOMIC_RELAXED);
}

/* NULL, or before 3.12 another thread's, if this thread does not hold the GIL. */
static inline PyThreadState *nb_running_thread(void) {
#if PY_VERSION_HEX >= 0x030D0000
    return PyThreadState_GetUnchecked();
#else
    return _PyThreadState_UncheckedGet();
#endif
}

void nb_start_once(void);
/* `from module_name import name`, for what is easier in Python. */
PyObject *nb_import(const char *module_name, const char *name);
/* UTF-8 that lives as long as *text does. A str that has none is replaced by its escaped form. */
const char *nb_utf8(PyObject **text);

/* Clears the current exception, and returns it with its traceback. */
PyObject *nb_fetch_error(void);
/* Makes it the current exception again, and takes over the reference. */
void nb_restore_error(PyObject *error);
/* Clears the current exception, and warns once. False for one that the program must see, such as Ctrl-C. */
bool nb_suppress_error(bool *warned, const char *what);

/* For the range that has just begun. The text is a str or None. */
void nb_note_work(PyObject *text, bool is_span);

/* False only with an exception that must not be suppressed. */
bool nb_enter(nb_call *call);
PyObject *nb_leave(nb_call *call, PyObject *result);
/* Calls a connector's `wait`, with the subject unless that is NULL. */
PyObject *nb_call_wait(PyObject *wait, PyObject *subject);
PyObject *nb_is_inside(PyObject *module, PyObject *group);

bool nb_start_device_tables(void);
PyObject *nb_add_device_table(PyObject *module, PyObject *arguments);

/* What a name function returned for an object. */
typedef struct {
    nvtxbridge_label *label;
    PyObject *text; /* only if there is no label: a str that the label cache had no room for, or None */
} nb_name;

/* Both fields are NULL on a miss. The caller owns `text`. */
nb_name nb_name_cache_get(const nb_annotation *annotation, const PyObject *object);
void nb_name_cache_put(const nb_annotation *annotation, PyObject *object, nb_name name);
void nb_name_cache_clear(const nb_annotation *annotation);

/* Whose code a file holds. Generated code has no file, and belongs to whoever runs it. Mapped code is a
 * compiler's, whose lines stand for those of its source. */
typedef enum { NB_USER, NB_GENERATED, NB_INSTALLED, NB_SKIPPED, NB_MAPPED } nb_origin;

void nb_find_folders(void);
/* skip_folder(text): a file with this text in its path is never a call site. */
PyObject *nb_skip_folder(PyObject *module, PyObject *path);
nb_origin nb_origin_of(const char *file);
/* record_of(file): what a site's record for a frame in that file begins with, or None if it gets none. */
PyObject *nb_record_of(PyObject *module, PyObject *path);

/* map_lines(code, ((line, text), ...)): the site of each of that code's lines, in ascending order. */
PyObject *nb_map_lines(PyObject *module, PyObject *arguments);
bool nb_is_mapped(const PyCodeObject *code);
/* NULL for a line that has no site. */
const char *nb_mapped_site(const PyCodeObject *code, uint32_t line);
/* It grows with each map, so that what was cached before does not count. */
extern uint32_t nb_map_count;

/* False with an exception. */
bool nb_start_finding_sites(void);

/* The site of a thread whose frames cannot change meanwhile. */
uint32_t nb_site_in(PyThreadState *thread);
/* That of this thread, which holds the GIL. */
uint32_t nb_site_of_caller(void);

/* While the sampler is due, each range tries to start it. Preparing gives false with an exception. */
extern bool nb_sampler_is_due;
void nb_start_sampler(void);
bool nb_prepare_sampler(void);

/* Calls read() with this thread's state, with or without the GIL. It gives 0 where there is no Python. */
uint32_t nb_read_frames(uint32_t (*read)(PyThreadState *thread));

/* See tasks.h. */
bool nb_start_tasks(PyObject *module);
uintptr_t nb_current_greenlet(void);
uint64_t nb_start_task_span(const char *label, nvtxbridge_style style);
/* Can other code run on this thread before the block that the caller enters has ended? */
bool nb_can_be_suspended(void);

PyObject *nb_set_tracing_hook(PyObject *module, PyObject *function);

PyObject *nb_wrap_slot(PyObject *module, PyObject *arguments);
PyObject *nb_wrap_buffer(PyObject *module, PyObject *arguments);
void nb_release_buffers(const nb_annotation *annotation);
void nb_release_slots(const nb_annotation *annotation);

#endif
