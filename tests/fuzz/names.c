#include "nvtxbridge.h"
#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    char *label = strndup((const char *)data, size);
    char *name = nvtxbridge_name(label, NVTXBRIDGE_SHORT);
    char *again = nvtxbridge_name(label, NVTXBRIDGE_SHORT);
    char *full = nvtxbridge_name(label, NVTXBRIDGE_FULL);
    bool stays = strncmp(name, label, strlen(name)) == 0;
    if (strcmp(name, again) != 0 || (!stays && strlen(name) > 80) || strlen(full) > 16384 ||
        (*label && !*name))
        abort();
    nvtxbridge_free(name);
    nvtxbridge_free(again);
    nvtxbridge_free(full);
    free(label);
    return 0;
}
