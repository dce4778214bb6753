// Every sort of event that Kokkos reports, and the ways in which real programs misbehave.
#include <Kokkos_Core.hpp>
#include <cstdio>
#include <stdexcept>

namespace physics {
struct TagForce {};

template <class View> struct Axpy {
    View values;
    KOKKOS_INLINE_FUNCTION void operator()(TagForce, int i) const {
        values(i) += 1;
    }
};
} // namespace physics

void run() {
    using View = Kokkos::View<double *>;
    View a("a", 100), b("b", 100);
    Kokkos::Profiling::pushRegion("step");
    for (int i = 0; i < 3; i++) {
        Kokkos::parallel_for("a/b, c@d [x]", 100, KOKKOS_LAMBDA(int j) { a(j) = j; });
        Kokkos::parallel_for(Kokkos::RangePolicy<physics::TagForce>(0, 100), physics::Axpy<View>{a});
    }
    Kokkos::deep_copy(b, a);
    Kokkos::Profiling::popRegion();

    uint32_t section = 0;
    double sum = 0;
    Kokkos::Profiling::createProfileSection("output", &section);
    Kokkos::Profiling::startSection(section);
    Kokkos::parallel_reduce(100, KOKKOS_LAMBDA(int j, double &part) { part += b(j); }, sum);
    Kokkos::parallel_scan("offsets", 100, KOKKOS_LAMBDA(int j, double &part, bool) { part += b(j); });
    Kokkos::Profiling::stopSection(section);
    Kokkos::Profiling::markEvent("converged");

    for (int i = 0; i < 300; i++) {
        try {
            Kokkos::parallel_for("throws", Kokkos::RangePolicy<Kokkos::Serial>(0, 1),
                                 [](int) { throw std::runtime_error("no end callback"); });
        } catch (const std::runtime_error &) {
        }
    }
    std::printf("sum %.0f\n", sum);
}

int main(int count, char **arguments) {
    Kokkos::ScopeGuard kokkos(count, arguments);
    run();
}
