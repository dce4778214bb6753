/* The slow way to a native call site. All calls are made under the lock, so that no fork comes while the
 * list of modules is locked. */
#ifndef NB_UNWIND_H
#define NB_UNWIND_H
#include "core/chains.h"

enum { NB_MOST_SLOTS = 96 };

typedef struct {
    nb_stack_slot slots[NB_MOST_SLOTS]; /* where the return addresses are, lowest first */
    uint32_t slot_count;
    bool may_be_unloaded;
    bool is_focused;
    char text[NB_SITE_BYTES];
} nb_backtrace;

/* The frames between `position` and `top`, or the innermost `depth` of them. Valid until the next call. */
const nb_backtrace *nb_unwind(uintptr_t position, uintptr_t top, unsigned depth);
uint32_t nb_count_unloads(void);

#endif
