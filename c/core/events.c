/* Events that do not sit on a thread's stack: start/end ranges, marks and counters. */
#include "core/stack.h"
#include <stdlib.h>

typedef struct {
    const nb_view *view; /* NULL: the slot is free */
    uint64_t nvtx_id;
    uint64_t start;
    uint32_t serial; /* tells a stale handle from the slot's present range */
    uint32_t next_free;
} span;

/* Under the lock. Slot 0 is unused, and untouched slots take no memory. */
static span spans[1 + NB_OPEN_SPANS];
static uint32_t span_count;
static uint32_t first_free;

static nb_choice choose(const char *label, nvtxbridge_style style) {
    nb_thread *thread = NB_PEEK(nb_bridge.listening) ? nb_this_thread() : NULL;
    return thread ? nb_choose(&thread->hints, label, style) : (nb_choice){NULL, NULL};
}

static uint32_t take_slot(void) {
    uint32_t slot = first_free;
    if (slot)
        first_free = spans[slot].next_free;
    else if (span_count < NB_OPEN_SPANS)
        slot = ++span_count;
    else
        NB_WARN_ONCE("more than %d start/end ranges are open: further ones are not marked", NB_OPEN_SPANS);
    return slot;
}

static void free_slot(uint32_t slot) {
    spans[slot].view = NULL;
    spans[slot].next_free = first_free;
    first_free = slot;
}

uint64_t nvtxbridge_start_span(const char *label, nvtxbridge_style style) {
    nb_choice choice = choose(label, style);
    if (!choice.view)
        return 0;
    if (choice.view->captures)
        nvtxbridge_cuda_profiler(true);
    if (nb_is_recorded(nb_current_thread))
        nb_prepare_span(nb_current_thread->recorders, choice.view);
    uint64_t handle = 0;
    nb_lock();
    uint32_t slot = take_slot();
    if (slot) {
        nb_nvtx_event event = nb_nvtx_with(&choice.view->nvtx, choice.text, 0);
        uint64_t nvtx_id = nb_nvtx_start_range(&event);
        spans[slot] = (span){choice.view, nvtx_id, nb_ticks(), spans[slot].serial + 1, 0};
        handle = (uint64_t)spans[slot].serial << 32U | slot;
    }
    nb_unlock();
    if (!handle && choice.view->captures)
        nvtxbridge_cuda_profiler(false);
    free(choice.text);
    return handle;
}

/* Takes the range out of its slot; a serial of 0 takes whichever is there. */
static span take_span(uint32_t slot, uint32_t serial) {
    span taken = {0};
    nb_lock();
    if (slot <= span_count && spans[slot].view && (serial == 0 || serial == spans[slot].serial)) {
        taken = spans[slot];
        free_slot(slot);
    }
    nb_unlock();
    return taken;
}

static void end_span(span ended) {
    if (!ended.view)
        return;
    nb_thread *thread = nb_this_thread();
    if (thread && nb_is_recorded(thread))
        nb_record_span(thread->recorders, ended.view, ended.start);
    nb_nvtx_end_range(&ended.view->nvtx, ended.nvtx_id);
    if (ended.view->captures)
        nvtxbridge_cuda_profiler(false);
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
        if (spans[slot].view)
            free_slot(slot);
}

void nvtxbridge_mark(const char *label, nvtxbridge_style style) {
    nb_choice choice = choose(label, style);
    if (!choice.view)
        return;
    nb_nvtx_event event = nb_nvtx_with(&choice.view->nvtx, choice.text, 0);
    nb_nvtx_mark(&event);
    free(choice.text);
    nb_thread *thread = nb_current_thread;
    if (nb_is_recorded(thread))
        nb_record_mark(thread->recorders, &nb_top(thread)->timing, choice.view);
}

void nvtxbridge_counter(const char *name, nvtxbridge_style style, double value) {
    nb_choice choice = choose(name, style);
    /* Unrelated counters must not share one series, so those past the cache's limit are left out. */
    if (choice.view && !choice.text) {
        nb_nvtx_sample(&choice.view->nvtx, value);
        if (nb_is_recorded(nb_current_thread))
            nb_record_sample(nb_current_thread->recorders, choice.view, value);
    }
    free(choice.text);
}
