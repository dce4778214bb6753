/* Opens and closes a window, at the ends of steps or on the launcher's order.
 *
 * A launcher sets NVTXBRIDGE_WINDOW to "TOOL FIRST LAST BEFORE EACH FOLDER". Step N ends with call
 * BEFORE + N * EACH of the marker. FIRST and LAST are 0 if orders are to come. */
#include "base/clock.h"
#include "core/events.h"
#include "core/window/steps.h"
#include <stdio.h>
#include <stdlib.h>

nb_window_flags nb_window;

static void (*tell_hosts)(void);
static uint64_t first, last; /* 0 if no steps are to be taken */
static uint64_t opened_ns;
static bool was_quiet;

static uint32_t state(void) {
    return nb_steps->header.state;
}

static void update_waiting(void) {
    bool is_logging = nb_window.use == NB_FOR_NSYS && nb_window.captures > 0;
    bool is_waiting = !is_logging && state() != NB_LEADING_IN && !nb_window.open_number;
    nb_window.skips = 0;
    if (atomic_exchange(&nb_window.is_waiting, is_waiting) != is_waiting)
        tell_hosts();
}

static void set_state(uint32_t next) {
    NB_WRITE(nb_steps->header.state, next);
    nb_window.due_call = 0;
    update_waiting();
}

bool nvtxbridge_is_waiting(void) {
    return NB_PEEK(nb_window.is_waiting);
}

void nvtxbridge_count_captures(int change) {
    nb_lock();
    nb_window.captures += change;
    if (nb_window.use)
        update_waiting();
    nb_unlock();
    if (change > 0)
        nb_await_gpu_waits();
    else if (nb_window.use && nb_current_thread)
        nb_follow_window(nb_current_thread);
}

/* Reports read this text; see docs/recording.md. */
static void open_window(nb_thread *thread, uint64_t first_step) {
    static uint32_t count;
    static char title[sizeof nb_steps->header.marker + 128];
    nb_steps_header *header = &nb_steps->header;
    header->first = first_step;
    header->last = header->window_ns = 0;
    header->open_ranges = nb_count_spans();
    for (uint32_t depth = 1; thread && depth <= thread->depth; depth++)
        header->open_ranges += thread->frames[depth].descriptor != NULL;
    (void)snprintf(title, sizeof title, "nvtxbridge window: step=%llu calls=%llu open=%u marker=%s",
                   (unsigned long long)first_step, (unsigned long long)header->calls_per_step,
                   header->open_ranges, header->marker);
    nb_window.open_number = ++count;
    set_state(NB_OPEN);
    nb_sinks_window(title);
    if (thread) {
        nb_follow_window(thread);
        nb_show_spans(thread, true);
    }
    opened_ns = nb_monotonic_ns();
}

static void shut(nb_thread *thread) {
    if (!atomic_exchange(&nb_window.open_number, 0))
        return;
    if (thread) {
        nb_follow_window(thread);
        nb_show_spans(thread, false);
    }
    nb_sinks_window(NULL);
}

/* The functions from here to nb_end_marker() release the lock while they wait. */
static void pause_for(void (*wait)(void), uint16_t framework) {
    nb_unlock();
    nb_pause(wait, framework);
    nb_lock();
}

static void drain_gpu(uint16_t framework) {
    uint64_t before = nb_monotonic_ns();
    pause_for(nb_wait_for_gpu, framework);
    nb_steps->header.backlog_ns = nb_monotonic_ns() - before;
}

static void switch_ncu(bool on) {
    nb_unlock();
    if (nb_window.use == NB_FOR_NCU)
        nvtxbridge_cuda_profiler(on);
    nb_lock();
}

/* nsys starts a step early. Its first launches are slow, and it does not start at one moment in all ranks. */
static void lead_in(uint64_t step, uint16_t framework) {
    if (step + 1 > first) { /* the order came late, or left the choice to this process */
        last += step + 2 - first;
        first = step + 2;
    }
    set_state(NB_ASKING);
    if (nb_window.use == NB_FOR_NSYS) {
        drain_gpu(framework);
        pause_for(nb_wait_for_start, framework);
    }
    bool is_refused = nb_window.use == NB_FOR_NSYS && NB_READ(nb_steps->order.profiler) != NB_COLLECTING;
    if (state() == NB_ASKING)
        set_state(is_refused ? NB_CLOSED : NB_LEADING_IN);
}

static void open_at_step(nb_thread *thread, uint64_t step, uint16_t framework) {
    if (nb_window.use != NB_FOR_NSYS) {
        set_state(NB_ASKING); /* so that no other thread opens it meanwhile */
        drain_gpu(framework);
        switch_ncu(true);
    }
    open_window(thread, step + 1);
}

static void close_at_step(nb_thread *thread, uint16_t framework) {
    set_state(NB_CLOSING);
    if (nb_window.use != NB_FOR_RECORDING)
        shut(thread);
    nb_unlock();
    /* A recording has only the host's times, so its last step lasts until this wait ends. */
    bool is_timed = nb_is_collecting() && nvtxbridge_cuda_is_initialized();
    nvtxbridge_style fence = {.kind = NVTXBRIDGE_FENCE, .framework = framework};
    uint64_t handle = is_timed ? nvtxbridge_begin("end of the window", fence, NULL, NULL) : 0;
    nb_pause(nb_wait_for_gpu, framework);
    nvtxbridge_end(handle);
    nb_lock();
    shut(thread);
    if (first == 1) /* ncu has run from the start, and only what was switched on can be switched off */
        switch_ncu(true);
    switch_ncu(false);
    set_state(NB_CLOSED);
    if (nb_window.use == NB_FOR_NSYS)
        pause_for(nb_wait_for_stop, framework);
}

