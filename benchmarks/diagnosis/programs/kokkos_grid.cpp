// A 2D diffusion code without any regions: `kokkos_grid patches|mirror|vtk|tracers [fixed]`.
#include "timing.h"
#include <Kokkos_Core.hpp>
#include <algorithm>
#include <cstdio>
#include <fstream>
#include <random>
#include <string>
#include <vector>

struct Grid {
    int n;
    Kokkos::View<float *> u, next;

    explicit Grid(int side) : n(side), u("u", side * side), next("next", side * side) {
    }

    void initialize() {
        auto a = u;
        Kokkos::parallel_for("Grid::initialize", n * n, KOKKOS_LAMBDA(int i) { a(i) = i % 977 / 977.f; });
    }
    void advance(int sweeps) {
        const int w = n;
        for (int s = 0; s < sweeps; s++) {
            auto a = u, b = next;
            Kokkos::parallel_for(
                "Grid::advance", Kokkos::RangePolicy<>(w, w * w - w),
                KOKKOS_LAMBDA(int i) { b(i) = 0.2f * (a(i) + a(i - 1) + a(i + 1) + a(i - w) + a(i + w)); });
            std::swap(u, next);
        }
    }
    void damp(int begin, int end) {
        auto a = u;
        Kokkos::parallel_for(
            "Grid::damp", Kokkos::RangePolicy<>(begin, end), KOKKOS_LAMBDA(int i) { a(i) *= 0.99f; });
    }
    float peak() {
        auto a = u;
        float result = 0;
        Kokkos::parallel_reduce(
            "Grid::peak", n * n / 16, KOKKOS_LAMBDA(int i, float &m) { m = a(i) > m ? a(i) : m; },
            Kokkos::Max<float>(result));
        return result;
    }
};

void patches(bool fixed) {
    Grid grid(8192);
    grid.initialize();
    const int count = 512, cells = grid.n / 8;
    timed(60, [&](int) {
        grid.advance(3);
        if (fixed)
            grid.damp(0, count * cells);
        else
            for (int patch = 0; patch < count; patch++)
                grid.damp(patch * cells, (patch + 1) * cells);
    });
}

void mirror(bool fixed) {
    Grid grid(3072);
    grid.initialize();
    auto host = Kokkos::create_mirror(grid.u);
    timed(60, [&](int) {
        grid.advance(80);
        if (fixed) {
            grid.damp(0, grid.n);
            return;
        }
        Kokkos::deep_copy(host, grid.u);
        for (int i = 0; i < grid.n; i++)
            host(i) *= 0.99f;
        Kokkos::deep_copy(grid.u, host);
    });
}

void vtk(bool fixed) {
    Grid grid(8192);
    grid.initialize();
    const int values = 16 * grid.n;
    Kokkos::View<float *, Kokkos::HostSpace> slab("slab", values);
    double time = 0;
    timed(300, [&](int step) {
        grid.advance(5);
        time += 0.1 / (1 + grid.peak());
        if (fixed || step % 37 != 36)
            return;
        Kokkos::deep_copy(slab, Kokkos::subview(grid.u, std::make_pair(0, values)));
        std::ofstream file("slab" + std::to_string(step) + ".vtk");
        file << "# vtk DataFile Version 3.0\nt = " << time << "\nASCII\n";
        for (int i = 0; i < values; i++)
            file << slab(i) << '\n';
    });
}

// The twin does the same host work while the GPU runs.
void tracers(bool fixed) {
    Grid grid(8192);
    grid.initialize();
    std::mt19937 chance(1);
    std::vector<double> positions(40000);
    float speed = 1;
    const auto move_tracers = [&] {
        for (double &x : positions)
            x += speed * (chance() / 4294967296.0 - 0.5);
        std::sort(positions.begin(), positions.end());
    };
    timed(80, [&](int) {
        if (!fixed)
            move_tracers();
        grid.advance(22);
        if (fixed)
            move_tracers();
        speed = grid.peak();
    });
    std::printf("median tracer: %g\n", positions[positions.size() / 2]);
}

int main(int argc, char **argv) {
    Kokkos::ScopeGuard kokkos(argc, argv);
    const std::string name = argc > 1 ? argv[1] : "";
    const auto run = name == "patches"   ? patches
                     : name == "mirror"  ? mirror
                     : name == "vtk"     ? vtk
                     : name == "tracers" ? tracers
                                         : nullptr;
    if (!run) {
        std::fprintf(stderr, "usage: kokkos_grid patches|mirror|vtk|tracers [fixed]\n");
        return 2;
    }
    run(argc > 2 && argv[2] == std::string("fixed"));
}
