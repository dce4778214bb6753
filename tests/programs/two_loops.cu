// Two loops whose work is 1 to 3. With an argument, each multiprocessor gets one warp; without, the GPU is full.
#include <nvtxbridge/device.h>

__global__ void two_loops(float *values, int rounds) {
    float x = values[threadIdx.x];
    {
        NVTXBRIDGE_DEVICE_REGION("light");
#pragma unroll 1
        for (int i = 0; i < rounds; i++)
            x = x * 0.999f + 1;
    }
    {
        NVTXBRIDGE_DEVICE_REGION("heavy");
#pragma unroll 1
        for (int i = 0; i < 3 * rounds; i++)
            x = x * 0.998f + 2;
    }
    values[threadIdx.x] = x;
}

int main(int count, char **) {
    int multiprocessors = 0;
    float *values = nullptr;
    cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, 0);
    cudaMalloc(&values, 256 * sizeof *values);
    two_loops<<<multiprocessors * (count > 1 ? 1 : 32), count > 1 ? 32 : 256>>>(values, 20000);
    return cudaDeviceSynchronize();
}
