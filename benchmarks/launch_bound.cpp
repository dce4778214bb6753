// Tiny Kokkos kernels, so that launching is all there is: `launch_bound ROUNDS TOOL...`.
// A TOOL is `none`, `loaded` for the one in KOKKOS_TOOLS_LIBS, or another library's path. They take turns in
// random order, since separate runs differ by more than a tool costs. Prints each round's ns per launch.
#include <Kokkos_Core.hpp>
#include <algorithm>
#include <cstdio>
#include <dlfcn.h>
#include <numeric>
#include <random>
#include <string>
#include <vector>

namespace tools = Kokkos::Tools::Experimental;

template <class Function> void look_up(void *library, const char *name, Function &function) {
    function = reinterpret_cast<Function>(library ? dlsym(library, name) : nullptr);
    if (!function)
        Kokkos::abort(name);
}

tools::EventSet callbacks_of(const std::string &tool) {
    tools::EventSet callbacks{};
    if (tool == "loaded")
        return tools::get_callbacks();
    if (tool != "none") {
        void *library = dlopen(tool.c_str(), RTLD_NOW);
        look_up(library, "kokkosp_begin_parallel_for", callbacks.begin_parallel_for);
        look_up(library, "kokkosp_end_parallel_for", callbacks.end_parallel_for);
    }
    return callbacks;
}

double time_launches(Kokkos::View<double *> values, int launches) {
    Kokkos::Timer timer;
    for (int i = 0; i < launches; i++)
        Kokkos::parallel_for(values.extent(0), KOKKOS_LAMBDA(int j) { values(j) += 1; });
    Kokkos::fence();
    return timer.seconds() * 1e9 / launches;
}

int main(int count, char **arguments) {
    Kokkos::ScopeGuard kokkos(count, arguments);
    Kokkos::View<double *> values("values", 32);
    const tools::EventSet loaded = tools::get_callbacks();
    std::vector<tools::EventSet> contenders;
    for (int i = 2; i < count; i++)
        contenders.push_back(callbacks_of(arguments[i]));
    std::vector<size_t> order(contenders.size());
    std::iota(order.begin(), order.end(), 0);
    std::vector<double> times(contenders.size());
    std::mt19937 chance(1);
    for (int round = std::stoi(arguments[1]); round > 0; round--) {
        std::shuffle(order.begin(), order.end(), chance);
        for (size_t index : order) {
            tools::set_callbacks(contenders[index]);
            time_launches(values, 10);
            times[index] = time_launches(values, 200 + static_cast<int>(chance() % 200));
        }
        std::printf("result");
        for (double time : times)
            std::printf(" %f", time);
        std::printf("\n");
    }
    tools::set_callbacks(loaded);
}
