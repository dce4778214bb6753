/* A user's own Kokkos tool, which prints what it gets. It answers no settings call, so it expects fences.
 * With ONLY_MEMORY it has no callback that Kokkos would fence for. */
#include "hosts/kokkos/abi.h"
#include <stdio.h>

void kokkosp_init_library(int load_order, uint64_t version, uint32_t device_count, void *devices) {
    (void)version, (void)device_count, (void)devices;
    printf("next: init %d\n", load_order);
}

void kokkosp_finalize_library(void) {
    puts("next: finalize");
}

#ifdef ONLY_MEMORY
void kokkosp_allocate_data(kokkos_space space, const char *label, const void *address, uint64_t bytes) {
    (void)space, (void)address, (void)bytes;
    printf("next: allocate %s\n", label);
}

void kokkosp_begin_fence(const char *label, uint32_t device, uint64_t *id) {
    (void)device, (void)id;
    printf("next: fence %s\n", label);
}
#else
void kokkosp_begin_parallel_for(const char *label, uint32_t device, uint64_t *id) {
    static uint64_t last;
    (void)device;
    *id = last++;
    printf("next: for %s\n", label);
}

void kokkosp_end_parallel_for(uint64_t id) {
    printf("next: end %llu\n", (unsigned long long)id);
}

#endif

void kokkosp_create_profile_section(const char *label, uint32_t *id) {
    (void)label;
    *id = 77;
}

void kokkosp_start_profile_section(uint32_t id) {
    printf("next: start %u\n", id);
}

void kokkosp_dual_view_sync(const char *label, const void *address, bool on_device) {
    (void)address, (void)on_device;
    printf("next: dual view %s\n", label);
}
