/* Notes which line the main thread runs while no range begins, so that a report can name the host code in a
 * long gap.
 *
 * A thread with all signals blocked watches the count of ranges. It reads frames only with the GIL, so they
 * cannot change meanwhile, and it runs no Python code. It ends before a fork, since Python warns of threads
 * there, and the next range starts it again. */
#define _GNU_SOURCE 1 // NOLINT(bugprone-reserved-identifier)
#define Py_BUILD_CORE_MODULE
#include "calls.h"

#if defined(Py_GIL_DISABLED) || PY_VERSION_HEX >= 0x030F0000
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
#include <sys/syscall.h>

/* A sample may take the GIL from the program for 0.2 ms, so the pauses keep that under 1%. */
enum { SHORTEST_TICK_MS = 4, LONGEST_TICK_MS = 100, SHORTEST_PAUSE_MS = 15, PAUSE_SPREAD_MS = 30 };
enum { STACK_BYTES = 1 << 20 };

bool nb_sampler_is_due;
static bool is_over;
static unsigned long watched;
static pthread_t sampler;
static bool is_joinable;
static pid_t sampler_id;
static sem_t stop;

static int64_t now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

/* False once the sampler must stop. */
static bool sleep_ms(int64_t duration) {
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    int64_t nanoseconds = until.tv_nsec + duration * 1000000;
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

static void take_sample(uint64_t ranges) {
    if (!Py_IsInitialized() || !nb_is_listening() || !nvtxbridge_shows(NVTXBRIDGE_SAMPLE))
        return;
    PyInterpreterState *interpreter = PyInterpreterState_Main();
    if (__atomic_load_n(&interpreter->gc.collecting, __ATOMIC_RELAXED)) {
        nvtxbridge_sample("garbage collection", 0);
        return;
    }
    PyGILState_STATE state = PyGILState_Ensure();
    uint32_t site = nvtxbridge_ranges_begun() == ranges ? site_of_watched(interpreter) : 0;
    PyGILState_Release(state);
    if (site)
        nvtxbridge_sample("host code", site);
}

static void *watch(void *unused) {
    sampler_id = (pid_t)syscall(SYS_gettid);
    pthread_setname_np(pthread_self(), "nvtxbridge");
    uint64_t seen = 0;
    int64_t quiet_since = 0;
    int64_t next_sample = 0;
    unsigned seed = 1; /* pauses vary, so that they do not fall into step with the program's loop */
    for (int64_t tick = SHORTEST_TICK_MS; sleep_ms(tick);) {
        uint64_t ranges = nvtxbridge_ranges_begun();
        int64_t now = now_ms();
        if (ranges != seen) {
            seen = ranges;
            quiet_since = now;
        } else if (now >= next_sample) {
            take_sample(ranges);
            next_sample = now_ms() + SHORTEST_PAUSE_MS + rand_r(&seed) % PAUSE_SPREAD_MS;
        }
        tick = Py_MIN(Py_MAX((now - quiet_since) / 8, SHORTEST_TICK_MS), LONGEST_TICK_MS);
    }
    return NULL;
}

void nb_start_sampler(void) {
    static _Thread_local bool is_other_thread;
    is_other_thread = is_other_thread || syscall(SYS_gettid) != getpid();
    if (is_other_thread)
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

static PyObject *pause_sampler(PyObject *module, PyObject *unused) {
    if (__atomic_exchange_n(&is_joinable, false, __ATOMIC_ACQ_REL)) {
        PyThreadState *caller = PyEval_SaveThread();
        sem_post(&stop);
        pthread_join(sampler, NULL);
        while (syscall(SYS_tgkill, getpid(), sampler_id, 0) == 0) /* the kernel counts it a moment longer */
            sched_yield();
        PyEval_RestoreThread(caller);
        NB_STORE(nb_sampler_is_due, true);
    }
    Py_RETURN_NONE;
}

static PyObject *end_sampler(PyObject *module, PyObject *unused) {
    NB_STORE(is_over, true);
    return pause_sampler(module, unused);
}

/* A forked child is most often a worker, whose gaps no report explains. */
static void after_fork_in_child(void) {
    is_over = true;
    is_joinable = false;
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
    static PyMethodDef end = {"end_sampler", end_sampler, METH_NOARGS, NULL};
    PyObject *before_fork = Py_BuildValue("{sN}", "before", PyCFunction_New(&pause, NULL));
    if (!before_fork || !register_hook("os", "register_at_fork", PyTuple_New(0), before_fork) ||
        !register_hook("atexit", "register", Py_BuildValue("(N)", PyCFunction_New(&end, NULL)), NULL))
        return false;
    nb_sampler_is_due = sem_init(&stop, 0, 0) == 0 && pthread_atfork(NULL, NULL, after_fork_in_child) == 0;
    return true;
}
#endif
