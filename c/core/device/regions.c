/* Each region once, by its kernel and its parent, and the way from there to the sinks. */
#include "core/device/regions.h"
#include "base/map.h"
#include "core/notes.h"
#include "sinks/sinks.h"

enum { MOST_PASSES = 32768 };

static nb_map kernels;
static nb_map regions;
static const nb_device_region *regions_by_id[1 + NB_DEVICE_REGIONS];

nb_kernel *nb_kernel_of(const nb_name *name) {
    nb_kernel *kernel = nb_map_get(&kernels, name->id);
    if (kernel || nb_is_exiting || !(kernel = calloc(1, sizeof *kernel)))
        return kernel;
    kernel->name = name;
    if (nb_map_put(&kernels, name->id, kernel))
        return kernel;
    free(kernel);
    return NULL;
}

uint64_t nb_region_key(const nb_kernel *kernel, const nb_device_region *parent, uint64_t hash) {
    uint64_t around = (uint64_t)(kernel ? kernel->name->id : 0) << 32U | (parent ? parent->id : 0);
    return (hash + around * 0xD6E8FEB86659FD92U) | 1U;
}

static nb_device_region *new_region(const nb_kernel *kernel, nb_region_site site) {
    nb_text parts[] = {nb_cut(site.function, NB_DEVICE_TEXT_BYTES), nb_cut(site.text, NB_DEVICE_TEXT_BYTES),
                       nb_text_of(kernel ? nb_kinds[kernel->name->style.kind].name : ""),
                       nb_bounded_label(kernel ? kernel->name->text : "")};
    size_t size = NB_COUNT(parts);
    for (size_t i = 0; i < NB_COUNT(parts); i++)
        size += parts[i].length;
    nb_device_region *region = malloc(sizeof *region + size);
    if (region) {
        nb_builder text = nb_builder_on(region->text, size);
        for (size_t i = 0; i < NB_COUNT(parts); i++) {
            nb_put(&text, i ? "\x1e" : "");
            nb_append(&text, parts[i]);
        }
    }
    return region;
}

const nb_device_region *nb_device_region_of(const nb_kernel *kernel, const nb_device_region *parent,
                                            nb_region_site site, uint32_t every) {
    uint64_t key = nb_region_key(kernel, parent, site.hash + 2 * (uint64_t)every);
    nb_device_region *region = nb_map_get(&regions, key);
    if (region || nb_is_exiting)
        return region;
    region = regions.count < NB_DEVICE_REGIONS ? new_region(kernel, site) : NULL;
    if (!region || !nb_map_put(&regions, key, region)) {
        free(region);
        nb_remark("the kernels have more than %d device regions in all, so further ones are left out.",
                  NB_DEVICE_REGIONS);
        return NULL;
    }
    region->id = regions.count;
    region->parent = parent ? parent->id : 0;
    region->every = every;
    return regions_by_id[region->id] = region;
}

void nb_add_cycles(const nb_device_region *region, uint64_t count, uint64_t cycles) {
    if (region->parent)
        nb_add_cycles(regions_by_id[region->parent], 0, 0);
    nb_sinks_add_cycles(region, count, cycles);
}

bool nb_traces_launch(nb_kernel *kernel) {
    if (!NB_PEEK(kernel->traced_launch))
        kernel->traced_launch = NB_PEEK(kernel->ended) + 1;
    return NB_PEEK(kernel->traced_launch) == NB_PEEK(kernel->ended) + 1;
}

void nb_trace_pass(const nb_device_pass *pass) {
    static uint32_t count;
    if (count == MOST_PASSES) {
        nb_note_short_trace();
        return;
    }
    count++;
    nb_sinks_trace_pass(pass);
}

void nb_note_short_trace(void) {
    nb_remark("the trace has only the first passes through the device regions. Their sums have all.");
}

void nb_note_device_limit(int limit) {
    if (limit == NVTXBRIDGE_DEVICE_TOO_DEEP)
        nb_remark("device regions nested deeper than %d are left out.", NVTXBRIDGE_DEVICE_DEPTH);
    else if (limit == NVTXBRIDGE_DEVICE_MOVED)
        nb_remark(
            "the GPU moved a warp while it was in a device region, as it may when it is shared. Regions may "
            "be under the wrong parent, and their cycles may be wrong.");
    else
        nb_remark("a source file has more than %d device regions, counting each once for each region around "
                  "it. Further ones are left out.",
                  NVTXBRIDGE_DEVICE_NODES);
}
