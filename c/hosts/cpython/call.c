/* Opens and closes the range of one wrapped call. */
#include "calls.h"

/* A bit per `outermost` group: this thread is inside one of its calls. */
static _Thread_local uint64_t open_groups;
/* A connector's function may call what it is asked about. Such calls get no range. */
static _Thread_local bool in_callback;
/* The bridge's own waits are no fences of the program. */
static _Thread_local bool is_waiting;

PyObject *nb_call_wait(PyObject *wait, PyObject *subject) {
    bool was_waiting = is_waiting;
    is_waiting = true;
    PyObject *done = subject ? PyObject_CallOneArg(wait, subject) : PyObject_CallNoArgs(wait);
    is_waiting = was_waiting;
    return done;
}

PyObject *nb_is_inside(PyObject *module, PyObject *group) {
    return PyBool_FromLong((open_groups & PyLong_AsUnsignedLongLongMask(group)) != 0);
}

static bool is_given(nb_parameter parameter) {
    return parameter.position != -1 || parameter.keyword != Py_None;
}

/* Borrowed. NULL if the call leaves it out. */
static PyObject *find_argument(const nb_call *call, nb_parameter parameter) {
    if (parameter.position == NB_SELF)
        return call->called;
    if (parameter.position >= 0 && parameter.position < call->count)
        return call->arguments[parameter.position];
    if (!call->keywords || parameter.keyword == Py_None)
        return NULL;
    if (PyDict_Check(call->keywords))
        return PyDict_GetItem(call->keywords, parameter.keyword);
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(call->keywords); i++)
        if (PyUnicode_Compare(PyTuple_GET_ITEM(call->keywords, i), parameter.keyword) == 0)
            return call->arguments[call->count + i];
    return NULL;
}

static PyObject *call_with_same_arguments(PyObject *function, const nb_call *call) {
    PyObject *bound = call->is_method ? PyMethod_New(function, call->called) : Py_NewRef(function);
    if (!bound)
        return NULL;
    PyObject *result = call->keywords && PyDict_Check(call->keywords)
                           ? PyObject_VectorcallDict(bound, call->arguments, call->count, call->keywords)
                           : PyObject_Vectorcall(bound, call->arguments, call->count, call->keywords);
    Py_DECREF(bound);
    return result;
}

/* Calls a connector's function with `subject` or, if that is NULL, with the call's own arguments. */
static PyObject *call_back(PyObject *function, const nb_call *call, PyObject *subject) {
    in_callback = true;
    PyObject *result =
        subject ? PyObject_CallOneArg(function, subject) : call_with_same_arguments(function, call);
    in_callback = false;
    return result;
}

/* `result` is NULL before the call. */
static void wait_for_device(const nb_call *call, PyObject *result) {
    nb_annotation *annotation = call->annotation;
    PyObject *subject = result;
    if (!annotation->waits_on_result) {
        subject = find_argument(call, annotation->wait_on);
        if (!subject && is_given(annotation->wait_on))
            subject = Py_None;
    }
    PyObject *done = nb_call_wait(annotation->wait, subject);
    if (!done)
        nb_suppress_error(&annotation->warned, "waiting for the device");
    Py_XDECREF(done);
}

static void wait_before(void *call) {
    wait_for_device(call, NULL);
}

/* If the function fails, the label is the name of the subject's type, or the wrapped callable's own. */
static nb_name ask_name(const nb_call *call, PyObject *subject) {
    nb_annotation *annotation = call->annotation;
    PyObject *text = call_back(annotation->name, call, subject);
    if (text && text != Py_None && !PyUnicode_Check(text)) {
        PyErr_Format(PyExc_TypeError, "expected a str, got %s", Py_TYPE(text)->tp_name);
        Py_CLEAR(text);
    }
    if (!text && nb_suppress_error(&annotation->warned, "a connector's name function"))
        text = subject ? PyUnicode_FromString(Py_TYPE(subject)->tp_name) : Py_NewRef(annotation->text);
    nvtxbridge_label *label =
        text && text != Py_None ? nvtxbridge_intern(nb_utf8(&text), annotation->style) : NULL;
    if (label)
        Py_CLEAR(text);
    return (nb_name){label, text};
}

static nb_name fixed_name(nb_annotation *annotation) {
    nvtxbridge_label *label = NB_LOAD(annotation->label);
    if (!label) {
        label = nvtxbridge_intern(PyUnicode_AsUTF8(annotation->text), annotation->style);
        NB_STORE(annotation->label, label);
    }
    return (nb_name){label, label ? NULL : Py_NewRef(annotation->text)};
}

/* Both fields are NULL only with an exception that must not be suppressed. */
static nb_name name_call(const nb_call *call) {
    nb_annotation *annotation = call->annotation;
    PyObject *subject =
        is_given(annotation->argument) ? find_argument(call, annotation->argument) : call->called;
    if (annotation->name == Py_None || !subject)
        return fixed_name(annotation);
    nb_name name = nb_name_cache_get(annotation, subject);
    if (name.label || name.text)
        return name;
    if (in_callback)
        return (nb_name){NULL, Py_NewRef(Py_None)};
    name = ask_name(call, annotation->per_call ? NULL : subject);
    if (!annotation->per_call && (name.label || name.text))
        nb_name_cache_put(annotation, subject, name);
    return name;
}

