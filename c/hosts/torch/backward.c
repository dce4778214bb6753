/* The backward pass. A node runs inside "visits": the regions of the modules that its forward ran in, opened
 * again. They stay open from one node to the next, so that a module is usually visited once in a pass. */
#include "frames.h"

static void end_visits(void) {
    thread_state *thread = current_thread();
    while (top_of(thread)->state == VISIT)
        nb_pop_frame(thread);
}

static void end_visits_outside(thread_state *thread, const nb_scope *scope) {
    while (top_of(thread)->state == VISIT && !nb_scope_contains(top_of(thread)->scope, scope))
        nb_pop_frame(thread);
}

static void begin_visits(thread_state *thread, const nb_scope *scope, const nb_scope *open) {
    if (nb_scope_contains(scope, open))
        return;
    begin_visits(thread, scope->parent, open);
    frame *visit = nb_push_frame(thread, NULL, VISIT);
    if (visit) {
        visit->name = scope->name;
        visit->scope = scope;
        visit->site = scope->site;
        nb_begin_range(visit);
    }
}

static void visit(thread_state *thread, const nb_scope *scope) {
    end_visits_outside(thread, scope);
    begin_visits(thread, scope, top_of(thread)->scope);
}

/* Only the thread that finishes a backward pass is told so. With one thread per device, another may still
 * have visits open. From then on, that thread ends them with each node. */
void nb_end_late_visits(thread_state *thread) {
    static atomic_bool noted;
    end_visits();
    thread->has_short_visits = true;
    if (!atomic_exchange(&noted, true))
        nvtxbridge_note_loss("the host time of some PyTorch modules is too long, because their regions ended "
                             "late after the first backward pass that spanned several devices",
                             false);
}

static bool may_recompute(const thread_state *thread, nb_origin origin) {
    return origin.checkpoint && origin.checkpoint != thread->recomputed;
}

/* The hooks on the node's tensors run from here on, before the node's own record starts. */
void nb_start_evaluation(thread_state *thread, const nb_record *record) {
    int pass = 1 + nb_libtorch.backward_pass_id();
    if (pass && pass != thread->backward_pass) {
        thread->backward_pass = pass;
        thread->recomputed = 0;
        nb_call_after_backward_pass(end_visits);
    }
    nb_node_id node = nb_current_node();
    if (node.sequence_number >= 0) {
        nb_origin origin = nb_origin_of(node);
        if (origin.hooked)
            visit(thread, origin.hooked);
        else if (may_recompute(thread, origin))
            end_visits_outside(thread, origin.scope);
        else
            visit(thread, origin.scope);
    }
    frame *opened = nb_push_frame(thread, record, EVALUATION);
    if (opened)
        opened->is_node = true;
}

/* The node's frame takes the place of its evaluation's. So its range lasts until the end of the evaluation,
 * which also sums broadcast and shared gradients. */
static void replace_evaluation(thread_state *thread, const nb_name *name, const nb_origin *origin) {
    const void *token = top_of(thread)->token;
    nb_pop_frame(thread);
    if (origin)
        visit(thread, origin->scope);
    frame *opened = nb_push_named(thread, token, name, origin ? origin->site : 0);
    if (opened)
        opened->is_node = true;
}

void nb_start_node(thread_state *thread, const nb_record *record) {
    const nb_name *name = nb_name_of(NB_NODES, nb_libtorch.name(record), NULL);
    nb_node_id node = nb_node_of(record);
    if (top_of(thread)->state != EVALUATION) { /* the program called it */
        nb_push_named(thread, record, name, 0);
    } else if (node.sequence_number < 0) { /* AccumulateGrad, right after the node that made its gradient */
        replace_evaluation(thread, name, NULL);
    } else {
        nb_origin origin = nb_origin_of(node);
        if (may_recompute(thread, origin))
            thread->waiting = (waiting_node){name, origin};
        else
            replace_evaluation(thread, name, &origin);
    }
}

void nb_start_waiting_node(thread_state *thread) {
    waiting_node node = thread->waiting;
    thread->waiting.name = NULL;
    replace_evaluation(thread, node.name, &node.origin);
}

void nb_end_evaluation(thread_state *thread) {
    /* The node may have run a backward pass of its own, as a checkpoint does. */
    thread->backward_pass = 1 + nb_libtorch.backward_pass_id();
    if (thread->has_short_visits || nb_libtorch.uncaught_exceptions())
        end_visits();
}

uint32_t nb_set_checkpoint(uint32_t number) {
    thread_state *thread = current_thread();
    uint32_t outer = thread->checkpoint;
    nb_claim_new_nodes(thread);
    thread->checkpoint = number;
    return outer;
}

const nb_scope *nb_recomputation_scope(void) {
    const nb_scope *around = top_of(current_thread())->scope;
    const nb_scope *scope =
        nb_inner_scope(around, nb_name_of(NB_MODULES, "recomputation", NULL), nvtxbridge_current_site());
    return scope == around ? NULL : scope;
}

/* The node that needs the checkpoint's tensors steps aside, and goes on afterwards. */
void nb_recompute(const nb_scope *scope, uint32_t checkpoint, void (*work)(void *), void *context) {
    thread_state *thread = current_thread();
    const frame interrupted = *top_of(thread);
    waiting_node node = thread->waiting;
    if (interrupted.is_node && interrupted.state != EVALUATION) /* it has begun already */
        node = (waiting_node){interrupted.name, {.scope = interrupted.scope, .site = interrupted.site}};
    thread->waiting.name = NULL;
    if (node.name) {
        nb_pop_frame(thread);
        visit(thread, scope->parent);
    }
    nb_push_named(thread, context, scope->name, scope->site);
    work(context);
    nb_leave(context);
    thread->recomputed = checkpoint;
    if (node.name && nb_push_frame(thread, interrupted.token, EVALUATION))
        replace_evaluation(thread, node.name, &node.origin);
}
