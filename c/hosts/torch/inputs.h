/* An operator's inputs, as libtorch hands them to a callback. */
#ifndef NB_INPUTS_H
#define NB_INPUTS_H
#include "libtorch.h"
#include <stddef.h>

/* c10::IValue */
typedef struct {
    union {
        const void *object;
        int64_t integer;
        bool flag;
        struct {
            int8_t type, index;
        } device;
    };
    uint32_t tag;
} nb_value;

typedef struct {
    const nb_value *at;
    size_t count;
} nb_inputs;

/* Each is 0, which is None's, until it is known. */
extern struct nb_tags {
    uint32_t tensor, list, device, integer, flag;
} nb_tags;

/* In a start callback that gets inputs. */
nb_inputs nb_inputs_of(const nb_record *record);
/* None for what is no list. */
nb_inputs nb_items_of(const nb_value *value);

/* Learns the tags from `t` of a tensor, `cat` of a list with that tensor, and `empty` on the meta device. */
void nb_probe_inputs(const char *operator_name, nb_inputs inputs);
bool nb_knows_inputs(void);
uint64_t nb_devices_among(nb_inputs inputs);

#endif
