/* Decides which of PyTorch's records get a range.
 *
 * A backward node runs inside "visits": the regions of the modules that its forward ran in, opened again.
 * They stay open from one node to the next, so that a module is usually visited once in a backward pass. */
#include "torch.h"
#include <pthread.h>
#include <string.h>

enum { MOST_FRAMES = 255 };

typedef enum {
    REGION,     /* operators inside it are marked */
    VISIT,      /* the same */
    EVALUATION, /* the same, while its node has not started */
    VIEW,       /* becomes a KERNEL if an operator inside it does work */
    KERNEL,     /* operators inside it are not marked */
    COMPILATION /* nothing inside it is marked */
} frame_state;

typedef struct {
    const void *token; /* the record whose end closes the frame; NULL for a visit */
    const nb_name *name;
    const nb_scope *scope;
    uint64_t handle;
    uint32_t site;
    frame_state state;
    bool is_node;
} frame;

typedef struct {
    int depth;
    int backward_pass;     /* 1 + the id of the last one that this thread worked on */
    bool has_short_visits; /* they end with each node */
    uint64_t first_new_node;
    frame frames[1 + MOST_FRAMES]; /* frames[0] is outside all ranges */
} thread_state;

void (*_Atomic nb_after_operator)(void);
static _Thread_local thread_state this_thread;
static const int *listening;
static atomic_bool is_connected;
static atomic_bool has_synced;

/* The compiler would otherwise look the address up again after each call. */
static thread_state *current_thread(void) {
    thread_state *thread = &this_thread;
    __asm__("" : "+r"(thread)); // NOLINT(portability-no-assembler)
    return thread;
}

static frame *top_of(thread_state *thread) {
    return &thread->frames[thread->depth]; // NOLINT(clang-analyzer-security.ArrayBound): never negative
}

bool nb_is_marking(void) {
    return atomic_load_explicit(&is_connected, memory_order_relaxed) &&
           __atomic_load_n(listening, __ATOMIC_RELAXED);
}

bool nb_is_compiling(void) {
    return top_of(&this_thread)->state == COMPILATION;
}

/* Called before the innermost frame changes: the nodes made since the last call are that frame's. */
static void claim_new_nodes(thread_state *thread) {
    uint64_t end = nb_libtorch.next_sequence_number();
    if (end != thread->first_new_node && thread->depth)
        nb_remember_origin(thread->first_new_node, end,
                           (nb_origin){top_of(thread)->scope, top_of(thread)->site});
    thread->first_new_node = end;
}

static void wait_before(void *unused) {
    has_synced = true;
    nb_wait_for_device(NULL);
}

static void begin_range(frame *opened) {
    const nb_name *name = opened->name;
    /* Waiting for a collective, such as a send, could keep this rank from the call that its peer waits for.
     */
    nvtxbridge_wait wait = opened->state == KERNEL && name->role != NB_COLLECTIVE ? wait_before : NULL;
    opened->handle = name->label ? nvtxbridge_begin_at(name->label, opened->site, wait, NULL)
                                 : nvtxbridge_begin(name->text, name->style, wait, NULL);
}

static void start_work(frame *view) {
    view->state = KERNEL;
    begin_range(view);
}

/* NULL past the limit. */
static frame *push(thread_state *thread, const void *token, frame_state state) {
    static atomic_bool noted;
    if (thread->depth == MOST_FRAMES) {
        if (!atomic_exchange(&noted, true))
            nvtxbridge_note_loss("PyTorch's calls nested deeper than 255 were not marked", false);
        return NULL;
    }
    frame *parent = top_of(thread);
    claim_new_nodes(thread);
    if (parent->state == VIEW)
        start_work(parent);
    thread->depth++;
    parent[1] = (frame){.token = token, .scope = parent->scope, .site = parent->site, .state = state};
    return parent + 1;
}

