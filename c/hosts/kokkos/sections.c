/* Kokkos' sections: start/end ranges with an id, which any thread may use. */
#include "base/text.h"
#include "core/notes.h"
#include "hosts/kokkos/kokkos.h"
#include <stdlib.h>

enum { SECTIONS = 65536 };

typedef struct {
    char *label; /* NULL: the slot is free */
    uint64_t span;
    uint32_t next_tools_id;
    uint32_t next_free;
    bool running;
} section;

/* Under the lock. Id 0 is no section. */
static section sections[1 + SECTIONS];
static uint32_t section_count;
static uint32_t first_free;

static uint32_t add_section(const char *label, uint32_t next_tools_id) {
    nb_text text = nb_bounded_label(label ? label : "");
    nb_lock();
    uint32_t id = first_free || section_count == SECTIONS ? first_free : section_count + 1;
    char *copy = id ? strndup(text.at, text.length) : NULL;
    if (copy) {
        first_free = sections[id].next_free;
        section_count += id > section_count;
        sections[id] = (section){.label = copy, .next_tools_id = next_tools_id};
    }
    nb_unlock();
    return copy ? id : 0;
}

void kokkosp_create_profile_section(const char *label, uint32_t *id) {
    uint32_t next_tools_id = 0;
    NB_FORWARD(create_profile_section, label, &next_tools_id);
    if (id)
        *id = add_section(label, next_tools_id);
}

static bool is_past_the_limit(uint32_t id) {
    return id == 0 && section_count == SECTIONS;
}

/* Under the lock. */
static section *find_section(uint32_t id) {
    if (id <= section_count && sections[id].label)
        return &sections[id];
    if (!is_past_the_limit(id))
        NB_WARN_ONCE("ignoring the unknown section %u", id);
    return NULL;
}

void kokkosp_start_profile_section(uint32_t id) {
    nb_lock();
    section *found = find_section(id);
    uint32_t next_tools_id = found ? found->next_tools_id : 0;
    char *label = found && !found->running ? strdup(found->label) : NULL;
    if (is_past_the_limit(id) && nb_listens_to(NVTXBRIDGE_KOKKOS))
        nb_lose_range("more than %d sections existed, so further ones were not marked.", SECTIONS);
    if (found && found->running)
        NB_WARN_ONCE("ignoring a second start of the section \"%.200s\"", found->label);
    if (label)
        found->running = true;
    nb_unlock();
    if (found)
        NB_FORWARD(start_profile_section, next_tools_id);
    if (label && nb_listens_to(NVTXBRIDGE_KOKKOS)) {
        /* Outside the lock, since naming may run Python; another thread may stop the section meanwhile. */
        uint64_t span = nvtxbridge_start_span(label, nb_kokkos_style(NVTXBRIDGE_SECTION));
        nb_lock();
        bool wanted = found->running && !found->span;
        found->span = wanted ? span : found->span;
        nb_unlock();
        nvtxbridge_end_span(wanted ? 0 : span);
    }
    free(label);
}

/* Returns the section as it was, with a NULL label if it is unknown. */
static section stop_section(uint32_t id, bool destroy) {
    nb_lock();
    section *found = find_section(id);
    section before = found ? *found : (section){0};
    if (found) {
        found->running = false;
        found->span = 0;
    }
    if (found && destroy) {
        *found = (section){.next_free = first_free};
        first_free = id;
    }
    nb_unlock();
    nvtxbridge_end_span(before.span);
    return before;
}

void kokkosp_stop_profile_section(uint32_t id) {
    section before = stop_section(id, false);
    if (before.label && !before.running)
        NB_WARN_ONCE("ignoring a stop of section %u, which was not started", id);
    if (before.label)
        NB_FORWARD(stop_profile_section, before.next_tools_id);
}

void kokkosp_destroy_profile_section(uint32_t id) {
    section before = stop_section(id, true);
    if (before.label)
        NB_FORWARD(destroy_profile_section, before.next_tools_id);
    free(before.label);
}

/* Not under the lock: ending a captured section waits for the device. */
void nb_stop_kokkos_sections(void) {
    nb_lock();
    uint32_t count = section_count;
    nb_unlock();
    for (uint32_t id = 1; id <= count; id++) {
        nb_lock();
        uint64_t span = sections[id].span;
        sections[id].running = false;
        sections[id].span = 0;
        nb_unlock();
        nvtxbridge_end_span(span);
    }
}
