/* Named regions inside a kernel, for CUDA C++, Kokkos and NVRTC:
 *
 *     { NVTXBRIDGE_DEVICE_REGION("load tile"); ... }
 *
 * A region lasts to the end of its scope, and its name is a string literal. Without -DNVTXBRIDGE_DEVICE=1 the
 * macro leaves no instruction behind. With it, the program still runs without the bridge. On a GPU, one block
 * in NVTXBRIDGE_DEVICE_EVERY is measured. All other names in this file are internal.
 */
#ifndef NVTXBRIDGE_DEVICE_H
#define NVTXBRIDGE_DEVICE_H

#if !defined(NVTXBRIDGE_DEVICE) || !NVTXBRIDGE_DEVICE
#define NVTXBRIDGE_DEVICE_REGION(name) static_assert(sizeof("" name) > 1, "a device region needs a name")
#elif defined(__HIPCC__) || defined(SYCL_LANGUAGE_VERSION) || defined(_NVHPC_CUDA) ||                        \
    !(defined(__linux__) || defined(__CUDACC_RTC__))
#pragma message("nvtxbridge: device regions need Linux, and CUDA or a host back end; they are left out")
#define NVTXBRIDGE_DEVICE_REGION(name) static_assert(sizeof("" name) > 1, "a device region needs a name")
#else

/* What a program shares with libnvtxbridge.so. Programs outlive a release, so a change here needs a new
 * number in the names nvtxbridge_device_v1 and nvtxbridge_device_v1_table. NVRTC has no <stdint.h>. */
enum {
    NVTXBRIDGE_DEVICE_NODES = 256,
    NVTXBRIDGE_DEVICE_DEPTH = 16,
    NVTXBRIDGE_DEVICE_EVENTS = 4096,
    NVTXBRIDGE_DEVICE_EVENTS_PER_NODE = 256,
    NVTXBRIDGE_DEVICE_THREADS = 256 * 64 * 32, /* multiprocessors, warps on each, and lanes */
    NVTXBRIDGE_DEVICE_PARENT_MASK = 0xFFFF
};

enum {
    NVTXBRIDGE_DEVICE_TOO_MANY,
    NVTXBRIDGE_DEVICE_TOO_DEEP,
    NVTXBRIDGE_DEVICE_MOVED,
    NVTXBRIDGE_DEVICE_LIMITS
};

/* One region inside one parent. Nodes are numbered from 1. */
typedef struct {
    unsigned long long key; /* a hash of the text, with the parent's number in the low bits */
    unsigned long long count;
    unsigned long long cycles;
    const char *text; /* the line, the file and the name, joined by the byte 0x1F */
    const char *function;
    unsigned text_bytes;
    unsigned function_bytes;
    unsigned traced_grid; /* the first launch that ran it, plus 1 */
    unsigned event_count;
} nvtxbridge_device_node;

typedef struct {
    unsigned long long end_ns;
    unsigned long long end_cycle;
    unsigned long long cycles;
    unsigned grid;
    unsigned block;
    unsigned warp;
    unsigned node;
} nvtxbridge_device_event;

/* Nothing is ever reset. The bridge only reads, and takes the difference from its last reading. */
typedef struct {
    unsigned every;
    unsigned event_count;
    unsigned reached[NVTXBRIDGE_DEVICE_LIMITS];
    nvtxbridge_device_node nodes[NVTXBRIDGE_DEVICE_NODES];
} nvtxbridge_device_totals;

typedef struct {
    nvtxbridge_device_totals totals;
    nvtxbridge_device_event events[NVTXBRIDGE_DEVICE_EVENTS];
    /* A GPU thread has no storage of its own, so its innermost region is kept by its place on the chip. */
    unsigned short innermost[NVTXBRIDGE_DEVICE_THREADS];
} nvtxbridge_device_table;

/* Gives a table's address in the current CUDA context, or 0. */
typedef void *(*nvtxbridge_device_locator)(void);

typedef struct {
    void (*add_module)(nvtxbridge_device_locator locate); /* NULL for one without GPU code */
    void (*remove_module)(nvtxbridge_device_locator locate);
    /* For a host thread. `leave` is called only if `enter` gave nonzero. */
    int (*enter)(unsigned long long hash, const char *text, const char *function);
    void (*leave)(void);
} nvtxbridge_device_calls;

#ifdef __cplusplus

