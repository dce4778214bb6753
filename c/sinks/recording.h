/* The recording sink: totals in a call tree, which are exact for the whole run, and a timeline, which ends at
 * its size limit. Each thread writes its own nodes and its own chunk of the timeline. */
#ifndef NB_RECORDING_H
#define NB_RECORDING_H
#include "core/labels.h"
#include "base/clock.h"
#include "sinks/node_map.h"

enum { NB_RUN_RECORDING, NB_BLOCK_RECORDING, NB_RECORDINGS };

typedef struct nb_recording nb_recording;
NB_EXTERN _Atomic(nb_recording *) nb_recordings[NB_RECORDINGS];

/* One thread's hold on one recording. */
typedef struct {
    nb_recording *recording;
    nb_node_map nodes;
    nb_chunk *events;
    uint32_t used;
    uint32_t capacity;
    uint64_t calibrate_at;
    bool timeline_cut;
} nb_recorder;

/* What an open range needs to be recorded. */
typedef struct {
    nb_node *nodes[NB_RECORDINGS];
    uint64_t start;
    uint64_t in_children;
    uint64_t bytes;
} nb_timing;

/* Under the lock. A NULL folder stops the recording. */
void nb_record_run(const char *folder, uint64_t limit);
void nb_record_block(const char *folder, const char *run, uint64_t limit);
void nb_record_metadata(const char *key, const char *value);
void nb_restart_recordings(void);
void nb_switch_recorder(nb_recorder *recorder, nb_recording *recording);
void nb_record_thread(nb_recorder *recorder);

void nb_finish_recordings(void);
/* Allocates what ending the range will need, since that may happen inside a signal handler's exit(). */
void nb_prepare_span(nb_recorder *recorders, const nb_view *view);
void nb_record_span(nb_recorder *recorders, const nb_view *view, uint64_t start);
void nb_record_mark(nb_recorder *recorders, const nb_timing *parent, const nb_view *view);
void nb_record_sample(nb_recorder *recorders, const nb_view *view, double value);

NB_COLD nb_node *nb_add_node(nb_recorder *recorder, uint64_t key, const nb_view *view);
/* Everything but a short range without payload that fits into the thread's chunk. */
NB_COLD void nb_record_unusual(nb_recorder *recorder, nb_node *node, uint64_t start, nb_sums range);

NB_INLINE nb_node *nb_node_under(nb_recorder *recorder, const nb_node *parent, const nb_view *view) {
    uint64_t key = (uint64_t)(parent ? parent->id : 0) << 32U | view->id;
    nb_node *node = nb_map_get(&recorder->nodes, key);
    return NB_LIKELY(node) ? node : nb_add_node(recorder, key, view);
}

NB_INLINE void nb_add_to_node(nb_node *node, nb_sums range) {
    uint64_t count = node->count;
    const nb_sums *old = &node->sums[count % 2];
    node->sums[(count + 1) % 2] =
        (nb_sums){old->total + range.total, old->self + range.self, old->bytes + range.bytes};
    if (range.total < node->min)
        node->min = range.total;
    if (range.total > node->max)
        node->max = range.total;
    atomic_signal_fence(memory_order_release); /* the process may die between any two stores */
    node->count = count + 1;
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
    if (NB_UNLIKELY(range.bytes || range.total > UINT32_MAX || node->shared ||
                    start >= recorder->calibrate_at || !(has_room || recorder->timeline_cut))) {
        nb_record_unusual(recorder, node, start, range);
        return;
    }
    nb_add_to_node(node, range);
    if (NB_LIKELY(has_room)) {
        nb_append_event(recorder, (nb_event_record){start, node->id, (uint32_t)range.total});
        nb_commit_events(recorder);
    }
}

/* Without a view, the range is not recorded and its children belong to its parent. */
NB_INLINE void nb_record_begin(nb_recorder *recorders, nb_timing *timing, const nb_timing *parent,
                               const nb_view *view, uint64_t bytes) {
    for (int i = 0; i < NB_RECORDINGS; i++)
        timing->nodes[i] = view && recorders[i].recording
                               ? nb_node_under(&recorders[i], parent->nodes[i], view)
                               : parent->nodes[i];
    timing->in_children = 0;
    timing->bytes = bytes;
    timing->start = nb_ticks();
}

NB_INLINE void nb_record_end(nb_recorder *recorders, const nb_timing *timing, nb_timing *parent,
                             bool marked) {
    uint64_t now = nb_ticks();
    if (NB_UNLIKELY(!marked)) {
        parent->in_children += timing->in_children;
        return;
    }
    uint64_t total = now > timing->start ? now - timing->start : 0;
    uint64_t self = total > timing->in_children ? total - timing->in_children : 0;
    parent->in_children += total;
    for (int i = 0; i < NB_RECORDINGS; i++)
        if (timing->nodes[i])
            nb_record_range(&recorders[i], timing->nodes[i], timing->start,
                            (nb_sums){total, self, timing->bytes});
}

#endif
