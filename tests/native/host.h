/* Loads a tool as Kokkos does. */
#ifndef HOST_H
#define HOST_H
#include "hosts/kokkos/abi.h"
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

/* The sanitizers of GCC 12 and Clang 14 take a loaded library's thread-local block for one of glibc 2.19's if
 * it happens to start 16 bytes into a page. They then read its bounds from malloc's header, and the leak
 * check crashes on those. Without the guess, such blocks are still scanned, as allocations of the loader. */
const char *__asan_default_options(void) { // NOLINT
    return "intercept_tls_get_addr=0";
}

static inline void *load_tool(const char *path, kokkos_tool *tool) {
    void *library = dlopen(path, RTLD_NOW | RTLD_GLOBAL);
    if (!library) {
        (void)fprintf(stderr, "%s\n", dlerror());
        exit(2);
    }
#define LOOK_UP(name, parameters) *(void **)&tool->name = dlsym(library, "kokkosp_" #name);
    KOKKOS_CALLBACKS(LOOK_UP)
    return library;
}

#endif
