#include "core/stack.h"
#include "base/thread.h"
#include "core/notes.h"
#include <pthread.h>
#include <stdlib.h>

_Thread_local nb_thread *nb_current_thread;
nb_main_thread_cache nb_main_thread;

static nb_thread *newest_thread;
/* The state of a thread that ended goes to the next one, so threads that come and go cost no memory. */
static nb_thread *spare_threads;
static pthread_key_t exit_key;
static bool has_exit_key;

void nb_close_down_to(nb_thread *thread, uint32_t depth) {
    if (depth < NB_DEPTH)
        thread->excess = 0;
    while (thread->depth > depth)
        nb_pop(thread);
}

static void release_thread(void *state) {
    nb_thread *thread = state;
    nb_close_down_to(thread, 0);
    nb_current_thread = NULL;
    if (NB_PEEK(nb_main_thread.pointer) == nb_thread_pointer())
        nb_main_thread.pointer = NULL;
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
        thread->sites.stack = (nb_stack_bounds){0};
        thread->window = (nb_thread_window){0};
        nb_sinks_reuse_thread(&thread->sinks);
    } else {
        thread = new_thread();
    }
    if (thread && has_exit_key)
        pthread_setspecific(exit_key, thread);
    if (thread && has_exit_key && nb_is_main_thread()) {
        nb_main_thread.state = thread;
        nb_main_thread.pointer = nb_thread_pointer();
    }
    nb_unlock();
    nb_current_thread = thread;
    return thread;
}

void nb_forget_threads(void) {
    spare_threads = NULL;
    if (nb_main_thread.pointer != nb_thread_pointer())
        nb_main_thread.pointer = NULL;
    for (nb_thread *thread = newest_thread; thread; thread = thread->older) {
        if (thread != nb_current_thread) {
            thread->depth = thread->excess = 0;
            thread->next_spare = spare_threads;
            spare_threads = thread;
        }
        for (uint32_t depth = 1; depth <= thread->depth; depth++)
            thread->frames[depth].descriptor = NULL;
        thread->device.kernel = NULL;
        thread->window = (nb_thread_window){0};
        nb_sinks_forget_thread(&thread->sinks);
    }
}

/* The name that is on the stack most often; of several, the innermost. */
static const char *commonest_name(const nb_thread *thread) {
    const char *name = "(unnamed)";
    uint32_t most = 1;
    for (uint32_t i = 1; i <= thread->depth; i++) {
        const nb_descriptor *descriptor = thread->frames[i].descriptor;
        uint32_t count = 0;
        for (uint32_t j = 1; descriptor && j <= i; j++)
            count += thread->frames[j].descriptor &&
                     thread->frames[j].descriptor->sinks.name.id == descriptor->sinks.name.id;
        if (descriptor && count >= most) {
            most = count;
            name = descriptor->sinks.name.text;
        }
    }
    return name;
}

bool nb_has_spare_room(const nb_thread *thread, nvtxbridge_style style) {
    return thread->depth < NB_MOST_FRAMES && (nb_is_kernel(style.kind) || style.kind == NVTXBRIDGE_FENCE);
}

void nb_overflow(nb_thread *thread, nb_event event) {
    free(event.text);
    if (!event.descriptor)
        return;
    /* The top one may come and go at every step, while the pile stays. */
    if (thread->pile.top_handle != nb_top(thread)[-1].handle || !thread->pile.name) {
        thread->pile.top_handle = nb_top(thread)[-1].handle;
        thread->pile.name = commonest_name(thread);
    }
    nb_lose_range("ranges nested deeper than %d were not marked. The region \"%.200s\" piles up: is it never "
                  "popped?",
                  NB_DEPTH, thread->pile.name);
}

void nb_show(nb_thread *thread, nb_frame *frame, const nb_details *details) {
    const nb_descriptor *descriptor = frame->descriptor;
    if (NB_PEEK(nb_has_device_regions))
        nb_before_kernel(thread, &descriptor->sinks.name);
    if (descriptor->captures)
        nvtxbridge_cuda_profiler(true);
    else if (NB_PEEK(nb_cuda_profiler_pending))
        nb_cuda_retry_profiler();
    if (descriptor->focus)
        nb_sinks_push(&thread->sinks, &descriptor->focus->sinks, NULL);
    nb_sinks_push(&thread->sinks, &descriptor->sinks, details);
    frame->is_shown = true;
}

