// Legal programs, or slips, that real Kokkos codes have: kokkos_faults CASE COUNT
#include <Kokkos_Core.hpp>
#include <cstdlib>
#include <cstring>
#include <string>

namespace tools = Kokkos::Profiling;

static void launch(const char *label) {
    Kokkos::parallel_for(label, 1, [](int) {});
}

__attribute__((noinline)) static void exchange(bool has_peers) {
    tools::pushRegion("exchange"); // site: exchange
    if (!has_peers)
        return;
    launch("pack");
    tools::popRegion();
}

__attribute__((noinline)) static void solve() {
    tools::pushRegion("solve");
    launch("advance");
    tools::popRegion();
}

static void missing_pop(int steps, int first_slip) {
    for (int step = 0; step < steps; step++) {
        tools::pushRegion("step");
        exchange(step < first_slip);
        solve();
        tools::popRegion();
    }
}

__attribute__((noinline)) static void cycle(int level) {
    tools::pushRegion("cycle");
    launch("smooth");
    if (level > 0)
        cycle(level - 1);
    tools::popRegion();
}

__attribute__((noinline)) static void with_scratch(int bytes) {
    char scratch[bytes];
    memset(scratch, bytes, bytes);
    asm volatile("" ::"r"(scratch) : "memory");
    Kokkos::parallel_for("scratch", 1, [](int) {}); // site: scratch
    asm volatile("");
}

int main(int, char **words) {
    std::string chosen = words[1];
    int count = atoi(words[2]);
    Kokkos::initialize();
    if (chosen == "missing-pop") {
        missing_pop(count, 0);
    } else if (chosen == "one-missing-pop") {
        missing_pop(count, count - 1);
    } else if (chosen == "recursion") {
        for (int i = 0; i < 3; i++)
            cycle(count);
    } else if (chosen == "levels") {
        tools::pushRegion("main"); // as a guard in main() does, it outlives Kokkos
        for (int level = 0; level < count; level++) {
            tools::pushRegion("level " + std::to_string(level));
            launch("restrict");
        }
        for (int level = 0; level < count; level++)
            tools::popRegion();
    } else if (chosen == "array") {
        for (int i = 0; i < count; i++)
            with_scratch(16 + rand() % 400000);
        Kokkos::parallel_for("after", 1, [](int) {}); // site: after
    } else {
        if (chosen == "own-callbacks") {
            auto ignore = [](Kokkos::Tools::SpaceHandle, const char *, const void *, uint64_t) {};
            Kokkos::Tools::Experimental::set_allocate_data_callback(ignore);
            Kokkos::Tools::Experimental::set_deallocate_data_callback(ignore);
        }
        Kokkos::View<double *> field("field", count);
    }
    Kokkos::finalize();
}
