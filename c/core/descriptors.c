/* Applies the name rules and the filters to a label, once for each state of the settings. */
#include "core/labels.h"
#include "core/settings.h"
#include "core/state.h"
#include "core/window/window.h"
#include <stdlib.h>

static nvtxbridge_rename rename_hook;
static uint64_t generation;

uint32_t nb_next_name_number(void) {
    static uint32_t count;
    return ++count;
}

void nb_forget_descriptors(void) {
    generation++;
    for (nvtxbridge_label *label = nb_newest_label(); label; label = label->older) {
        NB_POKE(label->descriptor, NULL);
        NB_POKE(label->successor, NULL);
    }
}

void nvtxbridge_set_rename(nvtxbridge_rename rename) {
    nb_lock();
    rename_hook = rename;
    nb_forget_descriptors();
    nb_unlock();
}

/* 0 for never, or N for one time in N. */
static uint32_t how_often(const char *name, nvtxbridge_style style) {
    nb_host_filter hides = nb_bridge.hosts[style.framework].hides;
    if (!(nb_settings.events & 1U << style.kind) || (hides && hides(name, style.kind)))
        return 0;
    if (!nb_is_kernel(style.kind))
        return 1;
    if ((nb_settings.include && !nb_matches(nb_settings.include, name)) ||
        (nb_settings.exclude && nb_matches(nb_settings.exclude, name)))
        return 0;
    return nb_settings.every;
}

/* Settings that come back find their old descriptor, so switching to and fro does not grow the process. */
static nb_descriptor *find_or_add(nvtxbridge_label *label, const char *text, uint32_t every) {
    bool captures = nb_settings.capture && strcmp(nb_settings.capture, text) == 0;
    bool is_marker = nb_window.use && nb_is_marker(text);
    const char *domain = nb_keep(nb_settings.domain);
    nb_name name = {.text = label->text,
                    .label = label->text,
                    .style = label->style,
                    .every = every,
                    .synced = nb_settings.sync};
    for (nb_descriptor *known = label->all_descriptors; known; known = known->older) {
        const nb_name *other = &known->sinks.name;
        if (other->every != every || other->synced != name.synced || strcmp(other->text, text) != 0)
            continue;
        if (known->captures == captures && known->is_marker == is_marker && known->domain == domain &&
            known->is_connected == nb_bridge.is_connected)
            return known;
        name.id = other->id;
    }
    size_t text_bytes = strcmp(text, label->text) != 0 ? strlen(text) + 1 : 0;
    nb_descriptor *added = calloc(1, sizeof *added + text_bytes);
    if (!added)
        return NULL;
    if (text_bytes)
        name.text = memcpy(added + 1, text, text_bytes);
    name.serial = name.id = name.id ? name.id : nb_next_name_number();
    added->sinks.name = name;
    added->domain = domain;
    added->is_connected = nb_bridge.is_connected;
    added->captures = captures;
    added->is_marker = is_marker;
    added->is_always_due = every == 1 && !nb_window.use;
    added->is_unusual = captures || nb_window.use;
    if (every > 0)
        nb_sinks_prepare(&added->sinks);
    added->older = label->all_descriptors;
    return label->all_descriptors = added;
}

nb_descriptor *nb_describe(nvtxbridge_label *label) {
    nb_lock();
    uint64_t seen = generation;
    bool is_name = label->style.kind != NVTXBRIDGE_WORK;
    nvtxbridge_names names = is_name ? nb_settings.names : NVTXBRIDGE_RAW;
    nvtxbridge_rename rename = is_name ? rename_hook : NULL;
    nb_unlock();

    /* Outside the lock: the hook runs Python, which may wait for a thread that waits for the lock. */
    char *name = nvtxbridge_name(label->text, names);
    char *renamed = name && rename ? rename(name, label->text, label->style) : NULL;
    const char *chosen = renamed ? renamed : name;

    nb_lock();
    nb_descriptor *descriptor = chosen ? find_or_add(label, chosen, how_often(chosen, label->style)) : NULL;
    if (seen == generation)
        atomic_store_explicit(&label->descriptor, descriptor, memory_order_release);
    nb_unlock();
    free(name);
    free(renamed);
    return descriptor;
}

nb_event nb_uncached_event(const char *text, nvtxbridge_style style) {
    text = text && *text ? text : "(unnamed)";
    nb_lock();
    char *name = nvtxbridge_name(text, nb_settings.names);
    nvtxbridge_label *shared = name && how_often(name, style) ? nb_shared_label(text, style) : NULL;
    nb_descriptor *descriptor = shared ? find_or_add(shared, shared->text, 1) : NULL;
    nb_unlock();
    if (descriptor && nb_admits(shared, descriptor))
        return (nb_event){descriptor, name};
    free(name);
    return NB_NO_EVENT;
}
