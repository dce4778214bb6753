/* Stands in for libcuda.so.1 where there is no GPU. Variables set its state, and it prints what it is asked.
 */
#include <dlfcn.h>
#include <pthread.h>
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
    *status = stream > 2 && is_set("FAKE_CUDA_CAPTURING");
    return stream == 1 && is_set("FAKE_CUDA_CAPTURING") ? STREAM_CAPTURE_IMPLICIT : 0;
}

int cuCtxSynchronize(void) {
    return say("cuCtxSynchronize");
}

int cuStreamSynchronize(uintptr_t stream) {
    (void)stream;
    return say("cuStreamSynchronize");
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
