// Kokkos kernels in a Kokkos::Graph and in a captured stream, inside regions and a section. It needs CUDA.
#include <Kokkos_Core.hpp>
#include <Kokkos_Graph.hpp>
#include <Kokkos_Profiling_ScopedRegion.hpp>
#include <cstdio>

namespace flow {
using Field = Kokkos::View<double *>;
using Kokkos::Profiling::ScopedRegion;

struct Advect {
    Field field;
    KOKKOS_INLINE_FUNCTION void operator()(int i) const {
        field(i) += 1;
    }
};

struct Project {
    Field field;
    KOKKOS_INLINE_FUNCTION void operator()(int i) const {
        field(i) -= 0.5;
    }
};

void with_kokkos_graph(const Kokkos::Cuda &space, Field field) {
    Kokkos::Profiling::pushRegion("assemble");
    auto graph = Kokkos::Experimental::create_graph(space, [&](auto root) {
        root.then_parallel_for("advect", field.size(), Advect{field})
            .then_parallel_for("project", field.size(), Project{field});
    });
    Kokkos::Profiling::popRegion();
    ScopedRegion region("submit");
    for (int step = 0; step < 4; step++)
        graph.submit();
    space.fence();
}

void with_capture(const Kokkos::Cuda &space, Field field) {
    const Kokkos::RangePolicy<Kokkos::Cuda> cells(space, 0, field.size());
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    ScopedRegion solve("solve");
    cudaStreamBeginCapture(space.cuda_stream(), cudaStreamCaptureModeGlobal);
    for (int sweep = 0; sweep < 2; sweep++) {
        ScopedRegion region("sweep");
        Kokkos::parallel_for("smooth", cells, KOKKOS_LAMBDA(int i) { field(i) += 2; });
    }
    cudaStreamEndCapture(space.cuda_stream(), &graph);
    cudaGraphInstantiate(&executable, graph);
    for (int cycle = 0; cycle < 3; cycle++) {
        ScopedRegion region("cycle");
        cudaGraphLaunch(executable, space.cuda_stream());
    }
    space.fence();
}

void run(cudaStream_t stream) {
    const Kokkos::Cuda space(stream);
    Field field("field", 4096);
    with_kokkos_graph(space, field);
    with_capture(space, field);

    uint32_t section = 0;
    double sum = 0;
    Kokkos::Profiling::createProfileSection("output", &section);
    Kokkos::Profiling::startSection(section);
    Kokkos::parallel_reduce(
        "total", field.size(), KOKKOS_LAMBDA(int i, double &part) { part += field(i); }, sum);
    Kokkos::Profiling::stopSection(section);
    std::printf("mean %.0f\n", sum / field.size());
}
} // namespace flow

int main(int count, char **arguments) {
    Kokkos::ScopeGuard kokkos(count, arguments);
    cudaStream_t stream;
    cudaStreamCreate(&stream);
    flow::run(stream);
}
