/* Enough of libcuda.so.1 for cuda.core to load and launch a kernel where there is no GPU. It prints launches
 * and waits. Stream 0x20 is capturing a graph. */
#include <stdint.h>
#include <stdio.h>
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