static void pop(thread_state *thread) {
    const frame *closed = top_of(thread);
    claim_new_nodes(thread);
    if (closed->handle) {
        if (has_synced && closed->state == KERNEL && closed->name->role != NB_COLLECTIVE &&
            nvtxbridge_syncs())
            nb_wait_for_device(NULL);
        nvtxbridge_end(closed->handle);
        void (*after)(void) = nb_after_operator;
        if (after)
            after();
    }
    thread->depth--;
}

static frame *push_named(thread_state *thread, const void *token, const nb_name *name, uint32_t site) {
    nb_role role = name->role;
    frame_state state = role == NB_VIEW                                ? VIEW
                        : role == NB_OPERATOR || role == NB_COLLECTIVE ? KERNEL
                                                                       : REGION;
    frame *opened = push(thread, token, state);
    if (!opened)
        return NULL;
    opened->name = name;
    site = site ? site : nvtxbridge_current_site();
    if (site) /* PyTorch's own threads have no Python frames, and keep the site of the node around */
        opened->site = site;
    if (role == NB_SCOPE)
        opened->scope = nb_inner_scope(opened->scope, name, opened->site);
    if (role != NB_VIEW && role != NB_IGNORED)
        begin_range(opened);
    return opened;
}

static void end_visits(void) {
    thread_state *thread = current_thread();
    while (top_of(thread)->state == VISIT)
        pop(thread);
}

static void begin_visits(thread_state *thread, const nb_scope *scope, const nb_scope *open) {
    if (nb_scope_contains(scope, open))
        return;
    begin_visits(thread, scope->parent, open);
    frame *visit = push(thread, NULL, VISIT);
    if (visit) {
        visit->name = scope->name;
        visit->scope = scope;
        visit->site = scope->site;
        begin_range(visit);
    }
}

static void visit(thread_state *thread, const nb_scope *scope) {
    while (top_of(thread)->state == VISIT && !nb_scope_contains(top_of(thread)->scope, scope))
        pop(thread);
    begin_visits(thread, scope, top_of(thread)->scope);
}

/* Only the thread that finishes a backward pass is told so. With one thread per device, another may still
 * have visits open. From then on, that thread ends them with each node. */
static void end_late_visits(thread_state *thread) {
    static atomic_bool noted;
    end_visits();
    thread->has_short_visits = true;
    if (!atomic_exchange(&noted, true))
        nvtxbridge_note_loss("the host time of some PyTorch modules is too long, because their regions ended "
                             "late after the first backward pass that spanned several devices",
                             false);
}

/* The thread's state, or NULL if what starts now is not marked. */
static thread_state *marked_thread(void) {
    thread_state *thread = current_thread();
    frame_state state = top_of(thread)->state;
    if (state == VISIT && thread->backward_pass != 1 + nb_libtorch.backward_pass_id())
        end_late_visits(thread);
    return state == COMPILATION ? NULL : thread;
}

static void start_evaluation(thread_state *thread, const nb_record *record) {
    int pass = 1 + nb_libtorch.backward_pass_id();
    if (pass && pass != thread->backward_pass) {
        thread->backward_pass = pass;
        nb_call_after_backward_pass(end_visits);
    }
    frame *opened = push(thread, record, EVALUATION);
    if (opened)
        opened->is_node = true;
}

static void end_evaluation(thread_state *thread) {
    /* The node may have run a backward pass of its own, as a checkpoint does. */
    thread->backward_pass = 1 + nb_libtorch.backward_pass_id();
    if (thread->has_short_visits || nb_libtorch.uncaught_exceptions())
        end_visits();
}

static void follow_listening(void);

static void start_function(const nb_record *record) {
    if (!nb_is_marking()) {
        follow_listening();
        return;
    }
    thread_state *thread = marked_thread();
    if (!thread)
        return;
    frame *top = top_of(thread);
    const char *key = nb_libtorch.name(record);
    if (top->state == KERNEL && strncmp(key, "aten", 4) == 0) /* most records */
        return;
    const nb_name *name = nb_name_of(NB_FUNCTIONS, key, record);
    bool is_operator = name->role == NB_OPERATOR || name->role == NB_VIEW;
    if (name->role == NB_EVALUATION)
        start_evaluation(thread, record);
    else if (top->state == VIEW && name->role == NB_OPERATOR)
        start_work(top);
    else if (name->role != NB_IGNORED && !(is_operator && (top->state == VIEW || top->state == KERNEL)))
        push_named(thread, record, name, 0);
}