void nb_hide(nb_thread *thread, nb_frame *frame) {
    const nb_descriptor *descriptor = frame->descriptor;
    frame->is_shown = false;
    if (NB_PEEK(nb_has_device_regions))
        nb_after_kernel(thread, &descriptor->sinks.name);
    nb_sinks_pop(&thread->sinks, &descriptor->sinks);
    if (descriptor->focus)
        nb_sinks_pop(&thread->sinks, &descriptor->focus->sinks);
    if (descriptor->captures)
        nvtxbridge_cuda_profiler(false);
}

void nb_push_unusual(nb_thread *thread, nb_event event, uint64_t bytes) {
    nb_frame *frame = nb_top(thread) + 1;
    const nb_details details = {event.text, bytes};
    frame->is_shown = false;
    if (nb_window.use)
        nb_follow_window(thread);
    if (!nb_window.use || thread->window.open_number)
        nb_show(thread, frame, event.text || bytes ? &details : NULL);
    if (thread->window.is_logging)
        nb_sinks_log(NB_LOG_PUSH, &event.descriptor->sinks, &details);
    free(event.text);
}

void nb_pop_unusual(nb_thread *thread) {
    nb_frame *frame = nb_top(thread) + 1;
    const nb_descriptor *descriptor = frame->descriptor;
    if (thread->window.is_logging)
        nb_sinks_log(NB_LOG_POP, &descriptor->sinks, NULL);
    if (!nb_window.use || frame->is_shown)
        nb_hide(thread, frame);
    if (nb_window.use)
        nb_follow_window(thread);
    if (descriptor->is_marker)
        nb_end_marker(thread, descriptor);
}

NB_INLINE uint64_t begin(nb_thread *thread, nb_event event, nvtxbridge_wait wait, void *context) {
    if (!event.descriptor)
        return 0;
    if (NB_UNLIKELY(NB_PEEK(nb_bridge.sync)) && wait)
        wait(context);
    const nb_frame *frame = nb_push(thread, event, event.descriptor->sinks.name.style, 0);
    return frame ? frame->handle : 0;
}

uint64_t nvtxbridge_begin_interned(nvtxbridge_label *label, nvtxbridge_wait wait, void *context) {
    nb_thread *thread = NB_PEEK(nb_bridge.listening) ? nb_this_thread() : NULL;
    return thread ? begin(thread,
                          nb_locate(&thread->sites, label->hash % NB_HINTS, nb_event_of(label), NB_POSITION),
                          wait, context)
                  : 0;
}

uint64_t nvtxbridge_begin_at(nvtxbridge_label *label, uint32_t site, nvtxbridge_wait wait, void *context) {
    nb_thread *thread = NB_PEEK(nb_bridge.listening) ? nb_this_thread() : NULL;
    nb_event event = thread ? nb_event_of(label) : NB_NO_EVENT;
    if (event.descriptor) {
        nb_descriptor *first = atomic_load_explicit(&event.descriptor->first_located, memory_order_acquire);
        event.descriptor = first && first->found_site == site ? first : nb_at_site(event.descriptor, 0, site);
    }
    return begin(thread, event, wait, context);
}

uint64_t nvtxbridge_begin(const char *label, nvtxbridge_style style, nvtxbridge_wait wait, void *context) {
    nb_thread *thread = NB_PEEK(nb_bridge.listening) ? nb_this_thread() : NULL;
    if (!thread)
        return 0;
    nb_event event = nb_look_up_and_locate(&thread->hints, &thread->sites, label, style, NB_POSITION);
    return begin(thread, event, wait, context);
}

static NB_COLD void end_outer(nb_thread *thread, uint64_t handle) {
    for (const nb_frame *frame = nb_top(thread); frame > thread->frames; frame--) {
        if (frame->handle == handle) {
            nb_close(thread, frame);
            return;
        }
    }
}

void nvtxbridge_end(uint64_t handle) {
    nb_thread *thread = handle ? nb_known_thread() : NULL;
    if (!thread)
        return;
    if (NB_LIKELY(nb_top(thread)->handle == handle && !thread->excess))
        nb_pop(thread);
    else
        end_outer(thread, handle);
}

uint64_t nvtxbridge_ranges_begun(void) {
    uint64_t count = 0;
    nb_lock();
    for (const nb_thread *thread = newest_thread; thread; thread = thread->older)
        count += __atomic_load_n(&thread->last_handle, __ATOMIC_RELAXED);
    nb_unlock();
    return count;
}
