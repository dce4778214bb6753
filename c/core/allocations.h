/* Which label each live allocation belongs to. A free is matched by its address, since hosts may give it
 * another label, or none. */
#ifndef NB_ALLOCATIONS_H
#define NB_ALLOCATIONS_H
#include "base/text.h"

void nb_track_allocation(nb_text space, const char *label, const void *address, uint64_t bytes);
void nb_track_free(const void *address);
/* The host has freed all that it ever will. */
void nb_close_spaces(void);

#endif