/* The node's range lasts until the end of its evaluation, which also sums broadcast and shared gradients. */
static void start_node(const nb_record *record) {
    thread_state *thread = nb_is_marking() ? marked_thread() : NULL;
    if (!thread || top_of(thread)->state == KERNEL)
        return;
    const void *token = record;
    nb_origin origin = {NULL, 0};
    bool is_evaluated = top_of(thread)->state == EVALUATION;
    if (is_evaluated) {
        token = top_of(thread)->token;
        pop(thread);
        /* AccumulateGrad has no number. It runs right after the node that made its gradient. */
        if (nb_sequence_number(record) >= 0) {
            origin = nb_origin_of(record);
            visit(thread, origin.scope);
        }
    }
    frame *opened =
        push_named(thread, token, nb_name_of(NB_NODES, nb_libtorch.name(record), NULL), origin.site);
    if (opened)
        opened->is_node = is_evaluated;
}

/* For a label that is the program's own text, of which there may be any number. */
static void push_text(thread_state *thread, const void *token, frame_state state, const char *label) {
    frame *opened = push(thread, token, state);
    nvtxbridge_style style = {state == COMPILATION ? NVTXBRIDGE_COMPILE : NVTXBRIDGE_REGION, nb_framework, 0};
    if (opened)
        opened->handle = nvtxbridge_begin(label, style, NULL, NULL);
}

static nb_context *start_user(const nb_record *record) {
    thread_state *thread = nb_is_marking() ? marked_thread() : NULL;
    if (!thread)
        return NULL;
    const char *label = nb_libtorch.name(record);
    if (!nb_libtorch.is_async(record)) {
        push_text(thread, record, REGION, label);
        return NULL;
    }
    /* A collective in flight, which may end on any thread. NCCL's record ends at the launch, and adds
     * nothing. */
    nb_context *context = strncmp(label, "nccl:", strlen("nccl:")) != 0 ? nb_new_context() : NULL;
    if (context)
        context->span = nvtxbridge_start_span(label, (nvtxbridge_style){NVTXBRIDGE_SECTION, nb_framework, 0});
    return context;
}

void nb_leave(const void *token) {
    thread_state *thread = current_thread();
    int depth = thread->depth;
    while (depth && thread->frames[depth].token != token)
        depth--;
    if (!depth)
        return;
    bool was_node = thread->frames[depth].is_node;
    while (thread->depth >= depth)
        pop(thread);
    if (was_node)
        end_evaluation(thread);
}

static void end(const nb_record *record, nb_context *context) {
    if (context)
        nvtxbridge_end_span(context->span);
    else
        nb_leave(record);
}

void nb_enter_scope(const void *token, const nb_name *name) {
    thread_state *thread = marked_thread();
    if (!thread)
        return;
    /* A checkpoint runs modules again that the backward pass is visiting. A second region would count twice.
     */
    const frame *visited = top_of(thread);
    while (visited > thread->frames && (visited->state != VISIT || visited->name != name))
        visited--;
    frame *opened = visited > thread->frames ? push(thread, token, REGION) : NULL;
    if (opened)
        opened->scope = visited->scope;
    else
        push_named(thread, token, name, 0);
}

void nb_enter_compilation(const void *token, const char *label) {
    thread_state *thread = nb_is_marking() ? marked_thread() : NULL;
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
    nb_observe(nb_is_marking() ? &observer : NULL);
    pthread_mutex_unlock(&observing);
}

static void release_in_child(void) {
    observing = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
}

void nb_connect(bool connected) {
    if (!listening) {
        listening = nvtxbridge_listening();
        pthread_atfork(NULL, NULL, release_in_child);
        nvtxbridge_on_listening(follow_listening);
    }
    is_connected = connected;
    follow_listening();
}
