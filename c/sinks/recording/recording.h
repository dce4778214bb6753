/* The recording sink: totals in a call tree, which are exact for the whole run, and a timeline, which ends at
 * its size limit. Each thread writes its own nodes and its own chunk of the timeline. */
#ifndef NB_RECORDING_H
#define NB_RECORDING_H
#include "base/clock.h"
#include "base/map.h"
#include "sinks/recording/format.h"
#include "sinks/sink.h"
#include <string.h>

enum { NB_RUN_RECORDING, NB_BLOCK_RECORDING, NB_RECORDINGS };

typedef struct nb_recording nb_recording;
NB_EXTERN _Atomic(nb_recording *) nb_recordings[NB_RECORDINGS];

/* One thread's hold on one recording. */
typedef struct {
    nb_recording *recording;
    nb_map nodes;
    nb_map histograms;
    nb_map gaps;
    const nb_node *last_outermost;
    nb_chunk *events;
    uint32_t used;
    uint32_t capacity; /* 0 once the timeline has ended */
    uint64_t calibrate_at;
    uint64_t timeline_end; /* UINT64_MAX until this thread has run into it */
    bool off_main_thread;
} nb_recorder;

typedef struct {
    nb_node *nodes[NB_RECORDINGS];
    uint64_t start;
    uint64_t in_children;
    uint64_t bytes;
} nb_open_range;

typedef struct {
    nb_recorder recorders[NB_RECORDINGS];
    uint32_t depth;
    nb_open_range open[2 + 2 * NB_MOST_FRAMES]; /* a parent for all, an interrupted push, and focus regions */
} nb_recording_thread;

typedef char nb_recording_name; /* the name's numbers are all it needs */
typedef struct {
    uint64_t start;
    uint64_t value;
} nb_recording_span;

NB_DECLARE_SINK(recording)

/* Under the lock: a second recording, which a NULL folder stops. */
void nb_record_block(const char *folder, const char *run, uint64_t limit);
void nb_note_in_block(const nb_note *note);
void nb_expect_no_gpu(void);

NB_COLD void nb_follow_recordings(nb_recording_thread *thread);
NB_COLD nb_node *nb_add_node(nb_recorder *recorder, uint64_t key, const nb_name *name);
NB_COLD void nb_note_shared_row(nb_recording_thread *thread);
/* NULL if there is no room. */
NB_COLD nb_histogram_record *nb_add_histogram(nb_recording *recording, nb_map *map, uint64_t key);
NB_COLD nb_gap_record *nb_add_gap(nb_recorder *recorder, uint64_t key);
/* Everything but a short range without payload that fits into the thread's chunk. */
NB_COLD void nb_record_unusual(nb_recorder *recorder, nb_node *node, uint64_t start, nb_sums range);

/* True if any recording is on, with the thread's recorders brought up to date. */
NB_INLINE bool nb_is_recorded(nb_recording_thread *thread) {
    bool recorded = false;
    for (int i = 0; i < NB_RECORDINGS; i++) {
        if (NB_UNLIKELY(thread->recorders[i].recording != NB_PEEK(nb_recordings[i])))
            nb_follow_recordings(thread);
        recorded |= thread->recorders[i].recording != NULL;
    }
    return recorded;
}

NB_INLINE uint64_t nb_node_key(const nb_node *parent, const nb_name *name) {
    return (uint64_t)(parent ? parent->id : 0) << 32U | name->serial;
}

NB_INLINE nb_node *nb_node_under(nb_recorder *recorder, const nb_node *parent, const nb_name *name) {
    uint64_t key = nb_node_key(parent, name);
    nb_node *node = nb_map_get(&recorder->nodes, key);
    return NB_LIKELY(node) ? node : nb_add_node(recorder, key, name);
}

NB_INLINE void nb_add_to_histogram(nb_recording *recording, nb_map *map, const nb_node *node,
                                   uint64_t total) {
    unsigned shift = 63U - NB_BUCKET_BITS - (unsigned)__builtin_clzll(total | 1U << NB_BUCKET_BITS);
    uint32_t bucket = (shift << NB_BUCKET_BITS) + (uint32_t)(total >> shift);
    uint32_t place = bucket % NB_BUCKETS_PER_RECORD;
    uint64_t key = (uint64_t)node->id << 32U | (bucket - place);
    nb_histogram_record *record = nb_map_get(map, key);
    if (NB_UNLIKELY(!record))
        record = nb_add_histogram(recording, map, key);
    if (NB_LIKELY(record))
        record->counts[place]++;
}

