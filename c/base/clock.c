#include "base/clock.h"
#include <stdio.h>
#include <string.h>
#include <time.h>

bool nb_clock_is_tsc;

void nb_start_clock(void) {
#ifdef __x86_64__
    /* The kernel drops the counter from this list when it drifts or differs between processors. */
    FILE *list = fopen("/sys/devices/system/clocksource/clocksource0/available_clocksource", "re");
    char sources[256];
    if (list) {
        nb_clock_is_tsc = fgets(sources, sizeof sources, list) && strstr(sources, "tsc ");
        (void)fclose(list);
    }
#endif
}

uint64_t nb_monotonic_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000U + (uint64_t)now.tv_nsec;
}

nb_instant nb_now(void) {
    nb_instant best = {0};
    uint64_t best_gap = UINT64_MAX;
    /* The tightest of a few readings: an interrupt between the two clocks would skew every duration. */
    for (int attempt = 0; attempt < 4; attempt++) {
        uint64_t before = nb_ticks();
        uint64_t ns = nb_monotonic_ns();
        uint64_t gap = nb_ticks() - before;
        if (gap < best_gap) {
            best_gap = gap;
            best = (nb_instant){nb_clock_is_tsc ? before + gap / 2 : ns, ns};
        }
    }
    return best;
}
