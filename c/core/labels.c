#include "core/labels.h"
#include "base/text.h"
#include "core/notes.h"
#include <stdlib.h>

/* Past the first limit only labels of small families are let in, so that "step 1", "step 2" and so on cannot
 * crowd out later names. A family is the labels that differ in their numbers alone. */
enum { LABELS = 65536, BYTES = 16 << 20, SPARE_LABELS = 16384, SPARE_BYTES = 4 << 20, LARGE_FAMILY = 64 };
enum { WORK_LABELS = 8192 };

/* Slots are only ever filled, and never all, so readers need no lock and always find an end. */
enum { SLOTS = 2 * LABELS };
static _Atomic(nvtxbridge_label *) slots[SLOTS];
static uint8_t family_sizes[LABELS]; /* by hash */
static size_t label_count;
static size_t label_bytes;
static nvtxbridge_label *newest;

static inline uint64_t mix(uint64_t a, uint64_t b) {
    __extension__ unsigned __int128 product = (unsigned __int128)a * b;
    return (uint64_t)product ^ (uint64_t)(product >> 64U);
}

static inline uint64_t word_at(const char *at) {
    uint64_t word = 0;
    memcpy(&word, at, sizeof word);
    return word;
}

/* Sixteen bytes a step. The products do not depend on one another, so they overlap in the processor. */
static inline uint32_t hash_of(nb_text text, nvtxbridge_style style) {
    const uint64_t odd = 0x9E3779B97F4A7C15U;
    uint64_t salt = 0xD6E8FEB86659FD93U;
    uint64_t hash = word_at((const char *)&style) + text.length * odd;
    if (text.length < 16) {
        for (size_t i = 0; i < text.length; i++)
            hash = hash * 131 + (unsigned char)text.at[i];
    } else {
        const char *last = text.at + text.length - 16;
        for (const char *at = text.at; at < last; at += 16, salt += odd)
            hash += mix(word_at(at) ^ salt, word_at(at + 8) ^ odd);
        hash += mix(word_at(last) ^ salt, word_at(last + 8) ^ odd);
    }
    return (uint32_t)mix(hash, odd);
}

/* The label, or NULL and the slot where it belongs. */
static inline nvtxbridge_label *find(nb_text text, nvtxbridge_style style, uint32_t hash, size_t *slot) {
    for (*slot = hash % SLOTS;; *slot = (*slot + 1) % SLOTS) {
        nvtxbridge_label *label = atomic_load_explicit(&slots[*slot], memory_order_acquire);
        if (!label || (label->hash == hash && label->length == text.length &&
                       nb_same_style(label->style, style) && memcmp(label->text, text.at, text.length) == 0))
            return label;
    }
}

static nvtxbridge_label *new_label(nb_text text, nvtxbridge_style style) {
    nvtxbridge_label *label = calloc(1, sizeof *label + text.length + 1);
    if (label) {
        label->style = style;
        label->length = (uint32_t)text.length;
        memcpy(label->text, text.at, text.length);
        label->older = newest;
        newest = label;
    }
    return label;
}

/* Under the lock: the text with # in place of each number. */
static nb_text family_of(nb_text text) {
    static char pattern[NB_LABEL_BYTES + 1];
    size_t length = 0;
    for (size_t i = 0; i < text.length; i++)
        if (!nb_is_digit(text.at[i]))
            pattern[length++] = text.at[i];
        else if (i == 0 || !nb_is_digit(text.at[i - 1]))
            pattern[length++] = '#';
    pattern[length] = '\0';
    return (nb_text){pattern, length};
}

static bool has_room(nb_text text, bool is_spare) {
    return label_count < LABELS + (is_spare ? SPARE_LABELS : 0) &&
           label_bytes + text.length <= BYTES + (is_spare ? SPARE_BYTES : 0);
}

static nvtxbridge_label *insert(nb_text text, nvtxbridge_style style, bool may_take_spare) {
    size_t slot = 0;
    uint32_t hash = hash_of(text, style);
    nvtxbridge_label *label = find(text, style, hash, &slot);
    if (label)
        return label;
    if (!has_room(text, may_take_spare)) {
        NB_WARN_ONCE("the label cache is full (%d labels or %d MB): new numbered labels are slower, and a "
                     "recording counts them together",
                     LABELS, BYTES >> 20);
        return NULL;
    }
    label = new_label(text, style);
    if (label) {
        label->hash = hash;
        label_count++;
        label_bytes += text.length;
        atomic_store_explicit(&slots[slot], label, memory_order_release);
    }
    return label;
}

static NB_COLD nvtxbridge_label *admit(nb_text text, nvtxbridge_style style, bool was_cut) {
    nb_lock();
    uint8_t *family_size = &family_sizes[hash_of(family_of(text), style) % LABELS];
    bool is_numbered = strcspn(text.at, "0123456789") < text.length;
    nvtxbridge_label *label = insert(text, style, !is_numbered || *family_size < LARGE_FAMILY);
    if (label && *family_size < LARGE_FAMILY)
        ++*family_size;
    if (was_cut)
        nb_remark("labels were cut to %d bytes, so two that differ only after that share a row.",
                  NB_LABEL_BYTES);
    nb_unlock();
    return label;
}

nvtxbridge_label *nvtxbridge_intern(const char *label, nvtxbridge_style style) {
    label = label && *label ? label : "(unnamed)";
    nb_text text = nb_bounded_label(label);
    size_t slot = 0;
    nvtxbridge_label *known = find(text, style, hash_of(text, style), &slot);
    return known ? known : admit(text, style, label[text.length] != '\0');
}

nvtxbridge_label *nb_intern_work(const char *text, bool past_the_limit) {
    static atomic_uint count;
    const nvtxbridge_style style = {.kind = NVTXBRIDGE_WORK};
    nb_text whole = nb_bounded_label(text);
    uint32_t hash = hash_of(whole, style);
    size_t slot = 0;
    nvtxbridge_label *label = find(whole, style, hash, &slot);
    if (label || (NB_PEEK(count) >= WORK_LABELS && !past_the_limit))
        return label;
    nb_lock();
    label = find(whole, style, hash, &slot);
    nvtxbridge_label *added = label ? NULL : new_label(whole, style);
    if (added) {
        added->hash = hash;
        count++;
        atomic_store_explicit(&slots[slot], added, memory_order_release);
    }
    nb_unlock();
    return label ? label : added;
}

const char *nvtxbridge_label_text(const nvtxbridge_label *label) {
    return label->text;
}

nvtxbridge_label *nb_newest_label(void) {
    return newest;
}

nvtxbridge_label *nb_shared_label(const char *text, nvtxbridge_style style) {
    static nvtxbridge_label *others[NB_FRAMEWORKS][NVTXBRIDGE_KIND_COUNT];
    style.argb = 0;
    nvtxbridge_label *family = insert(family_of(nb_bounded_label(text)), style, true);
    nvtxbridge_label **other = &others[style.framework][style.kind];
    if (!family && !*other)
        *other = new_label(nb_text_of("(other labels)"), style);
    return family ? family : *other;
}
