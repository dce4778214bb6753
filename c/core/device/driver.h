/* The CUDA driver's part in reading device regions. */
#ifndef NB_DEVICE_DRIVER_H
#define NB_DEVICE_DRIVER_H
#include "base/base.h"

/* False unless the program has loaded the driver. Call it, under no lock, before any of the others. */
bool nb_find_driver(void);

/* A number for the thread's context that a later one does not get again; 0 if the thread has none. */
uint64_t nb_context_id(void);
/* The device's highest clock rate, or 0. */
uint32_t nb_context_kilohertz(void);
/* Calls work() in each context that the program has open. Gives their number, or
 * -1 if the program never started CUDA. */
int nb_in_each_context(void (*work)(void));

/* In CUDA's strict mode, a copy made by any thread ends a capture. Gives the thread's earlier mode. */
int nb_relax_capture_mode(void);
void nb_restore_capture_mode(int mode);
/* True while a blocking stream captures a graph, which a wait would end. The waits below then do nothing. */
bool nb_would_end_capture(void);
void nb_wait_for_blocking_streams(void);
/* The same for two seconds at most, since a kernel may never end. False if some are still busy. */
bool nb_wait_briefly(void);

/* Copies run on a non-blocking stream, which cannot disturb a capture that another thread begins meanwhile.
 * One thread at a time may use these. */
bool nb_open_own_stream(void);
void nb_close_own_stream(void);
bool nb_copy_from_gpu(void *to, uintptr_t from, size_t bytes);

#endif
