/* A window of steps in a long job. Outside it, kernels are dropped as soon as their name is known, and
 * regions stay on their thread's stack without reaching a sink. docs/architecture.md has the whole course. */
#ifndef NB_WINDOW_H
#define NB_WINDOW_H
#include "core/labels.h"

typedef enum { NB_NO_WINDOW, NB_FOR_RECORDING, NB_FOR_NSYS, NB_FOR_NCU } nb_window_use;

/* One cache line, since a launch leaves little else in the cache. */
typedef struct {
    _Alignas(64) nb_window_use use; /* set before the first label is described */
    atomic_uint open_number;        /* differs for each window, and is 0 outside them */
    atomic_bool is_waiting;
    atomic_int captures; /* of CUDA graphs, as the connectors tell them */
    atomic_int skips;    /* how many more kernels nb_skips_kernel() may take */
    _Atomic(nvtxbridge_label *) last_kernel;
    _Atomic uint64_t marker_calls;
    _Atomic uint64_t due_call; /* the next one at whose end there is something to do */
} nb_window_flags;

NB_EXTERN nb_window_flags nb_window;

typedef struct {
    uint32_t open_number; /* as the thread's ranges last followed it */
    bool is_logging;
    bool is_capturing; /* as the driver last told */
    uint64_t launches; /* since then */
} nb_thread_window;

struct nb_thread;

/* Whether events reach the sinks. */
NB_INLINE bool nb_is_collecting(void) {
    return !nb_window.use || NB_PEEK(nb_window.open_number);
}

/* A short way past nb_admits() while the bridge waits: it counts a kernel that follows the last one as it did
 * before. Threads that launch at once may lose a count, which is far cheaper than to share it exactly. */
NB_INLINE bool nb_skips_kernel(const char *text, nvtxbridge_style style) {
    int skips = NB_PEEK(nb_window.skips);
    if (skips <= 0 || !NB_PEEK(nb_window.is_waiting))
        return false;
    const nvtxbridge_label *last = atomic_load_explicit(&nb_window.last_kernel, memory_order_acquire);
    nvtxbridge_label *label = last ? atomic_load_explicit(&last->successor, memory_order_acquire) : NULL;
    if (!label || !text || !nb_same_style(label->style, style) || strcmp(label->text, text) != 0)
        return false;
    if (NB_PEEK(label->was_marker)) {
        uint64_t call = NB_PEEK(nb_window.marker_calls) + 1;
        if (call >= NB_PEEK(nb_window.due_call))
            return false;
        NB_POKE(nb_window.marker_calls, call);
    }
    NB_POKE(label->calls, NB_PEEK(label->calls) + 1);
    NB_POKE(nb_window.skips, skips - 1);
    atomic_store_explicit(&nb_window.last_kernel, label, memory_order_release);
    return true;
}

/* window.c. These are called under the lock. `changed` is called whenever is_waiting or the marker does. */
void nb_start_window(void (*changed)(void));
void nb_follow_marker(void); /* after the settings have changed */
void nb_forget_window(void);
void nb_finish_window(void);

/* After each range or mark that has the marker's name. It may hold the thread up. Under no lock. */
void nb_end_marker(struct nb_thread *thread, const nb_descriptor *marker);

/* marker.c, under the lock. */
bool nb_is_marker(const char *name);

/* gate.c: takes a thread's open ranges into the sinks, or out of them, if the window has changed. */
void nb_follow_window(struct nb_thread *thread);
bool nb_is_logging(const struct nb_thread *thread);

#endif
