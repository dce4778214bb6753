/* Events that do not sit on a thread's stack: start/end ranges, marks and counters. */
#include "core/events.h"
#include "core/notes.h"
#include "core/stack.h"
#include <stdlib.h>

typedef struct {
    const nb_descriptor *descriptor; /* NULL: the slot is free */
    nb_sinks_span sinks;
    uint32_t serial; /* tells a stale handle from the slot's present range */
    uint32_t next_free;
    uint32_t depth;
    bool is_shown; /* the sinks have it */
} span;

/* Under the lock. Slot 0 is unused, and untouched slots take no memory. */
static span spans[1 + NB_OPEN_SPANS];
static uint32_t span_count;
static uint32_t first_free;

/* With an event, the thread has its state. */
static nb_event look_up(const char *label, nvtxbridge_style style) {
    nb_thread *thread = NB_PEEK(nb_bridge.listening) ? nb_this_thread() : NULL;
    return thread ? nb_look_up(&thread->hints, label, style) : NB_NO_EVENT;
}

static uint32_t take_slot(void) {
    uint32_t slot = first_free;
    if (slot)
        first_free = spans[slot].next_free;
    else if (span_count < NB_OPEN_SPANS)
        slot = ++span_count;
    else
        nb_lose_range("more than %d start/end ranges were open, so further ones were not marked.",
                      NB_OPEN_SPANS);
    return slot;
}

static void free_slot(uint32_t slot) {
    spans[slot].descriptor = NULL;
    spans[slot].next_free = first_free;
    first_free = slot;
}

static void show(nb_thread *thread, span *shown, const char *text) {
    shown->sinks =
        nb_sinks_start_span(&thread->sinks, &shown->descriptor->sinks, &(nb_details){text, shown->depth});
    shown->is_shown = true;
}

uint32_t nb_count_spans(void) {
    uint32_t count = 0;
    for (uint32_t slot = 1; slot <= span_count; slot++)
        count += spans[slot].descriptor != NULL;
    return count;
}

void nb_show_spans(nb_thread *thread, bool are_shown) {
    for (span *open = spans + 1; open <= spans + span_count; open++) {
        if (open->descriptor && are_shown && !open->is_shown) {
            show(thread, open, NULL);
        } else if (open->descriptor && !are_shown && open->is_shown) {
            nb_sinks_end_span(&thread->sinks, &open->descriptor->sinks, open->sinks);
            open->is_shown = false;
        }
    }
}

NB_INLINE uint64_t start_span(const char *label, nvtxbridge_style style, uint32_t depth) {
    nb_event event = look_up(label, style);
    if (!event.descriptor)
        return 0;
    event = nb_locate(&nb_current_thread->sites, nb_current_thread->hints.next, event, NB_POSITION);
    if (event.descriptor->captures)
        nvtxbridge_cuda_profiler(true);
    if (nb_window.use)
        nb_follow_window(nb_current_thread);
    uint64_t handle = 0;
    nb_lock();
    uint32_t slot = take_slot();
    if (slot) {
        spans[slot] =
            (span){.descriptor = event.descriptor, .serial = spans[slot].serial + 1, .depth = depth};
        if (nb_is_collecting())
            show(nb_current_thread, &spans[slot], event.text);
        handle = (uint64_t)spans[slot].serial << 32U | slot;
    }
    nb_unlock();
    if (!handle && event.descriptor->captures)
        nvtxbridge_cuda_profiler(false);
    free(event.text);
    return handle;
}

uint64_t nvtxbridge_start_span(const char *label, nvtxbridge_style style) {
    return start_span(label, style, 0);
}

uint64_t nvtxbridge_start_task_span(const char *label, nvtxbridge_style style, uint32_t depth) {
    return start_span(label, style, depth);
}

bool nvtxbridge_is_span_open(uint64_t handle) {
    uint32_t slot = (uint32_t)handle;
    nb_lock();
    bool is_open = slot <= span_count && spans[slot].descriptor && spans[slot].serial == handle >> 32U;
    nb_unlock();
    return is_open;
}

