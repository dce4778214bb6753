/* numba mangles module.qualname as a nested C++ name, tags it B<n>v<id>, and writes each byte that C++ would
 * not allow as _xx. */
#include "names/names.h"

enum { MOST_PARTS = 32 };

static int escaped_byte(nb_text text, size_t at) {
    static const char digits[] = "0123456789abcdef";
    if (at + 3 > text.length || text.at[at] != '_')
        return -1;
    const char *high = strchr(digits, text.at[at + 1]);
    const char *low = strchr(digits, text.at[at + 2]);
    return high && low ? (int)((high - digits) * 16 + (low - digits)) : -1;
}

/* How many escapes form one character here. `layer_10` and `conv_3c` are no escapes, so only the brackets of
 * <locals> and <lambda> and whole UTF-8 sequences count. */
static size_t escapes_at(nb_text part, size_t at) {
    int lead = escaped_byte(part, at);
    if (lead == '<' || lead == '>')
        return escaped_byte(part, 0) == '<' ? 1 : 0;
    if (lead < 0xC2 || lead > 0xF4)
        return 0;
    size_t count = 2U + (lead >= 0xE0) + (lead >= 0xF0);
    for (size_t i = 1; i < count; i++) {
        int next = escaped_byte(part, at + 3 * i);
        if (next < 0x80 || next > 0xBF)
            return 0;
    }
    return count;
}

static void unescape(nb_text part, nb_builder *out) {
    for (size_t at = 0; at < part.length;) {
        char character[4] = {part.at[at]};
        size_t count = escapes_at(part, at);
        for (size_t i = 0; i < count; i++)
            character[i] = (char)escaped_byte(part, at + 3 * i);
        nb_append(out, (nb_text){character, count ? count : 1});
        at += count ? 3 * count : 1;
    }
}

static bool has_numba_tag(nb_text rest) {
    if (!nb_starts(rest, "B"))
        return false;
    rest = nb_skip(rest, 1);
    nb_text tag = nb_take_source_name(&rest);
    /* libc++ tags its functions B7v170000; numba's id is followed by a second tag, or is short. */
    return tag.length >= 2 && tag.at[0] == 'v' && nb_is_digit(tag.at[1]) &&
           (tag.length < 6 || nb_starts(rest, "B"));
}

bool nb_numba_name(nb_text label, nb_builder *out) {
    if (!nb_starts(label, "_ZN"))
        return false;
    nb_text rest = nb_skip(label, 3);
    nb_text parts[MOST_PARTS];
    size_t count = 0;
    while (count < MOST_PARTS && (parts[count] = nb_take_source_name(&rest)).length > 0)
        count++;
    if (count == 0 || !has_numba_tag(rest))
        return false;
    size_t first = 0;
    while (first + 1 < count && (nb_equals(parts[first], "cudapy") || nb_equals(parts[first], "__main__")))
        first++;
    do { /* leading modules go until the rest fits */
        nb_rewind(out, 0);
        for (size_t i = first; i < count; i++) {
            nb_put(out, i > first ? "." : "");
            unescape(parts[i], out);
        }
    } while (out->overflowed && ++first < count);
    return true;
}
