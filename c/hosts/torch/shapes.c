/* It reads a tensor's fields itself. libtorch's accessors throw and print for some tensors, and call Python
 * for others. */
#include "shapes.h"
#include "inputs.h"
#include "nvtxbridge.h"
#include <string.h>
#include <time.h>

enum { INLINE_DIMENSIONS = 5, FIRST_PLACE = 4, LAST_PLACE = 16, BFLOAT16 = 15, NUMBER_BYTES = 32 };

/* The part of a c10::TensorImpl that begins with its sizes. */
typedef struct {
    int64_t dimensions;
    union {
        int64_t inside[2 * INLINE_DIMENSIONS]; /* the sizes, and then the strides */
        const int64_t *outside;
    };
    int64_t storage_offset;
    int64_t elements;
    uint16_t type;
    uint64_t keys;
} layout;

static int layout_place; /* in words; 0 until it is known */
static uint64_t ordinary_keys;

bool nb_probe_tensor(const int64_t *tensor, uint64_t own_keys, uint64_t plain_keys) {
    static const int64_t sizes[] = {3, 3, 5, 7};
    static const int64_t strides[] = {35, 7, 1};
    layout_place = 0;
    for (int place = FIRST_PLACE; place < LAST_PLACE && nb_tags.integer && nb_tags.flag; place++) {
        const layout *found = (const layout *)(tensor + place);
        if (memcmp(found, sizes, sizeof sizes) == 0 &&
            memcmp(found->inside + INLINE_DIMENSIONS, strides, sizeof strides) == 0 &&
            found->elements == 3 * strides[0] && found->type == BFLOAT16 && found->keys == own_keys) {
            ordinary_keys = plain_keys;
            layout_place = place;
        }
    }
    return nb_knows_shapes();
}

bool nb_knows_shapes(void) {
    return layout_place && nb_knows_inputs();
}

/* NULL for a sparse, nested or batched tensor, or one of a subclass. The operators inside get plain ones. */
static const layout *layout_of(const nb_value *tensor) {
    const layout *found = (const layout *)((const int64_t *)tensor->object + layout_place);
    return found->keys & ~ordinary_keys ? NULL : found;
}

/* Each function writes at `at`, and returns the end of what it wrote, or NULL if that cannot be spelled.
 * There is room for one more number as long as `at` is before `full`. */

static char *spell_number(char *at, int64_t number) {
    char digits[NUMBER_BYTES];
    int count = 0;
    uint64_t rest = number < 0 ? -(uint64_t)number : (uint64_t)number;
    if (number < 0)
        *at++ = '-';
    do {
        digits[count++] = (char)('0' + rest % 10);
        rest /= 10;
    } while (rest);
    while (count)
        *at++ = digits[--count];
    return at;
}

static char *spell_type(char *at, uint16_t type) {
    /* By c10::ScalarType. */
    static const char names[][8] = {"u8",  "i8",  "i16",  "i32",  "i64",         "f16",       "f32", "f64",
                                    "c32", "c64", "c128", "bool", [15] = "bf16", [23] = "f8", "f8"};
    if (type >= sizeof names / sizeof names[0] || !names[type][0])
        return NULL;
    for (const char *letter = names[type]; *letter; letter++)
        *at++ = *letter;
    *at++ = '[';
    return at;
}

static char *spell_tensor(char *at, const char *full, const layout *tensor) {
    at = tensor ? spell_type(at, tensor->type) : NULL;
    if (!at)
        return NULL;
    bool is_inline = tensor->dimensions <= INLINE_DIMENSIONS;
    const int64_t *sizes = is_inline ? tensor->inside : tensor->outside;
    const int64_t *strides = sizes + (is_inline ? INLINE_DIMENSIONS : tensor->dimensions);
    for (int64_t i = 0; i < tensor->dimensions; i++) {
        if (at >= full)
            return NULL;
        if (i)
            *at++ = ',';
        if (!strides[i] && sizes[i] > 1)
            *at++ = '~';
        at = spell_number(at, sizes[i]);
    }
    *at++ = ']';
    return at;
}

/* An optimizer's lists have hundreds of tensors, so they are spelled as one. */
static char *spell_tensors(char *at, nb_inputs items) {
    int64_t elements = 0;
    const layout *first = layout_of(items.at);
    for (size_t i = 0; i < items.count; i++) {
        const layout *tensor = items.at[i].tag == nb_tags.tensor ? layout_of(&items.at[i]) : NULL;
        if (!first || !tensor || (tensor->elements && tensor->type != first->type))
            return NULL;
        elements += tensor->elements;
    }
    at = first ? spell_type(at, first->type) : NULL;
    if (at) {
        at = spell_number(at, elements);
        *at++ = ']';
    }
    return at;
}

static bool is_number(const nb_value *value) {
    return value->tag == nb_tags.integer || value->tag == nb_tags.flag;
}

static int64_t number_of(const nb_value *value) {
    return value->tag == nb_tags.flag ? value->flag : value->integer;
}

static char *spell_numbers(char *at, const char *full, nb_inputs items) {
    for (size_t i = 0; i < items.count; i++) {
        if (at >= full || !is_number(&items.at[i]))
            return NULL;
        *at++ = i ? ',' : '(';
        at = spell_number(at, number_of(&items.at[i]));
    }
    *at++ = ')';
    return at;
}

/* Numbers that no model needs are left out, since a learning rate or a counter keeps changing. */
static char *spell_input(char *at, const char *full, const nb_value *value, bool with_numbers) {
    if (value->tag == nb_tags.tensor && value->object != nb_libtorch.undefined_tensor)
        return spell_tensor(at, full, layout_of(value));
    nb_inputs items = nb_items_of(value);
    if (items.count && items.at->tag == nb_tags.tensor)
        return spell_tensors(at, items);
    if (with_numbers && items.count && is_number(items.at))
        return spell_numbers(at, full, items);
    if (with_numbers && is_number(value))
        return spell_number(at, number_of(value));
    *at++ = '-';
    return at;
}

static bool spell(char *text, const char *name, nb_inputs inputs, bool with_numbers) {
    const char *full = text + NB_OPERATION_BYTES - (size_t)2 * NUMBER_BYTES;
    char *at = stpcpy(text, name);
    for (size_t i = 0; i < inputs.count; i++) {
        *at++ = ' ';
        at = spell_input(at, full, &inputs.at[i], with_numbers);
        if (!at || at >= full)
            return false;
    }
    while (at[-1] == '-')
        at -= 2;
    *at = '\0';
    return inputs.count > 0;
}

static uint64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000U + (uint64_t)now.tv_nsec;
}

/* Under autocast, an operator calls itself with the types in which it really computes. That call counts. */
void nb_start_operation(nb_operations *open, const nb_record *record, const char *name, unsigned model) {
    nb_operation *started = &open->outer;
    if (started->record && started->name != name) {
        if (!(model & NB_IS_COPY) || started->model & NB_COPIES_ITSELF)
            return;
        started = &open->copy;
    }
    bool is_spelled = spell(started->text, name, nb_inputs_of(record), model & NB_NEEDS_NUMBERS);
    started->record = is_spelled ? record : NULL;
    started->name = name;
    started->model = model;
    started->start_ns = now_ns();
}

void nb_end_operation(nb_operation *operation) {
    operation->record = NULL;
    if (!nb_libtorch.uncaught_exceptions())
        nvtxbridge_note_work(operation->text, now_ns() - operation->start_ns + 1);
}
