// Four ways to slow down a solver for heat in a rod: `kokkos_cases table|output|scratch|probes [fixed]`.
#include "timing.h"
#include <Kokkos_Core.hpp>
#include <cmath>
#include <cstdio>
#include <string>

using Field = Kokkos::View<double *>;
using Kokkos::Profiling::popRegion;
using Kokkos::Profiling::pushRegion;

constexpr int CELLS = 1 << 27;

Field heated_rod(int cells) {
    Field heat("heat", cells);
    Kokkos::parallel_for("ignite", cells, KOKKOS_LAMBDA(int i) { heat(i) = i % 1000 * 0.001; });
    return heat;
}

void diffuse(Field heat, Field flux) {
    const int faces = heat.extent_int(0) - 1;
    Kokkos::parallel_for(
        "flux", faces, KOKKOS_LAMBDA(int i) { flux(i + 1) = 0.25 * (heat(i + 1) - heat(i)); });
    Kokkos::parallel_for("update", faces, KOKKOS_LAMBDA(int i) { heat(i) += flux(i + 1) - flux(i); });
}

void tabulate_cooling(Field rates) {
    pushRegion("cooling table");
    const auto on_host = Kokkos::create_mirror_view(rates);
    for (int bin = 0; bin < rates.extent_int(0); bin++) {
        double sum = 0;
        for (int line = 1; line <= 16000; line++)
            sum += std::sqrt(line) * std::exp(-0.01 * line / (bin + 1));
        on_host(bin) = 1e-9 * sum;
    }
    Kokkos::deep_copy(rates, on_host);
    popRegion();
}

void cool(Field heat, Field rates) {
    Kokkos::parallel_for(
        "cool", heat.extent(0), KOKKOS_LAMBDA(int i) { heat(i) *= 1 - rates(int(255 * heat(i))); });
}

// The host computes a table in each step, although it never changes.
void table(bool fixed) {
    Field heat = heated_rod(CELLS), flux("flux", CELLS), rates("rates", 256);
    tabulate_cooling(rates);
    timed(25, [&](int) {
        pushRegion("step");
        if (!fixed)
            tabulate_cooling(rates);
        for (int substep = 0; substep < 5; substep++)
            diffuse(heat, flux);
        cool(heat, rates);
        Kokkos::fence();
        popRegion();
    });
}

void write_snapshot(Field heat) {
    pushRegion("write snapshot");
    const auto tip = Kokkos::subview(heat, std::make_pair(0, 200000));
    const auto on_host = Kokkos::create_mirror_view_and_copy(Kokkos::HostSpace(), tip);
    std::FILE *file = std::tmpfile();
    if (!file)
        Kokkos::abort("cannot write a snapshot");
    for (int i = 0; i < on_host.extent_int(0); i++)
        std::fprintf(file, "%d %.12e\n", i, on_host(i));
    std::fclose(file);
    popRegion();
}

// Every twentieth step writes a text file. No region marks the steps.
void output(bool fixed) {
    Field heat = heated_rod(CELLS), flux("flux", CELLS);
    timed(120, [&](int step) {
        diffuse(heat, flux);
        if (step % 20 == 19 && !fixed)
            write_snapshot(heat);
    });
    write_snapshot(heat);
}

// Each step makes its own View for the fluxes.
void scratch(bool fixed) {
    const int cells = CELLS / 4;
    Field heat = heated_rod(cells), kept = fixed ? Field("flux", cells) : Field();
    timed(200, [&](int) { diffuse(heat, fixed ? kept : Field("flux", cells)); });
}

// `result` is a number on the host, or a View on the device.
template <class Result> void measure(Field heat, int first, Result &&result) {
    Kokkos::parallel_reduce(
        "probe", 4096, KOKKOS_LAMBDA(int i, double &sum) { sum += heat(first + i); }, result);
}

// The host waits for each of many small sums.
void probes(bool fixed) {
    constexpr int count = 64, cells = CELLS / 2;
    Field heat = heated_rod(cells), flux("flux", cells), sums("sums", count);
    double on_host[count];
    timed(40, [&](int) {
        pushRegion("step");
        diffuse(heat, flux);
        for (int probe = 0; probe < count; probe++) {
            if (fixed)
                measure(heat, probe * (cells / count), Kokkos::subview(sums, probe));
            else
                measure(heat, probe * (cells / count), on_host[probe]);
        }
        popRegion();
    });
}

int main(int count, char **arguments) {
    Kokkos::ScopeGuard kokkos(count, arguments);
    const std::string name = count > 1 ? arguments[1] : "";
    const bool fixed = count > 2 && arguments[2] == std::string("fixed");
    if (name == "table")
        table(fixed);
    else if (name == "output")
        output(fixed);
    else if (name == "scratch")
        scratch(fixed);
    else if (name == "probes")
        probes(fixed);
    else {
        std::fprintf(stderr, "usage: kokkos_cases table|output|scratch|probes [fixed]\n");
        return 2;
    }
}
