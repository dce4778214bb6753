/* The steps of the name rules (docs/names.md). They run on the big stack, and may recurse. */
#ifndef NB_NAMES_H
#define NB_NAMES_H
#include "base/text.h"

typedef enum {
    NB_NOT_MANGLED,
    NB_DEMANGLED,
    NB_DEMANGLED_STATIC, /* without the prefix that nvcc gives a static kernel */
    NB_REFUSED,          /* mangled, but too long or too new for the demangler */
} nb_demangling;

/* Writes the C++ name, or for a refused label the identifiers that can be read from it. */
nb_demangling nb_demangle(nb_text label, nb_builder *out);

void nb_salvage(nb_text mangled, nb_builder *out);

/* Writes the Python name in a symbol that numba mangled; false for any other label. */
bool nb_numba_name(nb_text label, nb_builder *out);

/* Writes a short form of a long name that PyTorch's Inductor gave a kernel; false for any other label. */
bool nb_inductor_name(nb_text label, nb_builder *out);

/* Writes a short form of a C++ name; false if the text should stay as it is. A compiler wrote the text for
 * certain if it was demangled; otherwise its shape decides. */
bool nb_shorten(nb_text name, nb_demangling origin, nb_builder *out);

/* Takes <length><identifier> off the front of the text. Empty if that is not there. */
nb_text nb_take_source_name(nb_text *text);

enum { NB_NAME_BYTES = 80 };

#endif
