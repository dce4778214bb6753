/* Kokkos' kernels, fences, regions and copies: the callbacks that push and pop. */
#include "base/text.h"
#include "core/notes.h"
#include "core/stack.h"
#include "hosts/kokkos/kokkos.h"
#include "hosts/kokkos/regions.h"

typedef void (*begin_callback)(const char *label, uint32_t device, uint64_t *id);
typedef void (*end_callback)(uint64_t id);

/* Ends of copies that arrived on a thread where no copy was open. */
static atomic_int stray_copy_ends;

NB_INLINE bool is_kokkos(const nb_frame *frame) {
    return frame->style.framework == NVTXBRIDGE_KOKKOS;
}

static NB_COLD bool claim_stray_copy_end(void) {
    int count = NB_PEEK(stray_copy_ends);
    return count > 0 && atomic_compare_exchange_strong(&stray_copy_ends, &count, count - 1);
}

/* A kernel or a copy that throws gets no end. It is over once its id's variable is used for another, or once
 * one of its sort begins higher up the stack. Other sorts reach the bridge through frames of other sizes, so
 * their positions prove nothing. */
NB_INLINE bool is_abandoned(const nb_frame *frame, nvtxbridge_kind kind, const uint64_t *id,
                            uintptr_t position) {
    if (NB_LIKELY(!is_kokkos(frame) || frame->style.kind == NVTXBRIDGE_REGION))
        return false;
    if (frame->style.kind == NVTXBRIDGE_COPY)
        return (NB_PEEK(stray_copy_ends) > 0 && claim_stray_copy_end()) ||
               (kind == NVTXBRIDGE_COPY && position >= frame->caller[STACK_POSITION]);
    return frame->caller[ID_ADDRESS] == (uintptr_t)id ||
           (nb_is_kernel(kind) && nb_is_kernel(frame->style.kind) &&
            position > frame->caller[STACK_POSITION]);
}

static NB_COLD void close_abandoned(nb_thread *thread) {
    static const nb_note note = {"a kernel or a copy got no end on its own thread, as when it throws, so it "
                                 "counts up to the next range.",
                                 NB_REMARK, true};
    if (nb_top(thread)->descriptor)
        nb_give_note(&note);
    nb_close_down_to(thread, thread->depth - 1);
}

NB_INLINE nb_thread *thread_for_begin(nvtxbridge_kind kind, const uint64_t *id, uintptr_t position) {
    nb_thread *thread = nb_this_thread();
    while (thread && NB_UNLIKELY(is_abandoned(nb_top(thread), kind, id, position)))
        close_abandoned(thread);
    return thread;
}

NB_INLINE nb_event look_up(nb_thread *thread, const char *label, nvtxbridge_kind kind, uintptr_t position) {
    return NB_LIKELY(nb_listens_to(NVTXBRIDGE_KOKKOS))
               ? nb_look_up_and_locate(&thread->hints, &thread->sites, label, nb_kokkos_style(kind), position)
               : NB_NO_EVENT;
}

NB_INLINE bool must_fence(const nb_descriptor *descriptor) {
    return NB_UNLIKELY(NB_PEEK(nb_bridge.sync)) && descriptor &&
           nb_is_kernel(descriptor->sinks.name.style.kind);
}

/* With a next tool, Kokkos carries that tool's id and the bridge files its range under the same one. */
static __attribute__((noinline)) void begin(const char *label, uint32_t device, uint64_t *id,
                                            nvtxbridge_kind kind, begin_callback next) {
    uintptr_t position = NB_POSITION;
    nb_thread *thread = NB_LIKELY(id) ? thread_for_begin(kind, id, position) : NULL;
    if (NB_UNLIKELY(next)) {
        if (nb_is_kernel(kind))
            nb_fence_for_next_tool();
        next(label, device, id);
    }
    if (NB_UNLIKELY(!thread))
        return;
    nb_event event = look_up(thread, label, kind, position);
    if (must_fence(event.descriptor))
        nb_kokkos_fence(device);
    nb_frame *frame = event.descriptor || next ? nb_push(thread, event, nb_kokkos_style(kind), 0) : NULL;
    if (NB_LIKELY(frame)) {
        frame->caller[ID_ADDRESS] = (uintptr_t)id;
        frame->caller[STACK_POSITION] = position;
    }
    if (NB_LIKELY(!next))
        *id = frame ? frame->handle : 0;
    else if (frame)
        frame->handle = *id;
}

/* The innermost Kokkos range of a kind, and with this id if one is given. */
NB_INLINE const nb_frame *find_open(nb_thread *thread, nvtxbridge_kind kind, const uint64_t *id) {
    for (const nb_frame *frame = nb_top(thread); frame > thread->frames; frame--)
        if (NB_LIKELY((!id || frame->handle == *id) && frame->style.kind == kind && is_kokkos(frame)))
            return frame;
    return NULL;
}

static __attribute__((noinline)) void end(uint64_t id, nvtxbridge_kind kind, end_callback next) {
    if (NB_UNLIKELY(next) && nb_is_kernel(kind))
        nb_fence_for_next_tool();
    nb_thread *thread = nb_known_thread();
    const nb_frame *frame = NB_LIKELY(thread) ? find_open(thread, kind, &id) : NULL;
    if (NB_LIKELY(frame)) {
        if (must_fence(frame->descriptor))
            nb_kokkos_fence(0);
        if (NB_LIKELY(frame <= nb_top(thread))) /* the fence's own callbacks may have closed it */
            nb_close(thread, frame);
    }
    if (NB_UNLIKELY(next))
        next(id);
}

