#include "core/labels.h"
#include "base/text.h"
#include <stdlib.h>

/* Slots are only ever filled, and at most half of them, so readers need no lock and always find an end. */
enum { SLOTS = 2 * NB_CACHED_LABELS };
static _Atomic(nvtxbridge_label *) slots[SLOTS];
static atomic_bool full;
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

static NB_COLD nvtxbridge_label *insert(nb_text text, nvtxbridge_style style, uint32_t hash) {
    size_t slot = 0;
    nb_lock();
    nvtxbridge_label *label = find(text, style, hash, &slot);
    if (!label && (label_count == NB_CACHED_LABELS || label_bytes + text.length > NB_CACHE_BYTES)) {
        atomic_store(&full, true);
        NB_WARN_ONCE("the label cache is full (%d labels or %d MB): new labels are slower, and a recording "
                     "counts them as \"(other labels)\"",
                     NB_CACHED_LABELS, NB_CACHE_BYTES >> 20);
    } else if (!label) {
        label = new_label(text, style);
        if (label) {
            label->hash = hash;
            label_count++;
            label_bytes += text.length;
            atomic_store_explicit(&slots[slot], label, memory_order_release);
        }
    }
    nb_unlock();
    return label;
}

nvtxbridge_label *nvtxbridge_intern(const char *label, nvtxbridge_style style) {
    label = label && *label ? label : "(unnamed)";
    nb_text text = nb_bounded_label(label);
    if (NB_UNLIKELY(label[text.length]))
        NB_WARN_ONCE("labels are cut to %d bytes, such as the one that starts \"%.40s\"", NB_LABEL_BYTES,
                     label);
    uint32_t hash = hash_of(text, style);
    size_t slot = 0;
    nvtxbridge_label *known = find(text, style, hash, &slot);
    return known || NB_PEEK(full) ? known : insert(text, style, hash);
}

nvtxbridge_label *nb_newest_label(void) {
    return newest;
}

nvtxbridge_label *nb_other_labels(nvtxbridge_style style) {
    static nvtxbridge_label *others[NB_FRAMEWORKS][NVTXBRIDGE_KIND_COUNT];
    nvtxbridge_label **other = &others[style.framework][style.kind];
    style.argb = 0;
    if (!*other)
        *other = new_label(nb_text_of("(other labels)"), style);
    return *other;
}
