// Kokkos programs that each have one fault, and their fixed twins: `planted FAULT [fixed]`.
#include <Kokkos_Core.hpp>
#include <chrono>
#include <cstdlib>
#include <map>
#include <string>
#include <thread>
#include <vector>

using Field = Kokkos::View<double *>;

void advance(Field field, int sweeps) {
    Kokkos::parallel_for(
        "advance", field.extent(0), KOKKOS_LAMBDA(long i) {
            double value = field(i);
            for (int sweep = 0; sweep < sweeps; sweep++)
                value = 0.999 * value + 1;
            field(i) = value;
        });
}

void work_on_the_host(int microseconds) {
    const auto end = std::chrono::steady_clock::now() + std::chrono::microseconds(microseconds);
    while (std::chrono::steady_clock::now() < end) {
    }
}

// Many small blocks, one launch each. The twin advances all blocks in one launch.
void launch_bound(bool fixed) {
    Field field("field", 256 * 100);
    for (int step = 0; step < 15; step++) {
        if (fixed)
            advance(field, 100);
        for (long block = 0; block < 100 && !fixed; block++)
            advance(Kokkos::subview(field, std::make_pair(256 * block, 256 * (block + 1))), 100);
    }
}

// The host reads a value on every step, so its own work cannot overlap the GPU's. The twin reads it once.
void sync_in_loop(bool fixed) {
    Field field("field", 1 << 22);
    double probe = 0;
    for (int step = 0; step < 100; step++) {
        advance(field, 1000);
        if (!fixed || step == 99)
            Kokkos::deep_copy(probe, Kokkos::subview(field, 0));
        work_on_the_host(200);
    }
}

void allocation_in_loop(bool fixed) {
    const long cells = 1 << 19;
    std::vector<Field> blocks; // many allocations that stay are no fault
    for (int block = 0; block < 40; block++)
        blocks.emplace_back("block", cells / 4);
    Field kept("scratch", fixed ? cells : 0);
    for (int step = 0; step < 60; step++)
        advance(fixed ? kept : Field("scratch", cells), 1);
}

void leak(bool fixed) {
    for (int step = 0; step < 10; step++) {
        Field *halo = new Field("halo", 1 << 17);
        advance(*halo, 1);
        if (fixed)
            delete halo;
    }
}

// Rank 1 has most of the cells. A cell sleeps, so that the ranks need no core each.
void imbalance(bool fixed) {
    const char *rank = std::getenv("OMPI_COMM_WORLD_RANK");
    const int cells = fixed ? 4 : rank && std::atoi(rank) == 1 ? 7 : 1;
    const auto react = [](long) { std::this_thread::sleep_for(std::chrono::milliseconds(100)); };
    for (int step = 0; step < 3; step++)
        Kokkos::parallel_for("react", Kokkos::RangePolicy<Kokkos::Serial>(0, cells), react);
}

// No fault: the loops' Views are tiny, and a large one with the same label is made once.
void one_label(bool) {
    for (int step = 0; step < 30; step++)
        Field tiny("buffer", 10);
    Field large("buffer", 1 << 24);
    for (int step = 0; step < 30; step++)
        Field mostly_tiny("work", step == 20 ? 1 << 24 : 10);
}

int main(int count, char **arguments) {
    Kokkos::ScopeGuard kokkos(count, arguments);
    const std::map<std::string, void (*)(bool)> programs = {{"launch-bound", launch_bound},
                                                            {"sync-in-loop", sync_in_loop},
                                                            {"allocation-in-loop", allocation_in_loop},
                                                            {"leak", leak},
                                                            {"one-label", one_label},
                                                            {"imbalance", imbalance}};
    Kokkos::Profiling::pushRegion("solve");
    programs.at(arguments[1])(count > 2);
    Kokkos::fence();
    Kokkos::Profiling::popRegion();
}
