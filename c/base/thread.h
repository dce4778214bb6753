/* Inline, since the Python extension cannot call the library's hidden functions. */
#ifndef NB_THREAD_H
#define NB_THREAD_H
#include <stdbool.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Two system calls, so keep the answer. */
static inline bool nb_is_main_thread(void) {
    return syscall(SYS_gettid) == getpid();
}

#endif
