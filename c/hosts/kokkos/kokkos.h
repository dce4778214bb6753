#ifndef NB_KOKKOS_H
#define NB_KOKKOS_H
#include "core/state.h"
#include "hosts/kokkos/abi.h"

/* The next library in KOKKOS_TOOLS_LIBS. It sees every callback, whatever the bridge's settings hide. */
NB_EXTERN kokkos_tool nb_next_tool;
/* Nothing listened when Kokkos started, so regions may have begun unseen. */
NB_EXTERN bool nb_kokkos_started_idle;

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
/* The fence that Kokkos would make before a kernel's or a region's callback, were the next tool alone. */
void nb_fence_for_next_tool(void);
void nb_close_kokkos_ranges(void);
void nb_stop_kokkos_sections(void);
void nb_finish_kokkos_memory(void);

#endif
