#ifndef NB_KOKKOS_H
#define NB_KOKKOS_H
#include "core/bridge.h"
#include "hosts/kokkos/abi.h"

/* The next library in KOKKOS_TOOLS_LIBS. It sees every callback, whatever the bridge's settings hide. */
NB_EXTERN kokkos_tool nb_next_tool;

#define NB_FORWARD(callback, ...)                                                                            \
    do {                                                                                                     \
        if (nb_next_tool.callback)                                                                           \
            nb_next_tool.callback(__VA_ARGS__);                                                              \
    } while (0)

static inline nvtxbridge_style nb_kokkos_style(nvtxbridge_kind kind) {
    return (nvtxbridge_style){.kind = (uint16_t)kind, .framework = NVTXBRIDGE_KOKKOS};
}

/* Waits for the device, unless that would abort the capture of a CUDA graph. */
void nb_kokkos_fence(uint32_t device);
void nb_close_kokkos_ranges(void);
void nb_stop_kokkos_sections(void);

#endif
