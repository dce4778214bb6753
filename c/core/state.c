#include "core/state.h"
#include "core/settings.h"

nb_state nb_bridge;

const int *nvtxbridge_listening(void) {
    return (const int *)&nb_bridge.listening;
}

bool nvtxbridge_shows(uint32_t kind) {
    return kind < NVTXBRIDGE_KIND_COUNT && (NB_PEEK(nb_bridge.events) & 1U << kind);
}

bool nvtxbridge_syncs(void) {
    return NB_PEEK(nb_bridge.sync);
}

void nb_start_host(uint16_t framework, nb_host_filter hides) {
    nvtxbridge_start();
    nb_lock();
    nb_bridge.hosts[framework].hides = hides;
    nb_unlock();
    atomic_store(&nb_bridge.hosts[framework].started, true);
}

bool nvtxbridge_host_started(nvtxbridge_host host) {
    return NB_PEEK(nb_bridge.hosts[host].started);
}

void nvtxbridge_mute_host(nvtxbridge_host host, bool muted) {
    atomic_store(&nb_bridge.hosts[host].muted, muted);
}
