/* The label cache. A known label costs one string comparison: no lock, no allocation. */
#ifndef NB_LABELS_H
#define NB_LABELS_H
#include "base/base.h"
#include "sinks/nvtx.h"
#include <string.h>

/* What the settings make of a label. Views are never freed, so threads use them while the settings change. */
typedef struct nb_view {
    nb_nvtx_event nvtx;
    uint32_t every; /* 0: never marked */
    bool captures;
    nvtxbridge_style style;
    uint32_t id;
    _Atomic uint64_t launches;
    const char *name;
    const char *label;
    struct nb_view *older;
} nb_view;

struct nvtxbridge_label {
    _Atomic(nb_view *) view; /* NULL until first used under the present settings */
    nvtxbridge_style style;
    nb_view *all_views;
    nvtxbridge_label *older;
    uint32_t hash;
    uint32_t length;
    char text[];
};

/* One event's name. Past the cache's limit the view is a shared one, and `text`, from malloc, is the name. */
typedef struct {
    nb_view *view; /* NULL: this event is not marked */
    char *text;
} nb_choice;

/* The label last seen at an address. Hosts reuse addresses for other text, so a hint is always checked. */
enum { NB_HINTS = 64 };
typedef struct {
    nvtxbridge_label *at[NB_HINTS];
} nb_hints;

NB_COLD nb_view *nb_make_view(nvtxbridge_label *label);
NB_COLD nb_choice nb_choose_uncached(const char *text, nvtxbridge_style style);
/* Call after the settings change, under the lock. */
void nb_forget_views(void);
/* Under the lock: the newest label, from which `older` leads to all. */
nvtxbridge_label *nb_newest_label(void);
/* The label that stands for all of one style that the cache has no room for. */
nvtxbridge_label *nb_other_labels(nvtxbridge_style style);

static inline bool nb_same_style(nvtxbridge_style a, nvtxbridge_style b) {
    return memcmp(&a, &b, sizeof a) == 0;
}

NB_INLINE nb_choice nb_choose_interned(nvtxbridge_label *label) {
    nb_view *view = atomic_load_explicit(&label->view, memory_order_acquire);
    if (NB_UNLIKELY(!view))
        view = nb_make_view(label);
    if (NB_LIKELY(view && view->every == 1))
        return (nb_choice){view, NULL};
    bool due = view && view->every > 1 &&
               atomic_fetch_add_explicit(&view->launches, 1, memory_order_relaxed) % view->every == 0;
    return (nb_choice){due ? view : NULL, NULL};
}

NB_INLINE nb_choice nb_choose(nb_hints *hints, const char *text, nvtxbridge_style style) {
    nvtxbridge_label **hint = &hints->at[(((uintptr_t)text >> 4U) ^ style.kind) % NB_HINTS];
    nvtxbridge_label *label = *hint;
    if (NB_UNLIKELY(!label || !text || !nb_same_style(label->style, style) ||
                    strcmp(label->text, text) != 0)) {
        label = nvtxbridge_intern(text, style);
        if (NB_UNLIKELY(!label))
            return nb_choose_uncached(text, style);
        *hint = label;
    }
    return nb_choose_interned(label);
}

#endif
