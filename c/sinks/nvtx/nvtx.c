#include "sinks/nvtx/nvtx.h"
#include "sinks/ledger.h"
#include "sinks/nvtx/facts.h"
#include "sinks/nvtx/format.h"
#include <dlfcn.h>
#include <nvtx3/nvToolsExtCounters.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { FACT_BYTES = 2 * NB_LABEL_BYTES + 64 };
_Static_assert((int)NB_CATEGORIES_PER_FRAMEWORK == NB_MOST_KINDS &&
                   NB_CATEGORY_COUNT == NB_MOST_KINDS * NB_FRAMEWORKS && (int)NB_CATEGORY_SITES == NB_SITES,
               "every style at every site has a category");

typedef struct domain {
    struct domain *older;
    nvtxDomainHandle_t handle;
    bool created;
    uint16_t named_kinds[NB_FRAMEWORKS];
    uint32_t last_named[1 + NB_SITES]; /* by site: a category, or 0 */
    char name[];
} domain;

static domain *newest_domain;
static domain *current_domain; /* NULL without a tool */
static struct tally {
    const nb_note *note;
    uint64_t count;
} tallies[NB_NOTES];
static struct {
    const nb_owner *owner;
    nb_account account;
} ledger[1 + NB_OWNERS];
static bool is_worker, is_fork;
static const char *untold_marker;
static uint32_t last_owner; /* 0 if the ledger has not changed since it was last left */

static bool has_tool(void) {
    /* NVTX has no call that tells whether a tool is there, but without one it clears its own table. */
    return NVTX_VERSIONED_IDENTIFIER(nvtxGlobals).nvtxDomainRangePushEx_impl_fnptr ||
           NVTX_VERSIONED_IDENTIFIER(nvtxGlobals).nvtxRangePushEx_impl_fnptr;
}

void nb_nvtx_preload(void) {
    const char *tool = nb_getenv("NVTX_INJECTION64_PATH");
    if (tool)
        dlopen(tool, RTLD_LAZY);
}

/* The counters are an extension, which would otherwise load the tool once more at the first counter. */
void nb_nvtx_connect(void) {
    nvtxInitialize(NULL);
    if (has_tool())
        NVTX_EXT_COUNTERS_VERSIONED_ID(nvtxExtCountersInitOnce)();
}

static domain *find_or_add_domain(const char *name) {
    for (domain *known = newest_domain; known; known = known->older)
        if (strcmp(known->name, name) == 0)
            return known;
    domain *added = calloc(1, sizeof *added + strlen(name) + 1);
    if (!added)
        return current_domain;
    memcpy(added->name, name, strlen(name) + 1);
    added->older = newest_domain;
    return newest_domain = added;
}

bool nb_nvtx_configure(const nb_sink_settings *settings) {
    if (settings->is_connected && has_tool())
        current_domain = find_or_add_domain(settings->domain);
    untold_marker = settings->marker;
    return current_domain != NULL;
}

void nb_name_category(uint32_t category, const char *name) {
    if (current_domain->handle)
        nvtxDomainNameCategoryA(current_domain->handle, category, name);
    else
        nvtxNameCategoryA(category, name);
}

static nvtxDomainHandle_t domain_handle(void);

void nb_leave_fact(const char *topic, const char *key, const char *value) {
    static char fact[FACT_BYTES];
    if (!current_domain)
        return;
    nvtxDomainHandle_t handle = domain_handle(); /* first, since it may leave facts of its own */
    (void)snprintf(fact, sizeof fact, "nvtxbridge.%s\x1f%s\x1f%s", topic, key, value);
    nvtxDomainRegisterStringA(handle, fact);
}

static void describe_worker(void) {
    char pid[16];
    (void)snprintf(pid, sizeof pid, "%d", getpid());
    nb_leave_fact("worker", pid, "");
}

/* The rank is a category's name, since a report keeps the process of those but not of registered strings. */
static void describe_run(void) {
    nvtxbridge_job job = nvtxbridge_current_job();
    char text[48];
    (void)snprintf(text, sizeof text, "rank %d of %d", job.rank, job.size);
    if (job.rank >= 0)
        nb_name_category(NB_CATEGORY_RANK, text);
    const char *run = nb_getenv("NVTXBRIDGE_RUN");
    if (run || job.id[0])
        nb_leave_fact("run", "id", run ? run : job.id);
    if (is_worker)
        describe_worker();
}

/* Created at first use: a tool argument may still choose another, and ncu favours the first one created. */
static nvtxDomainHandle_t domain_handle(void) {
    if (!current_domain->created) {
        current_domain->created = true;
        if (strcmp(current_domain->name, "default") != 0)
            current_domain->handle = nvtxDomainCreateA(current_domain->name);
        describe_run();
    }
    return current_domain->handle;
}

static void name_by_style(uint32_t category, nvtxbridge_style style) {
    char name[128];
    (void)snprintf(name, sizeof name, "%.100s %s", nvtxbridge_framework_name(style.framework),
                   nb_kinds[style.kind].name);
    nb_name_category(category, name);
}

