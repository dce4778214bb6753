#include "core/device/table.h"
#include "core/device/driver.h"
#include "core/state.h"
#include <stdlib.h>

enum { NODES = NVTXBRIDGE_DEVICE_NODES };

typedef struct {
    uint64_t count;
    uint64_t cycles;
    nb_region_site site; /* its texts are from malloc */
} seen_node;

struct nb_gpu_table {
    seen_node nodes[NODES];
    uint32_t event_count;
};

atomic_bool nb_has_read_gpu_regions;

/* Too large for a host's small stack. */
static nvtxbridge_device_totals totals;
static nvtxbridge_device_event events[NVTXBRIDGE_DEVICE_EVENTS];

nb_gpu_table *nb_new_gpu_table(void) {
    return calloc(1, sizeof(nb_gpu_table));
}

void nb_free_gpu_table(nb_gpu_table *table) {
    for (size_t i = 0; table && i < NODES; i++) {
        free((char *)table->nodes[i].site.text.at);
        free((char *)table->nodes[i].site.function.at);
    }
    free(table);
}

/* A kernel that was not waited for may not have stored the address yet. */
static void fetch_text(nb_text *text, const char *on_gpu, size_t bytes) {
    bytes = bytes < NB_DEVICE_TEXT_BYTES ? bytes : NB_DEVICE_TEXT_BYTES;
    char *copy = !text->at && on_gpu && bytes ? malloc(bytes) : NULL;
    if (copy && nb_copy_from_gpu(copy, (uintptr_t)on_gpu, bytes))
        *text = (nb_text){copy, strnlen(copy, bytes)};
    else
        free(copy);
}

/* NULL unless the node and all around it are whole. The program may have overwritten any of them. */
static const nb_device_region *region_of(const nb_gpu_table *table, uint32_t number, const nb_kernel *kernel,
                                         int depth) {
    const seen_node *node = number >= 1 && number <= NODES ? &table->nodes[number - 1] : NULL;
    if (!node || !node->site.text.at || !node->site.function.at || depth == NVTXBRIDGE_DEVICE_DEPTH)
        return NULL;
    uint32_t outer = totals.nodes[number - 1].key & NVTXBRIDGE_DEVICE_PARENT_MASK;
    const nb_device_region *parent = outer ? region_of(table, outer, kernel, depth + 1) : NULL;
    return parent || !outer ? nb_device_region_of(kernel, parent, node->site, totals.every) : NULL;
}

static void add_sums(nb_gpu_table *table, const nb_kernel *kernel) {
    for (uint32_t i = 0; i < NODES; i++) {
        const nvtxbridge_device_node *now = &totals.nodes[i];
        seen_node *seen = &table->nodes[i];
        if (now->count < seen->count) /* an older driver gives a new context the number of the last */
            seen->count = seen->cycles = 0;
        const nb_device_region *region = now->count > seen->count ? region_of(table, i + 1, kernel, 0) : NULL;
        if (region) {
            nb_add_cycles(region, now->count - seen->count, now->cycles - seen->cycles);
            seen->count = now->count;
            seen->cycles = now->cycles;
        }
        if (now->event_count > NVTXBRIDGE_DEVICE_EVENTS_PER_NODE)
            nb_note_short_trace();
    }
    for (int limit = 0; limit < NVTXBRIDGE_DEVICE_LIMITS; limit++)
        if (totals.reached[limit])
            nb_note_device_limit(limit);
    if (totals.event_count > NVTXBRIDGE_DEVICE_EVENTS)
        nb_note_short_trace();
}

/* The GPU's timer may tick only once in a microsecond. So it places just each warp's first pass, and the
 * warp's own cycles place the others. */
static void trace_events(const nb_gpu_table *table, uint32_t count, const nb_kernel *kernel,
                         uint32_t kilohertz) {
    double ns_per_cycle = 1e6 / (kilohertz ? kilohertz : 1e6);
    for (const nvtxbridge_device_event *event = events; event < events + count; event++) {
        const nb_device_region *region = region_of(table, event->node, kernel, 0);
        const nvtxbridge_device_event *first = events;
        while (first->grid != event->grid || first->block != event->block || first->warp != event->warp)
            first++;
        int64_t end = (int64_t)((double)(int64_t)(event->end_cycle - first->end_cycle) * ns_per_cycle);
        int64_t start =
            (int64_t)((double)(int64_t)(event->end_cycle - event->cycles - first->end_cycle) * ns_per_cycle);
        if (region)
            nb_trace_pass(&(nb_device_pass){first->end_ns + (uint64_t)start, (uint64_t)end - (uint64_t)start,
                                            event->cycles, kernel ? NB_PEEK(kernel->ended) : 0, region->id,
                                            event->grid, event->block, event->warp});
    }
}

bool nb_read_gpu_table(nb_gpu_table *table, uintptr_t address, nb_kernel *kernel) {
    if (!nb_copy_from_gpu(&totals, address + offsetof(nvtxbridge_device_table, totals), sizeof totals))
        return false;
    if (!totals.every)
        return true;
    nb_has_read_gpu_regions = true;
    for (size_t i = 0; i < NODES; i++) {
        const nvtxbridge_device_node *node = &totals.nodes[i];
        nb_region_site *site = &table->nodes[i].site;
        site->hash = node->key & ~(uint64_t)NVTXBRIDGE_DEVICE_PARENT_MASK;
        fetch_text(&site->text, node->text, node->text_bytes);
        fetch_text(&site->function, node->function, node->function_bytes);
    }
    uint32_t end = totals.event_count < NB_COUNT(events) ? totals.event_count : NB_COUNT(events);
    uint32_t fresh = end > table->event_count ? end - table->event_count : 0;
    uintptr_t first =
        address + offsetof(nvtxbridge_device_table, events) + table->event_count * sizeof *events;
    if (fresh && !nb_copy_from_gpu(events, first, fresh * sizeof *events))
        return false;
    table->event_count = end;
    uint32_t kilohertz = fresh ? nb_context_kilohertz() : 0;
    nb_lock();
    add_sums(table, kernel);
    if (fresh && (!kernel || nb_traces_launch(kernel)))
        trace_events(table, fresh, kernel, kilohertz);
    nb_unlock();
    return true;
}
