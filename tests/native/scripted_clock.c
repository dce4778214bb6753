/* Preloaded, it gives a host a clock that only the host moves: by each sleep, and a little by each reading. A
 * test can then assert on times, however busy the machine is. */
#include <dlfcn.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { READING_NS = 100, SECOND_NS = 1000000000 };

static atomic_long elapsed_ns;

int clock_gettime(clockid_t clock, struct timespec *now) {
    if (clock != CLOCK_MONOTONIC)
        return (int)syscall(SYS_clock_gettime, clock, now);
    long ns = atomic_fetch_add(&elapsed_ns, READING_NS);
    *now = (struct timespec){ns / SECOND_NS, ns % SECOND_NS};
    return 0;
}

int usleep(useconds_t microseconds) {
    elapsed_ns += 1000L * microseconds;
    return 0;
}

/* Without the kernel's list of clocks, the bridge leaves the time-stamp counter alone. */
FILE *fopen(const char *path, const char *mode) {
    FILE *(*open_file)(const char *, const char *) = NULL;
    *(void **)&open_file = dlsym(RTLD_NEXT, "fopen");
    return strstr(path, "clocksource") ? NULL : open_file(path, mode);
}
