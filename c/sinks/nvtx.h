/* The NVTX sink. Without a tool, NVTX's inline functions find a null pointer and return. */
#ifndef NB_NVTX_H
#define NB_NVTX_H
#include "base/base.h"
#include <nvtx3/nvToolsExt.h>

/* Built once per name, and handed to NVTX as it is. */
typedef struct {
    nvtxEventAttributes_t attributes;
    nvtxDomainHandle_t domain; /* NULL is NVTX's default domain */
    uint64_t counter;
} nb_nvtx_event;

NB_EXTERN bool nb_nvtx_attached;

/* Under the lock. */
void nb_nvtx_start(void);
void nb_nvtx_set_domain(const char *name);
nvtxDomainHandle_t nb_nvtx_domain(void);
void nb_nvtx_register(nb_nvtx_event *event, const char *name, const char *label, nvtxbridge_style style);
/* Leaves a fact in the profiler's report as a registered string, which shows on no timeline. */
void nb_nvtx_note(const char *topic, const char *key, const char *value);

/* A copy with a plain-text name, if text is given, and a payload, if bytes is not 0. */
nb_nvtx_event nb_nvtx_with(const nb_nvtx_event *event, const char *text, uint64_t bytes);
void nb_nvtx_mark(const nb_nvtx_event *event);
uint64_t nb_nvtx_start_range(const nb_nvtx_event *event);
void nb_nvtx_end_range(const nb_nvtx_event *event, uint64_t id);
void nb_nvtx_sample(const nb_nvtx_event *event, double value);

/* The default domain takes the calls without a domain, as the upstream connector's users expect. */
NB_INLINE void nb_nvtx_push(const nb_nvtx_event *event) {
    if (NB_LIKELY(event->domain))
        nvtxDomainRangePushEx(event->domain, &event->attributes);
    else
        nvtxRangePushEx(&event->attributes);
}

NB_INLINE void nb_nvtx_pop(const nb_nvtx_event *event) {
    if (NB_LIKELY(event->domain))
        nvtxDomainRangePop(event->domain);
    else
        nvtxRangePop();
}

#endif
