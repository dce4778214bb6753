/* A recording's call tree, and the events that do not go through a thread's stack. */
#include "sinks/recording/state.h"

enum { TREE_NODES = 131072, WORK_NODES = 32768, GAPS_PER_THREAD = 4096 };

static void describe_kernel(nb_recording *recording, const nb_name *name) {
    static const nb_note mixed = NB_MIXED_SETTINGS;
    const nb_name *first = recording->first_kernel ? recording->first_kernel : name;
    recording->first_kernel = first;
    if (name->every != first->every || name->synced != first->synced)
        nb_write_note(recording, &mixed);
    if (name->every > 1) {
        recording->file.header->every = name->every;
        nb_file_flag(&recording->file, NB_SAMPLED);
    }
}

static nb_node *new_node(const nb_recorder *recorder, uint32_t parent, const nb_name *name, bool shared) {
    nb_recording *recording = recorder->recording;
    bool named = nb_map_get(&recording->first_nodes, name->id) != NULL;
    const char *const strings[] = {name->text, name->label == name->text ? "" : name->label,
                                   nvtxbridge_framework_name(name->style.framework)};
    nb_node *node = nb_reserve_record(recording, NB_NODE_CHUNK, sizeof *node);
    if (!node || (!named && !nb_write_text(recording, NB_TEXT_CHUNK, name->id, name->style.kind, strings)))
        return NULL;
    *node = (nb_node){.id = NB_FIRST_NODE + recording->node_count++,
                      .parent = parent,
                      .name = name->id,
                      .shared = shared,
                      .min = UINT64_MAX,
                      .site = nb_write_site(recording, name->site),
                      .off_main_thread = recorder->off_main_thread};
    nb_commit_record(recording, NB_NODE_CHUNK, sizeof *node);
    recording->work_node_count += name->style.kind == NVTXBRIDGE_WORK;
    if (nb_recorded_marker && nb_recorded_marker != recording->marker)
        nb_write_text(recording, NB_TEXT_CHUNK, 0, 0,
                      (const char *const[]){NB_MARKER_KEY, nb_recorded_marker, ""});
    recording->marker = nb_recorded_marker;
    if (name->synced)
        nb_file_flag(&recording->file, NB_SYNCED);
    if (nb_is_kernel(name->style.kind))
        describe_kernel(recording, name);
    if (!named)
        nb_map_put(&recording->first_nodes, name->id, node);
    return node;
}

/* A name's node outside the tree, for what belongs to no thread, and for all once the tree is full. */
static nb_node *shared_node(const nb_recorder *recorder, const nb_name *name) {
    nb_recording *recording = recorder->recording;
    nb_lock();
    nb_node *node = nb_map_get(&recording->shared_nodes, name->serial);
    if (!node) {
        node = new_node(recorder, 0, name, true);
        if (node)
            nb_map_put(&recording->shared_nodes, name->serial, node);
    }
    nb_unlock();
    return node;
}

nb_node *nb_add_node(nb_recorder *recorder, uint64_t key, const nb_name *name) {
    nb_recording *recording = recorder->recording;
    nb_node *node = NULL;
    nb_lock();
    if (!recording->first_recorder)
        recording->first_recorder = recorder;
    else if (recording->first_recorder != recorder)
        nb_file_flag(&recording->file, NB_SEVERAL_THREADS);
    if (recording->node_count - recording->work_node_count < TREE_NODES ||
        name->style.kind == NVTXBRIDGE_WORK) {
        node = new_node(recorder, (uint32_t)(key >> 32U), name, false);
        if (node)
            nb_map_put(&recorder->nodes, key, node);
    } else {
        NB_WARN_ONCE("the recording's call tree is full (%d paths): new paths count under their name alone",
                     TREE_NODES);
        nb_file_flag(&recording->file, NB_TREE_CUT);
        node = shared_node(recorder, name);
    }
    nb_unlock();
    return node;
}

/* Both kinds of record begin with the two halves of their key. */
static void *add_keyed_record(nb_recording *recording, uint32_t type, size_t size, nb_map *map,
                              uint64_t key) {
    nb_lock();
    uint32_t *record = nb_is_exiting ? NULL : nb_reserve_record(recording, type, size);
    if (record) {
        record[0] = (uint32_t)(key >> 32U);
        record[1] = (uint32_t)key;
        nb_commit_record(recording, type, size);
        nb_map_put(map, key, record);
    }
    nb_unlock();
    return record;
}

nb_histogram_record *nb_add_histogram(nb_recording *recording, nb_map *map, uint64_t key) {
    return add_keyed_record(recording, NB_HISTOGRAM_CHUNK, sizeof(nb_histogram_record), map, key);
}

nb_gap_record *nb_add_gap(nb_recorder *recorder, uint64_t key) {
    if (recorder->gaps.count >= GAPS_PER_THREAD)
        return NULL;
    return add_keyed_record(recorder->recording, NB_GAP_CHUNK, sizeof(nb_gap_record), &recorder->gaps, key);
}