static bool is_quiet(void) {
    return (state() == NB_WAITING || state() == NB_CLOSED) && NB_READ(nb_steps->order.profiler) == NB_IDLE;
}

static void end_step(nb_thread *thread, uint64_t step, uint16_t framework) {
    nb_steps_header *header = &nb_steps->header;
    bool leads_in = last && state() == NB_WAITING && step + 2 >= first;
    bool stays_quiet = is_quiet() && !leads_in;
    uint64_t next = nb_note_step(step, was_quiet && is_quiet(), stays_quiet);
    was_quiet = stays_quiet;
    if (last && state() == NB_WAITING && !leads_in && next + 2 > first)
        next = first - 2;
    nb_window.due_call = header->calls_before + next * header->calls_per_step;
    if (leads_in)
        lead_in(step, framework);
    if (state() == NB_LEADING_IN && step + 1 >= first) {
        open_at_step(thread, step, framework);
    } else if (state() == NB_OPEN && last) {
        header->last = step;
        header->window_ns = nb_monotonic_ns() - opened_ns;
        if (step >= last)
            close_at_step(thread, framework);
    }
}

void nb_end_marker(nb_thread *thread, const nb_descriptor *marker) {
    uint64_t call = nb_count_marker(thread, marker);
    if (NB_LIKELY(call < NB_PEEK(nb_window.due_call)) || !call)
        return;
    nb_share_steps_file();
    nb_lock();
    uint64_t before = nb_steps->header.calls_before;
    uint64_t each = nb_steps->header.calls_per_step;
    if (!nb_is_exiting && call > before && (call - before) % each == 0)
        end_step(thread, (call - before) / each, marker->sinks.name.style.framework);
    nb_unlock();
}

static void use_marker(uint64_t calls_before, uint64_t calls_per_step) {
    nb_restart_count(calls_before, calls_per_step);
    nb_window.skips = 0;
    nb_window.due_call = 0;
    tell_hosts();
}

void nb_follow_marker(void) {
    if (nb_window.use && nb_has_marker_changed())
        use_marker(0, 1);
}

void nb_take_order(const nb_order *order) {
    nb_lock();
    nb_thread *thread = nb_is_exiting ? NULL : nb_this_thread();
    NB_WRITE(nb_steps->header.calls, nb_window.marker_calls);
    if (thread && order->action == NB_TELL) {
        nb_list_repeated();
    } else if (thread && order->action == NB_USE_MARKER) {
        nvtxbridge_configure("marker", order->marker);
        use_marker(order->calls_before, order->calls_per_step);
    } else if (thread) {
        shut(thread);
        first = order->first ? order->first : 1;
        last = order->action == NB_TAKE_STEPS ? first + order->count - 1 : 0;
        was_quiet &= order->action != NB_OPEN_NOW;
        set_state(order->action == NB_CLOSE_NOW ? NB_CLOSED : NB_WAITING);
        if (order->action == NB_OPEN_NOW)
            open_window(thread, 0);
    }
    nb_unlock();
}

void nb_start_window(void (*changed)(void)) {
    static const char *const tools[] = {
        [NB_FOR_RECORDING] = "record ", [NB_FOR_NSYS] = "nsys ", [NB_FOR_NCU] = "ncu "};
    char *text = getenv("NVTXBRIDGE_WINDOW");
    for (unsigned use = NB_FOR_RECORDING; text && use < NB_COUNT(tools); use++)
        if (strncmp(text, tools[use], strlen(tools[use])) == 0)
            nb_window.use = (nb_window_use)use;
    if (!text || !nb_window.use)
        return;
    first = strtoull(strchr(text, ' '), &text, 10);
    last = strtoull(text, &text, 10);
    uint64_t before = strtoull(text, &text, 10);
    uint64_t each = strtoull(text, &text, 10);
    if (strncmp(text, " /", 2) != 0) { /* the count would land in some other folder, such as the root */
        nb_window.use = NB_NO_WINDOW;
        nb_warn("NVTXBRIDGE_WINDOW is not as a launcher sets it, so all steps are collected");
        return;
    }
    tell_hosts = changed;
    nb_reset_steps_file(text + 1);
    nb_restart_count(before, each);
    set_state(NB_WAITING);
    if (first == 1) { /* the launcher has the profiler collect from the start */
        nb_steps->order.profiler = nb_window.use == NB_FOR_NSYS ? NB_COLLECTING : NB_IDLE;
        open_window(NULL, 1);
    }
}

/* A forked child counts its own steps. nsys does not trace it. */
void nb_forget_window(void) {
    if (!nb_window.use)
        return;
    nb_steps_header parents = nb_steps->header;
    nb_reset_steps_file(NULL);
    for (nvtxbridge_label *label = nb_newest_label(); label; label = label->older)
        label->calls = label->members = 0;
    nb_restart_count(parents.calls_before, parents.calls_per_step);
    if (nb_window.use == NB_FOR_NSYS) {
        nb_has_tried_sharing = true;
        last = 0;
    }
    nb_window.open_number = 0;
    nb_window.captures = 0;
    was_quiet = false;
    set_state(NB_WAITING);
}

void nb_finish_window(void) {
    if (!nb_window.use)
        return;
    shut(NULL);
    NB_WRITE(nb_steps->header.calls, nb_window.marker_calls);
    nb_list_repeated();
    if (nb_steps->repeated[0].count)
        nb_share_steps_file();
}