/* Takes the range out of its slot; a serial of 0 takes whichever is there. */
static span take_span(uint32_t slot, uint32_t serial) {
    span taken = {0};
    nb_lock();
    if (slot <= span_count && spans[slot].descriptor && (serial == 0 || serial == spans[slot].serial)) {
        taken = spans[slot];
        free_slot(slot);
    }
    nb_unlock();
    return taken;
}

static void end_span(span ended) {
    if (!ended.descriptor)
        return;
    nb_thread *thread = nb_this_thread();
    if (thread && ended.is_shown)
        nb_sinks_end_span(&thread->sinks, &ended.descriptor->sinks, ended.sinks);
    if (ended.descriptor->captures)
        nvtxbridge_cuda_profiler(false);
    if (thread && ended.descriptor->is_marker)
        nb_end_marker(thread, ended.descriptor);
}

void nvtxbridge_end_span(uint64_t handle) {
    if (handle)
        end_span(take_span((uint32_t)handle, (uint32_t)(handle >> 32U)));
}

void nb_end_all_spans(void) {
    nb_lock();
    uint32_t count = span_count;
    nb_unlock();
    for (uint32_t slot = 1; slot <= count; slot++)
        end_span(take_span(slot, 0));
}

void nb_forget_spans(void) {
    for (uint32_t slot = 1; slot <= span_count; slot++)
        if (spans[slot].descriptor)
            free_slot(slot);
}

NB_INLINE void mark(nb_thread *thread, const nb_descriptor *descriptor, const nb_details *details) {
    if (NB_UNLIKELY(nb_window.use))
        nb_follow_window(thread);
    if (nb_is_collecting())
        nb_sinks_mark(&thread->sinks, &descriptor->sinks, details);
}

void nvtxbridge_mark(const char *label, nvtxbridge_style style) {
    nb_event event = look_up(label, style);
    if (event.descriptor)
        mark(nb_current_thread, event.descriptor, &(nb_details){.text = event.text});
    free(event.text);
    if (event.descriptor && event.descriptor->is_marker)
        nb_end_marker(nb_current_thread, event.descriptor);
}

void nvtxbridge_note_work(const char *text, uint64_t duration_ns) {
    nb_thread *thread = NB_PEEK(nb_bridge.listening) ? nb_this_thread() : NULL;
    if (!thread)
        return;
    nvtxbridge_label *own = nb_intern_work(text, false);
    nvtxbridge_label *label = own ? own : nb_intern_work(NB_OTHER_WORK, true);
    const nb_descriptor *descriptor = label ? nb_event_of(label).descriptor : NULL;
    const nb_details details = {own ? NULL : text, duration_ns};
    if (descriptor)
        mark(thread, descriptor, &details);
    if (descriptor && thread->window.is_logging)
        nb_sinks_log(NB_LOG_MARK, &descriptor->sinks, &details);
}

void nvtxbridge_sample(const char *label, uint32_t site) {
    nb_lock(); /* the sampler runs on during exit(), when the profiler may be gone */
    nb_event event =
        nb_is_exiting ? NB_NO_EVENT : look_up(label, (nvtxbridge_style){.kind = NVTXBRIDGE_SAMPLE});
    if (event.descriptor && !event.text)
        mark(nb_current_thread, nb_at_site(event.descriptor, 0, site), NULL);
    nb_unlock();
    free(event.text);
}

void nvtxbridge_counter(const char *name, nvtxbridge_style style, double value) {
    nb_event event = look_up(name, style);
    if (event.text) /* unrelated counters must not share one series */
        nb_remark("the label cache was full, so some counters were left out.");
    else if (event.descriptor && nb_is_collecting())
        nb_sinks_sample(&nb_current_thread->sinks, &event.descriptor->sinks, value);
    free(event.text);
}

void nb_declare_metadata(const char *key, const char *value) {
    if (!key || !value || !NB_PEEK(nb_bridge.listening))
        return;
    nb_lock();
    nb_sinks_metadata(key, value);
    nb_unlock();
}
