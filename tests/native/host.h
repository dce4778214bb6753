/* Loads a tool as Kokkos does. */
#ifndef HOST_H
#define HOST_H
#include "hosts/kokkos/abi.h"
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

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
