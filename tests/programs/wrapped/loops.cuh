// An application's own loops, as many Kokkos codes have them.
#pragma once

template <class Body> __global__ void launch(int cells, Body body) {
    int cell = blockIdx.x * blockDim.x + threadIdx.x; // site: index
    if (cell < cells)
        body(cell); // site: wrapper
}

template <class Body> void par_for(int cells, Body body) { launch<<<(cells + 255) / 256, 256>>>(cells, body); }

template <class Body> __device__ void repeat(int times, Body body) {
#pragma unroll 1
    for (int pass = 0; pass < times; pass++)
        body(); // site: inner wrapper
}