static void count_unusual(nb_recorder *recorder, nb_node *node, uint64_t start, nb_sums range) {
    bool shared = node->shared;
    if (shared)
        nb_lock();
    if (node->count) {
        nb_map *histograms = shared ? &recorder->recording->shared_histograms : &recorder->histograms;
        nb_add_to_histogram(recorder->recording, histograms, node, range.total);
    } else {
        node->first_start = start;
        node->first_total = range.total;
    }
    nb_add_to_node(node, start, range);
    if (shared)
        nb_unlock();
}

void nb_record_unusual(nb_recorder *recorder, nb_node *node, uint64_t start, nb_sums range) {
    count_unusual(recorder, node, start, range);
    nb_write_event(recorder, node, start, range.total, range.bytes);
}

/* NVTX gets such an event's own text, so only a recording loses anything. */
void nb_note_shared_row(nb_recording_thread *thread) {
    static const nb_note note = {
        "the label cache was full, so later labels share rows: numbered ones with # in place of each number, "
        "and in the end all as \"(other labels)\".",
        NB_LOSS, true};
    nb_lock();
    for (int i = 0; i < NB_RECORDINGS; i++)
        if (thread->recorders[i].recording)
            nb_write_note(thread->recorders[i].recording, &note);
    nb_unlock();
}

nb_recording_span nb_recording_start_span(nb_recording_thread *thread, const nb_name *name,
                                          const nb_recording_name *own, const nb_details *details) {
    (void)own;
    if (nb_is_recorded(thread) && details && details->text)
        nb_note_shared_row(thread);
    /* Now, since the end may come inside a signal handler's exit(), which must not allocate. */
    for (int i = 0; i < NB_RECORDINGS; i++)
        if (thread->recorders[i].recording)
            shared_node(&thread->recorders[i], name);
    return (nb_recording_span){nb_ticks(), details ? details->value : 0};
}

void nb_recording_end_span(nb_recording_thread *thread, const nb_name *name, const nb_recording_name *own,
                           nb_recording_span span) {
    (void)own;
    uint64_t start = span.start;
    if (!nb_is_recorded(thread))
        return;
    uint64_t now = nb_ticks();
    uint64_t total = now > start ? now - start : 0;
    for (int i = 0; i < NB_RECORDINGS; i++) {
        nb_recording *recording = thread->recorders[i].recording;
        nb_node *node = recording && start >= recording->file.origin.ticks
                            ? shared_node(&thread->recorders[i], name)
                            : NULL;
        if (node) {
            count_unusual(&thread->recorders[i], node, start, (nb_sums){total, total, 0});
            nb_write_event(&thread->recorders[i], node, start, total, span.value);
        }
    }
}

/* Each range's node counts its calls with each work. A range whose node other threads share has none. */
static void count_work(nb_recorder *recorder, const nb_node *parent, const nb_name *name) {
    static const nb_name other = {NB_OTHER_WORK, NB_OTHER_WORK, {.kind = NVTXBRIDGE_WORK},
                                  UINT32_MAX,    UINT32_MAX,    .every = 1};
    if (parent && parent->shared)
        return;
    nb_node *node = nb_map_get(&recorder->nodes, nb_node_key(parent, name));
    if (!node) {
        bool has_room = NB_PEEK(recorder->recording->work_node_count) < WORK_NODES;
        node = nb_node_under(recorder, parent, has_room ? name : &other);
    }
    if (!node)
        return;
    uint64_t now = nb_ticks();
    node->count++;
    if (recorder->used < recorder->capacity) {
        nb_append_event(recorder, (nb_event_record){now, node->id, 0});
        nb_commit_events(recorder);
    } else {
        nb_write_event(recorder, node, now, 0, 0);
    }
}

void nb_recording_mark(nb_recording_thread *thread, const nb_name *name, const nb_recording_name *own,
                       const nb_details *details) {
    (void)own;
    if (!nb_is_recorded(thread))
        return;
    if (name->style.kind == NVTXBRIDGE_WORK) {
        for (int i = 0; i < NB_RECORDINGS; i++)
            if (thread->recorders[i].recording)
                count_work(&thread->recorders[i], thread->open[thread->depth].nodes[i], name);
        return;
    }
    if (details && details->text)
        nb_note_shared_row(thread);
    for (int i = 0; i < NB_RECORDINGS; i++) {
        nb_recorder *recorder = &thread->recorders[i];
        const nb_node *parent = thread->open[thread->depth].nodes[i];
        if (!recorder->recording)
            continue;
        /* The sampler's thread is none of the program's. */
        nb_node *node = name->style.kind == NVTXBRIDGE_SAMPLE ? shared_node(recorder, name)
                                                              : nb_node_under(recorder, parent, name);
        if (node)
            nb_record_unusual(recorder, node, nb_ticks(), (nb_sums){0, 0, 0});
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

void nb_recording_sample(nb_recording_thread *thread, const nb_name *name, const nb_recording_name *own,
                         double value) {
    (void)own;
    if (!nb_is_recorded(thread))
        return;
    uint64_t bits = 0;
    memcpy(&bits, &value, sizeof bits);
    for (int i = 0; i < NB_RECORDINGS; i++) {
        nb_recorder *recorder = &thread->recorders[i];
        nb_node *node = recorder->recording ? shared_node(recorder, name) : NULL;
        if (node) {
            add_sample(node, value);
            nb_write_event(recorder, node, nb_ticks(), 0, bits);
        }
    }
}
