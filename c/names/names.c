/* label -> name: one pure function, the same on every rank and in every run. */
#include "names/names.h"
#include <stdlib.h>

enum { HASH_DIGITS = 6, SUFFIX_BYTES = 2 + HASH_DIGITS, DEMANGLED_BYTES = 4 * NB_LABEL_BYTES };

typedef struct {
    nb_text label;
    nvtxbridge_names names;
    char *name;
} naming;

static char *copy_of(nb_text text) {
    return strndup(text.at, text.length);
}

/* Users keep names in scripts and compare runs by them, so this hash must never change. It is FNV-1a. */
static char *with_hash(nb_text stem, nb_text label) {
    uint64_t hash = 0xCBF29CE484222325U;
    for (size_t i = 0; i < label.length; i++)
        hash = (hash ^ (unsigned char)label.at[i]) * 0x100000001B3U;
    hash ^= hash >> 32U;
    char *name = malloc(stem.length + SUFFIX_BYTES + 1);
    if (!name)
        return NULL;
    char *at = mempcpy(mempcpy(name, stem.at, stem.length), " ~", 2);
    for (int i = 0; i < HASH_DIGITS; i++, hash /= 36)
        *at++ = "0123456789abcdefghijklmnopqrstuvwxyz"[hash % 36];
    *at = '\0';
    return name;
}

static char *name_of(nb_text label, nvtxbridge_names names) {
    char stem_buffer[NB_NAME_BYTES - SUFFIX_BYTES + 1];
    nb_builder stem = NB_BUILDER(stem_buffer);
    if (names == NVTXBRIDGE_SHORT && (nb_numba_name(label, &stem) || nb_inductor_name(label, &stem)))
        return with_hash(nb_built(&stem), label);

    char demangled_buffer[DEMANGLED_BYTES];
    nb_builder demangled = NB_BUILDER(demangled_buffer);
    nb_demangling outcome = nb_demangle(label, &demangled);
    nb_text full = outcome == NB_NOT_MANGLED ? label : nb_built(&demangled);
    if (names == NVTXBRIDGE_FULL) {
        if (outcome == NB_REFUSED)
            return copy_of(label); /* the only form that drops nothing */
        return full.length <= NB_LABEL_BYTES ? copy_of(full)
                                             : with_hash(nb_cut(full, NB_LABEL_BYTES - SUFFIX_BYTES), label);
    }
    if (outcome == NB_REFUSED)
        return with_hash(nb_cut(full, stem.capacity), label);
    return nb_shorten(full, outcome, &stem) ? with_hash(nb_built(&stem), label) : copy_of(full);
}

static void run_naming(void *context) {
    naming *job = context;
    job->name = name_of(job->label, job->names);
}

/* Most labels are plainly a person's, and need neither the demangler nor the parser. */
static bool is_plain(nb_text label) {
    return label.length == 0 ||
           (label.length <= NB_NAME_BYTES && !nb_is_digit(label.at[0]) && !strchr("_NZS", label.at[0]) &&
            !strpbrk(label.at, "<({[$':") && !strstr(label.at, "_fused_"));
}

char *nvtxbridge_name(const char *label, nvtxbridge_names names) {
    naming job = {nb_bounded_label(label ? label : ""), names, NULL};
    if (names != NVTXBRIDGE_RAW && !is_plain(job.label))
        nb_on_big_stack(run_naming, &job);
    return job.name ? job.name : copy_of(job.label);
}

void nvtxbridge_free(char *name) {
    free(name);
}
