// Kernels that are launched through wrappers. Each region "light" has a quarter of its kernel's work.
#include "physics.cuh"

void other(float *values);

static __global__ void twin(float *values) {
    values[threadIdx.x] = relax(values[threadIdx.x], 100); // site: first twin
}

void inlined(float *values, int cells, int rounds) {
    par_for(cells, [=] __device__(int cell) {
        NVTXBRIDGE_DEVICE_REGION("cell");
        float x = values[cell];
        {
            NVTXBRIDGE_DEVICE_REGION("light");
            x = relax(x, rounds);
        }
        values[cell] = relax(x, 3 * rounds);
    });
}

void called(float *values, int cells, int rounds) {
    par_for(cells, [=] __device__(int cell) {
        float x = values[cell];
        {
            NVTXBRIDGE_DEVICE_REGION("light");
            x = damp(x, rounds);
        }
        values[cell] = relax(x, 3 * rounds);
    });
}

void nested(float *values, int cells, int rounds) {
    par_for(cells, [=] __device__(int cell) {
        float x = values[cell];
        repeat(rounds, [&] {    // site: repeat
            x = x * 0.997f + 3; // site: body
        });
        values[cell] = x;
    });
}

int main() {
    const int cells = 1 << 20;
    float *values = nullptr;
    double *state = nullptr;
    cudaMalloc(&values, cells * sizeof *values);
    cudaMalloc(&state, cells * sizeof *state);
    cudaMemset(values, 0, cells * sizeof *values);
    cudaMemset(state, 0, cells * sizeof *state);
    inlined(values, cells, 500);
    called(values, cells, 500);
    nested(values, cells, 500);
    flux<0>(state, cells);
    flux<1>(state, cells);
    twin<<<1024, 256>>>(values);
    other(values);
    return cudaDeviceSynchronize();
}
