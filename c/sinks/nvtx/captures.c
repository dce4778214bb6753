/* The ranges in which CUDA graphs are captured while nsys collects nothing.
 *
 * A later report has the moment at which each node was made, but no range from that time. It does have all
 * registered strings, so the ranges are written into those, with times from the system's clock. The naming of
 * a category is the one other event that nsys keeps with its time. It is too slow to use for each range, so
 * it only ties the two clocks together. */
#include "base/clock.h"
#include "sinks/nvtx/facts.h"
#include "sinks/nvtx/format.h"
#include "sinks/nvtx/nvtx.h"
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { MOST_BYTES = 32 << 20, LONGEST_NAME = 4096, TIE_EVERY_NS = 50 * 1000 * 1000, TIES_AT_ONCE = 3 };
/* A range gets this margin around what it launches, since the clocks agree only to about a microsecond. */
enum { MARGIN_NS = 3000 };

static char text[NB_LABEL_BYTES];
static size_t used, total;

/* Of several, the reader takes the one in which nsys read its clock soonest. */
static void tie_clocks(void) {
    static uint32_t count;
    static uint64_t due_ns;
    if (nb_monotonic_ns() < due_ns)
        return;
    for (int i = 0; i < TIES_AT_ONCE; i++) {
        char now[24];
        (void)snprintf(now, sizeof now, "%llu", (unsigned long long)nb_monotonic_ns());
        nb_name_category(NB_CATEGORY_CLOCK + count++, now);
    }
    due_ns = nb_monotonic_ns() + TIE_EVERY_NS;
}

void nb_leave_captures(void) {
    static unsigned parts;
    char key[32];
    if (!used)
        return;
    (void)snprintf(key, sizeof key, "%d %u", getpid(), parts++);
    nb_leave_fact("capture", key, text);
    used = 0;
}

static uint64_t wait_for_margin(uint64_t since) {
    uint64_t now = since;
    while (now < since + MARGIN_NS)
        now = nb_monotonic_ns();
    return now;
}

static void log_event(nb_log_action action, const nb_name *name, const nb_nvtx_name *own,
                      const nb_details *details) {
    const char *label = details && details->text ? details->text : name->text;
    size_t length = action == NB_LOG_POP ? 0 : strcspn(label, "\x1e");
    length = length < LONGEST_NAME ? length : LONGEST_NAME;
    if (used + length + 128 > sizeof text)
        nb_leave_captures();
    if (action != NB_LOG_MARK) /* whose time is that of an operator's end */
        tie_clocks();
    uint64_t now = action == NB_LOG_POP ? wait_for_margin(nb_monotonic_ns()) : nb_monotonic_ns();
    size_t added = (size_t)snprintf(text + used, sizeof text - used, "%c %llu %ld %u %llu %.*s\x1e", action,
                                    (unsigned long long)now, syscall(SYS_gettid), own->attributes.category,
                                    (unsigned long long)(details ? details->value : 0), (int)length, label);
    used += added;
    total += added;
    if (action == NB_LOG_PUSH)
        wait_for_margin(now);
}

void nb_nvtx_log(nb_log_action action, const nb_name *name, const nb_nvtx_name *own,
                 const nb_details *details) {
    nb_lock();
    if (nb_nvtx_has_tool(own) && total < MOST_BYTES)
        log_event(action, name, own, details);
    nb_unlock();
}
