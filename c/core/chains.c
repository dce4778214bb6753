/* The known chains, in a crit-bit tree whose keys are words on the stack. Readers take no lock. */
#include "core/chains.h"
#include "core/sites.h"
#include "core/unwind.h"
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

typedef struct branch {
    nb_chain *chain; /* only in a leaf */
    uintptr_t offset;
    unsigned order; /* 64 * the slot's index + the bit; it grows towards the leaves */
    _Atomic(struct branch *) children[2];
} branch;

static _Atomic(branch *) root;
static atomic_uint chain_count;

/* A frame with a variable-length array makes a new chain for each of its sizes, all with one site. */
enum { MOST_VARIANTS = 64 };
static struct {
    const nb_chain *first;
    uint32_t count;
} variants[1 + NB_SITES];

static NB_COLD void ask_for_bounds(nb_stack_bounds *stack) {
    pthread_attr_t attributes;
    void *floor = NULL;
    size_t size = 0;
    nb_lock();
    if (pthread_getattr_np(pthread_self(), &attributes) == 0) {
        pthread_attr_getstack(&attributes, &floor, &size);
        pthread_attr_destroy(&attributes);
    }
    nb_unlock();
    stack->floor = (uintptr_t)floor;
    stack->low = stack->top = size ? stack->floor + size : 1;
}

/* The main thread's bounds include its room to grow, where a fiber's stack may be, with a hole above it. */
static NB_COLD bool is_own_stack(nb_stack_bounds *stack, uintptr_t position) {
    static atomic_bool noted;
    if (!stack->top)
        ask_for_bounds(stack);
    if (position >= stack->floor && position < stack->top) {
        uintptr_t page = position & -(uintptr_t)sysconf(_SC_PAGESIZE);
        nb_lock();
        bool is_mapped =
            msync((void *)page, stack->top - page, MS_ASYNC) == 0; // NOLINT(performance-no-int-to-ptr)
        nb_unlock();
        if (is_mapped) {
            stack->low = page > stack->floor ? page : stack->floor;
            return true;
        }
    }
    if (!NB_PEEK(noted) && !atomic_exchange(&noted, true))
        nb_note_on_sites("ranges that began on a fiber's or a signal handler's stack have no C++ call site.");
    return false;
}

static uintptr_t word_at(const nb_stack_bounds *stack, uintptr_t position, uintptr_t offset) {
    return position + offset < stack->top ? nb_stack_word(position + offset) : 0;
}

static _Atomic(branch *) *child_of(branch *fork, const nb_stack_bounds *stack, uintptr_t position) {
    return &fork->children[word_at(stack, position, fork->offset) >> fork->order % 64 & 1U];
}

static nb_chain *nearest_chain(const nb_stack_bounds *stack, uintptr_t position) {
    branch *at = atomic_load_explicit(&root, memory_order_acquire);
    while (at && !at->chain)
        at = atomic_load_explicit(child_of(at, stack, position), memory_order_acquire);
    return at ? at->chain : NULL;
}

/* `nearest` is NULL, or differs from the stack. */
static bool insert(nb_chain *chain, const nb_chain *nearest, const nb_stack_bounds *stack,
                   uintptr_t position) {
    branch *leaf = calloc(2, sizeof *leaf);
    if (!leaf)
        return false;
    leaf->chain = chain;
    if (!nearest) {
        atomic_store_explicit(&root, leaf, memory_order_release);
        return true;
    }
    branch *fork = leaf + 1;
    uintptr_t difference = 0;
    for (unsigned i = 0; !difference && i < nearest->count; i++) {
        fork->offset = nearest->slots[i].offset;
        difference = word_at(stack, position, fork->offset) ^ nearest->slots[i].word;
        fork->order = 64 * i + (difference ? (unsigned)__builtin_ctzll(difference) : 0);
    }
    _Atomic(branch *) *link = &root;
    while (!NB_PEEK(*link)->chain && NB_PEEK(*link)->order < fork->order)
        link = child_of(NB_PEEK(*link), stack, position);
    fork->children[0] = fork->children[1] = NB_PEEK(*link);
    *child_of(fork, stack, position) = leaf;
    atomic_store_explicit(link, fork, memory_order_release);
    return true;
}

