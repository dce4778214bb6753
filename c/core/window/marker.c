/* Which ranges are the marker, how often it has ended, and what else repeats. */
#include "base/text.h"
#include "core/settings.h"
#include "core/window/steps.h"
#include <stdio.h>

enum { FEWEST_REPEATS = 3 };

static atomic_bool is_named; /* by the settings; otherwise it is an optimizer's step */
static atomic_bool has_occurred;
static const nb_site *recent_sites[3];
static _Atomic(bool (*)(void)) is_repetition;

/* As in a report, # stands for a number. */
static bool fits(const char *name, const char *pattern) {
    for (; *pattern; pattern++) {
        bool is_number = *pattern == '#' && !nb_is_digit(pattern[1]); /* unlike that in lambda#1 */
        size_t skipped = is_number && *name == '#';
        size_t digits = is_number ? strspn(name + skipped, "0123456789") : 0;
        if (!digits && *name != *pattern)
            return false;
        name += digits ? skipped + digits : 1;
    }
    return !*name;
}

bool nb_is_marker(const char *name) {
    if (nb_settings.marker)
        return fits(name, nb_settings.marker);
    return nb_starts(nb_text_of(name), "Optimizer.step#") && strcmp(strrchr(name, '.'), ".step") == 0;
}

bool nvtxbridge_is_marker(const nvtxbridge_label *label) {
    const nb_descriptor *descriptor = atomic_load_explicit(&label->descriptor, memory_order_acquire);
    return descriptor && descriptor->is_marker;
}

bool nvtxbridge_seeks_marker(void) {
    return nb_window.use && NB_PEEK(is_named) && !NB_PEEK(has_occurred);
}

void nvtxbridge_set_repetition_test(bool (*test)(void)) {
    is_repetition = test;
}

bool nb_is_repetition(void) {
    bool (*test)(void) = NB_PEEK(is_repetition);
    return test && test();
}

static const char *name_of(const nvtxbridge_label *label) {
    return label->all_descriptors ? label->all_descriptors->sinks.name.text : label->text;
}

void nb_restart_count(uint64_t calls_before, uint64_t calls_per_step) {
    nb_steps_header *header = &nb_steps->header;
    uint64_t count = 0;
    for (const nvtxbridge_label *label = nb_newest_label(); label; label = label->older)
        count += NB_PEEK(label->calls) && nb_is_marker(name_of(label)) ? NB_PEEK(label->calls) : 0;
    nb_window.marker_calls = count;
    has_occurred = false;
    NB_WRITE(header->calls, count);
    is_named = nb_settings.marker != NULL;
    header->calls_before = calls_before;
    header->calls_per_step = calls_per_step ? calls_per_step : 1;
    (void)snprintf(header->marker, sizeof header->marker, "%s", is_named ? nb_settings.marker : "");
    nb_restart_history();
}

bool nb_has_marker_changed(void) {
    if (!nb_settings.marker || !is_named)
        return is_named != (nb_settings.marker != NULL);
    return strncmp(nb_settings.marker, nb_steps->header.marker, sizeof nb_steps->header.marker - 1) != 0;
}

/* The first class of optimizer that steps is the marker. A GAN has two of one class, which take turns. */
static bool counts_as_optimizer(const nb_name *name) {
    nb_steps_header *header = &nb_steps->header;
    nb_lock();
    if (!header->marker[0])
        (void)snprintf(header->marker, sizeof header->marker, "%s", name->text);
    bool counts = strcmp(header->marker, name->text) == 0;
    uint64_t before = NB_PEEK(nb_window.marker_calls);
    if (counts && before < NB_COUNT(recent_sites))
        recent_sites[before] = name->site;
    if (counts && before == NB_COUNT(recent_sites) && header->state == NB_WAITING &&
        recent_sites[0] == recent_sites[2] && recent_sites[1] == name->site &&
        name->site != recent_sites[0]) {
        header->calls_per_step = 2;
        nb_restart_history();
    }
    nb_unlock();
    return counts;
}

uint64_t nb_count_marker(const nb_thread *thread, const nb_descriptor *marker) {
    for (const nb_frame *frame = thread->frames + thread->depth; frame > thread->frames; frame--)
        if (frame->descriptor && frame->descriptor->is_marker)
            return 0;
    if ((marker->sinks.name.style.kind == NVTXBRIDGE_REGION && nb_is_repetition()) ||
        (!NB_PEEK(is_named) && !counts_as_optimizer(&marker->sinks.name)))
        return 0;
    atomic_store_explicit(&has_occurred, true, memory_order_relaxed);
    uint64_t count = atomic_fetch_add_explicit(&nb_window.marker_calls, 1, memory_order_relaxed) + 1;
    NB_WRITE(NB_READ(nb_steps)->header.calls, count);
    return count;
}

/* Labels such as "step 17" occur once each, and repeat only as a family. */
void nb_count_first_call(nvtxbridge_label *label) {
    nvtxbridge_label *family = nb_is_exiting ? NULL : nb_shared_label(label->text, label->style);
    if (family && family != label) {
        family->members++;
        family->depth = NB_PEEK(label->depth);
    }
}

static uint64_t repeats_of(const nvtxbridge_label *label) {
    return NB_PEEK(label->calls) + label->members;
}

/* Regions make the best markers, and of those the outermost. */
static bool comes_before(const nvtxbridge_label *one, const nvtxbridge_label *other) {
    if (nb_is_kernel(one->style.kind) != nb_is_kernel(other->style.kind))
        return nb_is_kernel(other->style.kind);
    if (NB_PEEK(one->depth) != NB_PEEK(other->depth))
        return NB_PEEK(one->depth) < NB_PEEK(other->depth);
    return repeats_of(one) >= repeats_of(other);
}

void nb_list_repeated(void) {
    const nvtxbridge_label *best[NB_REPEATED + 1] = {0};
    for (const nvtxbridge_label *label = nb_newest_label(); label; label = label->older) {
        if (repeats_of(label) < FEWEST_REPEATS)
            continue;
        size_t place = NB_REPEATED;
        for (; place > 0 && (!best[place - 1] || comes_before(label, best[place - 1])); place--)
            best[place] = best[place - 1];
        best[place] = label;
    }
    for (size_t i = 0; i < NB_REPEATED; i++) {
        nb_repeated *entry = &nb_steps->repeated[i];
        entry->count = best[i] ? repeats_of(best[i]) : 0;
        (void)snprintf(entry->name, sizeof entry->name, "%s", best[i] ? name_of(best[i]) : "");
    }
}
