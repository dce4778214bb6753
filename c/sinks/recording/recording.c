/* A recording's life, and each thread's hold on it. */
#include "base/thread.h"
#include "sinks/recording/state.h"
#include <stdio.h>
#include <time.h>
#include <unistd.h>

enum { METADATA_BYTES = 1 << 20 };

_Atomic(nb_recording *) nb_recordings[NB_RECORDINGS];
const char *nb_recorded_marker;
static bool may_end_abruptly;

static void let_go(nb_recording *recording) {
    if (!recording || --recording->holders > 0)
        return;
    nb_release_tables(recording);
    nb_file_release(&recording->file);
    free(recording->first_nodes.slots);
    free(recording->shared_nodes.slots);
    free(recording->shared_histograms.slots);
    free(recording->notes.slots);
    free(recording->owners.slots);
    free(recording->device_regions.slots);
    free(recording->folder_as_given);
    free(recording);
}

static nb_recording *new_recording(const char *folder, const char *run, uint64_t limit) {
    nb_recording *recording = folder ? calloc(1, sizeof *recording) : NULL;
    if (recording && !nb_file_prepare(&recording->file, folder, run)) {
        free(recording);
        return NULL;
    }
    if (recording) {
        recording->folder_as_given = strdup(folder);
        recording->limit = limit;
        recording->holders = 1;
        nb_file_flag(&recording->file, may_end_abruptly ? NB_MAY_END_ABRUPTLY : 0);
    }
    return recording;
}

static void finish(nb_recording *recording) {
    if (recording && recording->file.header) {
        nb_file_calibrate(&recording->file);
        nb_file_flag(&recording->file, NB_FINISHED | (nb_has_gpu_open() ? NB_USED_GPU : 0));
    }
}

static void replace_recording(int index, nb_recording *next) {
    nb_recording *old = atomic_exchange(&nb_recordings[index], next);
    finish(old);
    let_go(old);
}

/* The launcher's id, or the parallel job's, or a new one that forked children inherit. */
static const char *run_id(void) {
    static nvtxbridge_job job;
    if (nb_getenv("NVTXBRIDGE_RUN"))
        return nb_getenv("NVTXBRIDGE_RUN");
    if (!job.id[0])
        job = nvtxbridge_current_job();
    if (!job.id[0])
        (void)snprintf(job.id, sizeof job.id, "%lld-%d", (long long)time(NULL), getpid());
    return job.id;
}

void nb_recording_preload(void) {
}

void nb_recording_connect(void) {
}

bool nb_recording_configure(const nb_sink_settings *settings) {
    nb_recording *current = NB_PEEK(nb_recordings[NB_RUN_RECORDING]);
    const char *folder = settings->output;
    nb_recorded_marker = settings->marker;
    if (current && folder && current->folder_as_given && strcmp(current->folder_as_given, folder) == 0)
        current->limit = settings->limit;
    else
        replace_recording(NB_RUN_RECORDING, folder ? new_recording(folder, run_id(), settings->limit) : NULL);
    return folder != NULL;
}

void nb_record_block(const char *folder, const char *run, uint64_t limit) {
    replace_recording(NB_BLOCK_RECORDING, new_recording(folder, run, limit));
}

void nb_recording_become_worker(void) {
    nb_recording *recording = NB_PEEK(nb_recordings[NB_RUN_RECORDING]);
    may_end_abruptly = true;
    if (recording)
        nb_file_flag(&recording->file, NB_MAY_END_ABRUPTLY);
}

void nb_recording_after_fork(void) {
    may_end_abruptly = true; /* _exit is the proper end of a forked child */
    for (int i = 0; i < NB_RECORDINGS; i++) {
        nb_recording *parents = NB_PEEK(nb_recordings[i]);
        if (parents) {
            /* Not a block's: the child would never learn of its end. */
            const char *folder = i == NB_RUN_RECORDING ? parents->file.folder : NULL;
            atomic_store(&nb_recordings[i], new_recording(folder, parents->file.run, parents->limit));
            let_go(parents);
        }
    }
}