static uint32_t category_of(nvtxbridge_style style) {
    uint32_t category =
        NB_CATEGORY_FIRST + NB_CATEGORIES_PER_FRAMEWORK * (uint32_t)style.framework + style.kind;
    uint16_t *named = &current_domain->named_kinds[style.framework];
    if (!(*named & 1U << style.kind)) {
        *named |= (uint16_t)(1U << style.kind);
        name_by_style(category, style);
    }
    return category;
}

static nvtxEventAttributes_t with_details(nvtxEventAttributes_t attributes, const nb_details *details) {
    if (details && details->text) {
        attributes.messageType = NVTX_MESSAGE_TYPE_ASCII;
        attributes.message.ascii = details->text;
    }
    if (details && details->value) {
        attributes.payloadType = NVTX_PAYLOAD_TYPE_UNSIGNED_INT64;
        attributes.payload.ullValue = details->value;
    }
    return attributes;
}

static void describe_kernel(const nb_name *name) {
    static const nb_note mixed = NB_MIXED_SETTINGS;
    static const nb_name *previous;
    if (previous && name->every == previous->every && name->synced == previous->synced)
        return;
    if (previous)
        nb_nvtx_note(&mixed);
    previous = name;
    char every[16];
    (void)snprintf(every, sizeof every, "%u", name->every);
    if (name->every > 1)
        nb_leave_fact("run", "sampled", every);
    if (name->synced)
        nb_leave_fact("run", "synced", "yes");
}

void nb_nvtx_prepare(const nb_name *name, nb_nvtx_name *own) {
    if (!current_domain)
        return;
    own->domain = domain_handle();
    if (untold_marker)
        nb_leave_fact("run", "marker", untold_marker);
    untold_marker = NULL;
    if (nb_kinds[name->style.kind].shape == NVTXBRIDGE_SHAPE_COUNTER) {
        nvtxCounterAttr_t counter = {
            .structSize = sizeof counter, .schemaId = NVTX_PAYLOAD_ENTRY_TYPE_FLOAT64, .name = name->text};
        own->counter = nvtxCounterRegister(own->domain, &counter);
        return;
    }
    own->attributes = (nvtxEventAttributes_t){
        .version = NVTX_VERSION,
        .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE,
        .category = category_of(name->style),
        .colorType = NVTX_COLOR_ARGB,
        .color = name->style.argb ? name->style.argb : nb_kinds[name->style.kind].argb,
        .messageType = NVTX_MESSAGE_TYPE_REGISTERED,
        .message.registered = nvtxDomainRegisterStringA(own->domain, name->text),
    };
    if (!own->attributes.message.registered) /* a tool that does not register strings */
        own->attributes = with_details(own->attributes, &(nb_details){.text = name->text});
    if (name->text != name->label)
        nb_leave_fact("label", name->text, name->label);
    if (nb_is_kernel(name->style.kind))
        describe_kernel(name);
}

static void describe_site(const nb_site *site) {
    uint32_t category = NB_CATEGORY_RANK - site->id;
    domain_handle();
    if (!current_domain->last_named[site->id]) {
        current_domain->last_named[site->id] = category;
        nb_name_category(category, site->text);
    }
}

void nb_nvtx_keep_site(const nb_site *site) {
    if (current_domain)
        describe_site(site);
}

/* The tool stores a category with every range anyway, so a site costs it nothing. */
void nb_nvtx_locate(const nb_name *name, nb_nvtx_name *own) {
    if (!current_domain || !own->attributes.category)
        return;
    describe_site(name->site);
    own->attributes.category += NB_CATEGORY_COUNT * name->site->id;
    if (current_domain->last_named[name->site->id] != own->attributes.category) {
        current_domain->last_named[name->site->id] = own->attributes.category;
        name_by_style(own->attributes.category, name->style);
    }
}

void nb_nvtx_push_detailed(const nb_nvtx_name *own, const nb_details *details) {
    nb_nvtx_name copy = {with_details(own->attributes, details), own->domain, 0};
    nb_nvtx_push(NULL, NULL, &copy, NULL);
}

nb_nvtx_span nb_nvtx_start_span(nb_nvtx_thread *thread, const nb_name *name, const nb_nvtx_name *own,
                                const nb_details *details) {
    (void)thread, (void)name;
    if (!nb_nvtx_has_tool(own))
        return 0;
    nvtxEventAttributes_t attributes = with_details(own->attributes, details);
    return own->domain ? nvtxDomainRangeStartEx(own->domain, &attributes) : nvtxRangeStartEx(&attributes);
}

void nb_nvtx_end_span(nb_nvtx_thread *thread, const nb_name *name, const nb_nvtx_name *own,
                      nb_nvtx_span span) {
    (void)thread, (void)name;
    if (own->domain)
        nvtxDomainRangeEnd(own->domain, span);
    else if (nb_nvtx_has_tool(own))
        nvtxRangeEnd(span);
}

