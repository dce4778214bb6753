/* Applies the name rules and the filters to a label, once for each state of the settings. */
#include "core/labels.h"
#include "core/settings.h"
#include "base/text.h"
#include <stdlib.h>

static nvtxbridge_rename rename_hook;
static uint64_t generation;
static uint32_t view_count;

void nb_forget_views(void) {
    generation++;
    for (nvtxbridge_label *label = nb_newest_label(); label; label = label->older)
        atomic_store_explicit(&label->view, NULL, memory_order_relaxed);
}

void nvtxbridge_set_rename(nvtxbridge_rename rename) {
    nb_lock();
    rename_hook = rename;
    nb_forget_views();
    nb_unlock();
}

static bool is_tool_fence(const char *name) {
    return strstr(name, "Kokkos Profile Tool Fence") || strstr(name, "Tool Requested Fence");
}

/* 0 for never, or N for every Nth time. */
static uint32_t how_often(const char *name, unsigned kind) {
    if (!(nb_settings.events & 1U << kind) || (kind == NVTXBRIDGE_FENCE && is_tool_fence(name)))
        return 0;
    if (!nb_is_kernel(kind))
        return 1;
    if ((nb_settings.include && !nb_matches(nb_settings.include, name)) ||
        (nb_settings.exclude && nb_matches(nb_settings.exclude, name)))
        return 0;
    return nb_settings.every;
}

/* Settings that come back find their old view, so that switching to and fro does not grow the process. */
static nb_view *find_or_add_view(nvtxbridge_label *label, const char *name, uint32_t every) {
    bool captures = nb_settings.capture && strcmp(nb_settings.capture, name) == 0;
    nb_view *namesake = NULL;
    for (nb_view *view = label->all_views; view; view = view->older) {
        if (strcmp(view->name, name) != 0)
            continue;
        if (view->every == every && view->captures == captures && view->nvtx.domain == nb_nvtx_domain())
            return view;
        namesake = view;
    }
    bool renamed = strcmp(name, label->text) != 0;
    size_t name_bytes = renamed ? strlen(name) + 1 : 0;
    nb_view *view = calloc(1, sizeof *view + name_bytes);
    if (!view)
        return NULL;
    view->name = renamed ? memcpy(view + 1, name, name_bytes) : label->text;
    view->label = label->text;
    view->style = label->style;
    view->id = namesake ? namesake->id : ++view_count;
    view->every = every;
    view->captures = captures;
    view->nvtx.domain = nb_nvtx_domain();
    if (every > 0)
        nb_nvtx_register(&view->nvtx, view->name, view->label, view->style);
    if (every > 1)
        nb_nvtx_note("run", "sampled", "yes");
    view->older = label->all_views;
    label->all_views = view;
    return view;
}

nb_view *nb_make_view(nvtxbridge_label *label) {
    nb_lock();
    uint64_t seen = generation;
    nvtxbridge_names names = nb_settings.names;
    nvtxbridge_rename rename = rename_hook;
    nb_unlock();

    /* Outside the lock: the hook runs Python, which may wait for a thread that waits for the lock. */
    char *name = nvtxbridge_name(label->text, names);
    char *renamed = name && rename ? rename(name, label->text, label->style) : NULL;
    const char *chosen = renamed ? renamed : name;

    nb_lock();
    nb_view *view = chosen ? find_or_add_view(label, chosen, how_often(chosen, label->style.kind)) : NULL;
    if (seen == generation)
        atomic_store_explicit(&label->view, view, memory_order_release);
    nb_unlock();
    free(name);
    free(renamed);
    return view;
}

nb_choice nb_choose_uncached(const char *text, nvtxbridge_style style) {
    nb_lock();
    char *name = nvtxbridge_name(text && *text ? text : "(unnamed)", nb_settings.names);
    nvtxbridge_label *other = name && how_often(name, style.kind) ? nb_other_labels(style) : NULL;
    nb_view *view = other ? find_or_add_view(other, other->text, 1) : NULL;
    nb_unlock();
    if (view)
        return (nb_choice){view, name};
    free(name);
    return (nb_choice){NULL, NULL};
}
