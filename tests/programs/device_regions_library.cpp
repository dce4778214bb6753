#include <Kokkos_Core.hpp>
#include <nvtxbridge/device.h>

void scale(Kokkos::View<double *> values) {
    Kokkos::parallel_for(
        "library", values.size(), KOKKOS_LAMBDA(int i) {
            NVTXBRIDGE_DEVICE_REGION("scale");
            values(i) *= 2;
        });
}
