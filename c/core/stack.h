/* Each thread's stack of open ranges. Only what is on it is ever popped, so the sinks see balanced calls
 * whatever the host does. The common case is inline, because a call costs a measurable share of a pair. */
#ifndef NB_STACK_H
#define NB_STACK_H
#include "core/cuda.h"
#include "core/device/kernels.h"
#include "core/sites.h"
#include "core/window/window.h"

typedef struct {
    const nb_descriptor
        *descriptor; /* NULL: not marked, but holds the place of a range whose end will come */
    uint64_t handle;
    nvtxbridge_style style;
    uintptr_t caller[2]; /* for the host's own use */
    bool is_shown;       /* the sinks have it; only where there is a window */
} nb_frame;

typedef struct nb_thread {
    uint32_t depth;
    uint32_t excess; /* places held past NB_DEPTH */
    uint64_t last_handle;
    nb_hints hints;
    nb_thread_sites sites;
    nb_thread_device device;
    nb_thread_window window;
    struct nb_thread *older;
    struct nb_thread *next_spare;
    struct {
        uint64_t top_handle;
        const char *name;
    } pile;                              /* what fills the stack, as last worked out */
    nb_frame frames[1 + NB_MOST_FRAMES]; /* frames[0] is the parent of the outermost range */
    nb_sinks_thread sinks;
} nb_thread;

NB_EXTERN _Thread_local nb_thread *nb_current_thread;

/* A loaded library reaches its thread-local variables only through a call. Most launches are the main
 * thread's, which is known more quickly by its thread pointer. */
typedef struct {
    _Atomic(void *) pointer;
    nb_thread *state;
} nb_main_thread_cache;

NB_EXTERN nb_main_thread_cache nb_main_thread;

NB_COLD nb_thread *nb_adopt_thread(void);
NB_COLD nb_thread *nb_exiting_thread(void);
NB_COLD bool nb_has_spare_room(const nb_thread *thread, nvtxbridge_style style);
NB_COLD void nb_overflow(nb_thread *thread, nb_event event);
/* These two take the frame above the top. */
NB_COLD void nb_push_unusual(nb_thread *thread, nb_event event, uint64_t bytes);
NB_COLD void nb_pop_unusual(nb_thread *thread);
/* Gives the sinks the start or the end of an unusual range. */
void nb_show(nb_thread *thread, nb_frame *frame, const nb_details *details);
void nb_hide(nb_thread *thread, nb_frame *frame);
void nb_close_down_to(nb_thread *thread, uint32_t depth);
/* In a forked child, under the lock: the other threads are gone, and the open ranges are the parent's. */
void nb_forget_threads(void);

NB_INLINE void *nb_thread_pointer(void) {
#ifdef __x86_64__ /* where GCC 10 lacks the builtin */
    void *pointer = NULL;
    __asm__("mov %%fs:0, %0" : "=r"(pointer)); // NOLINT(portability-no-assembler)
    return pointer;
#else
    return __builtin_thread_pointer();
#endif
}

/* NULL if the thread has had no event. */
NB_INLINE nb_thread *nb_known_thread(void) {
    return NB_LIKELY(NB_PEEK(nb_main_thread.pointer) == nb_thread_pointer()) ? nb_main_thread.state
                                                                             : nb_current_thread;
}

/* NULL without memory. */
NB_INLINE nb_thread *nb_this_thread(void) {
    nb_thread *thread = nb_known_thread();
    return NB_LIKELY(thread) ? thread : nb_adopt_thread();
}

NB_INLINE nb_frame *nb_top(nb_thread *thread) {
    return &thread->frames[thread->depth];
}

/* NULL past the depth limit. Takes over event.text. A range is on the stack only while every sink has it,
 * since a signal handler may call exit() at any point, and that pops the stack. */
NB_INLINE nb_frame *nb_push(nb_thread *thread, nb_event event, nvtxbridge_style style, uint64_t bytes) {
    if (NB_UNLIKELY(thread->depth >= NB_DEPTH) && !nb_has_spare_room(thread, style)) {
        nb_overflow(thread, event);
        return NULL;
    }
    nb_frame *frame = nb_top(thread) + 1;
    frame->descriptor = event.descriptor;
    frame->handle = ++thread->last_handle;
    frame->style = style;
    if (NB_LIKELY(event.descriptor)) {
        if (NB_UNLIKELY(event.text || bytes || event.descriptor->is_unusual ||
                        NB_PEEK(nb_cuda_profiler_pending) || NB_PEEK(nb_has_device_regions)))
            nb_push_unusual(thread, event, bytes);
        else
            nb_sinks_push(&thread->sinks, &event.descriptor->sinks, NULL);
    }
    atomic_signal_fence(memory_order_release);
    thread->depth++;
    return frame;
}

NB_INLINE void nb_pop(nb_thread *thread) {
    const nb_descriptor *descriptor = nb_top(thread)->descriptor;
    thread->depth--;
    atomic_signal_fence(memory_order_release);
    if (NB_LIKELY(descriptor)) {
        if (NB_UNLIKELY(descriptor->is_unusual || NB_PEEK(nb_has_device_regions)))
            nb_pop_unusual(thread);
        else
            nb_sinks_pop(&thread->sinks, &descriptor->sinks);
    }
}

/* Closes a range, after whatever was left open inside it. */
NB_INLINE void nb_close(nb_thread *thread, const nb_frame *frame) {
    if (NB_LIKELY(frame == nb_top(thread) && !thread->excess))
        nb_pop(thread);
    else
        nb_close_down_to(thread, (uint32_t)(frame - thread->frames) - 1);
}

#endif