#ifndef NVTXBRIDGE_DEVICE_EVERY
/* A prime, so that the sampled blocks do not line up with a grid's rows. */
#define NVTXBRIDGE_DEVICE_EVERY 67
#endif
static_assert(NVTXBRIDGE_DEVICE_EVERY >= 1, "NVTXBRIDGE_DEVICE_EVERY must be at least 1");

#if defined(__CUDACC_RTC__)
#define NVTXBRIDGE_ON_GPU __device__ __forceinline__
#define NVTXBRIDGE_ANYWHERE __device__ __forceinline__
#elif defined(__CUDACC__)
#define NVTXBRIDGE_ON_GPU __device__ __forceinline__
#define NVTXBRIDGE_ANYWHERE __host__ __device__ __forceinline__
#else
#define NVTXBRIDGE_ON_GPU inline
#define NVTXBRIDGE_ANYWHERE inline
#endif

/* One table for each unit that is linked on the device, since calls cannot leave that unit. */
#if defined(__CUDACC_RTC__)
extern "C" {
__device__ nvtxbridge_device_table nvtxbridge_device_v1_table;
}
#elif defined(__CUDACC_RDC__)
/* nvlink merges a template's instances. It ignores `weak`, and `inline` would need C++17. */
template <int> __device__ nvtxbridge_device_table nvtxbridge_device_v1_tables;
#define nvtxbridge_device_v1_table nvtxbridge_device_v1_tables<0>
#elif defined(__CUDACC__)
static __device__ nvtxbridge_device_table nvtxbridge_device_v1_table;
#endif

#ifndef __CUDACC_RTC__
#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#endif

