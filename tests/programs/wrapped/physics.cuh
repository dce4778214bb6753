#pragma once
#include "loops.cuh"
#include <nvtxbridge/device.h>

__device__ inline float relax(float x, int rounds) {
#pragma unroll 1
    for (int round = 0; round < rounds; round++)
        x = x * 0.999f + 1; // site: relax
    return x;
}

__device__ __noinline__ inline float damp(float x, int rounds) {
#pragma unroll 1
    for (int round = 0; round < rounds; round++)
        x = x * 0.998f + 2; // site: damp
    return x;
}

// Its square roots and divisions have slow paths, which the compiler supplies.
template <int direction> void flux(double *state, int cells) {
    par_for(cells, [=] __device__(int cell) {
        double left = state[cell], right = state[(cell + 1 + direction) % cells];
        if (direction == 0)
            left = sqrt(left * left + 1) / (right * right + 2); // site: flux 0
        else
            left = fmax(exp(-fabs(left)), rsqrt(right * right + 3)); // site: flux 1
        state[cell] = left;
    });
}
