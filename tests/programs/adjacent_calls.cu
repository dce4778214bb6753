// One helper is inlined four times in a row, and a region is around the first. ncu and nvdisasm both misread that.
#include <nvtxbridge/device.h>

#define FOUR(step) step step step step

__device__ inline float relax(float x) {
    FOUR(FOUR(FOUR(x = x * 0.999f + 1;))) // site: relax
    return x;
}

__global__ void adjacent(float *values) {
    float x = values[threadIdx.x];
#pragma unroll 1
    for (int round = 0; round < 50; round++) {
        {
            NVTXBRIDGE_DEVICE_REGION("light");
            x = relax(x); // site: first
        }
        x = relax(x); // site: second
        x = relax(relax(x));
    }
    values[threadIdx.x] = x;
}

int main() {
    float *values = nullptr;
    cudaMalloc(&values, 256 * sizeof *values);
    adjacent<<<1024, 256>>>(values);
    return cudaDeviceSynchronize();
}
