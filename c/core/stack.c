#include "core/stack.h"
#include <pthread.h>
#include <stdlib.h>

_Thread_local nb_thread *nb_current_thread;

static nb_thread *newest_thread;
/* The state of a thread that ended goes to the next one, so threads that come and go cost no memory. */
static nb_thread *spare_threads;
static pthread_key_t exit_key;
static bool has_exit_key;

void nb_close_down_to(nb_thread *thread, uint32_t depth) {
    thread->excess = 0;
    while (thread->depth > depth)
        nb_pop(thread);
}

static void release_thread(void *state) {
    nb_thread *thread = state;
    nb_close_down_to(thread, 0);
    nb_current_thread = NULL;
    nb_lock();
    thread->next_spare = spare_threads;
    spare_threads = thread;
    nb_unlock();
}

static nb_thread *enlist(nb_thread *thread) {
    enum { HANDLE_BITS = 48 };
    static uint64_t thread_count;
    if (thread) {
        memset(thread, 0, sizeof *thread);
        /* Handles differ between threads, so that an end on the wrong thread matches nothing. */
        thread->last_handle = ++thread_count << HANDLE_BITS;
        thread->older = newest_thread;
        newest_thread = thread;
    }
    return thread;
}

static nb_thread *new_thread(void) {
    enum { CACHE_LINE = 128 };
    return enlist(aligned_alloc(CACHE_LINE, (sizeof(nb_thread) / CACHE_LINE + 1) * CACHE_LINE));
}

/* Without malloc, which the signal whose handler called exit() may have interrupted. */
nb_thread *nb_exiting_thread(void) {
    static nb_thread reserve;
    nb_lock();
    if (!nb_current_thread && !reserve.last_handle)
        nb_current_thread = enlist(&reserve);
    nb_unlock();
    return nb_this_thread();
}

nb_thread *nb_adopt_thread(void) {
    nb_lock();
    if (!has_exit_key)
        has_exit_key = pthread_key_create(&exit_key, release_thread) == 0;
    nb_thread *thread = spare_threads;
    if (thread) {
        spare_threads = thread->next_spare;
        for (int i = 0; i < NB_RECORDINGS; i++)
            nb_record_thread(&thread->recorders[i]);
    } else {
        thread = new_thread();
    }
    if (thread && has_exit_key)
        pthread_setspecific(exit_key, thread);
    nb_unlock();
    nb_current_thread = thread;
    return thread;
}

static void switch_recording(nb_thread *thread, int index, nb_recording *recording) {
    nb_switch_recorder(&thread->recorders[index], recording);
    for (uint32_t depth = 0; depth <= thread->depth; depth++)
        thread->frames[depth].timing.nodes[index] = NULL;
}

void nb_follow_recordings(nb_thread *thread) {
    nb_lock();
    for (int i = 0; i < NB_RECORDINGS; i++)
        if (thread->recorders[i].recording != NB_PEEK(nb_recordings[i]))
            switch_recording(thread, i, NB_PEEK(nb_recordings[i]));
    nb_unlock();
}

void nb_forget_threads(void) {
    spare_threads = NULL;
    for (nb_thread *thread = newest_thread; thread; thread = thread->older) {
        if (thread != nb_current_thread) {
            thread->depth = thread->excess = 0;
            thread->next_spare = spare_threads;
            spare_threads = thread;
        }
        for (uint32_t depth = 1; depth <= thread->depth; depth++)
            thread->frames[depth].view = NULL;
        for (int i = 0; i < NB_RECORDINGS; i++)
            switch_recording(thread, i, NULL);
    }
}

void nb_warn_of_depth(void) {
    NB_WARN_ONCE("ranges nested deeper than %d are not marked; is a region never popped?", NB_DEPTH);
}

void nb_push_unusual(nb_choice choice, uint64_t bytes) {
    if (choice.view->captures)
        nvtxbridge_cuda_profiler(true);
    else if (NB_PEEK(nb_cuda_profiler_pending))
        nb_cuda_retry_profiler();
    nb_nvtx_event event = nb_nvtx_with(&choice.view->nvtx, choice.text, bytes);
    nb_nvtx_push(&event);
    free(choice.text);
}

NB_INLINE uint64_t begin(nb_thread *thread, nb_choice choice, nvtxbridge_wait wait, void *context) {
    if (!choice.view)
        return 0;
    if (NB_UNLIKELY(NB_PEEK(nb_bridge.sync)) && wait)
        wait(context);
    const nb_frame *frame = nb_push(thread, choice, choice.view->style, 0);
    return frame ? frame->handle : 0;
}

uint64_t nvtxbridge_begin_interned(nvtxbridge_label *label, nvtxbridge_wait wait, void *context) {
    nb_thread *thread = NB_PEEK(nb_bridge.listening) ? nb_this_thread() : NULL;
    return thread ? begin(thread, nb_choose_interned(label), wait, context) : 0;
}

uint64_t nvtxbridge_begin(const char *label, nvtxbridge_style style, nvtxbridge_wait wait, void *context) {
    nb_thread *thread = NB_PEEK(nb_bridge.listening) ? nb_this_thread() : NULL;
    return thread ? begin(thread, nb_choose(&thread->hints, label, style), wait, context) : 0;
}

void nvtxbridge_end(uint64_t handle) {
    nb_thread *thread = handle ? nb_current_thread : NULL;
    if (!thread)
        return;
    for (const nb_frame *frame = nb_top(thread); frame > thread->frames; frame--) {
        if (frame->handle == handle) {
            nb_close(thread, frame);
            return;
        }
    }
}
