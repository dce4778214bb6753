/* Which label each live allocation belongs to. A free is matched by its address, since hosts may give it
 * another label, or none. */
#ifndef NB_ALLOCATIONS_H
#define NB_ALLOCATIONS_H
#include "base/text.h"

void nb_track_allocation(nb_text space, const char *label, const void *address, uint64_t bytes);
/* False if the address held nothing. */
bool nb_track_free(const void *address);
/* Under the lock: an address was allocated twice, with no free in between. */
bool nb_has_missed_a_free(void);
/* The host has freed all that it ever will. */
void nb_close_spaces(void);

#endif
