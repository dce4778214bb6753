#ifndef NB_EVENTS_H
#define NB_EVENTS_H
#include <stdbool.h>
#include <stdint.h>

struct nb_thread;

void nb_declare_metadata(const char *key, const char *value);
/* Ends the start/end ranges that are open; after fork, forgets them. */
void nb_end_all_spans(void);
void nb_forget_spans(void);
/* Under the lock, at a window's ends: starts or ends them in the sinks alone. */
void nb_show_spans(struct nb_thread *thread, bool are_shown);
uint32_t nb_count_spans(void);

#endif
