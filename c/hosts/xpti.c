/* An XPTI subscriber for the DPC++ SYCL runtime. It listens to the calls into the Unified Runtime (ur.call),
 * which stay balanced when a launch throws; the `sycl` stream does not. */
#include "base/text.h"
#include "core/stack.h"
#include <dlfcn.h>

enum { CALL_BEGINS = 28, CALL_ENDS = 29, KERNEL_SLOTS = 65536, PROBES = 32 };

typedef struct {
    uint32_t function_id;
    const char *function_name;
    void ***arguments; /* a pointer to each argument of the call */
    const int *result;
} traced_call;

typedef void (*xpti_callback)(uint16_t point, void *parent, void *event, uint64_t instance, const void *call);

NB_EXPORT void xptiTraceInit(unsigned major, unsigned minor, const char *version, const char *stream);
NB_EXPORT void xptiTraceFinish(const char *stream);

static const nvtxbridge_style style = {.kind = NVTXBRIDGE_KERNEL, .framework = NVTXBRIDGE_SYCL};

/* A launch has only the kernel's handle, and libsycl exports no call that would name it. Entries are written
 * under the lock and read without; a new kernel at a released one's address replaces it. */
typedef struct {
    _Atomic(void *) kernel;
    _Atomic(nvtxbridge_label *) label;
} known_kernel;

static known_kernel known[KERNEL_SLOTS];

static _Thread_local struct {
    uint64_t handle;
    unsigned depth; /* an adapter may launch from inside a launch */
} launch;

/* The kernel's slot, or else a free one, or else one to evict. */
static known_kernel *slot_for(const void *kernel) {
    size_t first = (uintptr_t)kernel * 0x9E3779B97F4A7C15U >> 48U;
    for (size_t probe = 0; probe < PROBES; probe++) {
        known_kernel *slot = &known[(first + probe) % KERNEL_SLOTS];
        if (slot->kernel == kernel || !slot->kernel)
            return slot;
    }
    return &known[first % KERNEL_SLOTS];
}

static void learn_name(void *kernel, const char *name) {
    nb_lock();
    known_kernel *slot = slot_for(kernel);
    slot->kernel = kernel;
    slot->label = name ? nvtxbridge_intern(name, style) : NULL;
    nb_unlock();
}

/* For the same reason only a CUDA device can be waited for. */
static void wait_for_device(void *unused) {
    (void)unused;
    nvtxbridge_cuda_wait();
}

static uint64_t begin_launch(const void *kernel) {
    known_kernel *slot = slot_for(kernel);
    nvtxbridge_label *label = slot->label;
    return label && slot->kernel == kernel ? nvtxbridge_begin_interned(label, wait_for_device, NULL)
                                           : nvtxbridge_begin("(SYCL kernel)", style, wait_for_device, NULL);
}

static void on_launch(uint16_t point, const traced_call *call) {
    if (point == CALL_BEGINS) {
        if (launch.depth++ == 0 && nb_listens_to(NVTXBRIDGE_SYCL))
            launch.handle = begin_launch(*call->arguments[1]);
        return;
    }
    launch.depth -= launch.depth > 0;
    if (launch.depth == 0 && launch.handle) {
        if (nvtxbridge_syncs())
            wait_for_device(NULL);
        nvtxbridge_end(launch.handle);
        launch.handle = 0;
    }
}

static void on_wait(uint16_t point, const char *name) {
    static const nvtxbridge_style fence = {.kind = NVTXBRIDGE_FENCE, .framework = NVTXBRIDGE_SYCL};
    static _Thread_local uint64_t handle;
    nvtxbridge_end(handle);
    bool begins = point == CALL_BEGINS && launch.depth == 0 && nb_listens_to(NVTXBRIDGE_SYCL);
    handle = begins ? nvtxbridge_begin(name, fence, NULL, NULL) : 0;
}

static void on_call(uint16_t point, void *parent, void *event, uint64_t instance, const void *data) {
    (void)parent, (void)event, (void)instance;
    const traced_call *call = data;
    if (!call || !call->function_name)
        return;
    nb_text function = nb_text_of(call->function_name);
    bool succeeded = point == CALL_ENDS && (!call->result || *call->result == 0);
    if (nb_starts(function, "urEnqueueKernelLaunch") ||
        nb_starts(function, "urEnqueueCooperativeKernelLaunch"))
        on_launch(point, call);
    else if (nb_equals(function, "urQueueFinish"))
        on_wait(point, "sycl::queue::wait");
    else if (nb_equals(function, "urEventWait"))
        on_wait(point, "sycl::event::wait");
    else if (succeeded && nb_equals(function, "urKernelCreate")) /* program, name, &kernel */
        learn_name(*(void **)*call->arguments[2], *call->arguments[1]);
    else if (succeeded && nb_equals(function, "urKernelCreateWithNativeHandle")) /* ..., &kernel */
        learn_name(*(void **)*call->arguments[4], NULL);
}

void xptiTraceInit(unsigned major, unsigned minor, const char *version, const char *stream) {
    (void)major, (void)minor, (void)version;
    if (!stream || strcmp(stream, "ur.call") != 0)
        return;
    /* The dispatcher is loaded already, but not into the global scope. */
    void *dispatcher = dlopen(nb_getenv("XPTI_FRAMEWORK_DISPATCHER"), RTLD_LAZY | RTLD_NOLOAD);
    uint8_t (*register_stream)(const char *) = NULL;
    int (*register_callback)(uint8_t stream, uint16_t point, xpti_callback callback) = NULL;
    *(void **)&register_stream = dlsym(dispatcher, "xptiRegisterStream");
    *(void **)&register_callback = dlsym(dispatcher, "xptiRegisterCallback");
    if (!register_stream || !register_callback) {
        nb_warn("SYCL kernels are not marked: XPTI_FRAMEWORK_DISPATCHER does not name the runtime's "
                "libxptifw.so");
        return;
    }
    nb_start_host(NVTXBRIDGE_SYCL, NULL);
    register_callback(register_stream(stream), CALL_BEGINS, on_call);
    register_callback(register_stream(stream), CALL_ENDS, on_call);
}

/* XPTI loads only subscribers that export this too. Launches close their own ranges, so nothing is left to
 * do. */
void xptiTraceFinish(const char *stream) {
    (void)stream;
}
