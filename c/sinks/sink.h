/* What a sink sees, and the functions that it has. sinks/sinks.h calls each sink in turn. */
#ifndef NB_SINK_H
#define NB_SINK_H
#include "base/kinds.h"

/* A call site, spelled as docs/recording.md says. It is never freed. */
typedef struct {
    uint32_t id; /* from 1 to NB_SITES */
    const char *text;
} nb_site;

/* A name is never freed, and does not change once the sinks have prepared it. */
typedef struct {
    const char *text;
    const char *label; /* the same pointer, if the name rules changed nothing */
    nvtxbridge_style style;
    uint32_t id;         /* from 1 up; names that differ in more than their domain and site differ in this */
    uint32_t serial;     /* the same, but it differs with the site too */
    const nb_site *site; /* may be NULL */
    uint32_t every;      /* one launch in so many is marked */
    bool synced;         /* the range spans the kernel, and not only its launch */
} nb_name;

/* The name of the work whose own text has found no room. */
#define NB_OTHER_WORK "(other shapes)"

/* What only a few events have. Sinks get NULL for the others. */
typedef struct {
    const char *text; /* the event's own name, where the nb_name stands in for many */
    uint64_t value;   /* a copy's bytes, the depth of a task's span, or an operator's duration */
} nb_details;

/* Who holds memory: a label at one call site in a memory space, or else the space itself. Never freed. */
typedef struct nb_owner {
    uint32_t id;                  /* from 1 to NB_OWNERS */
    const struct nb_owner *space; /* NULL for a space */
    const char *text;
    const nb_site *site;
} nb_owner;

/* A region inside a kernel, under one parent. It is never freed. */
typedef struct {
    uint32_t id;     /* from 1 to NB_DEVICE_REGIONS */
    uint32_t parent; /* 0 for an outermost one */
    uint32_t every;  /* on a GPU, one block in so many is measured; 0 on the host */
    char text[];     /* spelled as docs/recording.md says */
} nb_device_region;

/* One pass of a warp, or of a host thread, through such a region. */
typedef struct {
    uint64_t start_ns; /* comparable only within one grid */
    uint64_t duration_ns;
    uint64_t cycles;
    uint64_t launch; /* which of the kernel's ranges, from 0 */
    uint32_t region;
    uint32_t grid;
    uint32_t block;
    uint32_t warp;
} nb_device_pass;

typedef struct {
    const char *domain;
    const char *output; /* NULL for no recording */
    uint64_t limit;
    const char *marker; /* NULL, or never freed */
    bool is_connected;  /* `connect` has returned */
} nb_sink_settings;

typedef enum { NB_LOG_PUSH = '+', NB_LOG_POP = '-', NB_LOG_MARK = '*' } nb_log_action;

typedef enum { NB_REMARK, NB_LOSS } nb_severity;

/* A sentence for the report, which may be given many times. */
typedef struct {
    const char *text; /* never freed */
    nb_severity severity;
    bool counted; /* each time stands for one range */
} nb_note;

#define NB_MIXED_SETTINGS                                                                                    \
    {"`every` or `sync` changed during the run, so kernels' counts and times mix two ways of measuring.",    \
     NB_LOSS, false}

/* A sink S defines three types, for its own part of each name, thread and open start/end range:
 *   nb_S_name, nb_S_thread, nb_S_span
 * The calls for every launch, which are inline and take no lock:
 *   void nb_S_push(nb_S_thread *, const nb_name *, const nb_S_name *, const nb_details *);
 *   void nb_S_pop(nb_S_thread *, const nb_S_name *);
 * A push can be interrupted by a signal whose handler calls exit(), and is then not popped. The others: */
// NOLINTBEGIN(bugprone-macro-parentheses)
#define NB_DECLARE_SINK(S)                                                                                   \
    nb_##S##_span nb_##S##_start_span(nb_##S##_thread *, const nb_name *, const nb_##S##_name *,             \
                                      const nb_details *);                                                   \
    void nb_##S##_end_span(nb_##S##_thread *, const nb_name *, const nb_##S##_name *, nb_##S##_span);        \
    void nb_##S##_mark(nb_##S##_thread *, const nb_name *, const nb_##S##_name *, const nb_details *);       \
    void nb_##S##_sample(nb_##S##_thread *, const nb_name *, const nb_##S##_name *, double value);           \
    /* An event during the capture of a graph, which a later window may replay. */                           \
    void nb_##S##_log(nb_log_action, const nb_name *, const nb_##S##_name *, const nb_details *);            \
    /* These two may use the loader, and are called without a lock: the first by any thread, the second      \
     * once. */                                                                                              \
    void nb_##S##_preload(void);                                                                             \
    void nb_##S##_connect(void);                                                                             \
    /* These are called under the bridge's lock. `configure` tells whether the sink listens. */              \
    bool nb_##S##_configure(const nb_sink_settings *);                                                       \
    void nb_##S##_prepare(const nb_name *, nb_##S##_name *);                                                 \
    /* The name is a copy of a prepared one, and now has a site. */                                          \
    void nb_##S##_locate(const nb_name *, nb_##S##_name *);                                                  \
    /* For a site that a note refers to by its id. */                                                        \
    void nb_##S##_keep_site(const nb_site *);                                                                \
    /* A free has negative bytes. What is still held when the host has closed its spaces is a leak. */       \
    void nb_##S##_allocate(const nb_owner *, int64_t bytes);                                                 \
    void nb_##S##_close_spaces(void);                                                                        \
    /* A region's parent comes before it, if only with a count of 0. */                                      \
    void nb_##S##_add_cycles(const nb_device_region *, uint64_t count, uint64_t cycles);                     \
    void nb_##S##_trace_pass(const nb_device_pass *);                                                        \
    /* The bridge waits for kernels, though `sync` may be off. */                                            \
    void nb_##S##_note_waiting(void);                                                                        \
    /* A window opens, or with NULL it closes. */                                                            \
    void nb_##S##_window(const char *title);                                                                 \
    void nb_##S##_metadata(const char *key, const char *value);                                              \
    /* A part of a compiled program's schedule, for a sink that sees the GPU's kernels. */                   \
    void nb_##S##_schedule(const char *key, const char *part);                                               \
    void nb_##S##_change_rank(int32_t rank, int32_t size);                                                   \
    /* The process is a pool's or a loader's worker, which may end abruptly. */                              \
    void nb_##S##_become_worker(void);                                                                       \
    void nb_##S##_note(const nb_note *);                                                                     \
    /* The state of a thread that has ended goes to a new one. */                                            \
    void nb_##S##_reuse_thread(nb_##S##_thread *);                                                           \
    /* In a forked child, each thread's open ranges are the parent's. Then the process starts anew. */       \
    void nb_##S##_forget_thread(nb_##S##_thread *);                                                          \
    void nb_##S##_after_fork(void);                                                                          \
    /* At exit, with the exiting thread or NULL. It must not allocate. */                                    \
    void nb_##S##_finish(nb_##S##_thread *);
// NOLINTEND(bugprone-macro-parentheses)

#endif
