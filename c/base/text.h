/* Pieces of text that point into a longer one, and a builder that cannot overflow. */
#ifndef NB_TEXT_H
#define NB_TEXT_H
#include "base/base.h"
#include <string.h>

typedef struct {
    const char *at;
    size_t length;
} nb_text;

typedef struct {
    char *at;
    size_t length;
    size_t capacity; /* one less than the buffer, which always ends in NUL */
    bool overflowed;
} nb_builder;

#define NB_BUILDER(buffer) nb_builder_on(buffer, sizeof(buffer))

static inline nb_builder nb_builder_on(char *buffer, size_t size) {
    buffer[0] = '\0';
    return (nb_builder){.at = buffer, .capacity = size - 1};
}

static inline nb_text nb_text_of(const char *string) {
    return (nb_text){string, strlen(string)};
}

static inline nb_text nb_skip(nb_text text, size_t count) {
    return (nb_text){text.at + count, text.length - count};
}

static inline bool nb_starts(nb_text text, const char *prefix) {
    size_t length = strlen(prefix);
    return text.length >= length && memcmp(text.at, prefix, length) == 0;
}

static inline bool nb_equals(nb_text text, const char *string) {
    return text.length == strlen(string) && nb_starts(text, string);
}

static inline bool nb_is_one_of(nb_text text, const char *const *words, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (nb_equals(text, words[i]))
            return true;
    return false;
}

/* <ctype.h> would follow the host's locale, and names must not. */
static inline bool nb_is_digit(char c) {
    return c >= '0' && c <= '9';
}

static inline bool nb_is_capital(char c) {
    return c >= 'A' && c <= 'Z';
}

static inline bool nb_is_word_byte(char c) {
    return nb_is_digit(c) || nb_is_capital(c) || (c >= 'a' && c <= 'z') || c == '_' || c == '$' ||
           (unsigned char)c >= 0x80;
}

/* At most `limit` bytes, not ending inside a UTF-8 character. */
static inline nb_text nb_cut(nb_text text, size_t limit) {
    if (text.length <= limit)
        return text;
    size_t length = limit;
    while (length > 0 && limit - length < 3 && ((unsigned char)text.at[length] & 0xC0U) == 0x80)
        length--;
    return (nb_text){text.at, length};
}

static inline nb_text nb_bounded_label(const char *label) {
    return nb_cut((nb_text){label, strnlen(label, NB_LABEL_BYTES + 1)}, NB_LABEL_BYTES);
}

static inline void nb_append(nb_builder *out, nb_text text) {
    if (out->overflowed)
        return;
    nb_text fitting = nb_cut(text, out->capacity - out->length);
    out->overflowed = fitting.length < text.length;
    if (fitting.length > 0)
        memcpy(out->at + out->length, fitting.at, fitting.length);
    out->length += fitting.length;
    out->at[out->length] = '\0'; // NOLINT(clang-analyzer-security.ArrayBound): nb_cut kept it within capacity
}

static inline void nb_put(nb_builder *out, const char *string) {
    nb_append(out, nb_text_of(string));
}

static inline void nb_rewind(nb_builder *out, size_t length) {
    out->length = length;
    out->overflowed = false;
    out->at[length] = '\0';
}

static inline nb_text nb_built(const nb_builder *out) {
    return (nb_text){out->at, out->length};
}

#endif
