/* The recording's clock: the time-stamp counter where the kernel trusts it, else monotonic nanoseconds. */
#ifndef NB_CLOCK_H
#define NB_CLOCK_H
#include "base/base.h"

typedef struct {
    uint64_t ticks;
    uint64_t ns;
} nb_instant;

NB_EXTERN bool nb_clock_is_tsc;

void nb_start_clock(void);
uint64_t nb_monotonic_ns(void);
nb_instant nb_now(void);

NB_INLINE uint64_t nb_ticks(void) {
#ifdef __x86_64__
    if (NB_LIKELY(nb_clock_is_tsc))
        return __builtin_ia32_rdtsc();
#endif
    return nb_monotonic_ns();
}

#endif
