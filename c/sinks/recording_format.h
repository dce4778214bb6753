/* The layout of a recording, version 1, as docs/formats.md describes it. Users keep these files: a change
 * needs a new version, and the reader must go on reading this one. */
#ifndef NB_RECORDING_FORMAT_H
#define NB_RECORDING_FORMAT_H
#include <stdint.h>

#define NB_RECORDING_MAGIC "NVTXBREC"
#define NB_RECORDING_SUFFIX ".nvtxrec"
enum { NB_RECORDING_VERSION = 1 };

enum {
    NB_FINISHED = 1,
    NB_TIMELINE_CUT = 2,
    NB_TOTALS_CUT = 4,
    NB_TREE_CUT = 8,
    NB_SAMPLED = 16,
    NB_SYNCED = 32
};

typedef struct {
    char magic[8];
    uint32_t version;
    uint32_t flags;
    uint64_t first_chunk;
    uint64_t size;
    uint64_t origin_ticks;
    uint64_t origin_unix_ns;
    double ns_per_tick;
    uint32_t pid;
    int32_t rank;
    int32_t ranks;
    uint32_t reserved;
    char run[96];
    char host[64];
    char program[64];
} nb_file_header;

enum { NB_TEXT_CHUNK = 1, NB_NODE_CHUNK = 2, NB_EVENT_CHUNK = 3 };

/* `used` grows only after a whole record is in place, so a killed process leaves no half record. */
typedef struct {
    uint32_t type;
    uint32_t size; /* with this header */
    uint32_t used; /* without it */
    char reserved[116];
} nb_chunk;

/* Followed by the strings, unterminated, and padding to four bytes. */
typedef struct {
    uint32_t id; /* of a name; 0 for metadata */
    uint32_t kind;
    uint32_t lengths[3]; /* name, label (0 if the same), framework; or key, value, 0 */
} nb_text_record;

typedef struct {
    uint64_t total;
    uint64_t self;
    uint64_t bytes;
} nb_sums;

/* One name under one parent. It fills two cache lines, so threads never share one. */
typedef struct {
    uint32_t id;
    uint32_t parent;
    uint32_t name;
    uint32_t shared; /* written by any thread, under the lock */
    uint64_t count;
    uint64_t min;
    uint64_t max;
    nb_sums sums[2]; /* sums[count % 2] is valid, so one store commits a range */
    char reserved[40];
} nb_node;

/* In `node`: the thread of the events that follow, or more about the event before. */
enum { NB_THREAD_RECORD = 0, NB_DURATION_RECORD = 1, NB_VALUE_RECORD = 2, NB_FIRST_NODE = 16 };

typedef struct {
    uint64_t value; /* an event's start */
    uint32_t node;
    uint32_t duration;
} nb_event_record;

_Static_assert(sizeof(nb_file_header) == 296 && sizeof(nb_chunk) == 128 && sizeof(nb_text_record) == 20 &&
                   sizeof(nb_node) == 128 && sizeof(nb_event_record) == 16,
               "the format is fixed");

#endif
