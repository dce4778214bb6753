/* nvtxbridge.region, as a context manager. */
#include "calls.h"
#include <frameobject.h>

#if PY_VERSION_HEX < 0x030D0000
#define Py_BEGIN_CRITICAL_SECTION(object) {
#define Py_END_CRITICAL_SECTION() }
#endif

typedef struct {
    uint64_t handle;
    const void *thread;
    const void *frame; /* only compared */
    PyObject *scope;   /* leaves the compiler's scope that stands for the range */
    bool is_span;
} entry;

/* One object may be entered on several threads, in several tasks, and recursively. */
typedef struct {
    PyObject ob_base;
    PyObject *name;
    PyObject *stated; /* None, or a dict of the keywords for its work */
    PyObject *work;   /* None, or the text of that */
    nvtxbridge_style style;
    Py_ssize_t count, capacity;
    entry *entries;
    entry first;
} region;

/* If a compiler is tracing, it enters that one's scope of this name, and returns a function that leaves it.
 */
static PyObject *tracing_hook;

PyObject *nb_set_tracing_hook(PyObject *module, PyObject *function) {
    NB_STORE(tracing_hook, Py_NewRef(function)); /* never freed, since other threads may be calling it */
    Py_RETURN_NONE;
}

static bool make_room(region *self) {
    entry *larger = PyMem_Malloc(2 * (size_t)self->capacity * sizeof(entry));
    if (!larger)
        return false;
    memcpy(larger, self->entries, (size_t)self->count * sizeof(entry));
    if (self->entries != &self->first)
        PyMem_Free(self->entries);
    self->entries = larger;
    self->capacity *= 2;
    return true;
}

static void begin_range(const region *self, entry *entered) {
    PyObject *text = Py_NewRef(self->name);
    const char *label = nb_utf8(&text);
    entered->frame = PyEval_GetFrame();
    entered->is_span = nb_can_be_suspended();
    entered->handle = entered->is_span ? nb_start_task_span(label, self->style)
                                       : nvtxbridge_begin(label, self->style, NULL, NULL);
    Py_DECREF(text);
    if (self->work != Py_None && entered->handle)
        nb_note_work(self->work, entered->is_span);
}

static PyObject *region_enter(PyObject *object, PyObject *unused) {
    region *self = (region *)object;
    if (self->name == Py_None)
        return PyErr_Format(PyExc_TypeError, "region() needs a name, unless it decorates a function");
    bool has_room = false;
    entry entered = {.thread = PyThreadState_Get()};
    PyObject *hook = NB_LOAD(tracing_hook);
    if (hook && !(entered.scope = PyObject_CallOneArg(hook, self->name)))
        return NULL; /* as from Ctrl-C */
    if (entered.scope == Py_None)
        Py_CLEAR(entered.scope);
    if (!entered.scope && nb_is_listening())
        begin_range(self, &entered);
    Py_BEGIN_CRITICAL_SECTION(object);
    has_room = self->count < self->capacity || make_room(self);
    if (has_room)
        self->entries[self->count++] = entered;
    Py_END_CRITICAL_SECTION();
    return has_room ? Py_NewRef(object) : PyErr_NoMemory();
}

/* The newest entry of the calling frame, else of the calling thread, else of all. */
static Py_ssize_t find_entry(const region *self) {
    if (self->count == 1)
        return 0;
    const void *frame = PyEval_GetFrame();
    const void *thread = PyThreadState_Get();
    Py_ssize_t of_thread = -1;
    for (Py_ssize_t i = self->count - 1; i >= 0; i--) {
        if (frame && self->entries[i].frame == frame)
            return i;
        if (of_thread < 0 && self->entries[i].thread == thread)
            of_thread = i;
    }
    return of_thread >= 0 ? of_thread : self->count - 1;
}

static PyObject *region_exit(PyObject *object, PyObject *const *arguments, Py_ssize_t count) {
    region *self = (region *)object;
    entry left = {0};
    Py_BEGIN_CRITICAL_SECTION(object);
    Py_ssize_t index = self->count > 0 ? find_entry(self) : -1;
    if (index >= 0) {
        left = self->entries[index];
        for (self->count--; index < self->count; index++)
            self->entries[index] = self->entries[index + 1];
    }
    Py_END_CRITICAL_SECTION();
    if (left.handle)
        (left.is_span ? nvtxbridge_end_span : nvtxbridge_end)(left.handle);
    PyObject *done = left.scope ? PyObject_CallNoArgs(left.scope) : Py_NewRef(Py_None);
    Py_XDECREF(left.scope);
    return done;
}

static PyObject *decorate(PyObject *function, PyObject *name, uint32_t argb, PyObject *stated) {
    PyObject *helper = nb_import("nvtxbridge._region", "decorate");
    PyObject *decorated = helper ? PyObject_CallFunction(helper, "OOIO", function, name, argb, stated) : NULL;
    Py_XDECREF(helper);
    return decorated;
}

static PyObject *region_call(PyObject *object, PyObject *arguments, PyObject *keywords) {
    static char *names[] = {"function", NULL};
    PyObject *function = NULL;
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "O:region", names, &function))
        return NULL;
    const region *self = (region *)object;
    return decorate(function, self->name, self->style.argb, self->stated);
}

