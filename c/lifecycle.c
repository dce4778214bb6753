/* Start, configuration, fork and exit. */
#include "core/connection.h"
#include "core/events.h"
#include "core/notes.h"
#include "core/settings.h"
#include "core/stack.h"
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>

static bool started;
static bool disabled;
static bool block_running;
static bool sinks_listen;
static void (*wakers[NB_FRAMEWORKS])(void);

const char *nvtxbridge_version(void) {
    return NVTXBRIDGE_VERSION;
}

const char *nvtxbridge_library_path(void) {
    Dl_info info;
    return dladdr(&nb_bridge, &info) ? info.dli_fname : NULL;
}

static void wake_hosts(void) {
    for (size_t i = 0; i < NB_COUNT(wakers) && wakers[i]; i++)
        wakers[i]();
}

static void update_flags(void) {
    bool listening = !disabled && (sinks_listen || nb_settings.capture || block_running);
    bool wants_each_site =
        nb_settings.sites && nb_settings.every == 1 && !nb_settings.include && !nb_window.use;
    int flag = listening && wants_each_site ? NVTXBRIDGE_WANTS_EACH_SITE : listening;
    bool begins = !atomic_exchange(&nb_bridge.listening, flag) && listening;
    bool sync_changes = atomic_exchange(&nb_bridge.sync, nb_settings.sync) != nb_settings.sync;
    bool events_change = atomic_exchange(&nb_bridge.events, nb_settings.events) != nb_settings.events;
    atomic_store(&nb_bridge.sites, nb_settings.sites);
    if (listening)
        atomic_store(&nb_bridge.tracking, true);
    if (begins || sync_changes || events_change)
        wake_hosts();
}

void nvtxbridge_on_listening(void (*wake)(void)) {
    size_t i = 0;
    nb_lock();
    while (i < NB_COUNT(wakers) - 1 && wakers[i] && wakers[i] != wake)
        i++;
    wakers[i] = wake;
    nb_unlock();
}

static void apply_settings(void) {
    nb_bridge.is_connected = nb_are_sinks_connected();
    const char *marker = nb_settings.marker ? nb_keep(nb_settings.marker) : NULL;
    if (!disabled)
        sinks_listen = nb_sinks_configure(&(nb_sink_settings){
            nb_settings.domain, nb_settings.output, nb_settings.limit, marker, nb_bridge.is_connected});
    nb_forget_descriptors();
    nb_follow_marker();
    update_flags();
}

static void after_fork_in_child(void) {
    nb_forget_threads();
    nb_forget_spans();
    nb_forget_device_regions();
    nb_cuda_release_profiler_lock();
    nb_sinks_after_fork();
    nb_forget_window();
    block_running = false;
    update_flags();
    nb_unlock();
}

static void at_exit(void) {
    nb_lock();
    nb_is_exiting = true;
    nb_unlock();
    nb_thread *thread = nb_exiting_thread();
    if (thread)
        nb_close_down_to(thread, 0);
    nb_end_all_spans();
    nb_lock();
    nb_finish_window();
    nb_finish_device_regions();
    nb_sinks_finish(thread ? &thread->sinks : NULL);
    nb_unlock();
}

static void catch_up_with_connection(void) {
    static const nb_note late = {
        "the profiler started late, because another thread was loading a library. Its "
        "report lacks the ranges that began until then.",
        NB_LOSS, false};
    apply_settings();
    nb_give_note(&late);
}

void nvtxbridge_start(void) {
    bool is_off = nb_getenv("NVTX_DISABLE") != NULL; /* read as the nvtx package reads it */
    bool has_connected = !is_off && nb_connect_sinks();
    nb_lock();
    if (!started) {
        started = true;
        disabled = is_off;
        nb_start_clock();
        nb_load_settings();
        apply_settings();
        if (!disabled)
            nb_start_window(wake_hosts);
        update_flags();
        /* Registered after the NVTX tool's own handlers, these run while the tool still works. */
        pthread_atfork(nb_lock, nb_unlock, after_fork_in_child);
        (void)atexit(at_exit);
    } else if (has_connected && !disabled && !nb_bridge.is_connected) {
        catch_up_with_connection();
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
        nb_follow_recordings(&nb_current_thread->sinks.recording);
    update_flags();
    nb_unlock();
}

void nvtxbridge_set_rank(int32_t rank, int32_t size) {
    nvtxbridge_start();
    nb_lock();
    if (nb_tell_rank(rank, size))
        nb_sinks_change_rank(rank, size);
    nb_unlock();
}

void nvtxbridge_store_schedule(const char *key, const char *part) {
    nvtxbridge_start();
    nb_lock();
    nb_sinks_schedule(key, part);
    nb_unlock();
}

void nvtxbridge_note_loss(const char *text, bool block_only) {
    nvtxbridge_start();
    nb_lock();
    (block_only ? nb_note_in_block : nb_give_note)(nb_find_note(text, NB_LOSS, false));
    nb_unlock();
}

void nvtxbridge_expect_abrupt_exit(void) {
    nb_lock();
    nb_sinks_become_worker();
    nb_unlock();
}

void nvtxbridge_expect_no_gpu(void) {
    nb_expect_no_gpu();
}
