// Three kernels with one label.
#include <Kokkos_Core.hpp>

namespace cfd {
void step(Kokkos::View<double *> field, int index) {
    // clang-format off
    Kokkos::parallel_for("sweep", 64, KOKKOS_LAMBDA(long i) { field(i) += 1; }); // site: first
    if (index % 2 == 0)
        Kokkos::parallel_for("sweep", 64, KOKKOS_LAMBDA(long i) { field(i) *= 2; }); // site: second
    if (index % 5 == 0)
        Kokkos::parallel_for("sweep", 64, KOKKOS_LAMBDA(long i) { field(i) -= 3; }); // site: third
    // clang-format on
    Kokkos::fence(); // site: fence
    asm volatile("");
}
} // namespace cfd

int main(int count, char **arguments) {
    Kokkos::ScopeGuard kokkos(count, arguments);
    Kokkos::View<double *> field("field", 64); // site: field
    Kokkos::View<double *> copy("copy", 64);
    Kokkos::Profiling::pushRegion("solve"); // site: solve
    for (int index = 0; index < 10; index++)
        cfd::step(field, index);
    Kokkos::Profiling::popRegion();
    Kokkos::deep_copy(copy, field); // site: copy
}
