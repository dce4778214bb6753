/* Notes which line the main thread runs while no range begins, so that a report can name the host code in a
 * long gap.
 *
 * A thread with all signals blocked wakes at random moments. It reads frames only with the GIL, so they
 * cannot change meanwhile, and it runs no Python code. It ends before a fork, since Python warns of threads
 * there, and the first range after the fork starts it again. */
#define _GNU_SOURCE 1 // NOLINT(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
#define Py_BUILD_CORE_MODULE
#include "calls.h"

#include "base/thread.h"

#if defined(Py_GIL_DISABLED) || PY_VERSION_HEX >= 0x03100000
/* No lock holds a thread's frames still, or their layout is unknown. */
bool nb_sampler_is_due;

void nb_start_sampler(void) {
}

bool nb_prepare_sampler(void) {
    return true;
}

#else
#include <errno.h>
#include <internal/pycore_interp.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <string.h>
#include <sys/syscall.h>
#if PY_VERSION_HEX >= 0x030D0000
#include <internal/pycore_ceval.h>
#elif PY_VERSION_HEX < 0x030C0000
#include <internal/pycore_runtime.h>
#endif

/* A sample may take the GIL from the program for 0.2 ms, so the pauses keep that under 1%. Their mean is
 * SAMPLE_NS in the report. */
enum { SHORTEST_PAUSE_US = 15000, PAUSE_SPREAD_US = 30000 };
enum { QUIET_US = 250 }; /* a loop that only launches begins its next range sooner */
enum { USUAL_SWITCH_INTERVAL_US = 5000, STACK_BYTES = 1 << 20 };

bool nb_sampler_is_due;
static bool is_over;
static bool knows_layout; /* of the interpreter's state, which even a patch release may change */
static unsigned long watched;
static pthread_t sampler;
static bool is_joinable;
static pid_t sampler_id;
static sem_t stop;
static int forks; /* that are under way */
static int64_t next_moment;

