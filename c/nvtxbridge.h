/* What libnvtxbridge.so offers to the Python package. cffi reads this file too, without its # lines.
 * Only the package built from the same source may rely on it; other hosts use the Kokkos Tools and XPTI ABIs.
 */
#ifndef NVTXBRIDGE_H
#define NVTXBRIDGE_H
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#pragma GCC visibility push(default)

/* NVTXBRIDGE_FOR and the other rows of the table of kinds. */
typedef enum {
#define KIND(constant, ...) NVTXBRIDGE_##constant,
#include "base/kinds.def"
#undef KIND
    NVTXBRIDGE_KIND_COUNT
} nvtxbridge_kind;

typedef enum {
    NVTXBRIDGE_SHAPE_RANGE,
    NVTXBRIDGE_SHAPE_SPAN,
    NVTXBRIDGE_SHAPE_MARK,
    NVTXBRIDGE_SHAPE_COUNTER,
    NVTXBRIDGE_SHAPE_SAMPLE,
    NVTXBRIDGE_SHAPE_WORK
} nvtxbridge_shape;

typedef enum { NVTXBRIDGE_BY_DEFAULT, NVTXBRIDGE_ON_REQUEST, NVTXBRIDGE_ALWAYS } nvtxbridge_shown;

typedef struct {
    const char *name;
    nvtxbridge_shape shape;
    bool is_kernel;
    nvtxbridge_shown shown;
    uint32_t argb;
} nvtxbridge_kind_traits;

typedef enum { NVTXBRIDGE_SHORT, NVTXBRIDGE_FULL, NVTXBRIDGE_RAW } nvtxbridge_names;

/* Frameworks that the library serves by itself; nvtxbridge_framework() numbers the others. */
typedef enum { NVTXBRIDGE_PYTHON, NVTXBRIDGE_KOKKOS, NVTXBRIDGE_SYCL } nvtxbridge_host;

/* Small enough to travel in one register. A colour of 0 means the kind's own. */
typedef struct {
    uint16_t kind;
    uint16_t framework;
    uint32_t argb;
} nvtxbridge_style;

typedef struct {
    const char *name;
    const char *argument; /* NULL for a switch */
    const char *fallback;
    const char *help;
} nvtxbridge_setting;

typedef struct {
    int32_t rank;              /* -1 outside a parallel job */
    int32_t size;              /* 0 if unknown */
    char id[96];               /* empty if the job has none */
    const char *rank_variable; /* where the rank came from; NULL outside a job */
} nvtxbridge_job;

typedef struct nvtxbridge_label nvtxbridge_label;
typedef void (*nvtxbridge_wait)(void *context);
/* Returns a name from malloc, or NULL to keep the one given. */
typedef char *(*nvtxbridge_rename)(const char *name, const char *label, nvtxbridge_style style);

/* These need no nvtxbridge_start(). */
const char *nvtxbridge_version(void);
const char *nvtxbridge_library_path(void);
const char *nvtxbridge_kind_name(uint32_t kind);
const nvtxbridge_setting *nvtxbridge_setting_at(size_t index);             /* NULL past the last */
const char *nvtxbridge_check_setting(const char *name, const char *value); /* NULL, or what is wrong */
char *nvtxbridge_name(const char *label, nvtxbridge_names names);          /* NULL without memory */
void nvtxbridge_free(char *name);
nvtxbridge_job nvtxbridge_current_job(void);

/* Reads the environment and meets the NVTX tool, once. */
void nvtxbridge_start(void);
/* A bad value gives a warning and changes nothing. NULL goes back to the environment's value. */
void nvtxbridge_configure(const char *name, const char *value);
/* Points at a flag that is not 0 while anything listens. Read it with a relaxed atomic load. It has this
 * value if kernels get a range with a site, as a rule, so that a host may as well find the site beforehand.
 */
enum { NVTXBRIDGE_WANTS_EACH_SITE = 2 };
const int *nvtxbridge_listening(void);
/* Has wake() called, under the bridge's lock, each time that something begins to listen, and when `sync`,
 * `events` or the answer of nvtxbridge_is_waiting() or nvtxbridge_seeks_marker() changes. */
void nvtxbridge_on_listening(void (*wake)(void));
bool nvtxbridge_shows(uint32_t kind);
bool nvtxbridge_syncs(void);
uint16_t nvtxbridge_framework(const char *name);
const char *nvtxbridge_framework_name(uint16_t framework);
void nvtxbridge_set_rename(nvtxbridge_rename rename);
bool nvtxbridge_host_started(nvtxbridge_host host);
void nvtxbridge_mute_host(nvtxbridge_host host, bool muted);

/* Ranges on the calling thread's stack. A handle of 0 stands for no range, and may be ended.
 * With `sync` on, a kernel that gets a range calls wait(context) first, unless wait is NULL. */
nvtxbridge_label *nvtxbridge_intern(const char *label,
                                    nvtxbridge_style style); /* NULL once the cache is full */
