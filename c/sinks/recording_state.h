/* What the recording's call tree and its timeline share. */
#ifndef NB_RECORDING_STATE_H
#define NB_RECORDING_STATE_H
#include "sinks/recording.h"
#include "sinks/recording_file.h"

enum { NB_FIRST_CHUNK_BYTES = 16 << 10, NB_LARGEST_CHUNK_BYTES = 2 << 20 };

typedef struct kept_chunk {
    nb_chunk *chunk;
    struct kept_chunk *older;
} kept_chunk;

/* Under the lock. It lives until the last thread has let go, since threads write to its nodes without one. */
struct nb_recording {
    nb_file file;
    char *folder_as_given;
    uint64_t limit;
    unsigned holders;
    nb_chunk *text;
    kept_chunk *node_chunks;
    nb_node_map first_nodes; /* by name: has the name been written? */
    nb_node_map shared_nodes;
    uint32_t node_count;
    uint64_t timeline_bytes;
    uint64_t metadata_bytes;
};

/* Chunks start small and double, so that a short run leaves a small file. */
static inline size_t nb_next_chunk_size(const nb_chunk *previous) {
    size_t size = previous ? 2 * (size_t)previous->size : NB_FIRST_CHUNK_BYTES;
    return size < NB_LARGEST_CHUNK_BYTES ? size : NB_LARGEST_CHUNK_BYTES;
}

/* Adds an event to the thread's timeline, if that has not ended. A value of 0 is not stored. */
void nb_write_event(nb_recorder *recorder, const nb_node *node, uint64_t start, uint64_t total,
                    uint64_t value);

#endif
