/* Start, configuration, fork and exit. */
#include "core/bridge.h"
#include "core/cuda.h"
#include "core/settings.h"
#include "core/stack.h"
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

nb_bridge_state nb_bridge;

static bool started;
static bool disabled;
static bool block_running;
static const char *frameworks[NB_FRAMEWORKS] = {"python", "kokkos", "sycl"};

const char *nvtxbridge_version(void) {
    return NVTXBRIDGE_VERSION;
}

const char *nvtxbridge_library_path(void) {
    Dl_info info;
    return dladdr(&nb_bridge, &info) ? info.dli_fname : NULL;
}

static void update_flags(void) {
    bool listening =
        !disabled && (nb_nvtx_attached || nb_settings.output || nb_settings.capture || block_running);
    atomic_store(&nb_bridge.listening, listening);
    atomic_store(&nb_bridge.sync, nb_settings.sync);
    if (listening && !atomic_exchange(&nb_bridge.awake, true))
        atomic_store(&nb_bridge.woke_late, NB_PEEK(nb_bridge.host_started[NVTXBRIDGE_KOKKOS]));
}

static void apply_settings(void) {
    nb_nvtx_set_domain(nb_settings.domain);
    nb_record_run(disabled ? NULL : nb_settings.output, nb_settings.limit);
    nb_forget_views();
    update_flags();
}

static void after_fork_in_child(void) {
    nb_forget_threads();
    nb_forget_spans();
    nb_cuda_release_profiler_lock();
    nb_restart_recordings();
    block_running = false;
    update_flags();
    nb_unlock();
}

static void at_exit(void) {
    nb_thread *thread = nb_exiting_thread();
    if (thread)
        nb_close_down_to(thread, 0);
    nb_end_all_spans();
    nb_finish_recordings();
}

void nvtxbridge_start(void) {
    nb_lock();
    if (!started) {
        started = true;
        disabled = nb_getenv("NVTX_DISABLE") != NULL; /* read as the nvtx package reads it */
        nb_start_clock();
        nb_load_settings();
        if (!disabled)
            nb_nvtx_start();
        apply_settings();
        /* Registered after the NVTX tool's own handlers, these run while the tool still works. */
        pthread_atfork(nb_lock, nb_unlock, after_fork_in_child);
        (void)atexit(at_exit);
    }
    nb_unlock();
}

void nvtxbridge_configure(const char *name, const char *value) {
    const nvtxbridge_setting *setting = nb_find_setting(name);
    if (!setting) {
        nb_warn("ignoring the unknown setting %.100s", name ? name : "");
        return;
    }
    nvtxbridge_start();
    nb_lock();
    nb_set(setting, value);
    apply_settings();
    nb_unlock();
}

bool nvtxbridge_start_block(const char *folder, const char *run) {
    nvtxbridge_start();
    nb_lock();
    bool vacant = !block_running;
    if (vacant) {
        block_running = true;
        nb_record_block(disabled ? NULL : folder, run, nb_settings.limit);
        update_flags();
    }
    nb_unlock();
    return vacant;
}

void nvtxbridge_stop_block(void) {
    nb_lock();
    block_running = false;
    nb_record_block(NULL, NULL, 0);
    if (nb_current_thread)
        nb_follow_recordings(nb_current_thread);
    update_flags();
    nb_unlock();
}

const int *nvtxbridge_listening(void) {
    return (const int *)&nb_bridge.listening;
}

bool nvtxbridge_shows(uint32_t kind) {
    nb_lock();
    bool shown = kind < NVTXBRIDGE_KIND_COUNT && (nb_settings.events & 1U << kind);
    nb_unlock();
    return shown;
}

bool nvtxbridge_syncs(void) {
    return NB_PEEK(nb_bridge.sync);
}

uint16_t nvtxbridge_framework(const char *name) {
    uint16_t framework = 0;
    nb_lock();
    while (framework < NB_FRAMEWORKS && frameworks[framework] && strcmp(frameworks[framework], name) != 0)
        framework++;
    if (framework < NB_FRAMEWORKS && !frameworks[framework])
        frameworks[framework] = strdup(name);
    if (framework == NB_FRAMEWORKS || !frameworks[framework]) {
        NB_WARN_ONCE("more than %d frameworks: the rest are shown as \"python\"", NB_FRAMEWORKS);
        framework = NVTXBRIDGE_PYTHON;
    }
    nb_unlock();
    return framework;
}

const char *nvtxbridge_framework_name(uint16_t framework) {
    return framework < NB_FRAMEWORKS ? frameworks[framework] : NULL;
}

void nb_start_host(nvtxbridge_host host) {
    nvtxbridge_start();
    atomic_store(&nb_bridge.host_started[host], true);
}

bool nvtxbridge_host_started(nvtxbridge_host host) {
    return NB_PEEK(nb_bridge.host_started[host]);
}

void nvtxbridge_mute_host(nvtxbridge_host host, bool muted) {
    atomic_store(&nb_bridge.host_muted[host], muted);
}

void nb_declare_metadata(const char *key, const char *value) {
    if (!key || !value || !NB_PEEK(nb_bridge.listening))
        return;
    nb_lock();
    nb_nvtx_note("metadata", key, value);
    nb_record_metadata(key, value);
    nb_unlock();
}
