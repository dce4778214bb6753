/* An operator's inputs, as libtorch hands them to a callback. */
#ifndef NB_INPUTS_H
#define NB_INPUTS_H
#include "libtorch.h"
#include <stddef.h>

/* c10::IValue */
typedef struct {
    union {
        const void *object;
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

/* Learns the tags from `t` of a tensor, `cat` of a list with that tensor, and `empty` on the meta device. */
void nb_probe_inputs(const char *operator_name, nb_inputs inputs);
bool nb_knows_inputs(void);
uint64_t nb_devices_among(nb_inputs inputs);

#endif
