#include "names/words.h"

enum { LONGEST_WORD = 16 };

static bool is_small(char c) {
    return c >= 'a' && c <= 'z';
}

/* Takes the next run of letters, split as in snake_case, camelCase and GPUKernel. Empty at the end. */
static nb_text take_word(nb_text *text) {
    while (text->length > 0 && !is_small(text->at[0]) && !nb_is_capital(text->at[0]))
        *text = nb_skip(*text, 1);
    size_t length = 0;
    while (length < text->length && nb_is_capital(text->at[length]))
        length++;
    if (length > 1 && length < text->length && is_small(text->at[length]))
        length--;
    else
        while (length < text->length && is_small(text->at[length]))
            length++;
    nb_text word = {text->at, length};
    *text = nb_skip(*text, length);
    return word;
}

/* The list has a space on both sides of each word. */
static bool is_in(nb_text word, const char *list) {
    char spaced[LONGEST_WORD + 3] = " ";
    if (word.length == 0 || word.length > LONGEST_WORD)
        return false;
    for (size_t i = 0; i < word.length; i++)
        spaced[i + 1] = (char)(word.at[i] | 0x20);
    spaced[word.length + 1] = ' ';
    return strstr(list, spaced) != NULL;
}

static bool has_word(nb_text identifier, const char *list) {
    while (identifier.length > 0)
        if (is_in(take_word(&identifier), list))
            return true;
    return false;
}

/* The noun that says what a type is. */
static nb_text last_word(nb_text identifier) {
    nb_text last = {identifier.at, 0};
    while (identifier.length > 0) {
        nb_text word = take_word(&identifier);
        last = word.length > 0 && !is_in(word, " t ex v ") ? word : last;
    }
    return last;
}

bool nb_is_scalar(nb_text identifier) {
    static const char scalars[] =
        " bool char uchar short ushort int uint long ulong qint quint bits half float "
        "bfloat tfloat fp bf double complex ";
    if (!has_word(identifier, scalars))
        return false;
    /* A prefix such as cu may come with it, and a format such as e4m3fn. */
    for (nb_text rest = identifier; rest.length > 0;) {
        nb_text word = take_word(&rest);
        if (word.length > 2 && !is_in(word, scalars) &&
            !(word.at > identifier.at && nb_is_digit(word.at[-1])))
            return false;
    }
    return true;
}

bool nb_is_adaptor(nb_text identifier) {
    return is_in(last_word(identifier), " iterator iter tuple wrapper adaptor adapter ");
}

bool nb_is_plumbing(nb_text identifier) {
    static const char nouns[] =
        " array vector vec list map set pair string span view ptr pointer ref reference buffer data metadata "
        "info state context allocator accessor calculator indexer index offset offsets range item id layout "
        "shape major space traits type types config helper constant default decomposer tensor ";
    return nb_is_adaptor(identifier) || is_in(last_word(identifier), nouns) ||
           has_word(identifier, " policy params parameters args arguments cast identity ");
}

bool nb_is_generic(nb_text identifier) {
    static const char words[] =
        " kernel kernels krn functor func fn f op ops t v run call exec execute invoke "
        "type launch static global device gpu cuda impl detail details internal ns ";
    while (identifier.length > 0) {
        nb_text word = take_word(&identifier);
        if (word.length > 0 && !is_in(word, words))
            return false;
    }
    return true;
}

bool nb_is_functor(nb_text identifier) {
    return has_word(identifier, " functor func fn op ops ");
}

bool nb_is_kernels_own(nb_text identifier) {
    return is_in(last_word(identifier), " kernel krn ") && !nb_is_launcher(identifier);
}

bool nb_is_launcher(nb_text identifier) {
    return nb_is_generic(identifier) ||
           has_word(identifier,
                    " elementwise pointwise launch launcher dispatch dispatcher each foreach apply "
                    "parallel loop agent wrapper ");
}
