/* The baselines. Plain forwarding hands each label to NVTX as text. With REGISTERED it is NVTX's floor:
 * the push and pop of a string that was registered beforehand, with no look-up at all. With EMPTY it does
 * nothing, and shows what Kokkos itself spends on having a tool. */
#include "hosts/kokkos/abi.h"
#include <nvtx3/nvToolsExt.h>

#ifdef REGISTERED
static nvtxDomainHandle_t domain;
static nvtxEventAttributes_t event = {.version = NVTX_VERSION,
                                      .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE,
                                      .messageType = NVTX_MESSAGE_TYPE_REGISTERED};

void kokkosp_init_library(int load_order, uint64_t version, uint32_t device_count, void *devices) {
    (void)load_order, (void)version, (void)device_count, (void)devices;
    domain = nvtxDomainCreateA("floor");
    event.message.registered = nvtxDomainRegisterStringA(domain, "a registered one");
}
#define PUSH(label) (void)(label), nvtxDomainRangePushEx(domain, &event)
#define POP() nvtxDomainRangePop(domain)
#elif defined(EMPTY)
#define PUSH(label) (void)(label)
#define POP() (void)0
#else
#define PUSH(label) nvtxRangePushA(label)
#define POP() nvtxRangePop()
#endif

void kokkosp_begin_parallel_for(const char *label, uint32_t device, uint64_t *id) {
    (void)device, (void)id;
    PUSH(label);
}

void kokkosp_end_parallel_for(uint64_t id) {
    (void)id;
    POP();
}
