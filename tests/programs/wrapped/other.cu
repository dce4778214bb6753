// A kernel with the same symbol and instructions as one in main.cu. Only the line that calls `relax` differs.
#include "physics.cuh"

static __global__ void twin(float *values) {
    values[threadIdx.x] = relax(values[threadIdx.x], 100); // site: second twin
}

void other(float *values) { twin<<<1024, 256>>>(values); }
