/* Decides which events are followed outside a window, and catches up on a thread's open ranges at its ends.
 */
#include "core/device/driver.h"
#include "core/window/steps.h"

/* Asking the driver at each launch would cost more than all else. Most graphs are captured early. */
enum { CLOSELY_WATCHED = 1 << 16, SKIPS = 31 };

bool nb_is_logging(const nb_thread *thread) {
    return nb_window.use == NB_FOR_NSYS && (thread->window.is_capturing || NB_PEEK(nb_window.captures) > 0);
}

static void follow_sinks(nb_thread *thread, uint32_t number) {
    thread->window.open_number = number;
    for (nb_frame *frame = nb_top(thread); frame > thread->frames; frame--)
        if (frame->descriptor && frame->is_shown)
            nb_hide(thread, frame);
    for (nb_frame *frame = thread->frames + 1; number && frame <= nb_top(thread); frame++)
        if (frame->descriptor)
            nb_show(thread, frame, NULL);
}

static void follow_log(nb_thread *thread, bool is_logging) {
    thread->window.is_logging = is_logging;
    for (const nb_frame *frame = thread->frames + 1; frame <= nb_top(thread); frame++)
        if (frame->descriptor)
            nb_sinks_log(is_logging ? NB_LOG_PUSH : NB_LOG_POP, &frame->descriptor->sinks, NULL);
}

void nb_follow_window(nb_thread *thread) {
    uint32_t number = NB_PEEK(nb_window.open_number);
    if (number != thread->window.open_number)
        follow_sinks(thread, number);
    if (nb_is_logging(thread) != thread->window.is_logging)
        follow_log(thread, !thread->window.is_logging);
}

/* This sees captures on blocking streams, such as Kokkos' own. */
static void look_for_capture(nb_thread *thread) {
    nb_thread_window *own = &thread->window;
    bool was_capturing = own->is_capturing;
    own->is_capturing = nb_find_driver() && nb_would_end_capture();
    if (own->is_capturing)
        own->launches = 0;
    else if (was_capturing)
        nb_follow_window(thread);
}

static void follow_kernel(nb_thread *thread, nvtxbridge_label *label, const nb_descriptor *descriptor) {
    nvtxbridge_label *last = atomic_load_explicit(&nb_window.last_kernel, memory_order_acquire);
    NB_POKE(label->was_marker, descriptor->is_marker);
    if (last)
        atomic_store_explicit(&last->successor, label, memory_order_release);
    atomic_store_explicit(&nb_window.last_kernel, label, memory_order_release);
    bool is_watched = nb_window.use == NB_FOR_NSYS && thread->window.launches++ < CLOSELY_WATCHED;
    int skips = NB_PEEK(nb_window.skips);
    if (nb_window.use == NB_FOR_NSYS && (is_watched || skips <= 0))
        look_for_capture(thread);
    NB_POKE(nb_window.skips, is_watched || thread->window.is_capturing ? 0 : skips > 0 ? skips - 1 : SKIPS);
}

static void count_call(const nb_thread *thread, nvtxbridge_label *label) {
    uint64_t calls = NB_PEEK(label->calls);
    NB_POKE(label->calls, calls + 1);
    NB_POKE(label->depth, thread->depth);
    if (NB_UNLIKELY(!calls) && !nb_is_kernel(label->style.kind)) {
        nb_lock();
        nb_count_first_call(label);
        nb_unlock();
    }
}

bool nb_admits(nvtxbridge_label *label, nb_descriptor *descriptor) {
    if (!nb_window.use)
        return nb_is_due(descriptor);
    nb_thread *thread = nb_known_thread();
    unsigned kind = label->style.kind;
    bool is_kernel = nb_is_kernel(kind);
    bool is_lasting = kind == NVTXBRIDGE_REGION || kind == NVTXBRIDGE_SECTION;
    if (NB_UNLIKELY(!NB_PEEK(nb_has_tried_sharing)) && nb_window.use == NB_FOR_NSYS) {
        nb_share_steps_file();
        nb_start_taking_orders();
    }
    if (is_kernel || kind == NVTXBRIDGE_MARK || (is_lasting && !nb_is_repetition()))
        count_call(thread, label);
    if (is_kernel && !NB_PEEK(nb_window.open_number)) /* nsys would trace the question to the driver */
        follow_kernel(thread, label, descriptor);
    else if (thread->window.is_capturing ||
             (kind == NVTXBRIDGE_COPY && nb_window.use == NB_FOR_NSYS && !NB_PEEK(nb_window.open_number)))
        look_for_capture(thread);
    if (NB_PEEK(nb_window.is_waiting) && !is_lasting && !descriptor->is_marker &&
        !thread->window.is_capturing)
        return false;
    if (nb_is_due(descriptor))
        return true;
    if (descriptor->is_marker) /* the settings hide its range, and with that its end */
        nb_end_marker(thread, descriptor);
    return false;
}