const char *nvtxbridge_label_text(const nvtxbridge_label *label);
uint64_t nvtxbridge_begin_interned(nvtxbridge_label *label, nvtxbridge_wait wait, void *context);
uint64_t nvtxbridge_begin(const char *label, nvtxbridge_style style, nvtxbridge_wait wait, void *context);
void nvtxbridge_end(uint64_t handle);

/* Call sites. Site 0 is none, which is also the answer past the limit. A range gets the site that the finder
 * gives on the calling thread, unless it is begun at another. The finder may be NULL. */
uint32_t nvtxbridge_site(const char *text); /* as docs/recording.md spells it */
void nvtxbridge_set_site_finder(uint32_t (*find)(void));
uint32_t nvtxbridge_current_site(void);
uint64_t nvtxbridge_begin_at(nvtxbridge_label *label, uint32_t site, nvtxbridge_wait wait, void *context);

/* Start/end ranges, which may overlap and may end on any thread. */
uint64_t nvtxbridge_start_span(const char *label, nvtxbridge_style style);
void nvtxbridge_end_span(uint64_t handle);
bool nvtxbridge_is_span_open(uint64_t handle);
/* For a region in a task. `depth` counts it and the open ones of its own task and of those that made that. A
 * report learns from it that the span of another task, which happens to enclose this one, is not its parent.
 */
uint64_t nvtxbridge_start_task_span(const char *label, nvtxbridge_style style, uint32_t depth);

void nvtxbridge_mark(const char *label, nvtxbridge_style style);
void nvtxbridge_counter(const char *name, nvtxbridge_style style, double value);

/* Tells, as docs/recording.md spells it, the work of an operator inside the innermost range, which took this
 * long and has just ended. With a duration of 0, it is the work of the range that has just begun. */
void nvtxbridge_note_work(const char *text, uint64_t duration_ns);

/* For a thread that samples the host's stack. The number changes whenever any thread begins a range. */
uint64_t nvtxbridge_ranges_begun(void);
void nvtxbridge_sample(const char *label, uint32_t site);

/* Outside a window, the bridge only wants regions and the marker. */
bool nvtxbridge_is_waiting(void);
/* The marker was named and has not occurred yet, so it may be of any kind. */
bool nvtxbridge_seeks_marker(void);
bool nvtxbridge_is_marker(const nvtxbridge_label *label); /* once it has had a range */
/* test() tells, as a region begins or ends, that it only repeats an earlier call and so does not count. */
void nvtxbridge_set_repetition_test(bool (*test)(void));
/* pause(wait) calls wait(), which takes long, without the host's global lock. */
void nvtxbridge_set_pauser(void (*pause)(void (*wait)(void)));

/* Waiting for the device breaks a CUDA graph that any thread is capturing, and the driver does not tell of
 * captures on non-blocking streams. So connectors count them: 1 before one begins, and -1 after its end. */
void nvtxbridge_count_captures(int change);
/* Call both around a wait, and leave the wait out if the first gives false. No capture begins in between. */
bool nvtxbridge_begin_gpu_wait(void);
void nvtxbridge_end_gpu_wait(void);

/* For a framework that starts workers by itself. A launcher's rank stays if its job is at least as large. */
void nvtxbridge_set_rank(int32_t rank, int32_t size);

/* Leaves a part of a compiled program's schedule in the profiler's report. It may be as long as a label. */
void nvtxbridge_store_schedule(const char *key, const char *part);

/* States in the report that something was dropped or merged. The text is a sentence, and counts once. */
void nvtxbridge_note_loss(const char *text, bool block_only);
/* For a pool's worker, which is ended by _exit or a signal: that is no fault unless a range is open. */
void nvtxbridge_expect_abrupt_exit(void);
/* For a forked child that has only inherited its parent's open GPU. */
void nvtxbridge_expect_no_gpu(void);

/* A second recording, beside the one that `output` asks for. False if one is running. */
bool nvtxbridge_start_block(const char *folder, const char *run);
void nvtxbridge_stop_block(void);

/* For device regions in code that a framework compiles at run time: the address of a module's table in the
 * current CUDA context. From now on wait() is called before and after each of that framework's kernels. */
void nvtxbridge_add_device_table(uintptr_t address, uint16_t framework, void (*wait)(uint16_t framework));
void nvtxbridge_remove_device_tables(uint16_t framework);

/* These use the CUDA driver only if the program has loaded it. */
void nvtxbridge_cuda_wait(void);
void nvtxbridge_cuda_wait_device(int ordinal);
void nvtxbridge_cuda_wait_stream(uintptr_t stream);
void nvtxbridge_cuda_profiler(bool on);
bool nvtxbridge_cuda_is_initialized(void);
/* Has nsys take the events that it still holds, which _exit would lose. It also ends a capture range. */
bool nvtxbridge_cuda_flush_profile(void);

#pragma GCC visibility pop
#endif
