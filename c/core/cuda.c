/* The few CUDA driver calls that `sync`, `capture` and device regions need. The bridge never loads or
 * initializes the driver: that would open a context on a device that the program may not own. */
#include "core/cuda.h"
#include "core/notes.h"
#include <dlfcn.h>
#include <link.h>
#include <pthread.h>

typedef struct {
    int (*stream_is_capturing)(uintptr_t stream, int *status);
    int (*synchronize)(void);
    int (*synchronize_stream)(uintptr_t stream);
    int (*start_profiler)(void);
    int (*stop_profiler)(void);
    int (*get_device)(int *device, int ordinal);
    int (*get_primary_state)(int device, unsigned *flags, int *is_active);
    int (*retain_primary)(void **context, int device);
    int (*release_primary)(int device);
    int (*push_context)(void *context);
    int (*pop_context)(void **context);
} driver_calls;

atomic_bool nb_cuda_profiler_pending;
/* Not under the bridge's lock: stopping waits for the device, whose callbacks may mark ranges. Recursive,
 * since a signal handler may call exit(), which closes the captured range. */
static struct {
    pthread_mutex_t lock;
    int users;
    const driver_calls *running; /* NULL while it is off */
} profiler = {.lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP};

static int count_loads(struct dl_phdr_info *first, size_t size, void *count) {
    (void)size;
    *(unsigned long long *)count = first->dlpi_adds;
    return 1;
}

/* Asking for a library that is not loaded searches the file system, so it is asked only after another load.
 */
void *nb_cuda_library(void) {
    static _Atomic unsigned long long loads_at_last_miss;
    unsigned long long loads = 0;
    dl_iterate_phdr(count_loads, &loads);
    void *library = loads == loads_at_last_miss ? NULL : dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    if (!library)
        loads_at_last_miss = loads;
    return library;
}

static const driver_calls *driver(void) {
    static driver_calls calls;
    static atomic_bool found;
    if (atomic_load(&found))
        return &calls;
    /* The loader's lock is never taken inside the bridge's: a library's constructor may take them in turn. */
    void *library = nb_cuda_library();
    if (!library)
        return NULL;
    driver_calls loaded;
    *(void **)&loaded.stream_is_capturing = dlsym(library, "cuStreamIsCapturing");
    *(void **)&loaded.synchronize = dlsym(library, "cuCtxSynchronize");
    *(void **)&loaded.synchronize_stream = dlsym(library, "cuStreamSynchronize");
    *(void **)&loaded.start_profiler = dlsym(library, "cuProfilerStart");
    *(void **)&loaded.stop_profiler = dlsym(library, "cuProfilerStop");
    *(void **)&loaded.get_device = dlsym(library, "cuDeviceGet");
    *(void **)&loaded.get_primary_state = dlsym(library, "cuDevicePrimaryCtxGetState");
    *(void **)&loaded.retain_primary = dlsym(library, "cuDevicePrimaryCtxRetain");
    *(void **)&loaded.release_primary = dlsym(library, "cuDevicePrimaryCtxRelease_v2");
    *(void **)&loaded.push_context = dlsym(library, "cuCtxPushCurrent_v2");
    *(void **)&loaded.pop_context = dlsym(library, "cuCtxPopCurrent_v2");
    if (!loaded.stream_is_capturing || !loaded.synchronize || !loaded.synchronize_stream ||
        !loaded.start_profiler || !loaded.stop_profiler)
        return NULL;
    nb_lock();
    if (!atomic_load(&found))
        calls = loaded;
    atomic_store(&found, true);
    nb_unlock();
    return &calls;
}

static void skip_sync(void) {
    nb_remark(
        "sync was skipped while the program captured a CUDA graph, so those ranges span only the capture.");
}

bool nb_cuda_is_capturing_graph(void) {
    const driver_calls *cuda = driver();
    int status = 0;
    /* Asking about the legacy stream fails, harmlessly, while any blocking stream of the context captures. */
    bool capturing =
        cuda && (cuda->stream_is_capturing(STREAM_LEGACY, &status) == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT ||
                 (cuda->stream_is_capturing(STREAM_PER_THREAD, &status) == CUDA_SUCCESS && status != 0));
    if (capturing)
        skip_sync();
    return capturing;
}

void nvtxbridge_cuda_wait(void) {
    const driver_calls *cuda = driver();
    if (cuda && !nb_cuda_is_capturing_graph())
        cuda->synchronize();
}

/* The primary context is the one that CUDA's runtime uses. A device that has none yet is left alone. */
void nvtxbridge_cuda_wait_device(int ordinal) {
    const driver_calls *cuda = driver();
    int device = 0;
    int is_active = 0;
    unsigned flags = 0;
    void *context = NULL;
    if (!cuda || !cuda->release_primary /* the newest of these calls */ ||
        cuda->get_device(&device, ordinal) != CUDA_SUCCESS ||
        cuda->get_primary_state(device, &flags, &is_active) != CUDA_SUCCESS || !is_active ||
        cuda->retain_primary(&context, device) != CUDA_SUCCESS)
        return;
    if (cuda->push_context(context) == CUDA_SUCCESS) {
        nvtxbridge_cuda_wait();
        cuda->pop_context(&context);
    }
    cuda->release_primary(device);
}

void nvtxbridge_cuda_wait_stream(uintptr_t stream) {
    const driver_calls *cuda = driver();
    int capturing = 0;
    int status = cuda ? cuda->stream_is_capturing(stream, &capturing) : CUDA_SUCCESS;
    if (capturing || status == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT)
        skip_sync();
    else if (cuda && status == CUDA_SUCCESS)
        cuda->synchronize_stream(stream);
}

static void change_profiler_users(int change) {
    const driver_calls *cuda = driver();
    pthread_mutex_lock(&profiler.lock);
    profiler.users += change;
    bool wanted = profiler.users > 0;
    if (wanted && !profiler.running && cuda && cuda->start_profiler() == CUDA_SUCCESS) {
        profiler.running = cuda;
    } else if (!wanted && profiler.running) {
        profiler.running->stop_profiler();
        profiler.running = NULL;
    } else if (!wanted && change < 0) {
        NB_WARN_ONCE(
            "the CUDA profiler did not start: the program had no CUDA context in the range to capture");
    }
    atomic_store(&nb_cuda_profiler_pending, wanted && !profiler.running);
    pthread_mutex_unlock(&profiler.lock);
}

void nb_cuda_retry_profiler(void) {
    change_profiler_users(0);
}

void nvtxbridge_cuda_profiler(bool on) {
    change_profiler_users(on ? 1 : -1);
}

bool nvtxbridge_cuda_is_initialized(void) {
    const driver_calls *cuda = driver();
    int device = 0;
    return cuda && cuda->get_device && cuda->get_device(&device, 0) == CUDA_SUCCESS;
}

bool nvtxbridge_cuda_flush_profile(void) {
    const driver_calls *cuda = driver();
    nvtxbridge_cuda_wait();
    return cuda && cuda->stop_profiler() == CUDA_SUCCESS;
}

void nb_cuda_release_profiler_lock(void) {
    profiler.lock = (pthread_mutex_t)PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
}
