/* The file through which a process and its launcher talk. */
#include "base/files.h"
#include "core/window/steps.h"
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

static nb_steps_file private_file;
nb_steps_file *nb_steps = &private_file;
atomic_bool nb_has_tried_sharing;
static const char *own_folder;
static const char *own_run;

bool nb_is_steps_file_shared(void) {
    return nb_steps != &private_file;
}

void nb_reset_steps_file(const char *folder) {
    if (nb_is_steps_file_shared())
        munmap(nb_steps, sizeof *nb_steps);
    nb_steps = &private_file;
    private_file.header = (nb_steps_header){.version = NB_STEPS_VERSION, .pid = (uint32_t)getpid()};
    memcpy(private_file.header.magic, NB_STEPS_MAGIC, sizeof private_file.header.magic);
    if (folder) {
        own_folder = nb_keep(folder);
        own_run = nb_keep(nb_getenv("NVTXBRIDGE_RUN") ? nb_getenv("NVTXBRIDGE_RUN") : "run");
    }
    nb_has_tried_sharing = !own_folder || !own_run;
}

/* It must not allocate, since it may run at exit. */
static void share(void) {
    static char path[PATH_MAX];
    char stem[NB_STEM_BYTES];
    nb_name_file(stem, own_run, nvtxbridge_current_job().rank);
    (void)snprintf(path, sizeof path, "%s/%s%s", own_folder, stem, NB_STEPS_SUFFIX);
    int descriptor = open(path, O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC | O_NOFOLLOW, 0666);
    void *mapping = NULL;
    if (descriptor >= 0 && nb_map_new_bytes(descriptor, 0, sizeof private_file, &mapping) == 0) {
        memcpy(mapping, &private_file, sizeof private_file);
        NB_WRITE(nb_steps, mapping);
    } else {
        nb_warn("cannot write %.300s, so the steps are not timed%s", path,
                nb_window.use == NB_FOR_NSYS ? " and nsys collects nothing" : "");
        unlink(path);
    }
    if (descriptor >= 0)
        close(descriptor);
}

void nb_share_steps_file(void) {
    nb_lock();
    if (!atomic_exchange(&nb_has_tried_sharing, true))
        share();
    nb_unlock();
}
