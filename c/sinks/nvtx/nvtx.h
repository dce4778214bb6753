/* The NVTX sink. */
#ifndef NB_NVTX_H
#define NB_NVTX_H
#include "sinks/sink.h"
#include <nvtx3/nvToolsExt.h>

/* Built once per name, and handed to NVTX as it is. */
typedef struct {
    nvtxEventAttributes_t attributes;
    nvtxDomainHandle_t domain; /* NULL is NVTX's default domain */
    uint64_t counter;
} nb_nvtx_name;

typedef char nb_nvtx_thread; /* NVTX keeps the stack */
typedef uint64_t nb_nvtx_span;

NB_DECLARE_SINK(nvtx)

NB_COLD void nb_nvtx_push_detailed(const nb_nvtx_name *own, const nb_details *details);

/* If not, NVTX must not be called: it may still be starting on another thread, and would wait for that. */
NB_INLINE bool nb_nvtx_has_tool(const nb_nvtx_name *own) {
    return own->attributes.version != 0;
}

/* The default domain takes the calls without a domain, as the upstream connector's users expect. */
NB_INLINE void nb_nvtx_push(const nb_nvtx_thread *thread, const nb_name *name, const nb_nvtx_name *own,
                            const nb_details *details) {
    (void)thread, (void)name;
    if (details)
        nb_nvtx_push_detailed(own, details);
    else if (NB_LIKELY(own->domain))
        nvtxDomainRangePushEx(own->domain, &own->attributes);
    else if (nb_nvtx_has_tool(own))
        nvtxRangePushEx(&own->attributes);
}

NB_INLINE void nb_nvtx_pop(const nb_nvtx_thread *thread, const nb_nvtx_name *own) {
    (void)thread;
    if (NB_LIKELY(own->domain))
        nvtxDomainRangePop(own->domain);
    else if (nb_nvtx_has_tool(own))
        nvtxRangePop();
}

#endif
