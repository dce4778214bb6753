// A tiled matrix product with a planted fault: the tile of B is stored so that reading it has bank conflicts.
// Build it with -DPADDING=1 for the remedy. docs/inside-a-kernel.md finds the line.
#include <cstdio>
#include <cstdlib>
#include <nvtxbridge/device.h>
#include <vector>

#ifndef PADDING
#define PADDING 0
#endif
constexpr int TILE = 32;

__global__ void matmul(const float *a, const float *b, float *c, int n) {
    __shared__ float a_tile[TILE][TILE], b_tile[TILE][TILE + PADDING];
    int x = threadIdx.x, y = threadIdx.y;
    int row = blockIdx.y * TILE + y, column = blockIdx.x * TILE + x;
    float sum = 0;
    for (int first = 0; first < n; first += TILE) {
        {
            NVTXBRIDGE_DEVICE_REGION("load tile");
            a_tile[y][x] = a[row * n + first + x];
            b_tile[x][y] = b[(first + y) * n + column];
            __syncthreads();
        }
        {
            NVTXBRIDGE_DEVICE_REGION("multiply");
            for (int k = 0; k < TILE; k++)
                sum += a_tile[y][k] * b_tile[x][k];
            __syncthreads();
        }
    }
    c[row * n + column] = sum;
}

static void check(cudaError_t status) {
    if (status != cudaSuccess) {
        std::fprintf(stderr, "%s\n", cudaGetErrorString(status));
        std::exit(1);
    }
}

int main() {
    constexpr int n = 4096, launches = 10;
    std::vector<float> host(3 * n * n);
    for (size_t i = 0; i < host.size(); i++)
        host[i] = static_cast<float>(i % 7) - 3;
    float *a, milliseconds = 0;
    cudaEvent_t start, end;
    check(cudaMalloc(&a, host.size() * sizeof(float)));
    check(cudaMemcpy(a, host.data(), host.size() * sizeof(float), cudaMemcpyHostToDevice));
    check(cudaEventCreate(&start));
    check(cudaEventCreate(&end));
    for (int launch = 0; launch <= launches; launch++) {
        if (launch == 1) // the first is a warm-up
            check(cudaEventRecord(start));
        matmul<<<dim3(n / TILE, n / TILE), dim3(TILE, TILE)>>>(a, a + n * n, a + 2 * n * n, n);
    }
    check(cudaEventRecord(end));
    check(cudaMemcpy(host.data(), a + 2 * n * n, n * n * sizeof(float), cudaMemcpyDeviceToHost));
    check(cudaEventElapsedTime(&milliseconds, start, end));
    double checksum = 0;
    for (int i = 0; i < n * n; i++)
        checksum += host[i] * static_cast<double>(i % 5);
    std::printf("checksum %.0f\n%.3f ms a launch\n", checksum, milliseconds / launches);
}
