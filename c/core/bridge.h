/* The process-wide state that hot paths read. */
#ifndef NB_BRIDGE_H
#define NB_BRIDGE_H
#include "base/base.h"

typedef struct {
    atomic_int listening; /* an NVTX tool, a recording or `capture` wants events */
    atomic_bool sync;
    /* Stays set once anything has listened, so that every range that began sees its end. */
    atomic_bool awake;
    atomic_bool woke_late; /* ranges may have begun unseen */
    atomic_bool host_started[NVTXBRIDGE_SYCL + 1];
    atomic_bool host_muted[NVTXBRIDGE_SYCL + 1];
} nb_bridge_state;

NB_EXTERN nb_bridge_state nb_bridge;

void nb_start_host(nvtxbridge_host host);
void nb_declare_metadata(const char *key, const char *value);

static inline bool nb_listens_to(nvtxbridge_host host) {
    return NB_PEEK(nb_bridge.listening) && !NB_PEEK(nb_bridge.host_muted[host]);
}

/* Ends the start/end ranges that are open; after fork, forgets them. */
void nb_end_all_spans(void);
void nb_forget_spans(void);

#endif
