// Each way to make and launch a CUDA graph. Every kernel runs in one of them only, so its symbol tells where
// it belongs.
#include <cstdio>
#include <cstdlib>
#include <nvtx3/nvToolsExt.h>
#include <thread>

#define KERNEL(name)                                                                                         \
    __global__ void name(float *values) {                                                                    \
        values[threadIdx.x] += 1;                                                                            \
    }
KERNEL(captured)
KERNEL(added)
KERNEL(cloned)
KERNEL(before_update)
KERNEL(after_update)
KERNEL(retuned)
KERNEL(in_child)
KERNEL(in_parent)
KERNEL(handed_over)
KERNEL(unmarked)
KERNEL(in_place)

static float *values;
static cudaStream_t stream;

static void check(cudaError_t error) {
    if (error != cudaSuccess) {
        std::fprintf(stderr, "%s\n", cudaGetErrorString(error));
        std::exit(1);
    }
}

struct Range {
    explicit Range(const char *name) {
        nvtxRangePushA(name);
    }
    ~Range() {
        nvtxRangePop();
    }
};

static cudaGraph_t capture(void (*kernel)(float *), bool with_copies = false) {
    cudaGraph_t graph;
    check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    kernel<<<1, 32, 0, stream>>>(values);
    if (with_copies) {
        Range range("tidy");
        check(cudaMemcpyAsync(values + 1024, values, 4096, cudaMemcpyDeviceToDevice, stream));
        check(cudaMemsetAsync(values, 0, 4096, stream));
    }
    check(cudaStreamEndCapture(stream, &graph));
    return graph;
}

static cudaGraph_t capture(const char *name, void (*kernel)(float *), bool with_copies = false) {
    Range range(name);
    return capture(kernel, with_copies);
}

static cudaKernelNodeParams parameters(void (*kernel)(float *)) {
    static void *arguments[] = {&values};
    return {reinterpret_cast<void *>(kernel), dim3(1), dim3(32), 0, arguments, nullptr};
}

static cudaGraphNode_t add(const char *name, cudaGraph_t graph, void (*kernel)(float *)) {
    Range range(name);
    cudaGraphNode_t node;
    const cudaKernelNodeParams chosen = parameters(kernel);
    check(cudaGraphAddKernelNode(&node, graph, nullptr, 0, &chosen));
    return node;
}

static cudaGraph_t empty_graph() {
    cudaGraph_t graph;
    check(cudaGraphCreate(&graph, 0));
    return graph;
}

static cudaGraphExec_t instantiate(cudaGraph_t graph) {
    Range range("instantiate");
    cudaGraphExec_t executable;
    check(cudaGraphInstantiate(&executable, graph));
    return executable;
}

static void launch(const char *name, cudaGraphExec_t executable, int times) {
    Range range(name);
    for (int i = 0; i < times; i++)
        check(cudaGraphLaunch(executable, stream));
    check(cudaStreamSynchronize(stream));
}

static void duplicate() {
    cudaGraph_t original = capture("make original", cloned), copy;
    {
        Range range("clone");
        check(cudaGraphClone(&copy, original));
    }
    check(cudaGraphDestroy(original));
    launch("run clone", instantiate(copy), 4);
}

static void update() {
    cudaGraphExec_t executable = instantiate(capture("make old", before_update));
    launch("run old", executable, 2);
    cudaGraph_t newer = capture("make new", after_update);
    {
        Range range("update");
        cudaGraphExecUpdateResultInfo result;
        check(cudaGraphExecUpdate(executable, newer, &result));
    }
    launch("run new", executable, 5);
}

static void retune() {
    cudaGraph_t graph = empty_graph();
    cudaGraphNode_t node = add("make tunable", graph, retuned);
    cudaGraphExec_t executable = instantiate(graph);
    launch("run tunable", executable, 1);
    {
        Range range("retune");
        cudaKernelNodeParams chosen = parameters(retuned);
        chosen.blockDim = dim3(64);
        check(cudaGraphExecKernelNodeSetParams(executable, node, &chosen));
    }
    launch("run tunable", executable, 2);
}

static void nest() {
    cudaGraph_t child = capture("make child", in_child), parent = empty_graph();
    cudaGraphNode_t last = add("make parent", parent, in_parent);
    {
        Range range("embed");
        for (int copy = 0; copy < 2; copy++) {
            const cudaGraphNode_t before = last;
            check(cudaGraphAddChildGraphNode(&last, parent, &before, 1, child));
        }
    }
    launch("run parent", instantiate(parent), 3);
}

static void hand_over() {
    cudaGraphExec_t executable;
    std::thread([&] { executable = instantiate(capture("make on worker", handed_over)); }).join();
    launch("run on main", executable, 6);
}

int main() {
    check(cudaMalloc(&values, 8192));
    check(cudaStreamCreate(&stream));
    launch("run capture", instantiate(capture("make capture", captured, true)), 3);
    cudaGraph_t explicit_graph = empty_graph();
    add("make node", explicit_graph, added);
    launch("run node", instantiate(explicit_graph), 2);
    duplicate();
    update();
    retune();
    nest();
    hand_over();
    launch("run unmarked", instantiate(capture(unmarked)), 2);
    for (int step = 0; step < 2; step++) { // one range around both the capture and the launch
        Range range("step");
        launch("run in place", instantiate(capture("make in place", in_place)), 2);
    }
}
