/* A window of steps in a long job. Outside it, kernels are dropped as soon as their name is known, and
 * regions stay on their thread's stack without reaching a sink. docs/architecture.md has the whole course. */
#ifndef NB_WINDOW_H
#define NB_WINDOW_H
#include "core/labels.h"

typedef enum { NB_NO_WINDOW, NB_FOR_RECORDING, NB_FOR_NSYS, NB_FOR_NCU } nb_window_use;

typedef struct {
    nb_window_use use;       /* set before the first label is described */
    atomic_uint open_number; /* differs for each window, and is 0 outside them */
    atomic_bool is_waiting;
    atomic_int captures; /* of CUDA graphs, as the connectors tell them */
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
