/* The layout of a recording; docs/recording.md gives an overview. The build hands it to Python. Users keep
 * these files, and readers skip what they do not know. So a new chunk type, kind or flag needs no new
 * version, and nor does a field in reserved bytes or at the header's end, where 0 means absent. Any other
 * change does. */
#ifndef NB_RECORDING_FORMAT_H
#define NB_RECORDING_FORMAT_H
#include <stdint.h>

#define NB_RECORDING_MAGIC "NVTXBREC"
#define NB_RECORDING_SUFFIX ".nvtxrec"
#define NB_MARKER_KEY "nvtxbridge.marker" /* of the metadata that holds this setting */
enum { NB_RECORDING_VERSION = 1 };

enum {
    NB_FINISHED = 1,
    NB_TIMELINE_CUT = 2,
    NB_TOTALS_CUT = 4,
    NB_TREE_CUT = 8,
    NB_SAMPLED = 16,
    NB_SYNCED = 32,
    NB_MAY_END_ABRUPTLY = 64,
    NB_USED_GPU = 128,
    NB_SPACES_CLOSED = 256,
    NB_SEVERAL_THREADS = 512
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
    uint32_t every; /* of the kernels; 1 if there are none */
    char run[96];
    char host[64];
    char program[64];
    uint64_t timeline_end; /* the timeline has the ranges that began before this, if it was cut */
} nb_file_header;

enum {
    NB_TEXT_CHUNK = 1,
    NB_NODE_CHUNK = 2,
    NB_EVENT_CHUNK = 3,
    NB_NOTE_CHUNK = 4,
    NB_SITE_CHUNK = 5,
    NB_HISTOGRAM_CHUNK = 6,
    NB_GAP_CHUNK = 7,
    NB_OWNER_CHUNK = 8,
    NB_DEVICE_REGION_CHUNK = 9,
    NB_DEVICE_PASS_CHUNK = 10,
    NB_CHUNK_TYPES
};

/* `used` grows only after a whole record is in place, so a killed process leaves no half record. */
typedef struct {
    uint32_t type;
    uint32_t size; /* with this header */
    uint32_t used; /* without it */
    char reserved[116];
} nb_chunk;

/* Followed by the strings, unterminated, and padding to four bytes. */
typedef struct {
    uint32_t id; /* of a name or a site; 0 for metadata */
    uint32_t kind;
    uint32_t lengths[3]; /* name, label (0 if the same), framework; key, value, 0; or site, 0, 0 */
} nb_text_record;

/* Followed by the text, unterminated, and padding to eight bytes. */
typedef struct {
    uint64_t count; /* of the ranges concerned, or 0 */
    uint32_t is_loss;
    uint32_t length;
} nb_note_record;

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
    nb_sums sums[2];     /* sums[count % 2] is valid, so one store commits a range */
    uint64_t open_since; /* 0 while no range of it is open */
    uint64_t first_start;
    uint64_t first_total;
    uint64_t last_end;
    uint32_t site;
    uint32_t off_main_thread; /* its first range was not on the process's main thread */
} nb_node;

/* Each power of two has 16 buckets, so a bucket's middle is within 3.2% of all its values. */
enum { NB_BUCKET_BITS = 4, NB_BUCKETS_PER_RECORD = 15 };

/* Some neighbouring buckets of a node's durations. The node's first range is in none. */
typedef struct {
    uint32_t node;
    uint32_t first_bucket;
    uint64_t counts[NB_BUCKETS_PER_RECORD];
} nb_histogram_record;

/* The time between two of a thread's outermost ranges, by their nodes. */
typedef struct {
    uint32_t after;
    uint32_t before;
    uint64_t count;
    uint64_t total;
    char reserved[104];
} nb_gap_record;

/* Bytes of memory; sinks/ledger.h keeps these. */
typedef struct {
    uint64_t held;
    uint64_t at_peak;
    uint64_t peak_number;
    uint64_t times;
    uint64_t frees;
    uint64_t again; /* allocations that followed a free */
} nb_account;

/* Followed by the label or the space's name, unterminated, and padding to eight bytes. */
typedef struct {
    nb_account account;
    uint32_t id;
    uint32_t space; /* 0 for a space */
    uint32_t site;
    uint32_t length;
} nb_owner_record;

/* Followed by the region's text, unterminated, and padding to eight bytes. */
typedef struct {
    uint64_t count;
    uint64_t cycles;
    uint32_t id;
    uint32_t parent;
    uint32_t every;
    uint32_t length;
} nb_device_region_record;

typedef struct {
    uint64_t start_ns;
    uint64_t duration_ns;
    uint64_t cycles;
    uint64_t launch;
    uint32_t region;
    uint32_t grid;
    uint32_t block;
    uint32_t warp;
} nb_device_pass_record;

/* In `node`: the thread of the events that follow, or more about the event before. */
enum { NB_THREAD_RECORD = 0, NB_DURATION_RECORD = 1, NB_VALUE_RECORD = 2, NB_FIRST_NODE = 16 };

typedef struct {
    uint64_t value; /* an event's start */
    uint32_t node;
    uint32_t duration;
} nb_event_record;

_Static_assert(sizeof(nb_file_header) == 304 && sizeof(nb_chunk) == 128 && sizeof(nb_text_record) == 20 &&
                   sizeof(nb_node) == 128 && sizeof(nb_event_record) == 16 &&
                   sizeof(nb_histogram_record) == 128 && sizeof(nb_gap_record) == 128,
               "the format is fixed");

#endif