void nb_recording_finish(nb_recording_thread *thread) {
    while (thread && thread->depth > 0) /* left by a push that exit() interrupted */
        nb_recording_pop(thread, NULL);
    for (int i = 0; i < NB_RECORDINGS; i++)
        finish(NB_PEEK(nb_recordings[i]));
}

void nb_recording_prepare(const nb_name *name, nb_recording_name *own) {
    (void)name, (void)own; /* a name is written with its first node, since recordings come and go */
}

void nb_recording_locate(const nb_name *name, nb_recording_name *own) {
    (void)name, (void)own;
}

void nb_recording_keep_site(const nb_site *site) {
    for (int i = 0; i < NB_RECORDINGS; i++)
        if (NB_PEEK(nb_recordings[i]))
            nb_write_site(NB_PEEK(nb_recordings[i]), site);
}

void nb_recording_metadata(const char *key, const char *value) {
    static const nb_note full = {"metadata past 1 MB is not recorded.", NB_REMARK, false};
    nb_recording *recording = NB_PEEK(nb_recordings[NB_RUN_RECORDING]);
    if (!recording)
        return;
    recording->metadata_bytes += sizeof(nb_text_record) + strlen(key) + strlen(value);
    if (recording->metadata_bytes > METADATA_BYTES)
        nb_write_note(recording, &full);
    else
        nb_write_text(recording, NB_TEXT_CHUNK, 0, 0, (const char *const[]){key, value, ""});
}

void nb_recording_schedule(const char *key, const char *part) {
    (void)key, (void)part;
}

void nb_recording_log(nb_log_action action, const nb_name *name, const nb_recording_name *own,
                      const nb_details *details) {
    (void)action, (void)name, (void)own, (void)details;
}

void nb_recording_window(const char *title) {
    (void)title; /* a recording holds nothing but the window */
}

void nb_recording_change_rank(int32_t rank, int32_t size) {
    for (int i = 0; i < NB_RECORDINGS; i++) {
        const nb_recording *recording = NB_PEEK(nb_recordings[i]);
        if (recording && recording->file.header) {
            recording->file.header->rank = rank;
            recording->file.header->ranks = size;
        }
    }
}

void nb_note_in_block(const nb_note *note) {
    if (NB_PEEK(nb_recordings[NB_BLOCK_RECORDING]))
        nb_write_note(NB_PEEK(nb_recordings[NB_BLOCK_RECORDING]), note);
}

void nb_recording_note(const nb_note *note) {
    if (NB_PEEK(nb_recordings[NB_RUN_RECORDING]))
        nb_write_note(NB_PEEK(nb_recordings[NB_RUN_RECORDING]), note);
    nb_note_in_block(note);
}

static void switch_recording(nb_recording_thread *thread, int index, nb_recording *recording) {
    nb_recorder *recorder = &thread->recorders[index];
    for (size_t depth = 0; depth < NB_COUNT(thread->open); depth++)
        thread->open[depth].nodes[index] = NULL;
    nb_unmap_chunk(recorder->events);
    free(recorder->nodes.slots);
    free(recorder->histograms.slots);
    free(recorder->gaps.slots);
    let_go(recorder->recording);
    *recorder = (nb_recorder){.recording = recording, .timeline_end = UINT64_MAX};
    if (recording) {
        recording->holders++;
        recorder->off_main_thread = !nb_is_main_thread();
    }
}

void nb_follow_recordings(nb_recording_thread *thread) {
    nb_lock();
    for (int i = 0; i < NB_RECORDINGS; i++)
        if (thread->recorders[i].recording != NB_PEEK(nb_recordings[i]))
            switch_recording(thread, i, NB_PEEK(nb_recordings[i]));
    nb_unlock();
}

void nb_recording_reuse_thread(nb_recording_thread *thread) {
    for (int i = 0; i < NB_RECORDINGS; i++) {
        thread->recorders[i].off_main_thread = !nb_is_main_thread();
        nb_write_thread(&thread->recorders[i]);
    }
}

void nb_recording_forget_thread(nb_recording_thread *thread) {
    thread->depth = 0;
    for (int i = 0; i < NB_RECORDINGS; i++)
        switch_recording(thread, i, NULL);
}