namespace nvtxbridge_device {
namespace {

typedef unsigned long long u64;

NVTXBRIDGE_ANYWHERE constexpr u64 mix(u64 value) {
    return (value ^ value >> 29U) * 0x9E3779B97F4A7C15U;
}

/* By halves, since a path can be longer than a compiler lets a constant expression recurse. */
NVTXBRIDGE_ANYWHERE constexpr u64 hash(const char *text, unsigned bytes) {
    return bytes == 1 ? mix(1 + static_cast<unsigned char>(*text))
                      : mix(mix(hash(text, bytes / 2)) + hash(text + bytes / 2, bytes - bytes / 2));
}

/* A region on a GPU. Every thread of a sampled block follows the nesting, and the first lane that enters
 * measures for its warp. No lane ever waits for another, so divergence and early returns do no harm. */
template <class Gpu> class warp_region {
  public:
    NVTXBRIDGE_ON_GPU void enter(u64 hash, const char *text, unsigned text_bytes, const char *function,
                                 unsigned function_bytes) {
        if (!is_sampled())
            return;
        bool leads = Gpu::is_first_active_lane();
        nvtxbridge_device_table &table = Gpu::table();
        thread_ = Gpu::place() % NVTXBRIDGE_DEVICE_THREADS;
        unsigned outer = table.innermost[thread_];
        unsigned node = 0;
        if (outer < NVTXBRIDGE_DEVICE_DEPTH * LEVEL)
            node = find(hash, outer % LEVEL, text, text_bytes, function, function_bytes);
        else if (outer != DROPPED)
            table.totals.reached[NVTXBRIDGE_DEVICE_TOO_DEEP] = 1;
        table.innermost[thread_] =
            static_cast<unsigned short>(node ? outer - outer % LEVEL + LEVEL + node : +DROPPED);
        outer_and_node_ = outer | (leads ? node << 16U : 0);
        start_ = Gpu::cycle();
    }

    NVTXBRIDGE_ON_GPU void leave() {
        if (!is_sampled())
            return;
        u64 end = Gpu::cycle();
        nvtxbridge_device_table &table = Gpu::table();
        table.innermost[thread_] = static_cast<unsigned short>(outer_and_node_);
        if (thread_ != Gpu::place() % NVTXBRIDGE_DEVICE_THREADS)
            table.totals.reached[NVTXBRIDGE_DEVICE_MOVED] = 1;
        if (unsigned node = outer_and_node_ >> 16U) {
            Gpu::add(&table.totals.nodes[node - 1].count, u64(1));
            Gpu::add(&table.totals.nodes[node - 1].cycles, end - start_);
            if (Gpu::block() < TRACED_BLOCKS * NVTXBRIDGE_DEVICE_EVERY && Gpu::warp() < TRACED_WARPS)
                trace(node, end);
        }
    }

  private:
    /* An entry of `innermost` is LEVEL * depth + node. What lies inside a dropped region is dropped too. */
    enum : unsigned { LEVEL = 1024, DROPPED = 0xFFFF, TRACED_BLOCKS = 2, TRACED_WARPS = 2 };

    NVTXBRIDGE_ON_GPU static bool is_sampled() {
        return Gpu::block() % NVTXBRIDGE_DEVICE_EVERY == 0;
    }

    NVTXBRIDGE_ON_GPU static unsigned find(u64 hash, unsigned parent, const char *text, unsigned text_bytes,
                                           const char *function, unsigned function_bytes) {
        nvtxbridge_device_totals &totals = Gpu::table().totals;
        u64 key = (hash | 1) << 16U | parent;
        unsigned first = static_cast<unsigned>(hash >> 48U) + parent;
#ifdef __CUDA_ARCH__
#pragma unroll 1
#endif
        for (unsigned step = 0; step < NVTXBRIDGE_DEVICE_NODES; step++) {
            unsigned index = (first + step) % NVTXBRIDGE_DEVICE_NODES;
            nvtxbridge_device_node &node = totals.nodes[index];
            u64 found = node.key;
            if (!found && !(found = Gpu::claim(&node.key, key))) {
                totals.every = NVTXBRIDGE_DEVICE_EVERY;
                node.text = text;
                node.text_bytes = text_bytes;
                node.function = function;
                node.function_bytes = function_bytes;
                found = key;
            }
            if (found == key)
                return index + 1;
        }
        totals.reached[NVTXBRIDGE_DEVICE_TOO_MANY] = 1;
        return 0;
    }

    NVTXBRIDGE_ON_GPU void trace(unsigned number, u64 end) {
        nvtxbridge_device_table &table = Gpu::table();
        nvtxbridge_device_node &node = table.totals.nodes[number - 1];
        unsigned grid = Gpu::grid() + 1;
        if (node.event_count > NVTXBRIDGE_DEVICE_EVENTS_PER_NODE)
            return;
        unsigned traced = node.traced_grid ? node.traced_grid : Gpu::claim(&node.traced_grid, grid);
        if ((traced && traced != grid) ||
            Gpu::add(&node.event_count, 1U) >= NVTXBRIDGE_DEVICE_EVENTS_PER_NODE)
            return;
        unsigned index = Gpu::add(&table.totals.event_count, 1U);
        if (index < NVTXBRIDGE_DEVICE_EVENTS) {
            nvtxbridge_device_event &event = table.events[index];
            event.end_ns = Gpu::nanoseconds();
            event.end_cycle = end;
            event.cycles = end - start_;
            event.grid = grid;
            event.block = Gpu::block();
            event.warp = Gpu::warp();
            event.node = number;
        }
    }

    /* These stay in registers all through the region, so two small numbers share one. */
    u64 start_ = 0;
    unsigned thread_ = 0;
    unsigned outer_and_node_ = 0;
};

#ifdef __CUDACC__
struct cuda_gpu {
    NVTXBRIDGE_ON_GPU static nvtxbridge_device_table &table() {
        return nvtxbridge_device_v1_table;
    }
    NVTXBRIDGE_ON_GPU static unsigned block() {
        return blockIdx.x + gridDim.x * (blockIdx.y + gridDim.y * blockIdx.z);
    }
    NVTXBRIDGE_ON_GPU static unsigned warp() {
        return (threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)) / 32;
    }
    /* Volatile, so that the compiler does not keep these in registers for blocks that are not sampled. */
    NVTXBRIDGE_ON_GPU static unsigned place() {
        unsigned multiprocessor, warp, lane;
        asm volatile("mov.u32 %0, %%smid;" : "=r"(multiprocessor));
        asm volatile("mov.u32 %0, %%warpid;" : "=r"(warp));
        asm volatile("mov.u32 %0, %%laneid;" : "=r"(lane));
        return (multiprocessor * 64 + warp) * 32 + lane;
    }
    NVTXBRIDGE_ON_GPU static bool is_first_active_lane() {
        unsigned lower;
        asm volatile("mov.u32 %0, %%lanemask_lt;" : "=r"(lower));
        return (__activemask() & lower) == 0;
    }
    NVTXBRIDGE_ON_GPU static unsigned grid() {
        u64 id;
        asm volatile("mov.u64 %0, %%gridid;" : "=l"(id));
        return static_cast<unsigned>(id);
    }
    NVTXBRIDGE_ON_GPU static u64 nanoseconds() {
        u64 time;
        asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
        return time;
    }
    NVTXBRIDGE_ON_GPU static u64 cycle() {
        return static_cast<u64>(clock64());
    }
    /* Both give the old value. */
    template <class T> NVTXBRIDGE_ON_GPU static T add(T *sum, T value) {
        return atomicAdd(sum, value);
    }
    template <class T> NVTXBRIDGE_ON_GPU static T claim(T *zero, T value) {
        return atomicCAS(zero, T(0), value);
    }
};
#endif

#ifndef __CUDACC_RTC__
/* Weak, since an older glibc keeps them in a library that the program may not link. */
static void *open_library(const char *, int) __attribute__((weakref("dlopen")));
static void *find_symbol(void *, const char *) __attribute__((weakref("dlsym")));
static char *take_error() __attribute__((weakref("dlerror")));

/* The bridge, if it is loaded or among Kokkos' tools, where every launcher puts it. */
inline void *open_bridge() {
    static const char name[] = "libnvtxbridge.so";
    void *library = open_library(name, RTLD_LAZY | RTLD_NOLOAD);
    const char *tools = secure_getenv("KOKKOS_TOOLS_LIBS");
    tools = tools ? tools : secure_getenv("KOKKOS_PROFILE_LIBRARY");
    while (!library && tools && *tools) {
        size_t bytes = strcspn(tools, ";");
        char *path = strndup(tools, bytes);
        const char *slash = path ? strrchr(path, '/') : nullptr;
        if (path && strcmp(slash ? slash + 1 : path, name) == 0)
            library = open_library(path, RTLD_LAZY);
        free(path);
        tools += bytes + (tools[bytes] == ';');
    }
    return library;
}

const nvtxbridge_device_calls *bridge;

class registration {
  public:
    explicit registration(nvtxbridge_device_locator locate) : locate_(locate) {
        if (!open_library)
            return;
        int error = errno;
        if (void *library = open_bridge())
            bridge =
                static_cast<const nvtxbridge_device_calls *>(find_symbol(library, "nvtxbridge_device_v1"));
        take_error();
        if (bridge)
            bridge->add_module(locate_);
        errno = error;
    }
    ~registration() {
        if (bridge)
            bridge->remove_module(locate_);
    }

