// Runs the header's GPU code on the host, one thread after another and with a scripted clock. It needs the
// stand-in driver, and its argument names a case. Its kernels are Kokkos' as far as the bridge can tell.
#include <atomic>
#include <cstdio>
#include <malloc.h>
#include <nvtxbridge/device.h>
#include <string>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>

namespace {
using nvtxbridge_device::u64;
nvtxbridge_device_table gpu_memory;
thread_local unsigned this_block, this_thread, this_grid, this_multiprocessor, active_lanes;
thread_local u64 now;

struct gpu {
    static nvtxbridge_device_table &table() {
        return gpu_memory;
    }
    static unsigned block() {
        return this_block;
    }
    static unsigned warp() {
        return this_thread / 32;
    }
    static unsigned place() {
        return this_multiprocessor * 2048 + this_thread;
    }
    static bool is_first_active_lane() {
        return (active_lanes & ((1U << this_thread % 32) - 1)) == 0;
    }
    static unsigned grid() {
        return this_grid;
    }
    static u64 nanoseconds() {
        return 1000000 + now / 2 / 1024 * 1024;
    }
    static u64 cycle() {
        return now;
    }
    template <class T> static T add(T *sum, T value) {
        return __sync_fetch_and_add(sum, value);
    }
    template <class T> static T claim(T *zero, T value) {
        return __sync_val_compare_and_swap(zero, T(0), value);
    }
};

struct scope : nvtxbridge_device::warp_region<gpu> {
    scope(const char *text, const char *function) {
        unsigned bytes = static_cast<unsigned>(strlen(text));
        enter(nvtxbridge_device::hash(text, bytes), text, bytes, function,
              static_cast<unsigned>(strlen(function)));
    }
    ~scope() {
        leave();
    }
};
#undef NVTXBRIDGE_DEVICE_SCOPE
#define NVTXBRIDGE_DEVICE_SCOPE(text) scope NVTXBRIDGE_JOIN(region, __COUNTER__)(text, __func__)

const nvtxbridge_device::registration module([]() -> void * { return &gpu_memory; });

template <class Body> void launch(const char *label, unsigned blocks, unsigned threads, Body body) {
    static std::atomic<unsigned> grids;
    auto begin = reinterpret_cast<void (*)(const char *, unsigned, u64 *)>(
        dlsym(RTLD_DEFAULT, "kokkosp_begin_parallel_for"));
    auto end = reinterpret_cast<void (*)(u64)>(dlsym(RTLD_DEFAULT, "kokkosp_end_parallel_for"));
    u64 id = 0;
    if (label && begin)
        begin(label, 0, &id);
    this_grid = grids++;
    for (this_block = 0; this_block < blocks; this_block++) {
        for (this_thread = 0; this_thread < threads; this_thread++) {
            now = 5000, active_lanes = ~0U;
            body();
        }
    }
    if (label && end)
        end(id);
}

void helper() {
    NVTXBRIDGE_DEVICE_REGION("helper");
    now += 10;
}

void two_loops() {
    for (int i = 0; i < 4; i++) {
        NVTXBRIDGE_DEVICE_REGION("light"); // site: light
        now += 100;
    }
    NVTXBRIDGE_DEVICE_REGION("heavy");
    now += 1190;
    helper();
}

void divergent() {
    active_lanes = 1U << 5 | 1U << 9;
    if (!(active_lanes >> this_thread % 32 & 1))
        return;
    NVTXBRIDGE_DEVICE_REGION("two lanes");
    now += 7;
    if (this_thread % 32 == 5)
        return;
    active_lanes = 1U << 9;
    helper();
}

void recursive(int depth) {
    NVTXBRIDGE_DEVICE_REGION("level");
    if (depth)
        recursive(depth - 1);
}

void many() {
    static std::string texts[300];
    for (int i = 0; i < 300; i++) {
        if (texts[i].empty())
            texts[i] = "1\x1fmany.cu\x1fregion " + std::to_string(i);
        scope region(texts[i].c_str(), "many");
        if (i == 299)
            helper();
    }
}

void named(const std::string &name) {
    if (name == "loops") {
        for (int i = 0; i < 3; i++)
            launch("two loops", 200, 96, two_loops);
        launch("other", 1, 32, helper);
    } else if (name == "plain" || name == "reset") {
        launch(nullptr, 1, 32, two_loops);
        setenv("FAKE_CUDA_NO_CONTEXT", name == "reset" ? "1" : "0", 1);
    } else if (name == "divergent") {
        launch("divergent", 1, 64, divergent);
    } else if (name == "limits") {
        launch("deep", 1, 32, [] { recursive(20); });
        launch("long", 1, 32, [] {
            for (int i = 0; i < 1000; i++)
                helper();
        });
        launch("many", 1, 32, many);
    } else if (name == "graph") {
        setenv("FAKE_CUDA_CAPTURING", "1", 1);
        launch("captured", 0, 0, helper);
        setenv("FAKE_CUDA_CAPTURING", "0", 1);
        launch(nullptr, 1, 32, two_loops);
        launch("after", 1, 32, helper);
    } else if (name == "overwritten") {
        launch("good", 1, 32, helper);
        launch("wild", 1, 1, [] {
            for (auto &node : gpu_memory.totals.nodes)
                node.key |= 0x81, node.count += 1;
            gpu_memory.totals.event_count = ~0U;
        });
    } else if (name == "fork") {
        launch("parent", 1, 32, helper);
        if (fork() == 0) {
            launch("child", 1, 32, helper);
            exit(0);
        }
        wait(nullptr);
    } else if (name == "moved") {
        launch("moved", 1, 1, [] {
            NVTXBRIDGE_DEVICE_REGION("preempted");
            this_multiprocessor++;
        });
    } else if (name == "overlap") {
        launch("first", 1, 1, [] {
            two_loops();
            std::thread([] { launch("second", 1, 1, helper); }).join();
        });
    } else if (name == "loading") {
        // As under the loader's lock, which a module's first look-up needs.
        const nvtxbridge_device::registration slow([]() -> void * {
            std::thread([] { nvtxbridge_device::registration([]() -> void * { return nullptr; }); }).join();
            return &gpu_memory;
        });
        launch("kernel", 1, 1, helper);
    } else if (name == "soak") {
        for (int i = 0; i < 200000; i++) {
            launch(i % 2 ? "odd" : "even", 1, 1, [] {
                helper();
                for (int pass = 0; pass < 50; pass++)
                    nvtxbridge_device::region<1> region("1\x1fx.cpp\x1fhost", 0, "f", 0);
            });
            if (i % 20000 == 0)
                fprintf(stderr, "heap %zu\n", mallinfo2().uordblks);
        }
    } else if (name == "threads") {
        auto work = [] {
            for (int i = 0; i < 200; i++) {
                launch("on the host", 1, 10,
                       [] { nvtxbridge_device::region<1> region("1\x1fx.cpp\x1fhost", 0, "f", 0); });
            }
        };
        std::thread first(work), second(work);
        first.join(), second.join();
    }
}
} // namespace

int main(int, char **arguments) {
    dlopen(getenv("DRIVER"), RTLD_NOW);
    const char *tool = getenv("KOKKOS_TOOLS_LIBS");
    void *library = tool && !getenv("NO_KOKKOS") ? dlopen(tool, RTLD_NOW | RTLD_GLOBAL) : nullptr;
    if (library)
        reinterpret_cast<void (*)(int, u64, unsigned, void *)>(dlsym(library, "kokkosp_init_library"))(
            0, 0, 0, nullptr);
    named(arguments[1]);
}
