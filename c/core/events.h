#ifndef NB_EVENTS_H
#define NB_EVENTS_H

void nb_declare_metadata(const char *key, const char *value);
/* Ends the start/end ranges that are open; after fork, forgets them. */
void nb_end_all_spans(void);
void nb_forget_spans(void);

#endif
