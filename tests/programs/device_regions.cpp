// Device regions in each of Kokkos' policies, and in a second unit (device_regions_library.cpp).
#include <Kokkos_Core.hpp>
#include <cstdio>
#include <nvtxbridge/device.h>

void scale(Kokkos::View<double *> values);

KOKKOS_INLINE_FUNCTION double churn(double x, int rounds) {
    NVTXBRIDGE_DEVICE_REGION("churn");
    for (int i = 0; i < rounds; i++)
        x = x * 0.999 + 1;
    return x;
}

void run() {
    constexpr int n = 64;
    Kokkos::View<double *> values("values", n);
    for (int step = 0; step < 3; step++) {
        Kokkos::parallel_for(
            "range", n, KOKKOS_LAMBDA(int i) {
                for (int k = 0; k < 2; k++) {
                    NVTXBRIDGE_DEVICE_REGION("light"); // site: light
                    values(i) = churn(values(i), 500);
                }
                if (i % 4)
                    return;
                NVTXBRIDGE_DEVICE_REGION("a <quarter> & \"more\"");
                if (i % 8)
                    return;
                values(i) = churn(values(i), 3000);
            });
    }
    double sum = 0;
    Kokkos::parallel_reduce(
        "mdrange", Kokkos::MDRangePolicy<Kokkos::Rank<2>>({0, 0}, {8, 8}),
        KOKKOS_LAMBDA(int i, int j, double &part) {
            NVTXBRIDGE_DEVICE_REGION("add");
            part += churn(values(8 * i + j), 1);
        },
        sum);
    Kokkos::parallel_for(
        "team", Kokkos::TeamPolicy<>(8, 1), KOKKOS_LAMBDA(const Kokkos::TeamPolicy<>::member_type &team) {
            NVTXBRIDGE_DEVICE_REGION("league");
            Kokkos::parallel_for(Kokkos::TeamThreadRange(team, 8), [&](int j) {
                NVTXBRIDGE_DEVICE_REGION("member");
                values(8 * team.league_rank() + j) += 1;
            });
        });
    scale(values);
    std::printf("%.3f\n", sum);
}

int main(int count, char **arguments) {
    Kokkos::ScopeGuard kokkos(count, arguments);
    run();
}