NB_INLINE bool is_skipped(const char *label, uint64_t *id, nvtxbridge_kind kind, begin_callback next) {
    if (NB_LIKELY(!NB_PEEK(nb_window.is_waiting)) || kind == NVTXBRIDGE_FENCE || next || !id)
        return false;
    *id = 0;
    return nb_skips_kernel(label, nb_kokkos_style(kind));
}

/* While nothing listens, a callback is one load and a return. */
#define PAIR(name, kind)                                                                                     \
    void kokkosp_begin_##name(const char *label, uint32_t device, uint64_t *id) {                            \
        if (NB_UNLIKELY(NB_PEEK(nb_bridge.tracking)) &&                                                      \
            !is_skipped(label, id, kind, nb_next_tool.begin_##name))                                         \
            begin(label, device, id, kind, nb_next_tool.begin_##name);                                       \
    }                                                                                                        \
    void kokkosp_end_##name(uint64_t id) {                                                                   \
        if (NB_UNLIKELY(NB_PEEK(nb_bridge.tracking)) && (id || nb_next_tool.end_##name))                     \
            end(id, kind, nb_next_tool.end_##name);                                                          \
    }

PAIR(parallel_for, NVTXBRIDGE_FOR)
PAIR(parallel_reduce, NVTXBRIDGE_REDUCE)
PAIR(parallel_scan, NVTXBRIDGE_SCAN)
PAIR(fence, NVTXBRIDGE_FENCE)

/* Regions and copies end without an id, so even one that is not marked holds its place on the stack. */
static __attribute__((noinline)) void push(const char *label, nvtxbridge_kind kind, uint64_t bytes) {
    uintptr_t position = NB_POSITION;
    nb_thread *thread = thread_for_begin(kind, NULL, position);
    if (!thread)
        return;
    nb_event event = look_up(thread, label, kind, position);
    const nb_chain *chain = NULL;
    if (kind == NVTXBRIDGE_REGION && event.descriptor) {
        chain = nb_current_chain(&thread->sites, position);
        nb_check_region(thread, event.descriptor, chain, position);
    }
    nb_frame *frame = nb_push(thread, event, nb_kokkos_style(kind), bytes);
    if (frame) {
        frame->caller[PUSHED_BY] = (uintptr_t)chain;
        frame->caller[STACK_POSITION] = position;
    } else {
        thread->excess++;
    }
}

static __attribute__((noinline)) bool pop(nvtxbridge_kind kind) {
    nb_thread *thread = nb_current_thread;
    if (thread && thread->excess > 0) {
        thread->excess--;
        return true;
    }
    const nb_frame *frame = thread ? find_open(thread, kind, NULL) : NULL;
    if (frame && frame->descriptor && kind == NVTXBRIDGE_REGION)
        nb_remember_pop(thread, frame, nb_current_chain(&thread->sites, NB_POSITION));
    if (frame)
        nb_close(thread, frame);
    return frame != NULL;
}

void kokkosp_push_profile_region(const char *label) {
    if (!NB_PEEK(nb_bridge.tracking))
        return;
    if (nb_next_tool.push_profile_region)
        nb_fence_for_next_tool();
    NB_FORWARD(push_profile_region, label);
    push(label, NVTXBRIDGE_REGION, 0);
}

void kokkosp_pop_profile_region(void) {
    if (!NB_PEEK(nb_bridge.tracking))
        return;
    if (nb_next_tool.pop_profile_region)
        nb_fence_for_next_tool();
    if (!pop(NVTXBRIDGE_REGION) && !nb_kokkos_started_idle)
        nb_remark("a popRegion was ignored, on a thread that had no open region.");
    NB_FORWARD(pop_profile_region, );
}

static void describe_view(nb_builder *out, const char *label, const kokkos_space *space) {
    enum { VIEW_LABEL_BYTES = 200 };
    label = label && *label ? label : "(unnamed)";
    nb_append(out, nb_cut((nb_text){label, strnlen(label, VIEW_LABEL_BYTES + 1)}, VIEW_LABEL_BYTES));
    nb_put(out, " [");
    nb_append(out, (nb_text){space->name, strnlen(space->name, sizeof space->name)});
    nb_put(out, "]");
}

void kokkosp_begin_deep_copy(kokkos_space to_space, const char *to_label, const void *to,
                             kokkos_space from_space, const char *from_label, const void *from,
                             uint64_t bytes) {
    if (!NB_PEEK(nb_bridge.tracking))
        return;
    NB_FORWARD(begin_deep_copy, to_space, to_label, to, from_space, from_label, from, bytes);
    char buffer[576];
    nb_builder label = NB_BUILDER(buffer);
    nb_put(&label, "deep_copy ");
    describe_view(&label, from_label, &from_space);
    nb_put(&label, " -> ");
    describe_view(&label, to_label, &to_space);
    push(buffer, NVTXBRIDGE_COPY, bytes);
}

/* NVTX cannot pop for another thread, so the thread that began such a copy closes it at its next event. */
void kokkosp_end_deep_copy(void) {
    if (!NB_PEEK(nb_bridge.tracking))
        return;
    if (!pop(NVTXBRIDGE_COPY))
        atomic_fetch_add(&stray_copy_ends, 1);
    NB_FORWARD(end_deep_copy, );
}

void kokkosp_profile_event(const char *label) {
    if (nb_listens_to(NVTXBRIDGE_KOKKOS))
        nvtxbridge_mark(label, nb_kokkos_style(NVTXBRIDGE_MARK));
    NB_FORWARD(profile_event, label);
}

void nb_close_kokkos_ranges(void) {
    nb_thread *thread = nb_current_thread;
    if (thread)
        nb_note_open_regions(thread);
    for (uint32_t depth = 1; thread && depth <= thread->depth; depth++)
        if (is_kokkos(&thread->frames[depth]))
            nb_close_down_to(thread, depth - 1);
}
