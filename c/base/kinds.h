/* The traits of kinds, and the names of frameworks: what a style's two numbers stand for. */
#ifndef NB_KINDS_H
#define NB_KINDS_H
#include "base/base.h"

enum { NB_MOST_KINDS = 16 };
_Static_assert((int)NVTXBRIDGE_KIND_COUNT <= NB_MOST_KINDS, "an NVTX category has four bits for the kind");

NB_EXTERN const nvtxbridge_kind_traits nb_kinds[NVTXBRIDGE_KIND_COUNT];

/* A constant mask, so that a hot path loads nothing. */
NB_INLINE bool nb_is_kernel(unsigned kind) {
#define KIND(constant, name, shape, kernel, ...) | (kernel) << NVTXBRIDGE_##constant
    const unsigned kernels = 0
#include "base/kinds.def"
        ;
#undef KIND
    return kernels >> kind & 1U;
}

#endif
