/* Who held a memory space's bytes at its peak, at a constant cost for each allocation. */
#ifndef NB_LEDGER_H
#define NB_LEDGER_H
#include "sinks/recording/format.h"

/* The owner has not changed since the space's last peak, unless it has noted that peak's number. */
static inline uint64_t nb_held_at_peak(const nb_account *space, const nb_account *owner) {
    return owner->peak_number == space->peak_number ? owner->at_peak : owner->held;
}

static inline void nb_book(nb_account *space, nb_account *owner, int64_t bytes) {
    owner->at_peak = nb_held_at_peak(space, owner);
    owner->peak_number = space->peak_number;
    if (bytes < 0) {
        /* A ledger may begin between an allocation and its free. */
        uint64_t freed = (uint64_t)-bytes < owner->held ? (uint64_t)-bytes : owner->held;
        owner->held -= freed;
        space->held -= freed;
        owner->frees++;
        return;
    }
    owner->again += owner->frees > owner->again;
    owner->times++;
    owner->held += (uint64_t)bytes;
    space->held += (uint64_t)bytes;
    if (space->held > space->at_peak) {
        space->at_peak = space->held;
        space->peak_number++;
    }
}

#endif
