/* What the files of the recording sink share. */
#ifndef NB_RECORDING_STATE_H
#define NB_RECORDING_STATE_H
#include "sinks/recording/file.h"
#include "sinks/recording/recording.h"

enum { NB_FIRST_CHUNK_BYTES = 16 << 10, NB_LARGEST_CHUNK_BYTES = 2 << 20 };

/* The chunks of one type, newest first. They stay mapped, since their records change in place. */
typedef struct nb_table {
    nb_chunk *chunk;
    struct nb_table *older;
} nb_table;

/* Under the lock. It lives until the last thread has let go, since threads write to its nodes without one. */
struct nb_recording {
    nb_file file;
    char *folder_as_given;
    uint64_t limit;
    unsigned holders;
    nb_table *tables[NB_CHUNK_TYPES];
    nb_map first_nodes; /* by name: has the name been written? */
    nb_map shared_nodes;
    nb_map shared_histograms;
    nb_map notes;
    nb_map owners;
    nb_map device_regions;
    const nb_recorder *first_recorder;
    bool has_site[1 + NB_SITES];
    const nb_name *first_kernel;
    const char *marker; /* as last written */
    uint32_t node_count;
    _Atomic uint32_t work_node_count; /* they are among the nodes, but have room of their own */
    uint64_t timeline_bytes;
    uint64_t timeline_end; /* 0 until the timeline is cut */
    uint64_t metadata_bytes;
    uint64_t look_for_gpu_at;
};

/* The setting, or NULL. Under the lock. */
NB_EXTERN const char *nb_recorded_marker;

/* Chunks start small and double, so that a short run leaves a small file. */
static inline size_t nb_next_chunk_size(const nb_chunk *previous) {
    size_t size = previous ? 2 * (size_t)previous->size : NB_FIRST_CHUNK_BYTES;
    return size < NB_LARGEST_CHUNK_BYTES ? size : NB_LARGEST_CHUNK_BYTES;
}

/* tables.c, under the lock. Room for a record, zeroed, or NULL. Readers see it once it is committed. */
void *nb_reserve_record(nb_recording *recording, uint32_t type, size_t size);
void nb_commit_record(nb_recording *recording, uint32_t type, size_t size);
bool nb_write_text(nb_recording *recording, uint32_t type, uint32_t id, uint32_t kind,
                   const char *const strings[3]);
/* Returns the site's id, or 0 for none. */
uint32_t nb_write_site(nb_recording *recording, const nb_site *site);
void nb_write_note(nb_recording *recording, const nb_note *note);
void nb_release_tables(nb_recording *recording);

/* timeline.c. Adds an event to the thread's timeline, if that has not ended. A value of 0 is not stored. */
void nb_write_event(nb_recorder *recorder, const nb_node *node, uint64_t start, uint64_t total,
                    uint64_t value);
void nb_write_thread(nb_recorder *recorder);

#endif
