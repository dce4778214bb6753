/* Chains of native return addresses. Each is unwound once. After that it is known by the words that it left
 * on the stack, since a function's frame nearly always has the same size. */
#ifndef NB_CHAINS_H
#define NB_CHAINS_H
#include "base/clock.h"

typedef struct {
    uintptr_t offset; /* from the position on the stack at which the bridge was entered */
    uintptr_t word;
} nb_stack_slot;

/* Slots are compared four at a time, so the last one is repeated to fill the last step. */
enum { NB_SLOT_STEP = 4 };

/* Never freed. */
typedef struct {
    _Atomic uint32_t site;
    _Atomic uint32_t unloads; /* as counted when the site was found */
    bool may_be_unloaded;
    uint32_t count;
    uintptr_t reach;    /* the highest offset */
    uintptr_t stem_top; /* where it was cut, below a frame whose size varies; else 0 */
    nb_stack_slot slots[];
} nb_chain;

/* What one thread knows. All zero at first. */
typedef struct {
    uintptr_t floor, top; /* of its stack, as the C library tells them */
    uintptr_t low;        /* from here to the top, the stack is known to be mapped */
    uint64_t unloads_counted_at;
    uint32_t unloads;
} nb_stack_bounds;

/* The chain on the stack above `position`, of at most `depth` frames. NULL if it cannot be had safely. */
const nb_chain *nb_find_chain(nb_stack_bounds *stack, uintptr_t position, unsigned depth);

/* The word may lie in any frame, or between its variables. */
static inline __attribute__((no_sanitize("address", "thread"))) uintptr_t nb_stack_word(uintptr_t address) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr,clang-analyzer-core.NullDereference)
    return *(const uintptr_t *)address;
}

NB_INLINE bool nb_is_on_stack(const nb_chain *chain, const nb_stack_bounds *stack, uintptr_t position) {
    if (NB_UNLIKELY(position < stack->low || position + chain->reach >= stack->top))
        return false;
    uintptr_t difference = 0;
    for (const nb_stack_slot *slot = chain->slots; slot < chain->slots + chain->count; slot += NB_SLOT_STEP)
        for (int i = 0; i < NB_SLOT_STEP; i++)
            difference |= nb_stack_word(position + slot[i].offset) ^ slot[i].word;
    return difference == 0;
}

/* A library may be replaced by one with the same addresses. That takes the loader far longer than this many
 * ticks, so a count of unloads that is younger still holds. */
enum { NB_UNLOAD_TICKS = 20000 };

NB_INLINE bool nb_is_up_to_date(const nb_chain *chain, const nb_stack_bounds *stack) {
    return !chain->may_be_unloaded ||
           (nb_ticks() - stack->unloads_counted_at < NB_UNLOAD_TICKS &&
            atomic_load_explicit(&chain->unloads, memory_order_acquire) == stack->unloads);
}

#endif
