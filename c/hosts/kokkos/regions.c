/* A pop has no label. So if one is missing, each later pop closes the region inside its own, and an outer
 * region is the one that stays open. The suspects are that one, the last region to close inside it, the last
 * inside that, and so on. The note lists them with their sites, and the report chooses by the sites'
 * functions. */
#include "hosts/kokkos/regions.h"
#include "base/text.h"
#include "core/notes.h"
#include <stdio.h>

/* A loop may also nest regions on purpose, as for the levels of a multigrid cycle, but not this deep. */
enum { PILE = 32, MOST_SUSPECTS = 8, NAME_BYTES = 200 };

typedef struct {
    const nb_descriptor *descriptor;
    const nb_chain *pushed_by, *popped_by; /* may be NULL */
    uint64_t handle, parent;
} region;

typedef struct {
    region at[MOST_SUSPECTS];
    int count;
} suspects;

static _Thread_local struct {
    region last_closed[2 + NB_DEPTH]; /* by depth */
    suspects first;                   /* from when a region was first pushed inside itself */
    const nb_chain *piling_chain;     /* that of the place whose pile has been closed */
    const nb_descriptor *piling;
} own;

static bool is_region(const nb_frame *frame) {
    return frame->style.framework == NVTXBRIDGE_KOKKOS && frame->style.kind == NVTXBRIDGE_REGION &&
           frame->descriptor;
}

static region region_of(const nb_frame *frame, const nb_chain *popped_by) {
    const nb_chain *pushed_by =
        (const nb_chain *)frame->caller[PUSHED_BY]; // NOLINT(performance-no-int-to-ptr)
    return (region){frame->descriptor, pushed_by, popped_by, frame->handle, frame[-1].handle};
}

void nb_remember_pop(nb_thread *thread, const nb_frame *frame, const nb_chain *chain) {
    if (is_region(frame))
        own.last_closed[frame - thread->frames] = region_of(frame, chain);
}

static bool has_address(const nb_chain *chain, uintptr_t address) {
    for (uint32_t i = 0; i < chain->count; i++)
        if (chain->slots[i].word == address)
            return true;
    return false;
}

/* It was popped inside a call that had pushed it, but not its parent. */
static bool had_own_pop(const region *closed, const region *parent) {
    if (!closed->popped_by || !closed->pushed_by || !parent->pushed_by)
        return false;
    for (uint32_t i = 0; i < closed->popped_by->count; i++) {
        uintptr_t address = closed->popped_by->slots[i].word;
        if (has_address(closed->pushed_by, address) && !has_address(parent->pushed_by, address))
            return true;
    }
    return false;
}

static suspects suspects_from(const nb_thread *thread, const nb_frame *frame) {
    suspects found = {{region_of(frame, NULL)}, 1};
    for (ptrdiff_t depth = frame - thread->frames + 1; depth <= NB_DEPTH && found.count < MOST_SUSPECTS;
         depth++) {
        const region *closed = &own.last_closed[depth];
        const region *parent = &found.at[found.count - 1];
        if (!closed->descriptor || closed->parent != parent->handle || had_own_pop(closed, parent))
            break;
        found.at[found.count++] = *closed;
    }
    return found;
}

/* Under the lock. */
static uint32_t keep_site(const nb_chain *chain) {
    const nb_site *site = nb_site_of(chain ? chain->site : 0);
    if (site)
        nb_sinks_keep_site(site);
    return site ? site->id : 0;
}

/* Spelled as docs/recording.md says. */
static void give_note(const suspects *found, nb_severity severity) {
    static char buffer[MOST_SUSPECTS * (NAME_BYTES + 32)];
    nb_lock();
    nb_builder text = NB_BUILDER(buffer);
    for (const region *suspect = found->at; suspect < found->at + found->count; suspect++) {
        char sites[32];
        (void)snprintf(sites, sizeof sites, "\x1e%u %u ", keep_site(suspect->pushed_by),
                       keep_site(suspect->popped_by));
        nb_append(&text, (nb_text){sites, strnlen(sites, sizeof sites - 1)});
        const char *name = suspect->descriptor->sinks.name.text;
        nb_append(&text, nb_cut((nb_text){name, strcspn(name, "\x1e")}, NAME_BYTES));
    }
    nb_give_note(nb_find_note(buffer, severity, false));
    nb_unlock();
}

/* As "step 9" and "step 10" are. */
static bool are_alike(const nb_descriptor *one, const nb_descriptor *other) {
    static const char digits[] = "0123456789";
    const char *a = one->sinks.name.text;
    const char *b = other->sinks.name.text;
    while (*(a += strspn(a, digits)) == *(b += strspn(b, digits)) && *a) {
        a++;
        b++;
    }
    return *a == *b;
}

/* Recursion has another position at each level. Nothing is missing before something has ended inside. */
static bool is_earlier_round(const nb_thread *thread, const nb_frame *frame, const nb_descriptor *descriptor,
                             const nb_chain *chain, uintptr_t position) {
    uint64_t next = frame < thread->frames + thread->depth ? frame[1].handle : thread->last_handle + 1;
    return frame->caller[STACK_POSITION] == position && frame->caller[PUSHED_BY] == (uintptr_t)chain &&
           is_region(frame) && next > frame->handle + 1 && are_alike(frame->descriptor, descriptor);
}

void nb_check_region(nb_thread *thread, const nb_descriptor *descriptor, const nb_chain *chain,
                     uintptr_t position) {
    const nb_frame *oldest = NULL;
    int rounds = 0;
    for (const nb_frame *frame = nb_top(thread); frame > thread->frames; frame--) {
        if (NB_UNLIKELY(is_earlier_round(thread, frame, descriptor, chain, position))) {
            oldest = frame;
            rounds++;
        }
    }
    if (NB_LIKELY(!oldest))
        return;
    bool is_known = own.piling && own.piling_chain == chain && are_alike(own.piling, descriptor);
    if ((rounds == 1 || !own.first.count) && !is_known)
        own.first = suspects_from(thread, oldest);
    if (rounds >= PILE) {
        give_note(&own.first, NB_LOSS);
        own.piling = descriptor;
        own.piling_chain = chain;
    }
    if (rounds >= PILE || is_known)
        nb_close(thread, oldest);
}

void nb_note_open_regions(nb_thread *thread) {
    const nb_frame *innermost = NULL;
    bool is_first_open = false;
    for (const nb_frame *frame = thread->frames + 1; frame <= nb_top(thread); frame++) {
        innermost = is_region(frame) ? frame : innermost;
        is_first_open |= frame->handle == own.first.at[0].handle;
    }
    if (!is_first_open) /* the loop had nested them on purpose */
        own.first.count = 0;
    if (!innermost || own.piling)
        return;
    /* One that is open for the first time may just outlive Kokkos, as a guard in main() does. */
    suspects found = own.first.count ? own.first : suspects_from(thread, innermost);
    give_note(&found, own.first.count ? NB_LOSS : NB_REMARK);
    own.first.count = 0;
}
