#include "core/device/driver.h"
#include "core/cuda.h"
#include <dlfcn.h>
#include <unistd.h>

enum { CAPTURE_MODE_RELAXED = 2, ATTRIBUTE_CLOCK_RATE = 13, STREAM_NON_BLOCKING = 1, ERROR_NOT_READY = 600 };

static uintptr_t own_stream;

static struct {
    int (*current_context)(void **context);
    int (*context_device)(int *device);
    int (*attribute)(int *value, int attribute, int device);
    int (*device_count)(int *count);
    int (*primary_state)(int device, unsigned *flags, int *is_active);
    int (*retain_primary)(void **context, int device);
    int (*release_primary)(int device);
    int (*push_context)(void *context);
    int (*pop_context)(void **context);
    int (*create_stream)(uintptr_t *stream, unsigned flags);
    int (*destroy_stream)(uintptr_t stream);
    int (*query_stream)(uintptr_t stream);
    int (*exchange_capture_mode)(int *mode);
    int (*is_capturing)(uintptr_t stream, int *status);
    int (*copy)(void *to, uintptr_t from, size_t bytes, uintptr_t stream);
    int (*synchronize_stream)(uintptr_t stream);
    int (*context_id)(void *context, unsigned long long *id); /* NULL before CUDA 12 */
} cuda;

bool nb_find_driver(void) {
    static const struct {
        void *slot;
        const char *name;
    } calls[] = {
        {&cuda.current_context, "cuCtxGetCurrent"},
        {&cuda.context_device, "cuCtxGetDevice"},
        {&cuda.attribute, "cuDeviceGetAttribute"},
        {&cuda.device_count, "cuDeviceGetCount"},
        {&cuda.primary_state, "cuDevicePrimaryCtxGetState"},
        {&cuda.retain_primary, "cuDevicePrimaryCtxRetain"},
        {&cuda.release_primary, "cuDevicePrimaryCtxRelease_v2"},
        {&cuda.push_context, "cuCtxPushCurrent_v2"},
        {&cuda.pop_context, "cuCtxPopCurrent_v2"},
        {&cuda.create_stream, "cuStreamCreate"},
        {&cuda.destroy_stream, "cuStreamDestroy_v2"},
        {&cuda.query_stream, "cuStreamQuery"},
        {&cuda.exchange_capture_mode, "cuThreadExchangeStreamCaptureMode"},
        {&cuda.is_capturing, "cuStreamIsCapturing"},
        {&cuda.copy, "cuMemcpyDtoHAsync_v2"},
        {&cuda.synchronize_stream, "cuStreamSynchronize"},
        {&cuda.context_id, "cuCtxGetId"},
    };
    static atomic_bool is_found;
    void *library = is_found ? NULL : nb_cuda_library();
    if (!library)
        return is_found;
    void *found[NB_COUNT(calls)];
    for (size_t i = 0; i < NB_COUNT(calls); i++) {
        found[i] = dlsym(library, calls[i].name);
        if (!found[i] && calls[i].slot != &cuda.context_id) {
            NB_WARN_ONCE("the CUDA driver lacks %s, so device regions are not read and windows do not wait",
                         calls[i].name);
            return false;
        }
    }
    nb_lock();
    for (size_t i = 0; !is_found && i < NB_COUNT(calls); i++)
        *(void **)calls[i].slot = found[i];
    is_found = true;
    nb_unlock();
    return true;
}

uint64_t nb_context_id(void) {
    void *context = NULL;
    unsigned long long id = 0;
    if (cuda.current_context(&context) != CUDA_SUCCESS || !context)
        return 0;
    if (!cuda.context_id)
        return (uintptr_t)context;
    return cuda.context_id(context, &id) == CUDA_SUCCESS ? id + 1 : 0;
}

uint32_t nb_context_kilohertz(void) {
    int device = 0;
    int rate = 0;
    if (cuda.context_device(&device) == CUDA_SUCCESS)
        cuda.attribute(&rate, ATTRIBUTE_CLOCK_RATE, device);
    return (uint32_t)rate;
}

static int run_in(void *context, void (*work)(void)) {
    if (cuda.push_context(context) != CUDA_SUCCESS)
        return 0;
    work();
    cuda.pop_context(&context);
    return 1;
}

int nb_in_each_context(void (*work)(void)) {
    int devices = 0;
    int count = 0;
    void *current = NULL;
    if (cuda.device_count(&devices) != CUDA_SUCCESS || cuda.current_context(&current) != CUDA_SUCCESS)
        return -1;
    bool is_current_done = !cuda.context_id || !nb_context_id(); /* a reset leaves a dead one current */
    for (int device = 0; device < devices; device++) {
        unsigned flags = 0;
        int is_active = 0;
        void *primary = NULL;
        if (cuda.primary_state(device, &flags, &is_active) == CUDA_SUCCESS && is_active &&
            cuda.retain_primary(&primary, device) == CUDA_SUCCESS) {
            count += run_in(primary, work);
            is_current_done |= primary == current;
            cuda.release_primary(device);
        }
    }
    return count + (is_current_done ? 0 : run_in(current, work));
}

int nb_relax_capture_mode(void) {
    int mode = CAPTURE_MODE_RELAXED;
    cuda.exchange_capture_mode(&mode);
    return mode;
}

void nb_restore_capture_mode(int mode) {
    cuda.exchange_capture_mode(&mode);
}

bool nb_would_end_capture(void) {
    int status = 0;
    return cuda.is_capturing(STREAM_LEGACY, &status) == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
}

void nb_wait_for_blocking_streams(void) {
    if (!nb_would_end_capture())
        cuda.synchronize_stream(STREAM_LEGACY);
}

bool nb_wait_briefly(void) {
    for (int milliseconds = 0; milliseconds < 2000 && !nb_would_end_capture(); milliseconds++) {
        if (cuda.query_stream(STREAM_LEGACY) != ERROR_NOT_READY)
            return true;
        usleep(1000);
    }
    return false;
}

bool nb_open_own_stream(void) {
    return cuda.create_stream(&own_stream, STREAM_NON_BLOCKING) == CUDA_SUCCESS;
}

void nb_close_own_stream(void) {
    if (own_stream)
        cuda.destroy_stream(own_stream);
    own_stream = 0;
}

bool nb_copy_from_gpu(void *to, uintptr_t from, size_t bytes) {
    return cuda.copy(to, from, bytes, own_stream) == CUDA_SUCCESS &&
           cuda.synchronize_stream(own_stream) == CUDA_SUCCESS;
}
