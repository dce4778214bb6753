/* What a reader of the figures must know. A note reaches stderr once, and every sink's report. */
#ifndef NB_NOTES_H
#define NB_NOTES_H
#include "sinks/sink.h"

#define NB_FORMAT __attribute__((format(printf, 1, 2)))

/* One more range is missing from the figures. */
NB_COLD NB_FORMAT void nb_lose_range(const char *format, ...);
/* The figures are whole, but need a word. */
NB_COLD NB_FORMAT void nb_remark(const char *format, ...);

/* For the reports alone. */
void nb_give_note(const nb_note *note);
/* Under the lock: the one note with this text. Past NB_NOTES texts, one that says so. */
const nb_note *nb_find_note(const char *text, nb_severity severity, bool counted);

#endif