/* 1 if `unless` leaves the call out, 0 if not, and -1 with an exception. */
static int is_excluded(const nb_call *call) {
    nb_annotation *annotation = call->annotation;
    if (PyType_Check(annotation->unless))
        return call->count > 0 && PyObject_TypeCheck(call->arguments[0], (PyTypeObject *)annotation->unless);
    if (in_callback)
        return 1;
    PyObject *answer = call_back(annotation->unless, call, NULL);
    int excluded = answer ? PyObject_IsTrue(answer) : -1;
    Py_XDECREF(answer);
    return excluded < 0 && nb_suppress_error(&annotation->warned, "a connector's unless function") ? 0
                                                                                                   : excluded;
}

void nb_note_work(PyObject *text, bool is_span) {
    char of_span[256];
    const char *own = PyUnicode_Check(text) ? PyUnicode_AsUTF8(text) : NULL;
    if (own && is_span)
        (void)snprintf(of_span, sizeof of_span, "%s span=1", own);
    if (own)
        nvtxbridge_note_work(is_span ? of_span : own, 0);
}

/* False only with an exception that must not be suppressed. */
static bool note_work(const nb_call *call) {
    nb_annotation *annotation = call->annotation;
    bool is_text = PyUnicode_Check(annotation->work);
    if (!(call->handle || call->span) || (!is_text && in_callback))
        return true;
    PyObject *text = is_text ? Py_NewRef(annotation->work) : call_back(annotation->work, call, NULL);
    if (!text)
        return nb_suppress_error(&annotation->warned, "a connector's function for flops or bytes");
    nb_note_work(text, call->span != 0);
    Py_DECREF(text);
    return true;
}

static inline uint64_t begin(nvtxbridge_label *label, nvtxbridge_wait wait, nb_call *call) {
    return __atomic_load_n(nb_listening, __ATOMIC_RELAXED) == NVTXBRIDGE_WANTS_EACH_SITE
               ? nvtxbridge_begin_at(label, nb_site_of_caller(), wait, call)
               : nvtxbridge_begin_interned(label, wait, call);
}

static __attribute__((noinline)) bool enter(nb_call *call) {
    const nb_annotation *annotation = call->annotation;
    uint64_t *groups = annotation->group ? &open_groups : NULL;
    if ((groups && (*groups & annotation->group)) ||
        (annotation->style.kind == NVTXBRIDGE_FENCE && is_waiting))
        return true;
    int excluded = annotation->unless == Py_None ? 0 : is_excluded(call);
    if (excluded)
        return excluded > 0;
    nb_name name = name_call(call);
    nvtxbridge_wait wait = annotation->wait == Py_None || annotation->waits_on_result ? NULL : wait_before;
    if (name.text != Py_None && (name.label || name.text) && annotation->style.kind == NVTXBRIDGE_REGION &&
        nb_current_greenlet()) {
        const char *label = name.label ? nvtxbridge_label_text(name.label) : nb_utf8(&name.text);
        call->span = nb_start_task_span(label, annotation->style);
        Py_XDECREF(name.text);
    } else if (name.label) {
        call->handle = begin(name.label, wait, call);
    } else if (name.text && name.text != Py_None) {
        call->handle = nvtxbridge_begin(nb_utf8(&name.text), annotation->style, wait, call);
        Py_DECREF(name.text);
    } else {
        Py_XDECREF(name.text);
        return name.text != NULL;
    }
    if ((wait && PyErr_Occurred()) || (annotation->work != Py_None && !note_work(call))) {
        nvtxbridge_end_span(call->span);
        nvtxbridge_end(call->handle);
        return false;
    }
    /* Also when the settings hide this call: its inner calls are the same launch. */
    if (groups) {
        *groups |= annotation->group;
        call->groups = groups;
    }
    return true;
}

bool nb_enter(nb_call *call) {
    nb_name name =
        call->annotation->is_simple ? nb_name_cache_get(call->annotation, call->called) : (nb_name){0};
    if (name.label) {
        call->handle = begin(name.label, NULL, call);
        return true;
    }
    Py_XDECREF(name.text);
    return enter(call);
}

PyObject *nb_leave(nb_call *call, PyObject *result) {
    const nb_annotation *annotation = call->annotation;
    if (call->groups)
        *call->groups &= ~annotation->group;
    if (call->handle && result && annotation->wait != Py_None && nvtxbridge_syncs()) {
        wait_for_device(call, result);
        if (PyErr_Occurred())
            Py_CLEAR(result);
    }
    if (call->span)
        nvtxbridge_end_span(call->span);
    nvtxbridge_end(call->handle);
    return result;
}
