/* Stands in for libcuda.so.1 where there is no GPU. Variables set its state, and it prints what it is asked.
 */
#include <dlfcn.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { INVALID_CONTEXT = 201, NOT_READY = 600, STREAM_CAPTURE_IMPLICIT = 906, OWN_STREAM = 0x5150 };

static int is_set(const char *variable) {
    const char *value = getenv(variable);
    return value && strcmp(value, "1") == 0;
}

static int say(const char *call) {
    puts(call);
    return fflush(stdout);
}

int cuStreamIsCapturing(uintptr_t stream, int *status) {
    *status = stream > 2 && is_set("FAKE_CUDA_CAPTURING");
    return stream == 1 && is_set("FAKE_CUDA_CAPTURING") ? STREAM_CAPTURE_IMPLICIT : 0;
}

int cuCtxSynchronize(void) {
    return say("cuCtxSynchronize");
}

int cuStreamSynchronize(uintptr_t stream) {
    return stream == OWN_STREAM ? 0 : say("cuStreamSynchronize");
}

int cuProfilerStart(void) {
    return is_set("FAKE_CUDA_NO_CONTEXT") ? INVALID_CONTEXT : say("cuProfilerStart");
}

static void *mark(void *library) {
    void (*profile_event)(const char *) = NULL;
    *(void **)&profile_event = dlsym(library, "kokkosp_profile_event");
    profile_event("from the device");
    return NULL;
}

/* The real one waits for the device, whose callbacks run on a thread of the driver's. */
int cuProfilerStop(void) {
    const char *tool = getenv("FAKE_CUDA_CALLS_BACK");
    pthread_t thread;
    if (tool && pthread_create(&thread, NULL, mark, dlopen(tool, RTLD_NOW)) == 0)
        pthread_join(thread, NULL);
    return say("cuProfilerStop");
}

/* For device regions. The GPU's memory is the host's, and a copy that could end a capture aborts. */
enum { RELAXED = 2 };
static _Thread_local int capture_mode;
static char context;

int cuCtxGetCurrent(void **current) {
    *current = is_set("FAKE_CUDA_NO_CONTEXT") ? NULL : &context;
    return 0;
}

int cuCtxGetId(void *of, unsigned long long *id) {
    *id = (uintptr_t)of;
    return 0;
}

int cuCtxGetDevice(int *device) {
    return *device = 0;
}

int cuDeviceGetAttribute(int *kilohertz) {
    *kilohertz = 2000000;
    return 0;
}

int cuDeviceGet(int *device) {
    return *device = 0;
}

int cuDeviceGetCount(int *count) {
    *count = 1;
    return 0;
}

int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *is_active) {
    *flags = 0;
    *is_active = device == 0 && !is_set("FAKE_CUDA_NO_CONTEXT");
    return 0;
}

int cuDevicePrimaryCtxRetain(void **primary) {
    return cuCtxGetCurrent(primary);
}

int cuDevicePrimaryCtxRelease_v2(void) {
    return 0;
}

int cuCtxPushCurrent_v2(void) {
    return 0;
}

int cuCtxPopCurrent_v2(void **popped) {
    return cuCtxGetCurrent(popped);
}

int cuThreadExchangeStreamCaptureMode(int *mode) {
    int earlier = capture_mode;
    capture_mode = *mode;
    *mode = earlier;
    return 0;
}

int cuStreamCreate(uintptr_t *stream, unsigned is_non_blocking) {
    *stream = is_non_blocking ? OWN_STREAM : OWN_STREAM + 1;
    return 0;
}

int cuStreamDestroy_v2(void) {
    return 0;
}

int cuStreamQuery(void) {
    return is_set("FAKE_CUDA_BUSY") ? NOT_READY : 0;
}

int cuMemcpyDtoHAsync_v2(void *to, const void *from, size_t bytes, uintptr_t stream) {
    if (stream != OWN_STREAM || capture_mode != RELAXED)
        abort();
    memcpy(to, from, bytes);
    return is_set("FAKE_CUDA_FAILED");
}
