#include "libtorch.h"
#include "inputs.h"
#include <dlfcn.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

enum { FUNCTION_SCOPE = 0, BACKWARD_SCOPE = 1, USER_SCOPE = 7, SCOPES_USED = 3, NEEDS_INPUTS = 10 };

/* at::RecordFunctionCallback, passed by value. After the scopes come flags, such as NEEDS_INPUTS. The array
 * is longer than scopes and flags need, so that a libtorch that has more of them reads zeros. */
typedef struct {
    void (*start)(void);
    void (*end)(const nb_record *record, nb_context *context);
    double sampling_probability;
    bool scopes[104];
} callback;

/* libstdc++'s std::function. The mangled name of the function that takes it says which library's it is. */
typedef struct std_function {
    void (*target[2])(void);
    bool (*manage)(struct std_function *to, const struct std_function *from, int operation);
    void (*invoke)(const struct std_function *self);
} std_function;

/* A std::shared_ptr or a c10::intrusive_ptr. Its size makes C return it through memory, as C++ does. */
typedef struct {
    int64_t *node;
    void *rest[2];
} node_pointer;

nb_libtorch_calls nb_libtorch;
static node_pointer (*current_node)(void);
static uint64_t (*add_global_callback)(callback added);
static uint64_t (*add_thread_callback)(callback added);
static void (*remove_callback)(uint64_t handle);
static void *(*default_engine)(void);
static void (*queue_callback)(void *engine, std_function *function);

const char *nb_find_libtorch(const char *path) {
    static const struct {
        void *pointer;
        const char *symbol;
    } wanted[] = {
        {&add_global_callback, "_ZN2at17addGlobalCallbackENS_22RecordFunctionCallbackE"},
        {&add_thread_callback, "_ZN2at22addThreadLocalCallbackENS_22RecordFunctionCallbackE"},
        {&remove_callback, "_ZN2at14removeCallbackEm"},
        {&default_engine, "_ZN5torch8autograd6Engine18get_default_engineEv"},
        {&queue_callback, "_ZN5torch8autograd6Engine14queue_callbackESt8functionIFvvEE"},
        {&current_node, "_ZN5torch8autograd16get_current_nodeEv"},
        {&nb_libtorch.name, "_ZNK2at14RecordFunction4nameEv"},
        {&nb_libtorch.is_async, "_ZNK2at14RecordFunction7isAsyncEv"},
        {&nb_libtorch.thread_id, "_ZN2at14RecordFunction15currentThreadIdEv"},
        {&nb_libtorch.next_sequence_number, "_ZN2at15sequence_number4peekEv"},
        {&nb_libtorch.backward_pass_id, "_ZN5torch8autograd25get_current_graph_task_idEv"},
        {&nb_libtorch.uncaught_exceptions, "_ZSt19uncaught_exceptionsv"},
        {&nb_libtorch.device_type, "aoti_torch_get_device_type"},
        {&nb_libtorch.device_index, "aoti_torch_get_device_index"},
        {&nb_libtorch.undefined_tensor, "_ZN3c1019UndefinedTensorImpl10_singletonE"},
    };
    void *library = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
    for (size_t i = 0; i < sizeof wanted / sizeof wanted[0]; i++) {
        void *address = library ? dlsym(library, wanted[i].symbol) : NULL;
        if (!address)
            return wanted[i].symbol;
        memcpy(wanted[i].pointer, &address, sizeof address);
    }
    return NULL;
}

/* A start callback returns a std::unique_ptr, so its caller passes the address of the result. Most ABIs make
 * that the first argument. On aarch64 it is in x8, which C cannot name. */
