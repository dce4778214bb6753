/* Regions inside kernels, as facts in the profiler's report. */
#include "sinks/nvtx/facts.h"
#include "sinks/nvtx/nvtx.h"
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static struct sum {
    const nb_device_region *region;
    uint64_t count;
    uint64_t cycles;
    uint64_t count_left;
} sums[1 + NB_DEVICE_REGIONS];
static uint32_t highest_id;

static void leave_sum(struct sum *sum, bool is_final) {
    char key[128];
    (void)snprintf(key, sizeof key, "%d %u %u %u %" PRIu64 " %" PRIu64 " %d", getpid(), sum->region->id,
                   sum->region->parent, sum->region->every, sum->count, sum->cycles, is_final);
    nb_leave_fact("device", key, sum->region->text);
    sum->count_left = sum->count;
}

/* A registered string cannot be changed, and the capture may end before the process does. So the sums are
 * left each time that the count has doubled, and again at exit. */
void nb_nvtx_add_cycles(const nb_device_region *region, uint64_t count, uint64_t cycles) {
    struct sum *sum = &sums[region->id];
    bool is_new = !sum->region;
    sum->region = region;
    sum->count += count;
    sum->cycles += cycles;
    highest_id = region->id > highest_id ? region->id : highest_id;
    if (is_new || (count && sum->count >= 2 * sum->count_left))
        leave_sum(sum, false);
}

void nb_leave_device_regions(void) {
    for (uint32_t id = 1; id <= highest_id; id++)
        if (sums[id].region)
            leave_sum(&sums[id], true);
}

void nb_forget_device_facts(void) {
    memset(sums, 0, (1 + highest_id) * sizeof *sums);
}

void nb_nvtx_trace_pass(const nb_device_pass *pass) {
    char key[192];
    (void)snprintf(key, sizeof key, "%d %" PRIu64 " %" PRIu64 " %" PRIu64 " %" PRIu64 " %u %u %u %u",
                   getpid(), pass->start_ns, pass->duration_ns, pass->cycles, pass->launch, pass->region,
                   pass->grid, pass->block, pass->warp);
    nb_leave_fact("pass", key, "");
}

void nb_nvtx_note_waiting(void) {
    static bool is_noted;
    if (!is_noted)
        nb_leave_fact("run", "synced", "yes");
    is_noted = true;
}
