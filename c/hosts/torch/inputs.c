#include "inputs.h"
#include <string.h>

enum { CUDA = 1, META = 14, DEVICE_OF_EMPTY = 3, PINNING_OF_EMPTY = 4 };

/* c10::detail::ListImpl */
typedef struct {
    const void *counted[2];
    const nb_value *begin, *end;
} list;

struct nb_tags nb_tags;

nb_inputs nb_items_of(const nb_value *value) {
    if (value->tag != nb_tags.list || !value->tag)
        return (nb_inputs){0};
    const list *items = value->object;
    return (nb_inputs){items->begin, (size_t)(items->end - items->begin)};
}

void nb_probe_inputs(const char *operator_name, nb_inputs inputs) {
    static const void *tensor;
    if (strcmp(operator_name, "aten::t") == 0 && inputs.count == 1) {
        nb_tags.tensor = inputs.at->tag;
        tensor = inputs.at->object;
    } else if (strcmp(operator_name, "aten::cat") == 0 && inputs.count == 2) {
        const list *tensors = inputs.at->object;
        if (tensors->end == tensors->begin + 1 && tensors->begin->object == tensor)
            nb_tags.list = inputs.at->tag;
    } else if (strcmp(operator_name, "aten::empty") == 0 && inputs.count > PINNING_OF_EMPTY) {
        const nb_value *value = &inputs.at[DEVICE_OF_EMPTY];
        if (value->device.type == META && value->device.index == -1)
            nb_tags.device = value->tag;
        nb_inputs sizes = nb_items_of(inputs.at);
        if (sizes.count == 1 && sizes.at->integer == 0)
            nb_tags.integer = sizes.at->tag;
        nb_tags.flag = inputs.at[PINNING_OF_EMPTY].tag;
    }
}

bool nb_knows_inputs(void) {
    return nb_tags.tensor && nb_tags.list && nb_tags.device;
}

static uint64_t bit_of(int32_t type, int32_t index) {
    return type == CUDA ? 1ULL << (index >= 0 && index < NB_CURRENT_DEVICE ? index : NB_CURRENT_DEVICE) : 0;
}

uint64_t nb_devices_among(nb_inputs inputs) {
    uint64_t devices = 0;
    for (const nb_value *value = inputs.at; value < inputs.at + inputs.count; value++) {
        int32_t type = 0;
        int32_t index = 0;
        if (value->tag == nb_tags.device) {
            devices |= bit_of(value->device.type, value->device.index);
        } else if (value->tag == nb_tags.list) {
            devices |= nb_devices_among(nb_items_of(value));
        } else if (value->tag == nb_tags.tensor && value->object != nb_libtorch.undefined_tensor &&
                   nb_libtorch.device_type(value, &type) == 0 &&
                   nb_libtorch.device_index(value, &index) == 0) {
            devices |= bit_of(type, index);
        }
    }
    return devices;
}
