/* What the rest of the library knows of regions inside kernels. */
#ifndef NB_DEVICE_KERNELS_H
#define NB_DEVICE_KERNELS_H
#include "sinks/sink.h"

struct nb_thread;

typedef struct {
    struct nb_kernel *kernel; /* the innermost that is open */
    struct nb_host_regions *regions;
} nb_thread_device;

/* Set for good once the program has shown that it was built with device regions. */
NB_EXTERN atomic_bool nb_has_device_regions;

/* Called while the range is not on the thread's stack. They ignore one that is no kernel. */
NB_COLD void nb_before_kernel(struct nb_thread *thread, const nb_name *name);
NB_COLD void nb_after_kernel(struct nb_thread *thread, const nb_name *name);

/* Both under the lock. */
void nb_finish_device_regions(void);
void nb_forget_device_regions(void);

#endif