void nb_nvtx_mark(nb_nvtx_thread *thread, const nb_name *name, const nb_nvtx_name *own,
                  const nb_details *details) {
    (void)thread, (void)name;
    nvtxEventAttributes_t attributes = with_details(own->attributes, details);
    if (own->domain)
        nvtxDomainMarkEx(own->domain, &attributes);
    else if (nb_nvtx_has_tool(own))
        nvtxMarkEx(&attributes);
}

void nb_nvtx_sample(nb_nvtx_thread *thread, const nb_name *name, const nb_nvtx_name *own, double value) {
    (void)thread, (void)name;
    if (own->counter)
        nvtxCounterSampleFloat64(own->domain, own->counter, value);
}

void nb_nvtx_window(const char *title) {
    static nb_nvtx_name own;
    static nb_nvtx_span span;
    if (!current_domain)
        return;
    if (!title) {
        nb_nvtx_end_span(NULL, NULL, &own, span);
        return;
    }
    own =
        (nb_nvtx_name){{.version = NVTX_VERSION, .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE}, domain_handle(), 0};
    nb_leave_captures();
    span = nb_nvtx_start_span(NULL, NULL, &own, &(nb_details){.text = title});
}

void nb_nvtx_metadata(const char *key, const char *value) {
    nb_leave_fact("metadata", key, value);
}

void nb_nvtx_schedule(const char *key, const char *part) {
    nb_leave_fact("schedule", key, part);
}

/* Not by naming the rank's category again, which would leave two names with no order. */
void nb_nvtx_change_rank(int32_t rank, int32_t size) {
    char pid[16];
    char text[48];
    (void)snprintf(pid, sizeof pid, "%d", getpid());
    (void)snprintf(text, sizeof text, "rank %d of %d", rank, size);
    nb_leave_fact("rank", pid, text);
}

/* A fork must not call a profiler that may not trace it. It has a recording, which says the same. */
void nb_nvtx_become_worker(void) {
    if (!is_worker && !is_fork && current_domain && current_domain->created)
        describe_worker();
    is_worker = true;
}

void nb_nvtx_allocate(const nb_owner *owner, int64_t bytes) {
    static uint32_t highest;
    if (!current_domain)
        return;
    if (owner->site)
        describe_site(owner->site);
    ledger[owner->id].owner = owner;
    last_owner = highest = owner->id > highest ? owner->id : highest;
    nb_book(&ledger[owner->space->id].account, &ledger[owner->id].account, bytes);
}

/* A registered string cannot be changed, so the ledger is left only at the end. The highest round counts. */
static void leave_ledger(bool is_closed) {
    static unsigned round;
    round++;
    for (uint32_t id = 1; id <= last_owner; id++) {
        const nb_owner *owner = ledger[id].owner;
        if (!owner)
            continue;
        const nb_account *space = &ledger[owner->space->id].account;
        const nb_account *own = &ledger[id].account;
        char key[320];
        (void)snprintf(key, sizeof key, "%d %u %u %u %llu %llu %llu %llu %.100s", getpid(), round, id,
                       owner->site ? owner->site->id : 0, (unsigned long long)own->times,
                       (unsigned long long)own->again, (unsigned long long)nb_held_at_peak(space, own),
                       is_closed ? (unsigned long long)own->held : 0, owner->space->text);
        nb_leave_fact("memory", key, owner->text);
    }
    last_owner = 0;
}

void nb_nvtx_close_spaces(void) {
    leave_ledger(true);
}

static void leave_tally(const struct tally *tally, bool is_final) {
    char key[96];
    (void)snprintf(key, sizeof key, "%d %d %d %llu %d", getpid(), (int)(tally - tallies),
                   tally->note->severity, tally->note->counted ? (unsigned long long)tally->count : 0,
                   is_final);
    nb_leave_fact("loss", key, tally->note->text);
}

/* A registered string cannot be changed, and the capture may end before the process does. So the count is
 * left each time that it has doubled, and again at exit. */
void nb_nvtx_note(const nb_note *note) {
    struct tally *tally = tallies;
    while (tally < tallies + NB_NOTES - 1 && tally->note && tally->note != note)
        tally++;
    tally->note = note;
    tally->count++;
    if (tally->count == 1 || (note->counted && (tally->count & (tally->count - 1)) == 0))
        leave_tally(tally, false);
}

void nb_nvtx_reuse_thread(nb_nvtx_thread *thread) {
    (void)thread;
}

void nb_nvtx_forget_thread(nb_nvtx_thread *thread) {
    (void)thread;
}

void nb_nvtx_after_fork(void) {
    is_fork = true;
    memset(tallies, 0, sizeof tallies);
    nb_forget_device_facts();
    last_owner = 0;
}

void nb_nvtx_finish(nb_nvtx_thread *thread) {
    (void)thread;
    leave_ledger(false);
    nb_leave_device_regions();
    for (const struct tally *tally = tallies; tally < tallies + NB_NOTES && tally->note; tally++)
        if (tally->note->counted)
            leave_tally(tally, true);
}
