/* Inductor names a kernel triton_<kind>_fused_<operators>_<number> or cpp_fused_<operators>_<number>. It
 * lists every operator in alphabetical order, even those that compute nothing. */
#include "names/names.h"

enum { LONGEST_KEPT = 56, STEM_BYTES = 48, MOST_OPERATORS = 64 };

/* The operators are joined by underscores, so those with one inside have to be known. Longer ones come first.
 */
static const char *const idle[] = {
    "unsafe_view", "split_with_sizes", "select_backward", "slice_backward", "scalar_tensor",
    "as_strided",  "lift_fresh",       "to_copy",         "view",           "t",
    "transpose",   "permute",          "expand",          "squeeze",        "unsqueeze",
    "slice",       "select",           "split",           "unbind",         "clone",
    "alias",       "detach",           "native"};
static const char *const common[] = {"add",   "sub",  "mul",   "div",  "neg",  "pow",    "rsqrt",   "sqrt",
                                     "where", "eq",   "ne",    "le",   "lt",   "ge",     "gt",      "and",
                                     "or",    "full", "zeros", "ones", "like", "arange", "bitwise", "copy"};

typedef enum { TELLING, COMMON, IDLE, DROPPED } worth;

typedef struct {
    nb_text text;
    worth worth;
} word;

static size_t length_of_start(nb_text text, const char *const *starts, size_t count) {
    for (size_t i = 0; i < count; i++) {
        size_t length = strlen(starts[i]);
        if (nb_starts(text, starts[i]) && (text.length == length || text.at[length] == '_'))
            return length;
    }
    return 0;
}

static word first_word(nb_text text) {
    size_t length = length_of_start(text, idle, sizeof idle / sizeof idle[0]);
    if (length)
        return (word){{text.at, length}, IDLE};
    const char *end = memchr(text.at, '_', text.length);
    nb_text found = {text.at, end ? (size_t)(end - text.at) : text.length};
    return (word){found, nb_is_one_of(found, common, sizeof common / sizeof common[0]) ? COMMON : TELLING};
}

/* Each word once. */
static size_t split(nb_text text, word *words) {
    size_t count = 0;
    while (text.length && count < MOST_OPERATORS) {
        word next = first_word(text);
        bool is_new = next.text.length > 0;
        for (size_t i = 0; i < count && is_new; i++)
            is_new = words[i].text.length != next.text.length ||
                     memcmp(words[i].text.at, next.text.at, next.text.length) != 0;
        if (is_new)
            words[count++] = next;
        text = nb_skip(text, next.text.length ? next.text.length : 1);
    }
    return count;
}

static void keep_what_fits(word *words, size_t count, size_t room) {
    bool has_any = false;
    for (worth level = TELLING; level <= IDLE; level++) {
        bool is_wanted = level != IDLE || !has_any;
        for (size_t i = 0; i < count; i++) {
            if (words[i].worth != level)
                continue;
            if (is_wanted && words[i].text.length < room)
                room -= words[i].text.length + 1, has_any = true;
            else
                words[i].worth = DROPPED;
        }
    }
}

static size_t length_of_prefix(nb_text name) {
    if (nb_starts(name, "cpp_fused_"))
        return strlen("cpp");
    size_t length = strlen("triton_poi");
    return nb_starts(name, "triton_") && name.length > length && nb_starts(nb_skip(name, length), "_fused_")
               ? length
               : 0;
}

bool nb_inductor_name(nb_text label, nb_builder *out) {
    /* The range in which the kernel is tuned. */
    nb_text name = nb_skip(label, nb_starts(label, "compile ") ? strlen("compile ") : 0);
    size_t prefix = length_of_prefix(name);
    size_t end = name.length;
    while (end > 0 && nb_is_digit(name.at[end - 1]))
        end--;
    if (!prefix || name.length <= LONGEST_KEPT || end == name.length || name.length - end > 9 ||
        name.at[end - 1] != '_')
        return false;
    for (size_t i = 0; i < name.length; i++)
        if (!nb_is_word_byte(name.at[i]))
            return false;
    prefix += strlen("_fused");
    nb_text number = nb_skip(name, end - 1);
    word words[MOST_OPERATORS];
    size_t count = split((nb_text){name.at + prefix, end - 1 - prefix}, words);
    keep_what_fits(words, count, STEM_BYTES - prefix - number.length);
    nb_append(out, (nb_text){label.at, (size_t)(name.at - label.at) + prefix});
    for (size_t i = 0; i < count; i++) {
        if (words[i].worth != DROPPED) {
            nb_put(out, "_");
            nb_append(out, words[i].text);
        }
    }
    nb_append(out, number);
    return true;
}