static nb_chain *new_chain(const nb_backtrace *trace, const nb_stack_bounds *stack) {
    uint32_t count = (trace->slot_count + NB_SLOT_STEP - 1) / NB_SLOT_STEP * NB_SLOT_STEP;
    nb_chain *chain = count ? calloc(1, sizeof *chain + count * sizeof(nb_stack_slot)) : NULL;
    if (!chain)
        return NULL;
    for (uint32_t i = 0; i < count; i++)
        chain->slots[i] = trace->slots[i < trace->slot_count ? i : trace->slot_count - 1];
    chain->count = count;
    chain->reach = chain->slots[chain->count - 1].offset;
    chain->may_be_unloaded = trace->may_be_unloaded;
    chain->site = nb_intern_site(trace->text, trace->is_focused);
    chain->unloads = stack->unloads;
    return chain;
}

/* Once a site has too many variants: the offset at which this one parts from the first. Otherwise 0. */
static uintptr_t count_variant(const nb_chain *chain) {
    uint32_t site = chain->site;
    if (!variants[site].first)
        variants[site].first = chain;
    const nb_chain *first = variants[site].first;
    if (!site || ++variants[site].count <= MOST_VARIANTS)
        return 0;
    for (uint32_t i = 1; i < chain->count && i < first->count; i++)
        if (chain->slots[i].offset != first->slots[i].offset)
            return chain->slots[i].offset;
    return 0;
}

/* The chain that ends below `top` takes the place of all that begin like it. */
static nb_chain *add_stem(const nb_stack_bounds *stack, uintptr_t position, uintptr_t top, unsigned depth) {
    const nb_backtrace *trace = nb_unwind(position, top, depth);
    nb_chain *stem = new_chain(trace, stack);
    branch *leaf = stem ? calloc(1, sizeof *leaf) : NULL;
    if (!leaf) {
        free(stem);
        return NULL;
    }
    stem->stem_top = top - position;
    leaf->chain = stem;
    _Atomic(branch *) *link = &root;
    while (!NB_PEEK(*link)->chain && NB_PEEK(*link)->order < 64 * trace->slot_count)
        link = child_of(NB_PEEK(*link), stack, position);
    leaf->children[0] = NB_PEEK(*link); /* unused, but readers may still be in there */
    atomic_store_explicit(link, leaf, memory_order_release);
    return stem;
}

static nb_chain *add_chain(const nb_chain *nearest, const nb_stack_bounds *stack, uintptr_t position,
                           unsigned depth) {
    nb_chain *chain = new_chain(nb_unwind(position, stack->top, depth), stack);
    if (!chain || !insert(chain, nearest, stack, position)) {
        free(chain);
        return NULL;
    }
    if (++chain_count == NB_SITES)
        nb_note_site_limit();
    uintptr_t varying = count_variant(chain);
    nb_chain *stem = varying ? add_stem(stack, position, position + varying, depth) : NULL;
    return stem ? stem : chain;
}

static NB_COLD const nb_chain *learn(nb_stack_bounds *stack, uintptr_t position, unsigned depth) {
    nb_lock();
    stack->unloads_counted_at = nb_ticks();
    stack->unloads = nb_count_unloads();
    nb_chain *chain = nearest_chain(stack, position);
    if (!chain || !nb_is_on_stack(chain, stack, position)) {
        chain = chain_count < NB_SITES ? add_chain(chain, stack, position, depth) : NULL;
    } else if (chain->unloads != stack->unloads) {
        const nb_backtrace *trace =
            nb_unwind(position, chain->stem_top ? position + chain->stem_top : stack->top, depth);
        chain->site = nb_intern_site(trace->text, trace->is_focused);
        chain->unloads = stack->unloads;
    }
    nb_unlock();
    return chain;
}

const nb_chain *nb_find_chain(nb_stack_bounds *stack, uintptr_t position, unsigned depth) {
    if (NB_UNLIKELY(position < stack->low || position >= stack->top) && !is_own_stack(stack, position))
        return NULL;
    const nb_chain *chain = nearest_chain(stack, position);
    if (NB_LIKELY(chain && nb_is_on_stack(chain, stack, position)))
        return NB_LIKELY(nb_is_up_to_date(chain, stack)) ? chain : learn(stack, position, depth);
    return NB_PEEK(chain_count) < NB_SITES ? learn(stack, position, depth) : NULL;
}
