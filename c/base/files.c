#include "base/files.h"
#include "base/text.h"
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

void nb_name_file(char stem[NB_STEM_BYTES], const char *run, int32_t rank) {
    char host[64] = "";
    char of_rank[24] = "";
    gethostname(host, sizeof host - 1);
    if (rank >= 0)
        (void)snprintf(of_rank, sizeof of_rank, ".rank%d", rank);
    (void)snprintf(stem, NB_STEM_BYTES, "%.95s%s.%s.%d", run, of_rank, host, getpid());
    for (char *at = stem; *at; at++)
        if (!nb_is_word_byte(*at) && *at != '-' && (*at != '.' || at == stem))
            *at = '_';
}

int nb_map_new_bytes(int descriptor, size_t offset, size_t size, void **mapping) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && offset + size > limit.rlim_cur)
        return EFBIG; /* trying would raise SIGXFSZ */
    int error = EINTR;
    while (error == EINTR)
        error = posix_fallocate(descriptor, (off_t)offset, (off_t)size);
    if (error)
        return error;
    void *mapped = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, (off_t)offset);
    if (mapped == MAP_FAILED)
        return errno;
    *mapping = mapped;
    return 0;
}