static bool read_colour(PyObject *colour, uint32_t *argb) {
    static PyObject *imported;
    PyObject *to_argb = NB_LOAD(imported);
    if (!to_argb) {
        to_argb = nb_import("nvtxbridge._region", "to_argb");
        NB_STORE(imported, to_argb);
    }
    PyObject *number = to_argb ? PyObject_CallOneArg(to_argb, colour) : NULL;
    if (number)
        *argb = (uint32_t)PyLong_AsUnsignedLongMask(number);
    Py_XDECREF(number);
    return number != NULL;
}

static PyObject *make_region(PyObject *name, PyObject *colour, PyObject *stated, PyObject *work) {
    uint32_t argb = 0;
    if (colour != Py_None && !read_colour(colour, &argb))
        return NULL;
    if (name != Py_None && !PyUnicode_Check(name)) {
        if (PyCallable_Check(name)) /* a bare @region */
            return decorate(name, Py_None, argb, stated);
        return PyErr_Format(PyExc_TypeError, "a region's name must be a str, not %s", Py_TYPE(name)->tp_name);
    }
    nb_start_once();
    region *self = PyObject_New(region, &nb_region_type);
    if (self) {
        self->name = Py_NewRef(name);
        self->stated = Py_NewRef(stated);
        self->work = Py_NewRef(work);
        self->style = (nvtxbridge_style){NVTXBRIDGE_REGION, NVTXBRIDGE_PYTHON, argb};
        self->count = 0;
        self->capacity = 1;
        self->entries = &self->first;
    }
    return (PyObject *)self;
}

static PyObject *region_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    static char *names[] = {"name", "color", "flops", "bytes", "precision", NULL};
    PyObject *name = Py_None;
    PyObject *colour = Py_None;
    PyObject *flops = Py_None;
    PyObject *bytes = Py_None;
    const char *precision = "fp32";
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "|OO$OOs:region", names, &name, &colour, &flops,
                                     &bytes, &precision))
        return NULL;
    if (flops == Py_None && bytes == Py_None)
        return make_region(name, colour, Py_None, Py_None);
    PyObject *spell = nb_import("nvtxbridge._work", "spell");
    PyObject *work = spell ? PyObject_CallFunction(spell, "OOs", flops, bytes, precision) : NULL;
    PyObject *stated =
        work ? Py_BuildValue("{sOsOss}", "flops", flops, "bytes", bytes, "precision", precision) : NULL;
    PyObject *made = stated ? make_region(name, colour, stated, work) : NULL;
    Py_XDECREF(spell);
    Py_XDECREF(work);
    Py_XDECREF(stated);
    return made;
}

/* The two usual spellings need no tuple and no dict. */
static PyObject *region_construct(PyObject *type, PyObject *const *arguments, size_t flags,
                                  PyObject *keywords) {
    Py_ssize_t count = PyVectorcall_NARGS(flags);
    Py_ssize_t named = keywords ? PyTuple_GET_SIZE(keywords) : 0;
    if (count == 1 && named == 0)
        return make_region(arguments[0], Py_None, Py_None, Py_None);
    if (count == 1 && named == 1 &&
        PyUnicode_CompareWithASCIIString(PyTuple_GET_ITEM(keywords, 0), "color") == 0)
        return make_region(arguments[0], arguments[1], Py_None, Py_None);
    PyObject *construct = PyObject_GetAttrString((PyObject *)&PyType_Type, "__call__");
    PyObject *bound = construct ? PyMethod_New(construct, type) : NULL;
    PyObject *made = bound ? PyObject_Vectorcall(bound, arguments, (size_t)count, keywords) : NULL;
    Py_XDECREF(construct);
    Py_XDECREF(bound);
    return made;
}

static void region_dealloc(PyObject *object) {
    region *self = (region *)object;
    for (Py_ssize_t i = 0; i < self->count; i++)
        Py_XDECREF(self->entries[i].scope);
    if (self->entries != &self->first)
        PyMem_Free(self->entries);
    Py_DECREF(self->name);
    Py_DECREF(self->stated);
    Py_DECREF(self->work);
    PyObject_Free(object);
}

/* cloudpickle sends a decorated function along with the region in its closure. */
static PyObject *region_reduce(PyObject *object, PyObject *unused) {
    region *self = (region *)object;
    PyObject *helper = nb_import("nvtxbridge._region", "remake");
    return helper ? Py_BuildValue("N(OIO)", helper, self->name, self->style.argb, self->stated) : NULL;
}

static PyMethodDef region_methods[] = {
    {"__enter__", region_enter, METH_NOARGS, NULL},
    {"__exit__", (PyCFunction)(void (*)(void))region_exit, METH_FASTCALL, NULL},
    {"__reduce__", region_reduce, METH_NOARGS, NULL},
    {0},
};

PyTypeObject nb_region_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "nvtxbridge.region",
    .tp_doc = "region(name=None, color=None, *, flops=None, bytes=None, precision='fp32')\n--\n\n"
              "A named range around a with block or, as a decorator, around each call.\n\n"
              "color is one of the nvtx package's colour names, or a number such as 0xFF8800. "
              "flops and bytes give the work of one pass, and precision is that of its arithmetic.",
    .tp_basicsize = sizeof(region),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = region_new,
    .tp_vectorcall = region_construct,
    .tp_call = region_call,
    .tp_dealloc = region_dealloc,
    .tp_methods = region_methods,
};
