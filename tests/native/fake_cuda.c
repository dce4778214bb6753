/* Stands in for libcuda.so.1 where there is no GPU. Variables set its state, and it prints what it is asked.
 */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { INVALID_CONTEXT = 201, STREAM_CAPTURE_IMPLICIT = 906 };

static int is_set(const char *variable) {
    const char *value = getenv(variable);
    return value && strcmp(value, "1") == 0;
}

static int say(const char *call) {
    puts(call);
    return fflush(stdout);
}

int cuStreamIsCapturing(uintptr_t stream, int *status) {
    *status = 0;
    return stream == 1 && is_set("FAKE_CUDA_CAPTURING") ? STREAM_CAPTURE_IMPLICIT : 0;
}

int cuCtxSynchronize(void) {
    return say("cuCtxSynchronize");
}

int cuProfilerStart(void) {
    return is_set("FAKE_CUDA_NO_CONTEXT") ? INVALID_CONTEXT : say("cuProfilerStart");
}

int cuProfilerStop(void) {
    return say("cuProfilerStop");
}
