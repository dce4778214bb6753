/* A process's count of its steps, which reports read from a .nvtxsteps file (docs/recording.md). While the
 * process runs, its launcher reads the same bytes, and writes the orders behind them. The build hands this
 * layout to Python. */
#ifndef NB_WINDOW_FORMAT_H
#define NB_WINDOW_FORMAT_H
#include <stdint.h>

#define NB_STEPS_MAGIC "NVTXSTEP"
#define NB_STEPS_SUFFIX ".nvtxsteps"

enum { NB_STEPS_VERSION = 1, NB_MOMENTS = 512, NB_REPEATED = 6 };

/* A window's states, in their order. In the step before it, everything is looked up but nothing is marked. */
enum { NB_WAITING, NB_ASKING, NB_LEADING_IN, NB_OPEN, NB_CLOSING, NB_CLOSED };

typedef struct {
    char magic[8];
    uint32_t version;
    uint32_t pid;
    uint64_t calls; /* of the marker */
    uint64_t calls_before;
    uint64_t calls_per_step;
    uint64_t first; /* of the latest window; 0 unless it began at the start of a step */
    uint64_t last;  /* the last one that has ended in it */
    uint64_t window_ns;
    uint64_t backlog_ns; /* how long the GPU still worked before the window */
    uint32_t moment_count;
    uint32_t state;
    uint32_t order_taken;
    uint32_t open_ranges; /* its first ones, which had begun before it */
    char marker[1024];
} nb_steps_header;

/* The end of a step. The sums are over the quiet steps so far, which no window has slowed down. */
typedef struct {
    uint64_t step;
    uint64_t quiet_steps;
    uint64_t quiet_ns;
} nb_moment;

typedef struct {
    uint64_t count;
    char name[248];
} nb_repeated;

/* The rest is not stored. */
enum { NB_IDLE, NB_COLLECTING, NB_NOT_COLLECTING };
enum { NB_TELL, NB_USE_MARKER, NB_TAKE_STEPS, NB_OPEN_NOW, NB_CLOSE_NOW };

typedef struct {
    uint32_t profiler; /* NB_IDLE once it has no more work with the last window */
    uint32_t number;   /* written last */
    uint32_t action;
    uint32_t reserved;
    uint64_t first; /* 0 for as soon as possible */
    uint64_t count;
    uint64_t calls_before;
    uint64_t calls_per_step;
    char marker[1024];
} nb_order;

#endif
