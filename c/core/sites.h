/* Call sites. A name has a descriptor of its own at each of them, so the sinks do nothing more per launch. */
#ifndef NB_SITES_H
#define NB_SITES_H
#include "core/chains.h"
#include "core/labels.h"
#include "core/state.h"

/* Where a descriptor was last launched from by native code. It is always checked. It has the place of its
 * label's hint, so that the two load side by side, and a label may have one for each of its lines. */
typedef struct {
    const nb_descriptor *plain;
    const nb_chain *chain;
    nb_descriptor *located;
    uint32_t chain_site;
} nb_site_hint;

typedef struct {
    nb_stack_bounds stack;
    nb_site_hint hints[NB_HINTS];
} nb_thread_sites;

NB_EXTERN _Atomic(uint32_t (*)(void)) nb_site_finder;

/* Under the lock. 0 for an empty text, and past the limit. */
uint32_t nb_intern_site(const char *text, bool is_focused);
NB_COLD void nb_note_on_sites(const char *text);
NB_COLD void nb_note_site_limit(void);

/* The descriptor at a native site and a finder's, of which either may be 0. */
nb_descriptor *nb_at_site(nb_descriptor *plain, uint32_t native, uint32_t found);
nb_descriptor *nb_locate_without_hint(nb_thread_sites *sites, nb_site_hint *hint, nb_descriptor *plain,
                                      uintptr_t position);
/* The chain of a Kokkos callback's callers. NULL if sites are off. */
const nb_chain *nb_current_chain(nb_thread_sites *sites, uintptr_t position);
/* Under the lock. NULL for 0. */
const nb_site *nb_site_of(uint32_t id);
/* For what has no descriptor. May be NULL. */
const nb_site *nb_current_native_site(nb_thread_sites *sites, uintptr_t position);

/* On the stack, just below the calling function's return address. */
#define NB_POSITION ((uintptr_t)__builtin_frame_address(0))

NB_INLINE nb_event nb_locate(nb_thread_sites *sites, uint32_t place, nb_event event, uintptr_t position) {
    if (!event.descriptor || !NB_PEEK(nb_bridge.sites))
        return event;
    nb_site_hint *hint = &sites->hints[place];
    const nb_chain *chain = hint->chain;
    bool holds = hint->plain == event.descriptor && chain && nb_is_on_stack(chain, &sites->stack, position) &&
                 nb_is_up_to_date(chain, &sites->stack) && NB_PEEK(chain->site) == hint->chain_site &&
                 !NB_PEEK(nb_site_finder);
    event.descriptor =
        NB_LIKELY(holds) ? hint->located : nb_locate_without_hint(sites, hint, event.descriptor, position);
    return event;
}

NB_INLINE nb_event nb_look_up_and_locate(nb_hints *hints, nb_thread_sites *sites, const char *text,
                                         nvtxbridge_style style, uintptr_t position) {
    uint32_t place = hints->next;
    return nb_locate(sites, place, nb_look_up(hints, text, style), position);
}

#endif
