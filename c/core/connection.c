/* Meeting a tool takes the loader's lock. A thread that starts Kokkos from a library's constructor holds that
 * lock all along, so it must not wait for ever for another thread that has begun the meeting. */
#include "core/connection.h"
#include "sinks/sinks.h"
#include <errno.h>
#include <time.h>

enum { UNCONNECTED, CONNECTING, CONNECTED };
enum { PATIENCE_MS = 5000 };

static atomic_int state;
static atomic_bool is_late;

static void wait_for_other_thread(void) {
    for (int waited = 0; state != CONNECTED && !is_late; waited++) {
        nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
        if (waited == PATIENCE_MS)
            is_late = true;
    }
}

bool nb_connect_sinks(void) {
    if (state == CONNECTED || is_late)
        return false;
    int host_errno = errno;
    /* The slow part comes before the claim. A constructor that runs meanwhile then connects by itself. */
    nb_sinks_preload();
    bool is_first = atomic_compare_exchange_strong(&state, &(int){UNCONNECTED}, CONNECTING);
    if (is_first) {
        nb_sinks_connect();
        state = CONNECTED;
    }
    wait_for_other_thread();
    errno = host_errno;
    return is_first;
}

bool nb_are_sinks_connected(void) {
    return state == CONNECTED;
}
