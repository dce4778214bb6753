/* The process-wide state that hot paths read. lifecycle.c sets it. */
#ifndef NB_STATE_H
#define NB_STATE_H
#include "base/base.h"

/* Whether a name of the host is of its own making, and never worth a range. */
typedef bool (*nb_host_filter)(const char *name, unsigned kind);

typedef struct {
    atomic_bool started;
    atomic_bool muted;
    nb_host_filter hides; /* under the lock; may be NULL */
} nb_host_state;

typedef struct {
    atomic_int listening; /* a sink, a profile() block or `capture` wants events */
    atomic_bool sync;
    atomic_bool sites;
    atomic_uint events;
    /* Stays set once anything has listened, so that every range that began sees its end. */
    atomic_bool tracking;
    bool is_connected; /* under the lock: the sinks were configured with their tools */
    nb_host_state hosts[NB_FRAMEWORKS];
} nb_state;

NB_EXTERN nb_state nb_bridge;

/* Starts the bridge for a runtime that has loaded it. */
void nb_start_host(uint16_t framework, nb_host_filter hides);

static inline bool nb_listens_to(uint16_t framework) {
    return NB_PEEK(nb_bridge.listening) && !NB_PEEK(nb_bridge.hosts[framework].muted);
}

#endif
