/* One module's table of device regions in one CUDA context, as it was last read. */
#ifndef NB_DEVICE_TABLE_H
#define NB_DEVICE_TABLE_H
#include "core/device/regions.h"

typedef struct nb_gpu_table nb_gpu_table;

/* Whether any table so far had a region. */
NB_EXTERN atomic_bool nb_has_read_gpu_regions;

/* NULL without memory. */
nb_gpu_table *nb_new_gpu_table(void);
void nb_free_gpu_table(nb_gpu_table *table);
/* Gives the sinks what is new at that address. Calls must not overlap, and none is under the bridge's lock.
 */
bool nb_read_gpu_table(nb_gpu_table *table, uintptr_t address, nb_kernel *kernel);

#endif
