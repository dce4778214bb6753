#include "frames.h"

void (*_Atomic nb_after_operator)(void);
_Thread_local thread_state nb_torch_thread;
static atomic_bool has_synced;

void nb_claim_new_nodes(thread_state *thread) {
    uint64_t end = nb_libtorch.next_sequence_number();
    const frame *top = top_of(thread);
    if (end != thread->first_new_node && thread->depth)
        nb_remember_origin(thread->first_new_node, end,
                           (nb_origin){top->scope, NULL, top->site, thread->checkpoint});
    thread->first_new_node = end;
}

/* Waiting for a collective, such as a send, could keep this rank from the call that its peer waits for. */
static bool is_waited_for(const frame *opened) {
    return opened->state == KERNEL && opened->name->role != NB_COLLECTIVE && opened->name->role != NB_FENCE;
}

/* The first wait after a collective is for the other ranks, and must not count as an operator's time. */
static void wait_for(const frame *opened) {
    thread_state *thread = current_thread();
    nvtxbridge_style style = {NVTXBRIDGE_KERNEL, nb_framework, 0};
    uint64_t handle = thread->has_collective ? nvtxbridge_begin("nccl:wait", style, NULL, NULL) : 0;
    thread->has_collective = false;
    nb_wait_for_devices(opened->devices);
    nvtxbridge_end(handle);
}

static void wait_before(void *opened) {
    has_synced = true;
    wait_for(opened);
}

void nb_begin_range(frame *opened) {
    const nb_name *name = opened->name;
    nvtxbridge_wait wait = is_waited_for(opened) ? wait_before : NULL;
    opened->handle = name->label ? nvtxbridge_begin_at(name->label, opened->site, wait, opened)
                                 : nvtxbridge_begin(name->text, name->style, wait, opened);
}

void nb_start_work(frame *view) {
    view->state = KERNEL;
    nb_begin_range(view);
}

frame *nb_push_frame(thread_state *thread, const void *token, frame_state state) {
    static atomic_bool noted;
    if (thread->depth == MOST_FRAMES) {
        if (!atomic_exchange(&noted, true))
            nvtxbridge_note_loss("PyTorch's calls nested deeper than 255 were not marked", false);
        return NULL;
    }
    frame *parent = top_of(thread);
    nb_claim_new_nodes(thread);
    if (parent->state == VIEW)
        nb_start_work(parent);
    thread->depth++;
    parent[1] = (frame){.token = token, .scope = parent->scope, .site = parent->site, .state = state};
    return parent + 1;
}

void nb_pop_frame(thread_state *thread) {
    const frame *closed = top_of(thread);
    nb_claim_new_nodes(thread);
    if (closed->handle) {
        if (has_synced && is_waited_for(closed) && nvtxbridge_syncs())
            wait_for(closed);
        if (closed->devices && closed->name->role == NB_COLLECTIVE)
            thread->has_collective = true;
        nvtxbridge_end(closed->handle);
        void (*after)(void) = nb_after_operator;
        if (after)
            after();
    }
    thread->depth--;
}

frame *nb_push_unmarked(thread_state *thread, const void *token, const nb_name *name, uint32_t site) {
    nb_role role = name->role;
    frame_state state = role == NB_VIEW                                                    ? VIEW
                        : role == NB_OPERATOR || role == NB_COLLECTIVE || role == NB_FENCE ? KERNEL
                                                                                           : REGION;
    frame *opened = nb_push_frame(thread, token, state);
    if (!opened)
        return NULL;
    opened->name = name;
    site = site ? site : nvtxbridge_current_site();
    if (site) /* PyTorch's own threads have no Python frames, and keep the site of the node around */
        opened->site = site;
    if (role == NB_SCOPE)
        opened->scope = nb_inner_scope(opened->scope, name, opened->site);
    return opened;
}

frame *nb_push_named(thread_state *thread, const void *token, const nb_name *name, uint32_t site) {
    frame *opened = nb_push_unmarked(thread, token, name, site);
    if (opened && name->role != NB_VIEW && name->role != NB_IGNORED)
        nb_begin_range(opened);
    return opened;
}
