/* Device regions on a host back end. Each thread adds to sums of its own, and whichever thread ends a kernel
 * hands all threads' sums to the sinks. */
#include "base/clock.h"
#include "base/map.h"
#include "core/device/regions.h"
#include "core/stack.h"

enum { TRACED_THREADS = 4, PASSES_PER_REGION = 64, PENDING_PASSES = 1024 };

typedef struct sum {
    const nb_device_region *region; /* NULL past the limit */
    _Atomic uint64_t count;
    _Atomic uint64_t cycles;
    uint64_t flushed_count;
    uint64_t flushed_cycles;
    uint64_t traced_launch; /* plus 1; 0 for none */
    uint32_t passes;
    struct sum *older;
} sum;

typedef struct {
    sum *sum; /* NULL for one that is left out */
    nb_kernel *kernel;
    uint64_t start;
    uint64_t start_ns; /* 0 unless this pass is traced */
} open_region;

typedef struct nb_host_regions {
    nb_map sums;
    sum *newest_sum; /* under the lock */
    atomic_bool has_news;
    uint32_t number;
    uint32_t depth; /* may exceed the limit */
    open_region open[NVTXBRIDGE_DEVICE_DEPTH];
    _Atomic uint32_t written;
    _Atomic uint32_t flushed;
    struct nb_host_regions *older;
    nb_device_pass pending[]; /* a ring, which only the traced threads have */
} nb_host_regions;

static nb_host_regions *newest;

static NB_COLD nb_host_regions *adopt(nb_thread *thread) {
    nb_lock();
    uint32_t number = newest ? newest->number + 1 : 0;
    size_t ring_bytes = number < TRACED_THREADS ? PENDING_PASSES * sizeof(nb_device_pass) : 0;
    nb_host_regions *own = nb_is_exiting ? NULL : calloc(1, sizeof *own + ring_bytes);
    if (own) {
        own->number = number;
        own->older = newest;
        thread->device.regions = newest = own;
    }
    nb_unlock();
    return own;
}

static NB_COLD sum *add_sum(nb_host_regions *own, nb_kernel *kernel, const nb_device_region *parent,
                            nb_region_site site) {
    enum { CACHE_LINE = 64 };
    _Static_assert(sizeof(sum) <= CACHE_LINE, "no two threads share a line");
    nb_lock();
    sum *added = nb_is_exiting ? NULL : aligned_alloc(CACHE_LINE, CACHE_LINE);
    if (added && nb_map_put(&own->sums, nb_region_key(kernel, parent, site.hash), added)) {
        bool is_traced = kernel && own->number < TRACED_THREADS && nb_traces_launch(kernel);
        *added = (sum){.region = nb_device_region_of(kernel, parent, site, 0),
                       .traced_launch = is_traced ? NB_PEEK(kernel->traced_launch) : 0,
                       .older = own->newest_sum};
        own->newest_sum = added;
    } else {
        free(added);
        added = NULL;
    }
    nb_unlock();
    return added;
}

static NB_COLD bool starts_to_listen(void) {
    static atomic_bool has_started;
    if (!NB_PEEK(has_started)) {
        nvtxbridge_start();
        has_started = true;
    }
    return NB_PEEK(nb_bridge.listening);
}

