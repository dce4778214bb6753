#include "core/sites.h"
#include "core/focus.h"
#include "core/notes.h"
#include "core/unwind.h"
#include <stdio.h>

/* Unoptimised Kokkos puts up to 14 frames between the user's line and the bridge, and SYCL's runtime more. */
enum { KOKKOS_DEPTH = 20, SYCL_DEPTH = 48 };
/* Both tables are only ever filled, and never all, so a search always finds an end. */
enum { SITE_SLOTS = 2 * NB_SITES, LOCATED = 49152, LOCATED_SLOTS = 65536 };
/* So that one line with numbered labels cannot take all the room. */
enum { NAMES_PER_SITE = 4096 };

typedef struct {
    nb_site site;
    bool is_focused;
    atomic_uint name_count;
} known_site;

typedef struct {
    nb_descriptor descriptor;
    const nb_descriptor *plain;
    uint32_t native, found;
} located;

_Atomic(uint32_t (*)(void)) nb_site_finder;

static known_site sites_by_id[1 + NB_SITES];
static uint16_t site_slots[SITE_SLOTS];
static uint32_t site_count;
static _Atomic(located *) located_slots[LOCATED_SLOTS];
static atomic_uint located_count;

void nb_note_on_sites(const char *text) {
    nb_lock();
    nb_give_note(nb_find_note(text, NB_REMARK, false));
    nb_unlock();
}

void nb_note_site_limit(void) {
    static atomic_bool noted;
    if (!NB_PEEK(noted) && !atomic_exchange(&noted, true))
        nb_remark("the table of call sites is full (%d), so ranges from further ones have no site.",
                  NB_SITES);
}

uint32_t nb_intern_site(const char *text, bool is_focused) {
    uint32_t hash = 0;
    for (const char *at = text; *at; at++)
        hash = (hash ^ (unsigned char)*at) * 16777619U;
    size_t slot = (hash ^ hash >> 16U) % SITE_SLOTS;
    while (site_slots[slot] && strcmp(sites_by_id[site_slots[slot]].site.text, text) != 0)
        slot = (slot + 1) % SITE_SLOTS;
    if (site_slots[slot] || !*text)
        return site_slots[slot];
    char *copy = site_count < NB_SITES ? strdup(text) : NULL;
    if (!copy) {
        nb_note_site_limit();
        return 0;
    }
    site_slots[slot] = (uint16_t)++site_count;
    sites_by_id[site_count] = (known_site){{site_count, copy}, is_focused, 0};
    return site_count;
}

uint32_t nvtxbridge_site(const char *text) {
    bool is_focused = nb_has_focused_line(text);
    nb_lock();
    uint32_t site = nb_intern_site(text, is_focused);
    nb_unlock();
    return site;
}

void nvtxbridge_set_site_finder(uint32_t (*find)(void)) {
    atomic_store(&nb_site_finder, find);
}

uint32_t nvtxbridge_current_site(void) {
    uint32_t (*find)(void) = atomic_load_explicit(&nb_site_finder, memory_order_acquire);
    return find && NB_PEEK(nb_bridge.sites) ? find() : 0;
}

/* Only the report can tell whether the native site has a line, so a site keeps both. May be NULL. */
static const known_site *combine(uint32_t native, uint32_t found) {
    static char text[2 * NB_SITE_BYTES];
    nb_lock();
    uint32_t id = native | found;
    if (native && found) {
        const known_site *inner = &sites_by_id[native];
        const known_site *outer = &sites_by_id[found];
        (void)snprintf(text, sizeof text, "%s\x1e%s", inner->site.text, outer->site.text);
        id = nb_intern_site(text, inner->is_focused || outer->is_focused);
    }
    nb_unlock();
    return id ? &sites_by_id[id] : NULL;
}

/* The entry, or NULL and the slot where it belongs. */
NB_INLINE located *find_located(const nb_descriptor *plain, uint32_t native, uint32_t found, size_t *slot) {
    uint64_t key = (uint64_t)plain->sinks.name.id << 32U | native << 16U | found;
    for (*slot = (key * 0x9E3779B97F4A7C15U >> 40U) % LOCATED_SLOTS;; *slot = (*slot + 1) % LOCATED_SLOTS) {
        located *entry = atomic_load_explicit(&located_slots[*slot], memory_order_acquire);
        if (!entry || (entry->plain == plain && entry->native == native && entry->found == found))
            return entry;
    }
}