static int64_t now_us(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

/* Returns how many moments have come. They depend on nothing that the program does, or some of its code would
 * be sampled more often than the rest. */
static int pass_moments(void) {
    static unsigned seed = 1;
    int count = 0;
    for (int64_t now = now_us(); next_moment <= now; count++)
        next_moment += SHORTEST_PAUSE_US + rand_r(&seed) % PAUSE_SPREAD_US;
    return count;
}

/* False once the sampler must stop. */
static bool sleep_us(int64_t duration) {
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    int64_t nanoseconds = until.tv_nsec + Py_MAX(duration, 0) * 1000;
    until = (struct timespec){until.tv_sec + nanoseconds / 1000000000, nanoseconds % 1000000000};
    return sem_timedwait(&stop, &until) != 0;
}

/* With the GIL. A host that embeds Python may make and delete its main thread's state at any time. */
static uint32_t site_of_watched(PyInterpreterState *interpreter) {
    PyThreadState *thread = PyInterpreterState_ThreadHead(interpreter);
    while (thread && thread->thread_id != watched)
        thread = PyThreadState_Next(thread);
    return thread ? nb_site_in(thread) : 0;
}

/* Python makes this same request for a waiting thread, but only after 5 ms, when short functions are over.
 * The caller must take the GIL next, since its holder waits for that. */
static void ask_for_gil(PyInterpreterState *interpreter) {
#if PY_VERSION_HEX >= 0x030C0000
    struct _gil_runtime_state *gil = interpreter->ceval.gil;
#else
    struct _gil_runtime_state *gil = &interpreter->runtime->ceval.gil;
#endif
    if (gil->interval > USUAL_SWITCH_INTERVAL_US) /* the program relies on its threads not switching */
        return;
#if PY_VERSION_HEX >= 0x030D0000
    pthread_mutex_lock(&gil->mutex);
    if (gil->locked)
        _Py_set_eval_breaker_bit(gil->last_holder, _PY_GIL_DROP_REQUEST_BIT);
    pthread_mutex_unlock(&gil->mutex);
#else
    _Py_atomic_store_relaxed(&interpreter->ceval.gil_drop_request, 1);
    _Py_atomic_store_relaxed(&interpreter->ceval.eval_breaker, 1);
#endif
}

/* A long call of C may keep the GIL for many moments, and each of them counts. */
static void note(const char *label, uint32_t site) {
    for (int count = pass_moments(); count > 0; count--)
        nvtxbridge_sample(label, site);
}

static void take_sample(uint64_t ranges) {
    if (!Py_IsInitialized() || !nb_is_listening() || nvtxbridge_is_waiting() ||
        !nvtxbridge_shows(NVTXBRIDGE_SAMPLE))
        return;
    PyInterpreterState *interpreter = PyInterpreterState_Main();
    if (knows_layout && __atomic_load_n(&interpreter->gc.collecting, __ATOMIC_RELAXED)) {
        note("garbage collection", 0);
        return;
    }
    /* Python lists this state, so it lives no longer than needed. */
    PyThreadState *own = PyThreadState_New(interpreter);
    if (!own)
        return;
    if (knows_layout)
        ask_for_gil(interpreter);
    PyEval_RestoreThread(own);
    uint32_t site = nvtxbridge_ranges_begun() == ranges ? site_of_watched(interpreter) : 0;
    if (site)
        note("host code", site); /* before the program goes on, so that its time lies in this gap */
    PyThreadState_Clear(own);
    PyThreadState_DeleteCurrent();
}

static void *watch(void *unused) {
    sampler_id = (pid_t)syscall(SYS_gettid);
    pthread_setname_np(pthread_self(), "nvtxbridge");
    for (pass_moments(); sleep_us(next_moment - now_us()); pass_moments()) {
        uint64_t ranges = nvtxbridge_ranges_begun();
        if (!sleep_us(QUIET_US))
            break;
        if (nvtxbridge_ranges_begun() == ranges)
            take_sample(ranges);
    }
    return NULL;
}

void nb_start_sampler(void) {
    static _Thread_local bool is_other_thread;
    is_other_thread = is_other_thread || !nb_is_main_thread();
    if (is_other_thread || NB_LOAD(forks) > 0) /* other hooks of a fork may begin ranges */
        return;
    NB_STORE(nb_sampler_is_due, false);
    if (NB_LOAD(is_over) || !nvtxbridge_shows(NVTXBRIDGE_SAMPLE))
        return;
    watched = PyThread_get_thread_ident();
    int host_errno = errno;
    sigset_t all;
    sigset_t before;
    pthread_attr_t attributes;
    sigfillset(&all);
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    NB_STORE(is_joinable, pthread_create(&sampler, &attributes, watch, NULL) == 0);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    errno = host_errno;
}

static void stop_sampler(void) {
    if (__atomic_exchange_n(&is_joinable, false, __ATOMIC_ACQ_REL)) {
        PyThreadState *caller = PyEval_SaveThread();
        sem_post(&stop);
        pthread_join(sampler, NULL);
        while (syscall(SYS_tgkill, getpid(), sampler_id, 0) == 0) /* the kernel counts it a moment longer */
            sched_yield();
        PyEval_RestoreThread(caller);
        NB_STORE(nb_sampler_is_due, true);
    }
}

static PyObject *pause_sampler(PyObject *module, PyObject *unused) {
    NB_STORE(forks, forks + 1);
    stop_sampler();
    Py_RETURN_NONE;
}

/* Python calls it after a failed fork too, and after one whose hooks imported this module. */
static PyObject *resume_sampler(PyObject *module, PyObject *unused) {
    NB_STORE(forks, Py_MAX(forks - 1, 0));
    Py_RETURN_NONE;
}

static PyObject *end_sampler(PyObject *module, PyObject *unused) {
    NB_STORE(is_over, true);
    stop_sampler();
    Py_RETURN_NONE;
}

/* A forked child is most often a worker, whose gaps no report explains. */
static void after_fork_in_child(void) {
    is_over = true;
    is_joinable = false;
    forks = 0;
}

static bool register_hook(const char *module, const char *registrar, PyObject *arguments,
                          PyObject *keywords) {
    PyObject *function = arguments ? nb_import(module, registrar) : NULL;
    PyObject *result = function ? PyObject_Call(function, arguments, keywords) : NULL;
    Py_XDECREF(function);
    Py_XDECREF(arguments);
    Py_XDECREF(keywords);
    Py_XDECREF(result);
    return result != NULL;
}

bool nb_prepare_sampler(void) {
    static PyMethodDef pause = {"pause_sampler", pause_sampler, METH_NOARGS, NULL};
    static PyMethodDef resume = {"resume_sampler", resume_sampler, METH_NOARGS, NULL};
    static PyMethodDef end = {"end_sampler", end_sampler, METH_NOARGS, NULL};
    PyObject *hooks = Py_BuildValue("{sNsN}", "before", PyCFunction_New(&pause, NULL), "after_in_parent",
                                    PyCFunction_New(&resume, NULL));
    if (!hooks || !register_hook("os", "register_at_fork", PyTuple_New(0), hooks) ||
        !register_hook("atexit", "register", Py_BuildValue("(N)", PyCFunction_New(&end, NULL)), NULL))
        return false;
    knows_layout = strncmp(Py_GetVersion(), PY_VERSION " ", sizeof PY_VERSION) == 0;
    next_moment = now_us();
    nb_sampler_is_due = sem_init(&stop, 0, 0) == 0 && pthread_atfork(NULL, NULL, after_fork_in_child) == 0;
    return true;
}
#endif
