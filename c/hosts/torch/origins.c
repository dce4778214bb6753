/* PyTorch numbers the backward nodes that a thread makes, and tells the thread and the number when a node
 * runs. That is the key to the scope and the call site of its forward. */
#include "torch.h"
#include <stdlib.h>

enum { BUCKETS = 4096, MOST_SCOPES = 1 << 18, REMEMBERED_NODES = 1 << 18, SEQUENCE_BITS = 40 };

static _Atomic(const nb_scope *) buckets[BUCKETS];
static atomic_int scope_count;

/* A ring that all threads share, since a node can outlive its thread. Untouched slots take no memory. */
typedef struct {
    _Atomic uint64_t key;
    _Atomic(const nb_scope *) scope;
    _Atomic(const nb_scope *) hooked;
    _Atomic uint32_t site;
    _Atomic uint32_t checkpoint;
} origin;

static origin origins[REMEMBERED_NODES];

static void note_lost_origins(void) {
    static atomic_bool noted;
    if (!atomic_exchange(&noted, true))
        nvtxbridge_note_loss("some of PyTorch's backward nodes are not under their module, because the "
                             "autograd graph was too large",
                             false);
}

const nb_scope *nb_inner_scope(const nb_scope *parent, const nb_name *name, uint32_t site) {
    _Atomic(const nb_scope *) *bucket = &buckets[((uintptr_t)parent * 31 + (uintptr_t)name) / 16 % BUCKETS];
    for (const nb_scope *scope = atomic_load(bucket); scope; scope = scope->next)
        if (scope->parent == parent && scope->name == name && scope->site == site)
            return scope;
    nb_scope *scope = scope_count < MOST_SCOPES ? malloc(sizeof *scope) : NULL;
    if (!scope) {
        note_lost_origins();
        return parent;
    }
    scope_count++;
    *scope = (nb_scope){parent, name, site, atomic_load(bucket)};
    while (!atomic_compare_exchange_weak(bucket, &scope->next, scope)) {
    }
    return scope;
}

bool nb_scope_contains(const nb_scope *outer, const nb_scope *inner) {
    while (inner && inner != outer)
        inner = inner->parent;
    return inner == outer;
}

static uint64_t key_of(uint64_t thread_id, uint64_t sequence_number) {
    return (thread_id << SEQUENCE_BITS) + sequence_number;
}

/* Threads start far apart, by the golden ratio. */
static origin *slot_of(uint64_t thread_id, uint64_t sequence_number) {
    return &origins[(thread_id * 162013 + sequence_number) % REMEMBERED_NODES];
}

void nb_remember_origin(uint64_t first, uint64_t end, nb_origin made_in) {
    uint64_t thread_id = nb_libtorch.thread_id();
    for (uint64_t number = end - first > REMEMBERED_NODES ? end - REMEMBERED_NODES : first; number < end;
         number++) {
        origin *slot = slot_of(thread_id, number);
        atomic_store_explicit(&slot->key, key_of(thread_id, number), memory_order_relaxed);
        atomic_store_explicit(&slot->site, made_in.site, memory_order_release);
        atomic_store_explicit(&slot->scope, made_in.scope, memory_order_release);
        atomic_store_explicit(&slot->hooked, made_in.hooked, memory_order_release);
        atomic_store_explicit(&slot->checkpoint, made_in.checkpoint, memory_order_release);
    }
}

void nb_remember_hooks(uint64_t number, const nb_scope *caller) {
    uint64_t thread_id = nb_libtorch.thread_id();
    origin *slot = slot_of(thread_id, number);
    const nb_scope *module = slot->key == key_of(thread_id, number) ? slot->scope : NULL;
    while (module && module->parent != caller)
        module = module->parent;
    if (module)
        slot->hooked = module;
}

nb_origin nb_origin_of(nb_node_id node) {
    uint64_t thread_id = node.thread_id;
    uint64_t number = (uint64_t)node.sequence_number;
    origin *slot = slot_of(thread_id, number);
    /* In this order, a slot that another thread is taking over shows that thread's key. */
    nb_origin made_in = {atomic_load_explicit(&slot->scope, memory_order_acquire),
                         atomic_load_explicit(&slot->hooked, memory_order_acquire),
                         atomic_load_explicit(&slot->site, memory_order_acquire),
                         atomic_load_explicit(&slot->checkpoint, memory_order_acquire)};
    uint64_t key = atomic_load_explicit(&slot->key, memory_order_relaxed);
    if (key == key_of(thread_id, number))
        return made_in;
    /* An empty slot, or one with an older node of the same thread, means that nothing listened to the
     * forward. */
    if (key > key_of(thread_id, number) || (key && key >> SEQUENCE_BITS != thread_id))
        note_lost_origins();
    return (nb_origin){0};
}
