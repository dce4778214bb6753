// The compiler calls a subroutine of its own for a 64-bit remainder. One line calls it three times as often.
__global__ void remainders(long *values, long divisor, int rounds) {
    long x = threadIdx.x + (1L << 40);
#pragma unroll 1
    for (int i = 0; i < rounds; i++) x += x % divisor; // site: light
#pragma unroll 1
    for (int i = 0; i < 3 * rounds; i++) x += x % (divisor + 1); // site: heavy
    values[(threadIdx.x * gridDim.x + blockIdx.x) * 16] = x;
} // site: end

int main() {
    long *values = nullptr;
    constexpr int blocks = 8192, threads = 256;
    cudaMalloc(&values, blocks * threads * 16 * sizeof *values);
    remainders<<<blocks, threads>>>(values, 1001, 20);
    return cudaDeviceSynchronize();
}
