/* The steps' times over the whole job, in fixed room: when that is full, every other moment is dropped. */
#include "base/clock.h"
#include "core/window/steps.h"

static nb_moment latest;
static uint64_t latest_ns;
static uint64_t stride;

void nb_restart_history(void) {
    latest = (nb_moment){0};
    latest_ns = 0;
    stride = 1;
    nb_steps->header.moment_count = 0;
}

static void append(nb_moment moment) {
    uint32_t count = nb_steps->header.moment_count;
    if (count == NB_MOMENTS) {
        count /= 2;
        NB_WRITE(nb_steps->header.moment_count, count);
        for (size_t i = 1; i < count; i++)
            nb_steps->moments[i] = nb_steps->moments[2 * i];
        /* Not simply twice the last stride, since the ends of windows fill the room too. */
        stride = (moment.step - nb_steps->moments[0].step) / count + 1;
    }
    nb_steps->moments[count] = moment;
    NB_WRITE(nb_steps->header.moment_count, count + 1);
}

uint64_t nb_note_step(uint64_t step, bool was_quiet, bool is_quiet) {
    uint64_t now = nb_monotonic_ns();
    if (step > latest.step) { /* threads may overtake each other */
        if (was_quiet && latest_ns) {
            latest.quiet_steps += step - latest.step;
            latest.quiet_ns += now - latest_ns;
        }
        latest.step = step;
        latest_ns = now;
        if (was_quiet || is_quiet || !nb_steps->header.moment_count)
            append(latest);
    }
    return latest.step + (is_quiet ? stride : 1);
}
