/* The bridge as a Kokkos tool: loading, arguments, help, and the next tool in the chain. */
#include "base/text.h"
#include "core/cuda.h"
#include "core/events.h"
#include "core/settings.h"
#include "hosts/kokkos/kokkos.h"
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

kokkos_tool nb_next_tool;
static bool next_tool_wants_fences;
bool nb_kokkos_started_idle;
static bool chained;
static int next_tools_place;
static atomic_int running_copies; /* of Kokkos, at once or in turn */
static void (*fence_all)(uint32_t device);

static void *open_tool(nb_text entry) {
    char *path = strndup(entry.at, entry.length);
    void *library = path ? dlopen(path, RTLD_NOW | RTLD_GLOBAL) : NULL;
    if (!library)
        nb_warn("cannot load the next Kokkos tool: %s", path ? dlerror() : "out of memory");
    free(path);
    return library;
}

/* The next tool would load the rest of the list, and every callback would go round in a circle. */
static bool comes_again_in(const char *list) {
    bool found = false;
    while (!found && *(list += strspn(list, ";"))) {
        char *path = strndup(list, strcspn(list, ";"));
        void *library = path ? dlopen(path, RTLD_LAZY | RTLD_NOLOAD) : NULL;
        const char *(*version)(void) = NULL;
        *(void **)&version = library ? dlsym(library, "nvtxbridge_version") : NULL;
        found = version == nvtxbridge_version;
        list += strcspn(list, ";");
        free(path);
    }
    return found;
}

/* Returns the next tool's place in the list, which is its load order. */
static int load_next_tool(int own_place) {
    const char *list = nb_getenv("KOKKOS_TOOLS_LIBS");
    list = list ? list : nb_getenv("KOKKOS_PROFILE_LIBRARY");
    for (int place = 0; list && *(list += strspn(list, ";")); place++) {
        nb_text entry = {list, strcspn(list, ";")};
        list += entry.length;
        void *library = place > own_place ? open_tool(entry) : NULL;
        /* A second bridge would mark every kernel twice, and this one would call itself for ever. */
        if (library && !dlsym(library, "nvtxbridge_version")) {
            if (comes_again_in(list)) {
                nb_warn(
                    "the bridge is in KOKKOS_TOOLS_LIBS twice, so the tools after the first are not started");
                break;
            }
#define LOOK_UP(name, parameters) *(void **)&nb_next_tool.name = dlsym(library, "kokkosp_" #name);
            KOKKOS_CALLBACKS(LOOK_UP)
            chained = true;
            return place;
        }
    }
    return 0;
}

static bool is_tool_fence(const char *name, unsigned kind) {
    return kind == NVTXBRIDGE_FENCE &&
           (strstr(name, "Kokkos Profile Tool Fence") || strstr(name, "Tool Requested Fence"));
}

/* The next tool runs while any Kokkos does, so it never gets a kernel after its finalize. */
void kokkosp_init_library(int load_order, uint64_t version, uint32_t device_count, void *devices) {
    if (!nvtxbridge_host_started(NVTXBRIDGE_KOKKOS)) {
        nb_start_host(NVTXBRIDGE_KOKKOS, is_tool_fence);
        next_tools_place = load_next_tool(load_order);
        if (chained)
            atomic_store(&nb_bridge.tracking, true);
        nb_kokkos_started_idle = !NB_PEEK(nb_bridge.tracking);
    }
    if (atomic_fetch_add(&running_copies, 1) == 0)
        NB_FORWARD(init_library, next_tools_place, version, device_count, devices);
}

void kokkosp_finalize_library(void) {
    nb_close_kokkos_ranges();
    nb_stop_kokkos_sections();
    fence_all = NULL; /* Kokkos may be unloaded next */
    if (NB_PEEK(running_copies) > 0 && atomic_fetch_sub(&running_copies, 1) == 1) {
        nb_finish_kokkos_memory();
        NB_FORWARD(finalize_library, );
    }
}

/* The bridge fences by itself, through the interface: only so can it hold back while a graph is captured. It
 * does so for a chained tool too, since Kokkos would fence for every callback of the bridge's, and not only
 * for the tool's. A tool wants fences unless it declines them. */
