// Tiny Kokkos kernels, so that launching is all there is. Prints the time of a launch in its fastest batch,
// in ns.
#include <Kokkos_Core.hpp>
#include <algorithm>
#include <cstdio>
#include <vector>

double time_launches(int launches) {
    Kokkos::View<double *> values("values", 32);
    Kokkos::Timer timer;
    for (int i = 0; i < launches; i++)
        Kokkos::parallel_for(values.extent(0), KOKKOS_LAMBDA(int j) { values(j) += 1; });
    Kokkos::fence();
    return timer.seconds() * 1e9 / launches;
}

int main(int count, char **arguments) {
    Kokkos::ScopeGuard kokkos(count, arguments);
    std::vector<double> times(100);
    for (double &time : times)
        time = time_launches(1000);
    std::printf("result %f\n", *std::min_element(times.begin(), times.end()));
}
