#include "sinks/nvtx.h"
#include <nvtx3/nvToolsExtCounters.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Reports find the bridge's ranges, in any domain, by category: BASE + 16 * framework + kind. */
enum { CATEGORY_BASE = 0x4E4200 << 4, CATEGORIES_PER_FRAMEWORK = 16, NOTE_BYTES = 2 * NB_LABEL_BYTES + 64 };

typedef struct domain {
    struct domain *older;
    nvtxDomainHandle_t handle;
    bool created;
    uint16_t named_kinds[NB_FRAMEWORKS];
    char name[];
} domain;

static const uint32_t kind_colours[NVTXBRIDGE_KIND_COUNT] = {
    [NVTXBRIDGE_FOR] = 0xFF76B900,    [NVTXBRIDGE_REDUCE] = 0xFF2E9E6B, [NVTXBRIDGE_SCAN] = 0xFF1FA8A8,
    [NVTXBRIDGE_KERNEL] = 0xFF5FA33A, [NVTXBRIDGE_REGION] = 0xFF4C86D6, [NVTXBRIDGE_SECTION] = 0xFF8E6FD1,
    [NVTXBRIDGE_FENCE] = 0xFFD9534F,  [NVTXBRIDGE_COPY] = 0xFFE8A033,   [NVTXBRIDGE_COMPILE] = 0xFFC965A8,
    [NVTXBRIDGE_MARK] = 0xFF8A8F98};

bool nb_nvtx_attached;
static domain *newest_domain;
static domain *current_domain;

void nb_nvtx_start(void) {
    nvtxInitialize(NULL);
    /* NVTX has no call that tells whether a tool is there, but without one it clears its own table. */
    nb_nvtx_attached = NVTX_VERSIONED_IDENTIFIER(nvtxGlobals).nvtxDomainRangePushEx_impl_fnptr ||
                       NVTX_VERSIONED_IDENTIFIER(nvtxGlobals).nvtxRangePushEx_impl_fnptr;
}

void nb_nvtx_set_domain(const char *name) {
    if (!nb_nvtx_attached || !name)
        return;
    domain *found = newest_domain;
    while (found && strcmp(found->name, name) != 0)
        found = found->older;
    if (!found) {
        found = calloc(1, sizeof *found + strlen(name) + 1);
        if (!found)
            return;
        memcpy(found->name, name, strlen(name) + 1);
        found->older = newest_domain;
        newest_domain = found;
    }
    current_domain = found;
}

static void name_category(uint32_t category, const char *name) {
    if (current_domain->handle)
        nvtxDomainNameCategoryA(current_domain->handle, category, name);
    else
        nvtxNameCategoryA(category, name);
}

/* The rank is a category's name, since a report keeps the process of those but not of registered strings. */
static void describe_run(void) {
    nvtxbridge_job job = nvtxbridge_current_job();
    char text[48];
    (void)snprintf(text, sizeof text, "rank %d of %d", job.rank, job.size);
    if (job.rank >= 0)
        name_category(CATEGORY_BASE - 1, text);
    const char *run = nb_getenv("NVTXBRIDGE_RUN");
    if (run || job.id[0])
        nb_nvtx_note("run", "id", run ? run : job.id);
}

/* Created at first use: a tool argument may still choose another, and ncu favours the first one created. */
nvtxDomainHandle_t nb_nvtx_domain(void) {
    if (!current_domain)
        return NULL;
    if (!current_domain->created) {
        current_domain->created = true;
        if (strcmp(current_domain->name, "default") != 0)
            current_domain->handle = nvtxDomainCreateA(current_domain->name);
        describe_run();
    }
    return current_domain->handle;
}

void nb_nvtx_note(const char *topic, const char *key, const char *value) {
    char *note = nb_nvtx_attached ? malloc(NOTE_BYTES) : NULL;
    if (!note)
        return;
    (void)snprintf(note, NOTE_BYTES, "nvtxbridge.%s\x1f%s\x1f%s", topic, key, value);
    nvtxDomainRegisterStringA(nb_nvtx_domain(), note);
    free(note);
}

static uint32_t category_of(nvtxbridge_style style) {
    uint32_t category = CATEGORY_BASE + CATEGORIES_PER_FRAMEWORK * (uint32_t)style.framework + style.kind;
    uint16_t *named = &current_domain->named_kinds[style.framework];
    if (!(*named & 1U << style.kind)) {
        *named |= (uint16_t)(1U << style.kind);
        char name[128];
        (void)snprintf(name, sizeof name, "%.100s %s", nvtxbridge_framework_name(style.framework),
                       nvtxbridge_kind_name(style.kind));
        name_category(category, name);
    }
    return category;
}

void nb_nvtx_register(nb_nvtx_event *event, const char *name, const char *label, nvtxbridge_style style) {
    if (!current_domain)
        return;
    if (style.kind >= NVTXBRIDGE_MEMORY) {
        nvtxCounterAttr_t counter = {
            .structSize = sizeof counter, .schemaId = NVTX_PAYLOAD_ENTRY_TYPE_FLOAT64, .name = name};
        event->counter = nvtxCounterRegister(event->domain, &counter);
        return;
    }
    event->attributes = (nvtxEventAttributes_t){
        .version = NVTX_VERSION,
        .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE,
        .category = category_of(style),
        .colorType = NVTX_COLOR_ARGB,
        .color = style.argb ? style.argb : kind_colours[style.kind],
        .messageType = NVTX_MESSAGE_TYPE_REGISTERED,
        .message.registered = nvtxDomainRegisterStringA(event->domain, name),
    };
    if (!event->attributes.message.registered) /* a tool that does not register strings */
        *event = nb_nvtx_with(event, name, 0);
    if (strcmp(name, label) != 0)
        nb_nvtx_note("label", name, label);
}

nb_nvtx_event nb_nvtx_with(const nb_nvtx_event *event, const char *text, uint64_t bytes) {
    nb_nvtx_event copy = *event;
    if (text) {
        copy.attributes.messageType = NVTX_MESSAGE_TYPE_ASCII;
        copy.attributes.message.ascii = text;
    }
    if (bytes) {
        copy.attributes.payloadType = NVTX_PAYLOAD_TYPE_UNSIGNED_INT64;
        copy.attributes.payload.ullValue = bytes;
    }
    return copy;
}

void nb_nvtx_mark(const nb_nvtx_event *event) {
    if (event->domain)
        nvtxDomainMarkEx(event->domain, &event->attributes);
    else
        nvtxMarkEx(&event->attributes);
}

uint64_t nb_nvtx_start_range(const nb_nvtx_event *event) {
    return event->domain ? nvtxDomainRangeStartEx(event->domain, &event->attributes)
                         : nvtxRangeStartEx(&event->attributes);
}

void nb_nvtx_end_range(const nb_nvtx_event *event, uint64_t id) {
    if (event->domain)
        nvtxDomainRangeEnd(event->domain, id);
    else
        nvtxRangeEnd(id);
}

void nb_nvtx_sample(const nb_nvtx_event *event, double value) {
    if (event->counter)
        nvtxCounterSampleFloat64(event->domain, event->counter, value);
}
