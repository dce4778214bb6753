/* Regions in code that can be suspended: generators, coroutines and greenlets. Other code then runs on their
 * thread, so they cannot be on its stack, and are start/end ranges. The PyTorch connector's module gets these
 * functions through a capsule. */
#ifndef NB_TASKS_H
#define NB_TASKS_H
#include "nvtxbridge.h"

#define NB_TASKS_CAPSULE "nvtxbridge._calls.tasks"

typedef struct {
    /* With the GIL. The running greenlet, or 0 for none and for the one that the thread began with. */
    uintptr_t (*greenlet)(void);
    /* With the GIL. End it with nvtxbridge_end_span. */
    uint64_t (*start_span)(const char *label, nvtxbridge_style style);
    /* With or without the GIL, from inside the __enter__ of a framework's context manager. False, and no
     * span, if its block cannot be suspended. */
    bool (*start_block)(const char *label, nvtxbridge_style style, uint64_t *span);
} nb_task_calls;

#endif
