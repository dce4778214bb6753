#include "base/kinds.h"
#include <string.h>

const nvtxbridge_kind_traits nb_kinds[NVTXBRIDGE_KIND_COUNT] = {
#define KIND(constant, name, shape, kernel, shown, argb)                                                     \
    {name, NVTXBRIDGE_SHAPE_##shape, kernel, NVTXBRIDGE_##shown, argb},
#include "base/kinds.def"
#undef KIND
};

static const char *frameworks[NB_FRAMEWORKS] = {
    [NVTXBRIDGE_PYTHON] = "python", [NVTXBRIDGE_KOKKOS] = "kokkos", [NVTXBRIDGE_SYCL] = "sycl"};

const char *nvtxbridge_kind_name(uint32_t kind) {
    return kind < NVTXBRIDGE_KIND_COUNT ? nb_kinds[kind].name : NULL;
}

uint16_t nvtxbridge_framework(const char *name) {
    uint16_t framework = 0;
    nb_lock();
    while (framework < NB_FRAMEWORKS && frameworks[framework] && strcmp(frameworks[framework], name) != 0)
        framework++;
    if (framework < NB_FRAMEWORKS && !frameworks[framework])
        frameworks[framework] = strdup(name);
    if (framework == NB_FRAMEWORKS || !frameworks[framework]) {
        NB_WARN_ONCE("more than %d frameworks: the rest are shown as \"python\"", NB_FRAMEWORKS);
        framework = NVTXBRIDGE_PYTHON;
    }
    nb_unlock();
    return framework;
}

const char *nvtxbridge_framework_name(uint16_t framework) {
    return framework < NB_FRAMEWORKS ? frameworks[framework] : NULL;
}
