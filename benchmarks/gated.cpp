// Three compute-bound kernels in a time loop. `gated PERCENT` gives one of them that much more work.
#include <Kokkos_Core.hpp>
#include <cmath>
#include <cstdlib>

static void relax(const char *label, Kokkos::View<double *> field, long cells) {
    Kokkos::parallel_for(
        label, cells, KOKKOS_LAMBDA(long i) {
            for (int sweep = 0; sweep < 32; sweep++)
                field(i) = std::sqrt(field(i) + 1);
        });
}

int main(int count, char **arguments) {
    Kokkos::ScopeGuard kokkos(count, arguments);
    const long cells = 2000;
    Kokkos::View<double *> field("field", 4 * cells);
    for (int step = 0; step < 20; step++) {
        Kokkos::Profiling::pushRegion("step");
        relax("pressure", field, 3 * cells);
        relax("advect", field, cells * (100 + std::atol(arguments[1])) / 100);
        relax("diffuse", field, 2 * cells);
        Kokkos::Profiling::popRegion();
    }
}
