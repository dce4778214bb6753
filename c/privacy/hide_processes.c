/* Preloaded into nsys, which otherwise stores the environment of every process on the machine that it may
 * read: the launcher's, mpirun's, a notebook server's. It opens them with fopen, and here it finds them
 * empty. */
#include <dlfcn.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

/* Leaves a sign beside the ticket that nsys has accepted its options; see nsight/agent.py. */
__attribute__((constructor)) static void note_agent(int count, char **words) {
    const char *ticket = getenv("NVTXBRIDGE_TICKET");
    char sign[PATH_MAX];
    if (ticket && count > 1 && strcmp(words[1], "--start-agent") == 0 &&
        snprintf(sign, sizeof sign, "%s.agent", ticket) < (int)sizeof sign)
        (void)mkdir(sign, S_IRWXU);
}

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
