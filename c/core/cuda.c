/* The few CUDA driver calls that `sync` and `capture` need. The bridge never loads or initializes the driver:
 * that would open a context on a device that the program may not own. */
#include "core/cuda.h"
#include <dlfcn.h>
#include <link.h>

enum { CUDA_SUCCESS = 0, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT = 906 };
enum { STREAM_LEGACY = 1, STREAM_PER_THREAD = 2 };

typedef struct {
    int (*stream_is_capturing)(uintptr_t stream, int *status);
    int (*synchronize)(void);
    int (*start_profiler)(void);
    int (*stop_profiler)(void);
} driver_calls;

atomic_bool nb_cuda_profiler_pending;
static atomic_int profiler_users;

static int count_loads(struct dl_phdr_info *first, size_t size, void *count) {
    (void)size;
    *(unsigned long long *)count = first->dlpi_adds;
    return 1;
}

/* Asking for a library that is not loaded searches the file system, so it is asked only after another load.
 */
static void *open_driver(void) {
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
    void *library = open_driver();
    if (!library)
        return NULL;
    driver_calls loaded;
    *(void **)&loaded.stream_is_capturing = dlsym(library, "cuStreamIsCapturing");
    *(void **)&loaded.synchronize = dlsym(library, "cuCtxSynchronize");
    *(void **)&loaded.start_profiler = dlsym(library, "cuProfilerStart");
    *(void **)&loaded.stop_profiler = dlsym(library, "cuProfilerStop");
    if (!loaded.stream_is_capturing || !loaded.synchronize || !loaded.start_profiler || !loaded.stop_profiler)
        return NULL;
    nb_lock();
    if (!atomic_load(&found))
        calls = loaded;
    atomic_store(&found, true);
    nb_unlock();
    return &calls;
}

bool nb_cuda_is_capturing_graph(void) {
    const driver_calls *cuda = driver();
    int status = 0;
    /* Asking about the legacy stream fails, harmlessly, while any blocking stream of the context captures. */
    bool capturing =
        cuda && (cuda->stream_is_capturing(STREAM_LEGACY, &status) == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT ||
                 (cuda->stream_is_capturing(STREAM_PER_THREAD, &status) == CUDA_SUCCESS && status != 0));
    if (capturing)
        NB_WARN_ONCE("sync is skipped while the program captures a CUDA graph");
    return capturing;
}

void nvtxbridge_cuda_wait(void) {
    const driver_calls *cuda = driver();
    if (cuda && !nb_cuda_is_capturing_graph())
        cuda->synchronize();
}

void nb_cuda_retry_profiler(void) {
    const driver_calls *cuda = driver();
    if (cuda && cuda->start_profiler() == CUDA_SUCCESS)
        atomic_store(&nb_cuda_profiler_pending, false);
}

void nvtxbridge_cuda_profiler(bool on) {
    if (on && atomic_fetch_add(&profiler_users, 1) == 0) {
        atomic_store(&nb_cuda_profiler_pending, true);
        nb_cuda_retry_profiler();
    } else if (!on && atomic_fetch_sub(&profiler_users, 1) == 1) {
        if (atomic_exchange(&nb_cuda_profiler_pending, false))
            NB_WARN_ONCE(
                "the CUDA profiler did not start: the program had no CUDA context in the range to capture");
        else
            driver()->stop_profiler();
    }
}
