/* The label cache. A known label costs one string comparison: no lock, no allocation. */
#ifndef NB_LABELS_H
#define NB_LABELS_H
#include "sinks/sinks.h"
#include <string.h>

/* What the settings make of a label. It is never freed, so threads use it while the settings change. */
typedef struct nb_descriptor {
    nb_sinks_name sinks;
    const char *domain;
    bool is_connected; /* the sinks had met their tools when they prepared it */
    bool captures;
    bool is_always_due;                /* each call gets a range */
    bool is_marker;                    /* only where there is a window */
    bool is_unusual;                   /* it captures or has a focus, or there is a window */
    const struct nb_descriptor *focus; /* the region around each launch, for `ncu --kernel FILE:LINE` */
    /* Its first copy at a finder's site, which for most names is the only one. A copy knows that site. */
    _Atomic(struct nb_descriptor *) first_located;
    uint32_t found_site;
    _Atomic uint64_t launches;
    struct nb_descriptor *older;
} nb_descriptor;

struct nvtxbridge_label {
    _Atomic(nb_descriptor *) descriptor; /* NULL until first used under the present settings */
    nvtxbridge_style style;
    nb_descriptor *all_descriptors;
    nvtxbridge_label *older;
    /* Only where there is a window: its calls, the depth of the last, and the labels of its family. */
    _Atomic uint64_t calls;
    _Atomic(nvtxbridge_label *) successor; /* the kernel that came next */
    atomic_bool was_marker;
    atomic_uint depth;
    uint32_t members;
    uint32_t hash;
    uint32_t length;
    char text[];
};

/* Past the cache's limit many labels share a descriptor, and `text`, from malloc, is this event's name. */
typedef struct {
    nb_descriptor *descriptor; /* NULL: this event is not marked */
    char *text;
} nb_event;

#define NB_NO_EVENT ((nb_event){NULL, NULL})

/* The label that came next when a thread last had the same two before it. A loop repeats its labels in order,
 * whereas their addresses say nothing: Kokkos puts each into a temporary string. A hint is always checked. */
enum { NB_HINT_BITS = 9, NB_HINTS = 1 << NB_HINT_BITS };
typedef struct {
    uint32_t next;
    nvtxbridge_label *at[NB_HINTS];
} nb_hints;

NB_COLD nb_descriptor *nb_describe(nvtxbridge_label *label);
NB_COLD nb_event nb_uncached_event(const char *text, nvtxbridge_style style);

/* Under the lock. A number for nb_name that no other has. */
uint32_t nb_next_name_number(void);
/* Under the lock. Call it after the settings change. */
void nb_forget_descriptors(void);
/* The newest label, from which `older` leads to all. */
nvtxbridge_label *nb_newest_label(void);
/* The label that counts for one that the cache has no room for. */
nvtxbridge_label *nb_shared_label(const char *text, nvtxbridge_style style);

/* For the text of some work. These labels have room of their own, and it gives NULL past that. */
nvtxbridge_label *nb_intern_work(const char *text, bool past_the_limit);

static inline bool nb_same_style(nvtxbridge_style a, nvtxbridge_style b) {
    return memcmp(&a, &b, sizeof a) == 0;
}

/* One launch in each N, starting with the first. A fixed stride would always hit the same one of several
 * kernels that take turns under one label, so the place in each N moves on by the golden ratio. */
NB_INLINE bool nb_is_sampled(nb_descriptor *descriptor, uint32_t every) {
    uint64_t launch = atomic_fetch_add_explicit(&descriptor->launches, 1, memory_order_relaxed);
    uint64_t fraction = launch / every * 0x9E3779B97F4A7C15U >> 32U;
    return launch % every == fraction * every >> 32U;
}

NB_INLINE bool nb_is_due(nb_descriptor *descriptor) {
    uint32_t every = descriptor->sinks.name.every;
    return every == 1 || (every > 1 && nb_is_sampled(descriptor, every));
}

/* Whether this call gets a range. The thread must have its state. */
bool nb_admits(nvtxbridge_label *label, nb_descriptor *descriptor);

NB_INLINE nb_event nb_event_of(nvtxbridge_label *label) {
    nb_descriptor *descriptor = atomic_load_explicit(&label->descriptor, memory_order_acquire);
    if (NB_UNLIKELY(!descriptor) && !(descriptor = nb_describe(label)))
        return NB_NO_EVENT;
    if (NB_LIKELY(descriptor->is_always_due) || nb_admits(label, descriptor))
        return (nb_event){descriptor, NULL};
    return NB_NO_EVENT;
}

NB_INLINE nb_event nb_look_up(nb_hints *hints, const char *text, nvtxbridge_style style) {
    nvtxbridge_label **hint = &hints->at[hints->next];
    nvtxbridge_label *label = *hint;
    if (NB_UNLIKELY(!label || !text || !nb_same_style(label->style, style) ||
                    strcmp(label->text, text) != 0)) {
        label = nvtxbridge_intern(text, style);
        if (NB_UNLIKELY(!label))
            return nb_uncached_event(text, style);
        *hint = label;
    }
    hints->next = (hints->next << (NB_HINT_BITS + 1) / 2 ^ label->hash) % NB_HINTS;
    return nb_event_of(label);
}

#endif
