/* Preloaded into nsys, which otherwise stores the environment of every process on the machine that it may
 * read: the launcher's, mpirun's, a notebook server's. It opens them with fopen, and here it finds them
 * empty. */
#include <dlfcn.h>
#include <fnmatch.h>
#include <stdio.h>

static FILE *open_with(const char *function, const char *path, const char *mode) {
    FILE *(*next)(const char *, const char *);
    *(void **)&next = dlsym(RTLD_NEXT, function);
    return next(path && fnmatch("/proc/[0-9]*/environ", path, 0) == 0 ? "/dev/null" : path, mode);
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */
__attribute__((visibility("default"))) FILE *fopen(const char *path, const char *mode) {
    return open_with("fopen", path, mode);
}

__attribute__((visibility("default"))) FILE *fopen64(const char *path, const char *mode) {
    return open_with("fopen64", path, mode);
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
