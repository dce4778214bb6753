/* Decides which of PyTorch's records and modules get a range. */
#include "frames.h"
#include <pthread.h>
#include <string.h>

static const int *listening;
static atomic_bool is_connected;
static atomic_bool wants_devices, wants_shapes;
/* Outside a window, operators and inner modules matter only if one of them may be the marker. */
static atomic_bool is_marker_a_function, is_marker_an_inner_module;

bool nb_is_marking(void) {
    return atomic_load_explicit(&is_connected, memory_order_relaxed) &&
           __atomic_load_n(listening, __ATOMIC_RELAXED);
}

bool nb_is_compiling(void) {
    return top_of(current_thread())->state == COMPILATION;
}

/* The thread's state, or NULL if what starts now is not marked. The record may be NULL. */
static thread_state *marked_thread(const nb_record *record) {
    thread_state *thread = current_thread();
    /* Unpacking the checkpoint's inputs detaches them, before the recomputation. */
    if (thread->waiting.name && record && strcmp(nb_libtorch.name(record), "aten::detach") == 0)
        return NULL;
    if (thread->waiting.name)
        nb_start_waiting_node(thread);
    frame_state state = top_of(thread)->state;
    if (state == VISIT && thread->backward_pass != 1 + nb_libtorch.backward_pass_id())
        nb_end_late_visits(thread);
    return state == COMPILATION ? NULL : thread;
}

static void follow_listening(void);

static bool is_the_marker_sought(const nb_name *name) {
    return nvtxbridge_seeks_marker() && name->label && nvtxbridge_is_marker(name->label);
}

static bool wants_operators(void) {
    return nb_is_marking() && (!nvtxbridge_is_waiting() || is_marker_a_function || nvtxbridge_seeks_marker());
}

bool nb_wants_inner_modules(void) {
    return wants_operators() || (nb_is_marking() && is_marker_an_inner_module);
}

static void push_function(thread_state *thread, const nb_record *record, const nb_name *name) {
    frame *opened = nb_push_unmarked(thread, record, name, 0);
    if (opened && atomic_load_explicit(&wants_devices, memory_order_relaxed))
        opened->devices = nb_devices_of(record);
    if (opened && name->role != NB_VIEW)
        nb_begin_range(opened);
    if (is_the_marker_sought(name))
        is_marker_a_function = true;
}

static void mark_function(thread_state *thread, const nb_record *record, const nb_name *name) {
    frame *top = top_of(thread);
    bool does_work = name->role == NB_OPERATOR || name->role == NB_FENCE;
    bool is_operator = does_work || name->role == NB_VIEW;
    if (name->role == NB_EVALUATION)
        nb_start_evaluation(thread, record);
    else if (top->state == VIEW && does_work)
        nb_start_work(top);
    else if (name->role != NB_IGNORED && !(is_operator && (top->state == VIEW || top->state == KERNEL)))
        push_function(thread, record, name);
}

static void start_function(const nb_record *record) {
    if (!wants_operators()) {
        follow_listening();
        return;
    }
    thread_state *thread = marked_thread(record);
    if (!thread)
        return;
    const frame *top = top_of(thread);
    const char *key = nb_libtorch.name(record);
    bool has_shapes = atomic_load_explicit(&wants_shapes, memory_order_relaxed);
    bool is_inner = top->state == KERNEL && strncmp(key, "aten", 4) == 0; /* most records */
    if (is_inner && !has_shapes)
        return;
    const nb_name *name = nb_name_of(NB_FUNCTIONS, key, record);
    if (!is_inner)
        mark_function(thread, record, name);
    unsigned model = atomic_load_explicit(&name->model, memory_order_relaxed);
    if (model && has_shapes && top_of(thread)->state == KERNEL && top_of(thread)->handle)
        nb_start_operation(&thread->operations, record, name->key + strlen("aten::"), model);
}

static void start_node(const nb_record *record) {
    thread_state *thread = nb_is_marking() ? marked_thread(NULL) : NULL;
    if (thread && top_of(thread)->state != KERNEL)
        nb_start_node(thread, record);
}

/* For a label that is the program's own text, of which there may be any number. */
static void push_text(thread_state *thread, const void *token, frame_state state, const char *label) {
    frame *opened = nb_push_frame(thread, token, state);
    nvtxbridge_style style = {state == COMPILATION ? NVTXBRIDGE_COMPILE : NVTXBRIDGE_REGION, nb_framework, 0};
    if (opened)
        opened->handle = nvtxbridge_begin(label, style, NULL, NULL);
}

static nb_context *context_for(uint64_t span) {
    nb_context *context = nb_new_context();
    if (context)
        context->span = span;
    else
        nvtxbridge_end_span(span);
    return context;
}

