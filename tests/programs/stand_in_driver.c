/* Enough of libcuda.so.1 for cuda.core to load and launch a kernel where there is no GPU. It prints launches
 * and waits. Stream 0x20 is capturing a graph. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int succeed(void) {
    return 0;
}

static int say(const char *what) {
    puts(what);
    return fflush(stdout);
}

static int get_version(int *version) {
    *version = 13000;
    return 0;
}

static int get_handle(void **handle) {
    static char object;
    *handle = &object;
    return 0;
}

static int get_kernel(char **kernel, void *library, const char *name) {
    *kernel = strdup(name);
    return 0;
}

static int get_name(const char **name, const char *kernel) {
    *name = kernel;
    return 0;
}

static int launch(void) {
    return say("launch");
}

int cuStreamIsCapturing(uintptr_t stream, int *status) {
    *status = stream == 0x20;
    return 0;
}

int cuStreamSynchronize(uintptr_t stream) {
    return say("stream");
}

int cuCtxSynchronize(void) {
    return say("context");
}

int cuDeviceGet(int *device, int ordinal) {
    *device = ordinal;
    return getenv("STAND_IN_UNINITIALIZED") ? 3 : 0;
}

int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *is_active) {
    *is_active = 1;
    return 0;
}

int cuDevicePrimaryCtxRetain(uintptr_t *context, int device) {
    *context = device + 1;
    return 0;
}

int cuDevicePrimaryCtxRelease_v2(int device) {
    return 0;
}

int cuCtxPushCurrent_v2(uintptr_t context) {
    printf("device %d\n", (int)context - 1);
    return 0;
}

int cuCtxPopCurrent_v2(uintptr_t *context) {
    return 0;
}

int cuProfilerStart(void) {
    return 0;
}

int cuProfilerStop(void) {
    return 0;
}

int cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags, int *status) {
    static const struct {
        const char *name;
        void *function;
    } known[] = {
        {"cuDriverGetVersion", get_version},
        {"cuLibraryLoadData", get_handle},
        {"cuCtxGetCurrent", get_handle},
        {"cuLibraryGetKernel", get_kernel},
        {"cuKernelGetName", get_name},
        {"cuLaunchKernelEx", launch},
        {"cuStreamIsCapturing", cuStreamIsCapturing},
    };
    *function = succeed;
    for (size_t i = 0; i < sizeof known / sizeof known[0]; i++)
        if (strcmp(name, known[i].name) == 0)
            *function = known[i].function;
    if (status)
        *status = 0;
    return 0;
}
