/* Limits, the lock and warnings: what every part of the library uses. */
#ifndef NB_BASE_H
#define NB_BASE_H
#include "nvtxbridge.h"
#include <stdatomic.h>

#define NB_EXPORT __attribute__((visibility("default")))
/* Lets hot paths address a variable of another file directly. */
#define NB_EXTERN extern __attribute__((visibility("hidden")))
#define NB_COLD __attribute__((cold, noinline))
#define NB_INLINE static inline __attribute__((always_inline))
#define NB_LIKELY(condition) __builtin_expect(!!(condition), 1)
#define NB_UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#define NB_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define NB_PEEK(atomic) atomic_load_explicit(&(atomic), memory_order_relaxed)
#define NB_POKE(atomic, value) atomic_store_explicit(&(atomic), value, memory_order_relaxed)

enum {
    NB_LABEL_BYTES = 16384,
    NB_DEPTH = 256,
    NB_MOST_FRAMES = NB_DEPTH + 8, /* with room for kernels and fences under a pile of regions */
    NB_OPEN_SPANS = 65536,
    NB_FRAMEWORKS = 64,
    NB_NOTES = 64,
    NB_SITES = 16384,
    NB_SITE_BYTES = 8192,
    NB_OWNERS = 16384,
    NB_DEVICE_REGIONS = 4096,
};

/* The bridge's lock guards every slow path. It is recursive, because a signal handler may call exit() inside
 * it. While it is held the thread cannot be cancelled, and unlocking gives the host its errno back.
 *
 * The lock order. A thread that holds one of these takes only those further down:
 *   1. Python's GIL, a host's own locks, and the loader's (dlopen, dlsym, dladdr);
 *   2. the CUDA profiler's lock in core/cuda.c and that of the readings in core/device/gpu.c, which are held
 *      while the driver waits for the device, whose callbacks may mark ranges;
 *   3. the bridge's lock;
 *   4. the NVTX tool's locks, malloc's, and that of the list of modules (dl_iterate_phdr, unwinding). */
void nb_lock(void);
void nb_unlock(void);

/* Under the lock. From exit() on, nothing allocates: a signal handler may have called it inside malloc. */
NB_EXTERN bool nb_is_exiting;

/* One line on stderr. */
NB_COLD __attribute__((format(printf, 1, 2))) void nb_warn(const char *format, ...);

#define NB_WARN_ONCE(...)                                                                                    \
    do {                                                                                                     \
        static atomic_bool warned;                                                                           \
        if (!NB_PEEK(warned) && !atomic_exchange(&warned, true))                                             \
            nb_warn(__VA_ARGS__);                                                                            \
    } while (0)

/* The variable's value, or NULL if it is unset or empty. */
const char *nb_getenv(const char *name);

/* Under the lock. False, and no change, if a job launcher has started as many ranks or more. */
bool nb_tell_rank(int32_t rank, int32_t size);

/* A copy that is never freed, and the same one for the same text. NULL without memory. */
const char *nb_keep(const char *text);

/* Calls work(context) on a stack of 4 MB, since the host's thread may have only 64 KB. False without memory.
 */
bool nb_on_big_stack(void (*work)(void *), void *context);

#endif