void kokkosp_request_tool_settings(uint32_t count, kokkos_tool_settings *settings) {
    if (!settings)
        return;
    settings->requires_global_fencing = chained;
    NB_FORWARD(request_tool_settings, count, settings);
    next_tool_wants_fences = settings->requires_global_fencing;
    settings->requires_global_fencing = false;
}

void kokkosp_provide_tool_programming_interface(uint32_t count, kokkos_interface interface) {
    fence_all = count > 0 ? interface.fence : NULL;
    NB_FORWARD(provide_tool_programming_interface, count, interface);
}

void nb_kokkos_fence(uint32_t device) {
    if (!fence_all) /* behind the sampler or the filter, which keep the interface to themselves */
        nvtxbridge_cuda_wait();
    else if (!nb_cuda_is_capturing_graph())
        fence_all(device);
}

void nb_fence_for_next_tool(void) {
    if (next_tool_wants_fences)
        nb_kokkos_fence(0);
}

/* Applies --name, --name=value or --name value, and returns how many arguments that took. */
static int apply_argument(const char *argument, const char *following) {
    char name[32];
    size_t length = strcspn(argument, "=");
    (void)snprintf(name, sizeof name, "%.*s", (int)length, argument);
    const nvtxbridge_setting *setting = strncmp(name, "--", 2) == 0 ? nb_find_setting(name + 2) : NULL;
    if (!setting) {
        if (!chained) /* else it is the next tool's */
            nb_warn("ignoring the tool argument %.200s; --kokkos-tools-help lists the known ones", argument);
    } else if (argument[length] == '=') {
        nvtxbridge_configure(setting->name, argument + length + 1);
    } else if (following && strncmp(following, "--", 2) != 0 &&
               (setting->argument || !nvtxbridge_check_setting(setting->name, following))) {
        nvtxbridge_configure(setting->name, following);
        return 2;
    } else if (setting->argument) {
        nb_warn("ignoring the tool argument %s: it needs a value", name);
    } else {
        nvtxbridge_configure(setting->name, "on");
    }
    return 1;
}

/* Kokkos passes the arguments twice, and one fault should give one warning. */
static bool seen_before(int count, char **arguments) {
    static uint64_t previous;
    uint64_t digest = 1;
    for (int i = 0; i < count && arguments[i]; i++)
        for (const char *at = arguments[i]; at == arguments[i] || at[-1]; at++)
            digest = digest * 1099511628211U + (unsigned char)*at;
    bool seen = digest == previous;
    previous = digest;
    return seen;
}

void kokkosp_parse_args(int count, char **arguments) {
    if (arguments && count > 0 && arguments[0] && !seen_before(count, arguments)) {
        /* The first is the program with --kokkos-tools-args, but an option with KOKKOS_TOOLS_ARGS. */
        for (int i = arguments[0][0] != '-'; i < count && arguments[i];)
            i += apply_argument(arguments[i], i + 1 < count ? arguments[i + 1] : NULL);
    }
    NB_FORWARD(parse_args, count, arguments);
}

void kokkosp_print_help(char *program) {
    printf("nvtxbridge %s puts a readable NVTX range around every Kokkos kernel.\n"
           "Give these in --kokkos-tools-args=\"...\" or KOKKOS_TOOLS_ARGS, or set NVTXBRIDGE_<NAME>:\n",
           nvtxbridge_version());
    const nvtxbridge_setting *setting = NULL;
    for (size_t i = 0; (setting = nvtxbridge_setting_at(i)); i++) {
        char flag[32];
        (void)snprintf(flag, sizeof flag, "--%s %s", setting->name,
                       setting->argument ? setting->argument : "");
        printf("  %-16s %s", flag, setting->help);
        printf(*setting->fallback ? " (default: %s)\n" : "%s\n", setting->fallback);
    }
    NB_FORWARD(print_help, program);
}

void kokkosp_declare_metadata(const char *key, const char *value) {
    nb_declare_metadata(key, value);
    NB_FORWARD(declare_metadata, key, value);
}

/* These two exist for the next tool alone. */
void kokkosp_dual_view_sync(const char *label, const void *address, bool on_device) {
    NB_FORWARD(dual_view_sync, label, address, on_device);
}

void kokkosp_dual_view_modify(const char *label, const void *address, bool on_device) {
    NB_FORWARD(dual_view_modify, label, address, on_device);
}
