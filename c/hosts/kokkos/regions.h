/* Finds regions whose popRegion is missing. */
#ifndef NB_KOKKOS_REGIONS_H
#define NB_KOKKOS_REGIONS_H
#include "core/stack.h"

/* What a Kokkos range keeps in its frame's `caller`. A region has a chain where a kernel has its id. */
enum { ID_ADDRESS = 0, PUSHED_BY = 0, STACK_POSITION = 1 };

/* Before a push. It closes the earlier regions of this place in the program, if they have piled up. */
void nb_check_region(nb_thread *thread, const nb_descriptor *descriptor, const nb_chain *chain,
                     uintptr_t position);
/* Before a pop closes the frame. */
void nb_remember_pop(nb_thread *thread, const nb_frame *frame, const nb_chain *chain);
/* At Kokkos' end. */
void nb_note_open_regions(nb_thread *thread);

#endif