NB_INLINE void nb_add_to_gaps(nb_recorder *recorder, const nb_node *node, uint64_t start) {
    const nb_node *last = recorder->last_outermost;
    recorder->last_outermost = node;
    if (NB_UNLIKELY(!last || start < last->last_end))
        return;
    uint64_t key = (uint64_t)last->id << 32U | node->id;
    nb_gap_record *record = nb_map_get(&recorder->gaps, key);
    if (NB_UNLIKELY(!record))
        record = nb_add_gap(recorder, key);
    if (NB_LIKELY(record)) {
        record->count++;
        record->total += start - last->last_end;
    }
}

NB_INLINE void nb_add_to_node(nb_node *node, uint64_t start, nb_sums range) {
    uint64_t count = node->count;
    const nb_sums *old = &node->sums[count % 2];
    node->sums[(count + 1) % 2] =
        (nb_sums){old->total + range.total, old->self + range.self, old->bytes + range.bytes};
    if (range.total < node->min)
        node->min = range.total;
    if (range.total > node->max)
        node->max = range.total;
    node->last_end = start + range.total;
    atomic_signal_fence(memory_order_release); /* the process may die between any two stores */
    node->count = count + 1;
    node->open_since = 0;
}

NB_INLINE void nb_append_event(nb_recorder *recorder, nb_event_record record) {
    *(nb_event_record *)((char *)(recorder->events + 1) + recorder->used) = record;
    recorder->used += (uint32_t)sizeof record;
}

NB_INLINE void nb_commit_events(nb_recorder *recorder) {
    atomic_signal_fence(memory_order_release);
    recorder->events->used = recorder->used;
}

NB_INLINE void nb_record_range(nb_recorder *recorder, nb_node *node, uint64_t start, nb_sums range) {
    bool has_room = recorder->used < recorder->capacity;
    if (!node->parent && NB_LIKELY(!node->shared))
        nb_add_to_gaps(recorder, node, start);
    if (NB_UNLIKELY(range.bytes || range.total > UINT32_MAX || node->shared || !node->count ||
                    start >= recorder->calibrate_at || !(has_room || start >= recorder->timeline_end))) {
        nb_record_unusual(recorder, node, start, range);
        return;
    }
    nb_add_to_node(node, start, range);
    nb_add_to_histogram(recorder->recording, &recorder->histograms, node, range.total);
    if (NB_LIKELY(has_room)) {
        nb_append_event(recorder, (nb_event_record){start, node->id, (uint32_t)range.total});
        nb_commit_events(recorder);
    }
}

/* The depth counts also while nothing is recorded, since a recording may start inside a range. It changes
 * last in a push and first in a pop, so that an exit() in between finds only whole ranges. */
NB_INLINE void nb_recording_push(nb_recording_thread *thread, const nb_name *name,
                                 const nb_recording_name *own, const nb_details *details) {
    (void)own;
    if (nb_is_recorded(thread)) {
        nb_open_range *range = &thread->open[thread->depth + 1];
        if (details && details->text)
            nb_note_shared_row(thread);
        for (int i = 0; i < NB_RECORDINGS; i++)
            if (thread->recorders[i].recording)
                range->nodes[i] = nb_node_under(&thread->recorders[i], range[-1].nodes[i], name);
        range->in_children = 0;
        range->bytes = details ? details->value : 0;
        range->start = nb_ticks();
        for (int i = 0; i < NB_RECORDINGS; i++)
            if (range->nodes[i] && NB_LIKELY(!range->nodes[i]->shared))
                range->nodes[i]->open_since = range->start;
        atomic_signal_fence(memory_order_release);
    }
    thread->depth++;
}

NB_INLINE void nb_recording_pop(nb_recording_thread *thread, const nb_recording_name *own) {
    (void)own;
    nb_open_range *range = &thread->open[thread->depth--];
    if (!nb_is_recorded(thread))
        return;
    atomic_signal_fence(memory_order_release);
    uint64_t now = nb_ticks();
    uint64_t total = now > range->start ? now - range->start : 0;
    uint64_t self = total > range->in_children ? total - range->in_children : 0;
    range[-1].in_children += total;
    for (int i = 0; i < NB_RECORDINGS; i++)
        if (range->nodes[i])
            nb_record_range(&thread->recorders[i], range->nodes[i], range->start,
                            (nb_sums){total, self, range->bytes});
}

#endif
