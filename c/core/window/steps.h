/* What the files of this folder share. Unless a function says otherwise, it is called under the lock. */
#ifndef NB_WINDOW_STEPS_H
#define NB_WINDOW_STEPS_H
#include "core/stack.h"
#include "core/window/format.h"

typedef struct {
    nb_steps_header header;
    nb_moment moments[NB_MOMENTS];
    nb_repeated repeated[NB_REPEATED];
    nb_order order;
} nb_steps_file;

#define NB_READ(field) __atomic_load_n(&(field), __ATOMIC_ACQUIRE)
#define NB_WRITE(field, value) __atomic_store_n(&(field), value, __ATOMIC_RELEASE)

/* shared.c. The file is in private memory until it is shared, and stays there if that fails. */
NB_EXTERN nb_steps_file *nb_steps;
NB_EXTERN atomic_bool nb_has_tried_sharing;
void nb_reset_steps_file(const char *folder);
void nb_share_steps_file(void); /* takes the lock */
bool nb_is_steps_file_shared(void);

/* history.c */
void nb_restart_history(void);
/* Returns the next step whose end must be noted. */
uint64_t nb_note_step(uint64_t step, bool was_quiet, bool is_quiet);

/* marker.c */
/* Counts the calls so far of the marker that the settings now name. */
void nb_restart_count(uint64_t calls_before, uint64_t calls_per_step);
bool nb_has_marker_changed(void);
bool nb_is_repetition(void); /* under no lock; see nvtxbridge_set_repetition_test() */
/* Under no lock. Returns the number of this call, or 0 if it does not count. */
uint64_t nb_count_marker(const nb_thread *thread, const nb_descriptor *marker);
void nb_count_first_call(nvtxbridge_label *label);
void nb_list_repeated(void);

/* window.c */
void nb_take_order(const nb_order *order); /* under no lock */

/* pauses.c, under no lock. Each returns soon enough even if what it waits for never happens. */
void nb_pause(void (*wait)(void), uint16_t framework);
void nb_wait_for_gpu(void);
void nb_await_gpu_waits(void); /* those of other threads */
void nb_wait_for_start(void);
void nb_wait_for_stop(void);
void nb_start_taking_orders(void);

#endif
