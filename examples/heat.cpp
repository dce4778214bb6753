// Heat diffusion in Kokkos, with labelled and unlabelled kernels. `heat [cells] [steps] [strided]`
// With "strided", neighbouring threads touch distant cells, which a profile should reveal.
#include <Kokkos_Core.hpp>
#include <cstdio>
#include <cstdlib>
#include <string>

namespace heat {

using Field = Kokkos::View<double *>;

struct Diffuse {
    Field from, to;
    long stride;

    KOKKOS_INLINE_FUNCTION void operator()(long index) const {
        const long cells = static_cast<long>(from.extent(0));
        const long i = index * stride % cells;
        to(i) = 0.5 * from(i) + 0.25 * (from(i > 0 ? i - 1 : i) + from(i + 1 < cells ? i + 1 : i));
    }
};

double total_heat(Field field) {
    double total = 0;
    Kokkos::parallel_reduce(field.extent(0), KOKKOS_LAMBDA(long i, double &sum) { sum += field(i); }, total);
    return total;
}

void run(long cells, int steps, long stride) {
    Field now("now", cells), next("next", cells);
    Kokkos::parallel_for("ignite", cells, KOKKOS_LAMBDA(long i) { now(i) = i % 64 == 0 ? 64.0 : 0.0; });
    Kokkos::Profiling::pushRegion("solve");
    for (int step = 0; step < steps; step++) {
        Kokkos::parallel_for(cells, Diffuse{now, next, stride});
        Kokkos::deep_copy(now, next);
    }
    Kokkos::Profiling::popRegion();
    std::printf("heat: %.1f\n", total_heat(now));
}

} // namespace heat

int main(int count, char **arguments) {
    Kokkos::ScopeGuard kokkos(count, arguments);
    const bool strided = count > 3 && std::string(arguments[3]) == "strided";
    heat::run(count > 1 ? std::atol(arguments[1]) : 1 << 16, count > 2 ? std::atoi(arguments[2]) : 20,
              strided ? 4099 : 1);
}
