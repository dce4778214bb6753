#include "sinks/recording/file.h"
#include "base/files.h"
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

static size_t whole_pages(size_t size) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    return (size + page - 1) / page * page;
}

bool nb_file_prepare(nb_file *file, const char *folder, const char *run) {
    /* Made absolute now, because the host may change its directory. */
    char *here = folder[0] == '/' ? NULL : getcwd(NULL, 0);
    bool named = asprintf(&file->folder, "%s%s%s", here ? here : "", here ? "/" : "", folder) >= 0;
    free(here);
    (void)snprintf(file->run, sizeof file->run, "%s", run);
    file->origin = nb_now();
    return named;
}

/* Ranks race to make the same folders, so only opening the file decides whether it worked. */
static void make_folders(char *folder) {
    for (char *slash = strchr(folder + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(folder, 0777);
        *slash = '/';
    }
    mkdir(folder, 0777);
}

static nb_file_header describe_process(const nb_file *file) {
    nvtxbridge_job job = nvtxbridge_current_job();
    struct timespec unix_time;
    clock_gettime(CLOCK_REALTIME, &unix_time);
    nb_file_header header = {
        .version = NB_RECORDING_VERSION,
        .first_chunk = whole_pages(sizeof header),
        .size = whole_pages(sizeof header),
        .origin_ticks = file->origin.ticks,
        .origin_unix_ns = (uint64_t)unix_time.tv_sec * 1000000000U + (uint64_t)unix_time.tv_nsec -
                          (nb_monotonic_ns() - file->origin.ns),
        .ns_per_tick = 1,
        .pid = (uint32_t)getpid(),
        .rank = job.rank,
        .ranks = job.size,
        .every = 1,
        .flags = file->flags,
    };
    memcpy(header.run, file->run, sizeof header.run);
    gethostname(header.host, sizeof header.host - 1);
    (void)snprintf(header.program, sizeof header.program, "%s", program_invocation_short_name);
    return header;
}

/* Never opens a file that exists: another run, or another copy of this library, may own it. */
static int open_new(nb_file *file, const nb_file_header *header) {
    char stem[NB_STEM_BYTES];
    nb_name_file(stem, header->run, header->rank);
    for (unsigned copy = 0;; copy++) {
        free(file->path);
        if (asprintf(&file->path, "%s/%s%s%.0u" NB_RECORDING_SUFFIX, file->folder, stem, copy ? "-" : "",
                     copy) < 0) {
            file->path = NULL;
            return -1;
        }
        int descriptor = open(file->path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
        if (descriptor >= 0 || errno != EEXIST)
            return descriptor;
    }
}

static int create(nb_file *file) {
    nb_file_header header = describe_process(file);
    make_folders(file->folder);
    int descriptor = open_new(file, &header);
    if (descriptor < 0)
        return errno;
    struct stat status;
    void *mapping = NULL;
    int error =
        fstat(descriptor, &status) == 0 ? nb_map_new_bytes(descriptor, 0, header.size, &mapping) : errno;
    /* The empty file stays. It needs no block, and tells the report of the loss. */
    if (!mapping && ftruncate(descriptor, 0) != 0)
        error = error ? error : errno;
    close(descriptor);
    if (!mapping)
        return error;
    file->device = status.st_dev;
    file->inode = status.st_ino;
    file->header = mapping;
    *file->header = header;
    nb_file_calibrate(file);
    atomic_signal_fence(memory_order_release);
    memcpy(file->header->magic, NB_RECORDING_MAGIC, sizeof header.magic);
    return 0;
}

/* No descriptor is kept: a host that closes descriptors it does not know would get the number again, and the
 * bridge would write into the host's file. */
static int grow(nb_file *file, size_t size, void **mapping) {
    int descriptor = file->path ? open(file->path, O_RDWR | O_CLOEXEC) : -1;
    if (descriptor < 0)
        return errno;
    struct stat status;
    bool same =
        fstat(descriptor, &status) == 0 && status.st_dev == file->device && status.st_ino == file->inode;
    int error = same ? nb_map_new_bytes(descriptor, file->header->size, size, mapping) : ESTALE;
    close(descriptor);
    return error;
}

nb_chunk *nb_file_add_chunk(nb_file *file, uint32_t type, size_t size) {
    void *mapping = NULL;
    size = whole_pages(size);
    int error = file->failed || file->header ? 0 : create(file);
    if (!file->failed && file->header)
        error = grow(file, size, &mapping);
    if (!mapping) {
        if (!file->failed)
            nb_warn("cannot %s the recording in %.400s: %s", file->header ? "extend" : "write", file->folder,
                    strerror(error));
        file->failed = true;
        return NULL;
    }
    nb_chunk *chunk = mapping;
    chunk->type = type;
    chunk->size = (uint32_t)size;
    atomic_signal_fence(memory_order_release);
    file->header->size += size;
    return chunk;
}

void nb_unmap_chunk(nb_chunk *chunk) {
    if (chunk)
        munmap(chunk, chunk->size);
}

void nb_file_flag(nb_file *file, uint32_t flag) {
    file->flags |= flag;
    if (file->header)
        file->header->flags |= flag;
}

void nb_file_calibrate(nb_file *file) {
    nb_instant now = nb_now();
    if (file->header && now.ticks > file->origin.ticks)
        file->header->ns_per_tick =
            (double)(now.ns - file->origin.ns) / (double)(now.ticks - file->origin.ticks);
}

void nb_file_release(nb_file *file) {
    if (file->header)
        munmap(file->header, whole_pages(sizeof *file->header));
    free(file->path);
    free(file->folder);
}
