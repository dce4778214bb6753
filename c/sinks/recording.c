/* A recording's life, its names and its call tree. */
#include "base/text.h"
#include "sinks/recording_state.h"
#include <stdio.h>
#include <time.h>
#include <unistd.h>

enum { TREE_NODES = 131072, METADATA_BYTES = 1 << 20 };

_Atomic(nb_recording *) nb_recordings[NB_RECORDINGS];

static void let_go(nb_recording *recording) {
    if (!recording || --recording->holders > 0)
        return;
    nb_unmap_chunk(recording->text);
    while (recording->node_chunks) {
        kept_chunk *kept = recording->node_chunks;
        recording->node_chunks = kept->older;
        nb_unmap_chunk(kept->chunk);
        free(kept);
    }
    nb_file_release(&recording->file);
    free(recording->first_nodes.slots);
    free(recording->shared_nodes.slots);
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
    }
    return recording;
}

static void finish(nb_recording *recording) {
    if (recording) {
        nb_file_calibrate(&recording->file);
        nb_file_flag(&recording->file, NB_FINISHED);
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
    if (!job.id[0] && job.rank >= 0)
        return "job"; /* ranks cannot agree on a new id */
    if (!job.id[0])
        (void)snprintf(job.id, sizeof job.id, "%lld-%d", (long long)time(NULL), getpid());
    return job.id;
}

void nb_record_run(const char *folder, uint64_t limit) {
    nb_recording *current = NB_PEEK(nb_recordings[NB_RUN_RECORDING]);
    if (current && folder && current->folder_as_given && strcmp(current->folder_as_given, folder) == 0)
        current->limit = limit;
    else
        replace_recording(NB_RUN_RECORDING, folder ? new_recording(folder, run_id(), limit) : NULL);
}

void nb_record_block(const char *folder, const char *run, uint64_t limit) {
    replace_recording(NB_BLOCK_RECORDING, new_recording(folder, run, limit));
}

void nb_restart_recordings(void) {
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

void nb_finish_recordings(void) {
    nb_lock();
    for (int i = 0; i < NB_RECORDINGS; i++)
        finish(NB_PEEK(nb_recordings[i]));
    nb_unlock();
}

void nb_switch_recorder(nb_recorder *recorder, nb_recording *recording) {
    nb_unmap_chunk(recorder->events);
    free(recorder->nodes.slots);
    let_go(recorder->recording);
    *recorder = (nb_recorder){.recording = recording};
    if (recording)
        recording->holders++;
}

static void *room_in(nb_chunk *chunk, size_t size) {
    return chunk && sizeof *chunk + chunk->used + size <= chunk->size ? (char *)(chunk + 1) + chunk->used
                                                                      : NULL;
}

static void commit(nb_chunk *chunk, size_t size) {
    atomic_signal_fence(memory_order_release);
    chunk->used += (uint32_t)size;
}

static bool write_text(nb_recording *recording, uint32_t id, uint32_t kind, const char *const strings[3]) {
    nb_text_record record = {.id = id, .kind = kind};
    size_t size = sizeof record;
    for (int i = 0; i < 3; i++) {
        record.lengths[i] = (uint32_t)nb_bounded_label(strings[i]).length;
        size += record.lengths[i];
    }
    size = (size + 3) / 4 * 4;
    if (!room_in(recording->text, size)) {
        size_t least = sizeof(nb_chunk) + size;
        size_t wanted = nb_next_chunk_size(recording->text);
        nb_chunk *chunk = nb_file_add_chunk(&recording->file, NB_TEXT_CHUNK, wanted > least ? wanted : least);
        if (!chunk)
            return false;
        nb_unmap_chunk(recording->text);
        recording->text = chunk;
    }
    char *at = mempcpy((char *)(recording->text + 1) + recording->text->used, &record, sizeof record);
    for (int i = 0; i < 3; i++)
        at = mempcpy(at, strings[i], record.lengths[i]);
    commit(recording->text, size);
    return true;
}

void nb_record_metadata(const char *key, const char *value) {
    nb_recording *recording = NB_PEEK(nb_recordings[NB_RUN_RECORDING]);
    if (!recording)
        return;
    recording->metadata_bytes += sizeof(nb_text_record) + strlen(key) + strlen(value);
    if (recording->metadata_bytes > METADATA_BYTES)
        NB_WARN_ONCE("metadata past %d MB is not recorded", METADATA_BYTES >> 20);
    else
        write_text(recording, 0, 0, (const char *const[]){key, value, ""});
}

static nb_chunk *chunk_for_node(nb_recording *recording) {
    nb_chunk *chunk = recording->node_chunks ? recording->node_chunks->chunk : NULL;
    if (room_in(chunk, sizeof(nb_node)))
        return chunk;
    kept_chunk *kept = malloc(sizeof *kept);
    chunk = kept ? nb_file_add_chunk(&recording->file, NB_NODE_CHUNK, nb_next_chunk_size(chunk)) : NULL;
    if (!chunk) {
        free(kept);
        return NULL;
    }
    *kept = (kept_chunk){chunk, recording->node_chunks};
    recording->node_chunks = kept;
    return chunk;
}

static nb_node *new_node(nb_recording *recording, uint32_t parent, const nb_view *view, bool shared) {
    bool named = nb_map_get(&recording->first_nodes, view->id) != NULL;
    const char *const strings[] = {view->name, view->label == view->name ? "" : view->label,
                                   nvtxbridge_framework_name(view->style.framework)};
    nb_chunk *chunk = chunk_for_node(recording);
    if (!chunk || (!named && !write_text(recording, view->id, view->style.kind, strings)))
        return NULL;
    nb_node *node = (nb_node *)((char *)(chunk + 1) + chunk->used);
    *node = (nb_node){.id = NB_FIRST_NODE + recording->node_count++,
                      .parent = parent,
                      .name = view->id,
                      .shared = shared,
                      .min = UINT64_MAX};
    commit(chunk, sizeof *node);
    if (view->every > 1)
        nb_file_flag(&recording->file, NB_SAMPLED);
    if (nvtxbridge_syncs())
        nb_file_flag(&recording->file, NB_SYNCED);
    if (!named)
        nb_map_put(&recording->first_nodes, view->id, node);
    return node;
}

/* A name's node outside the tree, for what belongs to no thread, and for all once the tree is full. */
static nb_node *shared_node(nb_recording *recording, const nb_view *view) {
    nb_lock();
    nb_node *node = nb_map_get(&recording->shared_nodes, view->id);
    if (!node) {
        node = new_node(recording, 0, view, true);
        if (node)
            nb_map_put(&recording->shared_nodes, view->id, node);
    }
    nb_unlock();
    return node;
}

nb_node *nb_add_node(nb_recorder *recorder, uint64_t key, const nb_view *view) {
    nb_recording *recording = recorder->recording;
    nb_node *node = NULL;
    nb_lock();
    if (recording->node_count < TREE_NODES) {
        node = new_node(recording, (uint32_t)(key >> 32U), view, false);
        if (node)
            nb_map_put(&recorder->nodes, key, node);
    } else {
        NB_WARN_ONCE("the recording's call tree is full (%d paths): new paths count under their name alone",
                     TREE_NODES);
        nb_file_flag(&recording->file, NB_TREE_CUT);
        node = shared_node(recording, view);
    }
    nb_unlock();
    return node;
}

void nb_record_unusual(nb_recorder *recorder, nb_node *node, uint64_t start, nb_sums range) {
    bool shared = node->shared;
    if (shared)
        nb_lock();
    nb_add_to_node(node, range);
    if (shared)
        nb_unlock();
    nb_write_event(recorder, node, start, range.total, range.bytes);
}

void nb_prepare_span(nb_recorder *recorders, const nb_view *view) {
    for (int i = 0; i < NB_RECORDINGS; i++)
        if (recorders[i].recording)
            shared_node(recorders[i].recording, view);
}

void nb_record_span(nb_recorder *recorders, const nb_view *view, uint64_t start) {
    uint64_t now = nb_ticks();
    uint64_t total = now > start ? now - start : 0;
    for (int i = 0; i < NB_RECORDINGS; i++) {
        nb_recording *recording = recorders[i].recording;
        nb_node *node =
            recording && start >= recording->file.origin.ticks ? shared_node(recording, view) : NULL;
        if (node)
            nb_record_unusual(&recorders[i], node, start, (nb_sums){total, total, 0});
    }
}

void nb_record_mark(nb_recorder *recorders, const nb_timing *parent, const nb_view *view) {
    for (int i = 0; i < NB_RECORDINGS; i++) {
        nb_node *node = recorders[i].recording ? nb_node_under(&recorders[i], parent->nodes[i], view) : NULL;
        if (node)
            nb_record_unusual(&recorders[i], node, nb_ticks(), (nb_sums){0, 0, 0});
    }
}

/* A counter's node holds the bits of doubles: the least and the greatest sample. */
static void add_sample(nb_node *node, double value) {
    double least = 0;
    double greatest = 0;
    nb_lock();
    memcpy(&least, &node->min, sizeof least);
    memcpy(&greatest, &node->max, sizeof greatest);
    if (node->count == 0 || value < least)
        memcpy(&node->min, &value, sizeof value);
    if (node->count == 0 || value > greatest)
        memcpy(&node->max, &value, sizeof value);
    atomic_signal_fence(memory_order_release);
    node->count++;
    nb_unlock();
}

void nb_record_sample(nb_recorder *recorders, const nb_view *view, double value) {
    uint64_t bits = 0;
    memcpy(&bits, &value, sizeof bits);
    for (int i = 0; i < NB_RECORDINGS; i++) {
        nb_node *node = recorders[i].recording ? shared_node(recorders[i].recording, view) : NULL;
        if (node) {
            add_sample(node, value);
            nb_write_event(&recorders[i], node, nb_ticks(), 0, bits);
        }
    }
}
