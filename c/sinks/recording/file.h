/* A recording's file, mapped in chunks: what is stored in a shared mapping survives any death of the process.
 * All calls are made under the lock. */
#ifndef NB_RECORDING_FILE_H
#define NB_RECORDING_FILE_H
#include "base/clock.h"
#include "sinks/recording/format.h"
#include <sys/types.h>

typedef struct {
    char *folder;
    char run[96];
    nb_instant origin;
    char *path;
    nb_file_header *header; /* NULL until the first chunk: a process without ranges leaves no file */
    dev_t device;
    ino_t inode;
    uint32_t flags; /* also those from before there was a header */
    bool failed;
} nb_file;

bool nb_file_prepare(nb_file *file, const char *folder, const char *run);
/* A mapped chunk of at least `size` bytes. NULL, with one warning, if the file cannot grow. */
nb_chunk *nb_file_add_chunk(nb_file *file, uint32_t type, size_t size);
void nb_unmap_chunk(nb_chunk *chunk);
void nb_file_flag(nb_file *file, uint32_t flag);
void nb_file_calibrate(nb_file *file);
void nb_file_release(nb_file *file);

/* Whether the process has a GPU's device file open. It does not allocate. */
bool nb_has_gpu_open(void);

#endif