  private:
    nvtxbridge_device_locator locate_;
};

#ifdef __CUDACC__
void *locate_table() {
    void *address = nullptr;
    bool had_error = cudaPeekAtLastError() != cudaSuccess;
    if (cudaGetSymbolAddress(&address, nvtxbridge_device_v1_table) == cudaSuccess)
        return address;
    if (!had_error) /* the program must not find an error that is not its own */
        cudaGetLastError();
    return nullptr;
}
const registration this_module(locate_table);
#else
const registration this_module(nullptr);
#endif
#endif

template <u64 Hash> class region {
  public:
    NVTXBRIDGE_ANYWHERE region(const char *text, unsigned text_bytes, const char *function,
                               unsigned function_bytes) {
#ifdef __CUDA_ARCH__
        warp_.enter(Hash, text, text_bytes, function, function_bytes);
#else
        (void)text_bytes, (void)function_bytes;
        entered_ = bridge && bridge->enter(Hash, text, function);
#endif
    }
    NVTXBRIDGE_ANYWHERE ~region() {
#ifdef __CUDA_ARCH__
        warp_.leave();
#else
        if (entered_)
            bridge->leave();
#endif
    }
    region(const region &) = delete;
    region &operator=(const region &) = delete;

  private:
#ifdef __CUDA_ARCH__
    warp_region<cuda_gpu> warp_;
#else
    bool entered_;
#endif
};

} // namespace
} // namespace nvtxbridge_device

#define NVTXBRIDGE_QUOTE_(token) #token
#define NVTXBRIDGE_QUOTE(token) NVTXBRIDGE_QUOTE_(token)
#define NVTXBRIDGE_JOIN_(first, second) first##second
#define NVTXBRIDGE_JOIN(first, second) NVTXBRIDGE_JOIN_(first, second)
#define NVTXBRIDGE_DEVICE_SCOPE(text)                                                                        \
    ::nvtxbridge_device::region<::nvtxbridge_device::hash(text, sizeof(text) - 1)> NVTXBRIDGE_JOIN(          \
        nvtxbridge_region_, __COUNTER__)(text, sizeof(text) - 1, __func__, sizeof(__func__) - 1)
#define NVTXBRIDGE_DEVICE_REGION(name)                                                                       \
    static_assert(sizeof("" name) > 1, "a device region needs a name");                                      \
    NVTXBRIDGE_DEVICE_SCOPE(NVTXBRIDGE_QUOTE(__LINE__) "\x1f" __FILE__ "\x1f" name)

#endif
#endif
#endif
