/* Each thread's stack of open ranges. Only what is on it is ever popped, so NVTX sees balanced calls whatever
 * the host does. The common case is inline, because a call costs a measurable share of a pair. */
#ifndef NB_STACK_H
#define NB_STACK_H
#include "core/bridge.h"
#include "core/cuda.h"
#include "core/labels.h"
#include "sinks/recording.h"

typedef struct {
    const nb_view *view; /* NULL: not marked, but holds the place of a range whose end will come */
    uint64_t handle;
    nvtxbridge_style style;
    uintptr_t caller[2]; /* for the host's own use */
    nb_timing timing;
} nb_frame;

typedef struct nb_thread {
    uint32_t depth;
    uint32_t excess; /* places held past NB_DEPTH */
    uint64_t last_handle;
    nb_recorder recorders[NB_RECORDINGS];
    nb_hints hints;
    struct nb_thread *older;
    struct nb_thread *next_spare;
    nb_frame frames[1 + NB_DEPTH]; /* frames[0] is the parent of the outermost range */
} nb_thread;

NB_EXTERN _Thread_local nb_thread *nb_current_thread;

NB_COLD nb_thread *nb_adopt_thread(void);
NB_COLD nb_thread *nb_exiting_thread(void);
NB_COLD void nb_follow_recordings(nb_thread *thread);
NB_COLD void nb_warn_of_depth(void);
NB_COLD void nb_push_unusual(nb_choice choice, uint64_t bytes);
void nb_close_down_to(nb_thread *thread, uint32_t depth);
/* In a forked child, under the lock: the other threads are gone, and the open ranges are the parent's. */
void nb_forget_threads(void);

/* NULL without memory. */
NB_INLINE nb_thread *nb_this_thread(void) {
    nb_thread *thread = nb_current_thread;
    return NB_LIKELY(thread) ? thread : nb_adopt_thread();
}

NB_INLINE nb_frame *nb_top(nb_thread *thread) {
    return &thread->frames[thread->depth];
}

/* True if any recording is on, with the thread's recorders brought up to date. */
NB_INLINE bool nb_is_recorded(nb_thread *thread) {
    bool recorded = false;
    for (int i = 0; i < NB_RECORDINGS; i++) {
        if (NB_UNLIKELY(thread->recorders[i].recording != NB_PEEK(nb_recordings[i])))
            nb_follow_recordings(thread);
        recorded |= thread->recorders[i].recording != NULL;
    }
    return recorded;
}

/* NULL past the depth limit. Takes over choice.text. */
NB_INLINE nb_frame *nb_push(nb_thread *thread, nb_choice choice, nvtxbridge_style style, uint64_t bytes) {
    if (NB_UNLIKELY(thread->depth == NB_DEPTH)) {
        nb_warn_of_depth();
        free(choice.text);
        return NULL;
    }
    bool recorded = nb_is_recorded(thread);
    nb_frame *frame = nb_top(thread) + 1;
    frame->view = choice.view;
    frame->handle = ++thread->last_handle;
    frame->style = style;
    thread->depth++;
    if (NB_LIKELY(choice.view)) {
        if (NB_UNLIKELY(choice.text || bytes || choice.view->captures || NB_PEEK(nb_cuda_profiler_pending)))
            nb_push_unusual(choice, bytes);
        else
            nb_nvtx_push(&choice.view->nvtx);
    }
    if (recorded)
        nb_record_begin(thread->recorders, &frame->timing, &frame[-1].timing, choice.view, bytes);
    else /* a recording may start inside this range, and must not find an earlier one's nodes here */
        memset((void *)frame->timing.nodes, 0, sizeof frame->timing.nodes);
    return frame;
}

NB_INLINE void nb_pop(nb_thread *thread) {
    nb_frame *frame = nb_top(thread);
    const nb_view *view = frame->view;
    if (nb_is_recorded(thread))
        nb_record_end(thread->recorders, &frame->timing, &frame[-1].timing, view != NULL);
    thread->depth--;
    if (NB_LIKELY(view)) {
        nb_nvtx_pop(&view->nvtx);
        if (NB_UNLIKELY(view->captures))
            nvtxbridge_cuda_profiler(false);
    }
}

/* Closes a range, after whatever was left open inside it. */
NB_INLINE void nb_close(nb_thread *thread, const nb_frame *frame) {
    thread->excess = 0;
    if (NB_LIKELY(frame == nb_top(thread)))
        nb_pop(thread);
    else
        nb_close_down_to(thread, (uint32_t)(frame - thread->frames) - 1);
}

#endif