int nb_enter_host_region(unsigned long long hash, const char *text, const char *function) {
    bool is_counted = (NB_PEEK(nb_bridge.listening) || starts_to_listen()) && nb_is_collecting();
    nb_thread *thread = is_counted ? nb_this_thread() : NULL;
    nb_host_regions *own = thread ? thread->device.regions : NULL;
    if (!own && (!thread || !(own = adopt(thread))))
        return 0;
    if (own->depth >= NVTXBRIDGE_DEVICE_DEPTH) {
        static atomic_bool is_noted;
        if (!NB_PEEK(is_noted) && !atomic_exchange(&is_noted, true))
            nb_note_device_limit(NVTXBRIDGE_DEVICE_TOO_DEEP);
        return 0;
    }
    nb_kernel *kernel = thread->device.kernel ? thread->device.kernel : nb_sole_kernel;
    open_region *entered = &own->open[own->depth++];
    /* A region of host code may be around a whole launch, and is then no parent of the kernel's own. */
    const open_region *outer = entered > own->open && entered[-1].kernel == kernel ? entered - 1 : NULL;
    *entered = (open_region){.kernel = kernel};
    if (outer && !outer->sum)
        return 1;
    const nb_device_region *parent = outer ? outer->sum->region : NULL;
    sum *found = nb_map_get(&own->sums, nb_region_key(kernel, parent, hash));
    if (NB_UNLIKELY(!found))
        found = add_sum(own, kernel, parent, (nb_region_site){hash, nb_text_of(text), nb_text_of(function)});
    if (!found || !found->region)
        return 1;
    if (NB_UNLIKELY(kernel && found->traced_launch == NB_PEEK(kernel->ended) + 1))
        entered->start_ns = nb_monotonic_ns();
    entered->sum = found;
    entered->start = nb_ticks();
    return 1;
}

static NB_COLD void trace(nb_host_regions *own, const open_region *left, uint64_t cycles) {
    uint32_t written = NB_PEEK(own->written);
    if (left->sum->passes++ == PASSES_PER_REGION || written - own->flushed == PENDING_PASSES) {
        left->sum->traced_launch = 0;
        nb_note_short_trace();
    } else if (left->sum->traced_launch) {
        own->pending[written % PENDING_PASSES] =
            (nb_device_pass){.start_ns = left->start_ns,
                             .duration_ns = nb_monotonic_ns() - left->start_ns,
                             .cycles = cycles,
                             .launch = left->sum->traced_launch - 1,
                             .region = left->sum->region->id,
                             .warp = own->number};
        own->written = written + 1;
    }
}

/* Only this thread writes, so a plain load and store do. */
static void increase(_Atomic uint64_t *value, uint64_t by) {
    atomic_store_explicit(value, NB_PEEK(*value) + by, memory_order_relaxed);
}

void nb_leave_host_region(void) {
    uint64_t now = nb_ticks();
    nb_host_regions *own = nb_current_thread ? nb_current_thread->device.regions : NULL;
    if (!own || !own->depth) /* as when a fiber has moved to another thread */
        return;
    const open_region *left = &own->open[--own->depth];
    if (!left->sum)
        return;
    uint64_t cycles = now > left->start ? now - left->start : 0;
    increase(&left->sum->cycles, cycles);
    increase(&left->sum->count, 1);
    if (NB_UNLIKELY(left->start_ns))
        trace(own, left, cycles);
    atomic_store_explicit(&own->has_news, true, memory_order_release);
}

static void take_news(nb_host_regions *own, bool is_wanted) {
    for (sum *each = own->newest_sum; each; each = each->older) {
        uint64_t count = NB_PEEK(each->count);
        uint64_t cycles = NB_PEEK(each->cycles);
        if (is_wanted && (count != each->flushed_count || cycles != each->flushed_cycles))
            nb_add_cycles(each->region, count - each->flushed_count, cycles - each->flushed_cycles);
        each->flushed_count = count;
        each->flushed_cycles = cycles;
    }
    for (uint32_t written = own->written; own->flushed != written; own->flushed++)
        if (is_wanted)
            nb_trace_pass(&own->pending[own->flushed % PENDING_PASSES]);
}

void nb_flush_host_regions(void) {
    for (nb_host_regions *each = newest; each; each = each->older)
        if (atomic_exchange(&each->has_news, false))
            take_news(each, true);
}

/* What has not been flushed is the parent's. */
void nb_forget_host_regions(void) {
    for (nb_host_regions *each = newest; each; each = each->older) {
        take_news(each, false);
        if (!nb_current_thread || each != nb_current_thread->device.regions)
            each->depth = 0;
    }
}