#ifdef __aarch64__
#define ENTRY(name)                                                                                          \
    __attribute__((visibility("hidden"))) void name##_entry(void);                                           \
    __asm__(".pushsection .text\n.p2align 2\n" #name "_entry:\n"                                             \
            "hint #34\nmov x1, x0\nmov x0, x8\nb " #name "\n.popsection")
#define ENTRY_OF(name) name##_entry
#else
#define ENTRY(name) _Static_assert(true, "")
#define ENTRY_OF(name) (void (*)(void))(name)
#endif

#define START_CALLBACK(name, expression)                                                                     \
    __attribute__((used)) static nb_context **name(nb_context **result, const nb_record *record) {           \
        *result = (expression);                                                                              \
        return result;                                                                                       \
    }                                                                                                        \
    ENTRY(name)

static _Atomic(const nb_observer *) current;
START_CALLBACK(start_function, (atomic_load(&current)->start_function(record), NULL));
START_CALLBACK(start_node, (atomic_load(&current)->start_node(record), NULL));
START_CALLBACK(start_user, atomic_load(&current)->start_user(record));

static void remove_all(uint64_t *handles, int count) {
    for (int i = 0; i < count; i++) {
        if (handles[i])
            remove_callback(handles[i]);
        handles[i] = 0;
    }
}

void nb_observe(const nb_observer *observer, bool with_operators, bool with_inputs) {
    static uint64_t handles[2];
    static uint64_t of_blocks;
    static bool had_inputs;
    with_inputs &= nb_knows_inputs();
    if (!observer || !with_operators || with_inputs != had_inputs)
        remove_all(handles, 2);
    had_inputs = with_inputs;
    if (!observer) {
        remove_all(&of_blocks, 1);
        return;
    }
    atomic_store(&current, observer);
    if (with_operators && !handles[0]) {
        handles[0] = add_global_callback((callback){ENTRY_OF(start_function),
                                                    observer->end,
                                                    1,
                                                    {[FUNCTION_SCOPE] = 1, [NEEDS_INPUTS] = with_inputs}});
        handles[1] =
            add_global_callback((callback){ENTRY_OF(start_node), observer->end, 1, {[BACKWARD_SCOPE] = 1}});
    }
    if (!of_blocks)
        of_blocks =
            add_global_callback((callback){ENTRY_OF(start_user), observer->end, 1, {[USER_SCOPE] = 1}});
}

/* A record's accessors for these two numbers are inline, so the probe finds their places. In 8-byte words:
 * the inputs (2), the keyword inputs (7) and the outputs (3) lie between them. */
enum { WORDS_SEARCHED = 32, FORWARD_THREAD_DISTANCE = 13 };
static int sequence_word;

/* A node begins with its table of virtual functions, and with the counts of an intrusive_ptr or the two words
 * of a weak_ptr to itself. Its sequence number follows, and three words later its thread. */
enum { INTRUSIVE_NODE = 2, SHARED_NODE = 3, NODE_THREAD_DISTANCE = 3 };
static int node_layout; /* the place of the sequence number, or 0 if it is unknown */

static struct probe {
    int64_t sequence_number;
    uint64_t handles[SCOPES_USED];
    int sequence_word;
    bool saw_function, saw_forward_thread, saw_user;
    int64_t function_words[WORDS_SEARCHED + FORWARD_THREAD_DISTANCE];
    int64_t function_sequence_number;
} probe;

static int64_t word_of(const nb_record *record, int index) {
    int64_t word = 0;
    memcpy(&word, (const char *)record + sizeof word * (size_t)index, sizeof word);
    return word;
}

static nb_inputs inputs_at(const nb_record *record, int place) {
    nb_inputs inputs;
    memcpy(&inputs, (const int64_t *)record + place + 1, sizeof inputs);
    return inputs;
}

/* Each place must hold the right value in two records: the operator's and the node's. */
static bool has_found_numbers(void) {
    const int64_t *words = probe.function_words + probe.sequence_word;
    return probe.sequence_word && words[0] == probe.function_sequence_number && probe.saw_forward_thread &&
           words[FORWARD_THREAD_DISTANCE] == 0;
}

static void see_function(const nb_record *record) {
    if (probe.saw_user && has_found_numbers())
        nb_probe_inputs(nb_libtorch.name(record), inputs_at(record, probe.sequence_word));
    if (probe.saw_function || strncmp(nb_libtorch.name(record), "aten::", strlen("aten::")) != 0)
        return;
    probe.saw_function = true;
    probe.function_sequence_number = (int64_t)nb_libtorch.next_sequence_number();
    /* An operator's record is on the stack, so it is safe to read a little past its end. */
    memcpy(probe.function_words, record, sizeof probe.function_words);
}

static void see_node(const nb_record *record) {
    for (int i = 0; i < WORDS_SEARCHED && !probe.sequence_word; i++) {
        if (word_of(record, i) == probe.sequence_number) {
            probe.sequence_word = i;
            probe.saw_forward_thread =
                word_of(record, i + FORWARD_THREAD_DISTANCE) == (int64_t)nb_libtorch.thread_id();
        }
    }
}

START_CALLBACK(probe_function, (see_function(record), NULL));
START_CALLBACK(probe_node, (see_node(record), NULL));
START_CALLBACK(probe_user, (probe.saw_user = true, NULL));

void nb_start_probe(int64_t sequence_number) {
    probe = (struct probe){.sequence_number = sequence_number};
    probe.handles[0] = add_thread_callback(
        (callback){ENTRY_OF(probe_function), NULL, 1, {[FUNCTION_SCOPE] = 1, [NEEDS_INPUTS] = 1}});
    probe.handles[1] = add_thread_callback((callback){ENTRY_OF(probe_node), NULL, 1, {[BACKWARD_SCOPE] = 1}});
    probe.handles[2] = add_thread_callback((callback){ENTRY_OF(probe_user), NULL, 1, {[USER_SCOPE] = 1}});
}

static int layout_of(const int64_t *node) {
    int place = node[1] == (intptr_t)node ? SHARED_NODE : INTRUSIVE_NODE;
    bool holds = node[place] == probe.sequence_number &&
                 node[place + NODE_THREAD_DISTANCE] == (int64_t)nb_libtorch.thread_id();
    return holds ? place : 0;
}

const char *nb_finish_probe(const void *node) {
    remove_all(probe.handles, SCOPES_USED);
    if (!probe.saw_function || !probe.saw_user)
        return "its callbacks did not run";
    if (!has_found_numbers())
        return "at::RecordFunction has another layout";
    sequence_word = probe.sequence_word;
    node_layout = node ? layout_of(node) : 0;
    return NULL;
}

nb_node_id nb_node_of(const nb_record *record) {
    return (nb_node_id){word_of(record, sequence_word),
                        (uint64_t)word_of(record, sequence_word + FORWARD_THREAD_DISTANCE)};
}

nb_node_id nb_current_node(void) {
    node_pointer held = node_layout ? current_node() : (node_pointer){0};
    if (!held.node)
        return (nb_node_id){-1, 0};
    /* The engine holds the node too, so giving the reference back only lowers a count. */
    void **counted = node_layout == SHARED_NODE ? (void **)held.rest[0] : (void **)held.node;
    __atomic_sub_fetch((uint32_t *)(counted + 1), 1, __ATOMIC_ACQ_REL);
    return (nb_node_id){held.node[node_layout], (uint64_t)held.node[node_layout + NODE_THREAD_DISTANCE]};
}

nb_inputs nb_inputs_of(const nb_record *record) {
    return inputs_at(record, sequence_word);
}

uint64_t nb_devices_of(const nb_record *record) {
    return nb_knows_inputs() ? nb_devices_among(nb_inputs_of(record)) : 0;
}

static void destroy_context(void *context) {
}

nb_context *nb_new_context(void) {
    /* The class has only a virtual destructor, which takes two slots: without and with freeing. */
    static void (*const vtable[])(void *) = {destroy_context, free};
    nb_context *context = malloc(sizeof *context);
    if (context)
        *context = (nb_context){(const void *)vtable, 0};
    return context;
}

static bool manage_function(std_function *to, const std_function *from, int operation) {
    enum { CLONE = 2 };
    if (operation == CLONE)
        to->target[0] = from->target[0];
    return false;
}

static void invoke_function(const std_function *self) {
    self->target[0]();
}

void nb_call_after_backward_pass(void (*function)(void)) {
    queue_callback(default_engine(), &(std_function){{function}, manage_function, invoke_function});
}
