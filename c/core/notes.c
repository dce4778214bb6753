#include "core/notes.h"
#include "sinks/sinks.h"
#include <stdarg.h>
#include <stdio.h>

enum { NOTE_BYTES = 640, CONSTANT_NOTES = 8 };

static nb_note notes[NB_NOTES - CONSTANT_NOTES];
static size_t note_count;

const nb_note *nb_find_note(const char *text, nb_severity severity, bool counted) {
    static const nb_note overflow = {"more went wrong than these notes can hold.", NB_LOSS, false};
    for (size_t i = 0; i < note_count; i++)
        if (strcmp(notes[i].text, text) == 0)
            return &notes[i];
    const char *kept = note_count < NB_COUNT(notes) ? nb_keep(text) : NULL;
    if (!kept)
        return &overflow;
    notes[note_count] = (nb_note){kept, severity, counted};
    return &notes[note_count++];
}

void nb_give_note(const nb_note *note) {
    nb_lock();
    nb_sinks_note(note);
    nb_unlock();
}

__attribute__((format(printf, 2, 0))) static void give(nb_severity severity, const char *format,
                                                       va_list arguments) {
    char text[NOTE_BYTES];
    nb_lock();
    (void)vsnprintf(text, sizeof text, format, arguments);
    size_t known = note_count;
    const nb_note *note = nb_find_note(text, severity, severity == NB_LOSS);
    if (note_count > known)
        nb_warn("%s", text);
    nb_sinks_note(note);
    nb_unlock();
}

void nb_lose_range(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    give(NB_LOSS, format, arguments);
    va_end(arguments);
}

void nb_remark(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    give(NB_REMARK, format, arguments);
    va_end(arguments);
}