/* Not under the lock, since naming may run Python. */
static const nb_descriptor *focus_region(void) {
    nvtxbridge_style style = {.kind = NVTXBRIDGE_REGION};
    nvtxbridge_label *label = nvtxbridge_intern(nb_focus(), style);
    return label ? nb_event_of(label).descriptor : NULL;
}

static NB_COLD nb_descriptor *add_located(nb_descriptor *plain, uint32_t native, uint32_t found) {
    if (NB_PEEK(located_count) >= LOCATED) {
        nb_note_site_limit();
        return plain;
    }
    atomic_uint *name_count = &sites_by_id[found ? found : native].name_count;
    if (NB_PEEK(*name_count) >= NAMES_PER_SITE)
        return plain;
    if (++*name_count == NAMES_PER_SITE)
        nb_note_on_sites(
            "one line began thousands of different names, and the later ones have no call site.");
    const known_site *site = combine(native, found);
    bool is_focused = site && site->is_focused && nb_is_kernel(plain->sinks.name.style.kind);
    const nb_descriptor *focus = is_focused ? focus_region() : NULL;
    size_t slot = 0;
    nb_lock();
    located *entry = find_located(plain, native, found, &slot);
    located *added = entry ? NULL : malloc(sizeof *added);
    if (added) {
        entry = added;
        nb_descriptor copy = {.sinks = plain->sinks,
                              .captures = plain->captures,
                              .is_marker = plain->is_marker,
                              .is_unusual = plain->is_unusual || focus,
                              .focus = focus,
                              .found_site = found};
        *entry = (located){copy, plain, native, found};
        if (site) {
            entry->descriptor.sinks.name.site = &site->site;
            entry->descriptor.sinks.name.serial = nb_next_name_number();
            nb_sinks_locate(&entry->descriptor.sinks);
        }
        located_count++;
        if (!native && !NB_PEEK(plain->first_located))
            atomic_store_explicit(&plain->first_located, &entry->descriptor, memory_order_release);
        atomic_store_explicit(&located_slots[slot], entry, memory_order_release);
    }
    nb_unlock();
    return entry ? &entry->descriptor : plain;
}

nb_descriptor *nb_at_site(nb_descriptor *plain, uint32_t native, uint32_t found) {
    if (!(native | found))
        return plain;
    size_t slot = 0;
    located *entry = find_located(plain, native, found, &slot);
    return NB_LIKELY(entry) ? &entry->descriptor : add_located(plain, native, found);
}

nb_descriptor *nb_locate_without_hint(nb_thread_sites *sites, nb_site_hint *hint, nb_descriptor *plain,
                                      uintptr_t position) {
    uint16_t framework = plain->sinks.name.style.framework;
    uint32_t found = nvtxbridge_current_site();
    if (framework != NVTXBRIDGE_KOKKOS && framework != NVTXBRIDGE_SYCL)
        return nb_at_site(plain, 0, found);
    const nb_chain *chain =
        nb_find_chain(&sites->stack, position, framework == NVTXBRIDGE_SYCL ? SYCL_DEPTH : KOKKOS_DEPTH);
    uint32_t native = chain ? chain->site : 0;
    nb_descriptor *descriptor = nb_at_site(plain, native, found);
    if (chain && !found)
        *hint = (nb_site_hint){plain, chain, descriptor, native};
    return descriptor;
}

const nb_chain *nb_current_chain(nb_thread_sites *sites, uintptr_t position) {
    return NB_PEEK(nb_bridge.sites) ? nb_find_chain(&sites->stack, position, KOKKOS_DEPTH) : NULL;
}

const nb_site *nb_site_of(uint32_t id) {
    return id ? &sites_by_id[id].site : NULL;
}

const nb_site *nb_current_native_site(nb_thread_sites *sites, uintptr_t position) {
    if (!NB_PEEK(nb_bridge.sites))
        return NULL;
    const nb_chain *chain = nb_current_chain(sites, position);
    const known_site *site = combine(chain ? chain->site : 0, nvtxbridge_current_site());
    return site ? &site->site : NULL;
}
