/* Decides whether a label is mangled, and runs GCC's demangler on it. The demangler alone cannot decide: it
 * reads `i` as `int` and `2nd` as `nd`. */
#include "names/names.h"
#include <setjmp.h>

/* From libsupc++.a. Unlike __cxa_demangle, this form allocates nothing and can be cut off. */
int __gcclibcxx_demangle_callback(const char *, void (*)(const char *, size_t, void *), void *); // NOLINT

enum { DEMANGLER_BYTES = 1024, SHORTEST_REFUSED = 32 };

typedef enum {
    NEVER,
    BESIDE_ANOTHER, /* `3Tag`: only as one half of Functor/Tag */
    IF_VALID,
    EVEN_IF_REFUSED,
} plausibility;

nb_text nb_take_source_name(nb_text *text) {
    size_t digits = 0;
    size_t length = 0;
    while (digits < text->length && digits < 5 && nb_is_digit(text->at[digits]))
        length = length * 10 + (size_t)(text->at[digits++] - '0');
    if (length == 0 || text->at[0] == '0' || digits + length > text->length || nb_is_digit(text->at[digits]))
        return (nb_text){text->at, 0};
    nb_text name = {text->at + digits, length};
    *text = nb_skip(*text, digits + length);
    return name;
}

static size_t count_identifiers(nb_text text) {
    size_t count = 0;
    while (text.length > 0) {
        if (nb_take_source_name(&text).length > 0)
            count++;
        else
            text = nb_skip(text, 1);
    }
    return count;
}

static plausibility judge(nb_text text) {
    for (size_t i = 0; i < text.length; i++)
        if (!nb_is_word_byte(text.at[i]) && text.at[i] != '.')
            return NEVER;
    size_t identifiers = count_identifiers(text);
    if (identifiers == 0)
        return NEVER;
    bool is_long = text.length >= SHORTEST_REFUSED;
    if (nb_starts(text, "_Z"))
        return is_long ? EVEN_IF_REFUSED : IF_VALID;

    nb_text rest = nb_starts(text, "St") ? nb_skip(text, 2) : text;
    nb_text first = nb_take_source_name(&rest);
    if (first.length > 0 && rest.length == 0)
        return nb_is_digit(text.at[0]) && nb_is_capital(first.at[0]) && first.length >= 4 ? IF_VALID
                                                                                          : BESIDE_ANOTHER;
    bool is_template = first.length > 0 && (rest.at[0] == 'I' || rest.at[0] == 'B');
    bool is_nested = text.at[0] == 'N' && (identifiers > 1 || is_long || nb_starts(text, "NSt"));
    if (!is_template && !is_nested && text.at[0] != 'Z')
        return NEVER;
    char last = text.at[text.length - 1];
    bool ends_as_a_type = last == 'E' || last == '_' || text.length + 4 > NB_LABEL_BYTES;
    return is_long && identifiers > 1 && ends_as_a_type ? EVEN_IF_REFUSED : IF_VALID;
}

typedef struct {
    nb_builder *out;
    jmp_buf when_full;
} collector;

/* Back-references let a short label expand without bound, so the demangler is left once the buffer is full.
 */
static void collect(const char *piece, size_t length, void *context) {
    collector *into = context;
    nb_append(into->out, (nb_text){piece, length});
    if (into->out->overflowed)
        longjmp(into->when_full, 1);
}

static bool run_demangler(nb_text text, nb_builder *out) {
    /* SYCL names its kernels by the symbol of a type's name, which would read "typeinfo name for ...". */
    text = nb_starts(text, "_ZTS") ? nb_skip(text, 4) : text;
    if (text.length > DEMANGLER_BYTES)
        return false;
    char mangled[DEMANGLER_BYTES + 1];
    *(char *)mempcpy(mangled, text.at, text.length) = '\0';
    collector into = {.out = out};
    if (setjmp(into.when_full) != 0)
        return true;
    return __gcclibcxx_demangle_callback(mangled, collect, &into) == 0;
}

static nb_demangling demangle_part(nb_text text, plausibility chance, nb_builder *out) {
    size_t before = out->length;
    if (run_demangler(text, out))
        return NB_DEMANGLED;
    nb_rewind(out, before);
    if (chance != EVEN_IF_REFUSED)
        return NB_NOT_MANGLED;
    nb_salvage(text, out);
    return NB_REFUSED;
}

/* __nv_static_27__<an id of the file>__Z4stepv */
static nb_demangling demangle_static(nb_text label, nb_builder *out) {
    nb_text symbol = label;
    while (symbol.length > 3 &&
           !(nb_starts(symbol, "__Z") && (nb_is_digit(symbol.at[3]) || strchr("NLZ", symbol.at[3]))))
        symbol = nb_skip(symbol, 1);
    symbol = nb_skip(symbol, 1);
    plausibility chance = judge(symbol);
    nb_demangling outcome = chance >= IF_VALID ? demangle_part(symbol, chance, out) : NB_NOT_MANGLED;
    return outcome == NB_DEMANGLED ? NB_DEMANGLED_STATIC : outcome;
}

nb_demangling nb_demangle(nb_text label, nb_builder *out) {
    if (nb_starts(label, "__nv_static_"))
        return demangle_static(label, out);
    const char *slash = memchr(label.at, '/', label.length);
    nb_text functor = {label.at, slash ? (size_t)(slash - label.at) : label.length};
    plausibility functor_chance = judge(functor);
    if (!slash)
        return functor_chance >= IF_VALID ? demangle_part(functor, functor_chance, out) : NB_NOT_MANGLED;

    nb_text tag = nb_skip(label, functor.length + 1);
    plausibility tag_chance = judge(tag);
    /* Two exact lengths are chance in 2Dx/2Dy, but hardly in 7functor/3Tag. */
    bool is_likely =
        functor_chance >= IF_VALID || tag_chance >= IF_VALID || functor.length > 4 || tag.length > 4;
    if (functor_chance == NEVER || tag_chance == NEVER || !is_likely)
        return NB_NOT_MANGLED;
    nb_demangling first = demangle_part(functor, functor_chance, out);
    if (first == NB_NOT_MANGLED)
        return first;
    nb_put(out, "/");
    nb_demangling second = demangle_part(tag, tag_chance, out);
    return second == NB_DEMANGLED ? first : second;
}
