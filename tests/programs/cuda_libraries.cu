// Plain CUDA with Thrust and cuBLAS, and no range of its own. Two streams overlap.
#include <cstdio>
#include <cublas_v2.h>
#include <thrust/device_vector.h>
#include <thrust/sequence.h>
#include <thrust/sort.h>
#include <thrust/transform.h>
#include <vector>

namespace solver {
template <int Rounds> __global__ void relax(float *values) {
    for (int round = 0; round < Rounds; round++)
        values[threadIdx.x] = sinf(values[threadIdx.x]) + 1;
}

struct Negate {
    __device__ float operator()(float value) const {
        return -value;
    }
};
} // namespace solver

int main() {
    const int side = 512, cells = side * side;
    thrust::device_vector<float> a(cells), b(cells), c(cells);
    thrust::sequence(a.begin(), a.end());
    thrust::transform(a.begin(), a.end(), b.begin(), solver::Negate());
    thrust::sort(b.begin(), b.end());

    cublasHandle_t blas;
    cublasCreate(&blas);
    const float one = 1, zero = 0;
    float *pa = a.data().get(), *pb = b.data().get(), *pc = c.data().get();
    for (int i = 0; i < 3; i++)
        cublasSgemm(blas, CUBLAS_OP_N, CUBLAS_OP_N, side, side, side, &one, pa, side, pb, side, &zero, pc,
                    side);
    cublasSgemv(blas, CUBLAS_OP_N, side, side, &one, pa, side, pb, 1, &zero, pc, 1);
    cublasDestroy(blas);

    cudaStream_t left, right;
    cudaStreamCreate(&left);
    cudaStreamCreate(&right);
    for (int i = 0; i < 4; i++) {
        solver::relax<2000><<<1, 32, 0, left>>>(pa);
        solver::relax<4000><<<1, 32, 0, right>>>(pb);
    }
    std::vector<float> host(cells);
    cudaMemcpy(host.data(), pc, cells * sizeof(float), cudaMemcpyDeviceToHost);
    std::printf("sum %g\n", thrust::reduce(a.begin(), a.end()));
    return cudaDeviceSynchronize();
}