static nb_context *start_user(const nb_record *record) {
    thread_state *thread = nb_is_marking() ? marked_thread(NULL) : NULL;
    if (!thread)
        return NULL;
    const char *label = nb_libtorch.name(record);
    /* A collective in flight, which may end on any thread. NCCL's record ends at the launch, and adds
     * nothing. */
    if (nb_libtorch.is_async(record)) {
        nvtxbridge_style section = {NVTXBRIDGE_SECTION, nb_framework, 0};
        bool is_nccl = strncmp(label, "nccl:", strlen("nccl:")) == 0;
        return is_nccl ? NULL : context_for(nvtxbridge_start_span(label, section));
    }
    uint64_t span = 0;
    if (nb_tasks->start_block(label, (nvtxbridge_style){NVTXBRIDGE_REGION, nb_framework, 0}, &span))
        return context_for(span);
    push_text(thread, record, REGION, label);
    return NULL;
}

static void leave(thread_state *thread, const void *token, uintptr_t greenlet) {
    int depth = thread->depth;
    while (depth && (thread->frames[depth].token != token || thread->frames[depth].greenlet != greenlet))
        depth--;
    if (!depth)
        return;
    if (thread->waiting.name) { /* it did nothing, but it counts */
        nb_start_waiting_node(thread);
        leave(thread, token, greenlet);
        return;
    }
    bool was_node = thread->frames[depth].is_node;
    while (thread->depth >= depth)
        nb_pop_frame(thread);
    if (was_node)
        nb_end_evaluation(thread);
}

void nb_leave(const void *token) {
    leave(current_thread(), token, 0);
}

static void end(const nb_record *record, nb_context *context) {
    if (context) {
        nvtxbridge_end_span(context->span);
        return;
    }
    thread_state *thread = current_thread();
    if (thread->operations.copy.record == record)
        nb_end_operation(&thread->operations.copy);
    if (thread->operations.outer.record == record)
        nb_end_operation(&thread->operations.outer);
    leave(thread, record, 0);
}

/* A suspended greenlet's frames would be taken for the callers of what runs now. They hold no range. */
static void drop_other_greenlets(thread_state *thread, uintptr_t greenlet) {
    while (top_of(thread)->greenlet && top_of(thread)->greenlet != greenlet)
        nb_pop_frame(thread);
}

static void enter_in_greenlet(thread_state *thread, nb_module_call *call) {
    frame *opened = nb_push_unmarked(thread, call, call->name, 0);
    if (opened)
        opened->greenlet = call->greenlet;
    call->span = nb_tasks->start_span(call->name->text, call->name->style);
}

void nb_enter_module(nb_module_call *call) {
    thread_state *thread = marked_thread(NULL);
    if (!thread || !call->name)
        return;
    drop_other_greenlets(thread, call->greenlet);
    /* A checkpoint runs modules again that the backward pass is visiting. A second region would count twice.
     */
    const frame *visited = top_of(thread);
    while (visited > thread->frames && (visited->state != VISIT || visited->name != call->name))
        visited--;
    frame *opened = visited > thread->frames ? nb_push_frame(thread, call, REGION) : NULL;
    if (opened) {
        opened->scope = visited->scope;
        opened->greenlet = call->greenlet;
    } else if (call->greenlet) {
        enter_in_greenlet(thread, call);
    } else {
        nb_push_named(thread, call, call->name, 0);
    }
    if (is_the_marker_sought(call->name) && top_of(thread)->scope && top_of(thread)->scope->parent)
        is_marker_an_inner_module = true;
}

void nb_leave_module(const nb_module_call *call, bool has_hooks) {
    thread_state *thread = current_thread();
    leave(thread, call, call->greenlet);
    if (call->span)
        nvtxbridge_end_span(call->span);
    if (has_hooks)
        nb_remember_hooks(nb_libtorch.next_sequence_number() - 1, top_of(thread)->scope);
}

void nb_enter_compilation(const void *token, const char *label) {
    thread_state *thread = nb_is_marking() ? marked_thread(NULL) : NULL;
    if (thread)
        push_text(thread, token, COMPILATION, label);
}

/* Any callback at all slows PyTorch down by a tenth, so it has ours only while something listens. They are
 * removed at the next operator, not when listening stops: that may be at exit, after libtorch's destructors.
 */
static pthread_mutex_t observing = PTHREAD_MUTEX_INITIALIZER;

static void follow_listening(void) {
    static const nb_observer observer = {start_function, start_node, start_user, end};
    pthread_mutex_lock(&observing);
    wants_devices = nvtxbridge_syncs() && !nvtxbridge_is_waiting();
    wants_shapes = nb_knows_shapes() && nvtxbridge_shows(NVTXBRIDGE_WORK) && !nvtxbridge_is_waiting();
    nb_observe(nb_is_marking() ? &observer : NULL, wants_operators(), wants_devices || wants_shapes);
    pthread_mutex_unlock(&observing);
}

static void release_in_child(void) {
    observing = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
}

/* A module's region opens again in the backward pass. */
static bool is_in_visit(void) {
    return top_of(current_thread())->state == VISIT;
}

void nb_connect(bool connected) {
    if (!listening) {
        listening = nvtxbridge_listening();
        pthread_atfork(NULL, NULL, release_in_child);
        nvtxbridge_on_listening(follow_listening);
        nvtxbridge_set_repetition_test(is_in_visit);
    }
    is_connected = connected;
    follow_listening();
}
