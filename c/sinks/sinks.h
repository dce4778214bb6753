/* All sinks as one. The calls are direct and the two hot ones inline, so a sink that is off costs a test. */
#ifndef NB_SINKS_H
#define NB_SINKS_H
#include "sinks/nvtx/nvtx.h"
#include "sinks/recording/recording.h"

/* Ends go in reverse, so that the recording does not count the profiler's time. */
#define NB_SINKS(X) X(nvtx) X(recording)
#define NB_SINKS_REVERSED(X) X(recording) X(nvtx)

// NOLINTBEGIN(bugprone-macro-parentheses)
// clang-format off
#define NAME(S) nb_##S##_name S;
#define THREAD(S) nb_##S##_thread S;
#define SPAN(S) nb_##S##_span S;
typedef struct { NB_SINKS(NAME) nb_name name; } nb_sinks_name;
typedef struct { NB_SINKS(THREAD) } nb_sinks_thread;
typedef struct { NB_SINKS(SPAN) } nb_sinks_span;
#undef NAME
#undef THREAD
#undef SPAN
// clang-format on

NB_INLINE void nb_sinks_push(nb_sinks_thread *thread, const nb_sinks_name *name, const nb_details *details) {
#define CALL(S) nb_##S##_push(&thread->S, &name->name, &name->S, details);
    NB_SINKS(CALL)
#undef CALL
}

NB_INLINE void nb_sinks_pop(nb_sinks_thread *thread, const nb_sinks_name *name) {
#define CALL(S) nb_##S##_pop(&thread->S, &name->S);
    NB_SINKS_REVERSED(CALL)
#undef CALL
}

static inline nb_sinks_span nb_sinks_start_span(nb_sinks_thread *thread, const nb_sinks_name *name,
                                                const nb_details *details) {
    nb_sinks_span span;
#define CALL(S) span.S = nb_##S##_start_span(&thread->S, &name->name, &name->S, details);
    NB_SINKS(CALL)
#undef CALL
    return span;
}

static inline void nb_sinks_end_span(nb_sinks_thread *thread, const nb_sinks_name *name, nb_sinks_span span) {
#define CALL(S) nb_##S##_end_span(&thread->S, &name->name, &name->S, span.S);
    NB_SINKS_REVERSED(CALL)
#undef CALL
}

static inline void nb_sinks_mark(nb_sinks_thread *thread, const nb_sinks_name *name,
                                 const nb_details *details) {
#define CALL(S) nb_##S##_mark(&thread->S, &name->name, &name->S, details);
    NB_SINKS(CALL)
#undef CALL
}

static inline void nb_sinks_sample(nb_sinks_thread *thread, const nb_sinks_name *name, double value) {
#define CALL(S) nb_##S##_sample(&thread->S, &name->name, &name->S, value);
    NB_SINKS(CALL)
#undef CALL
}

static inline void nb_sinks_log(nb_log_action action, const nb_sinks_name *name, const nb_details *details) {
#define CALL(S) nb_##S##_log(action, &name->name, &name->S, details);
    NB_SINKS(CALL)
#undef CALL
}

static inline void nb_sinks_window(const char *title) {
#define CALL(S) nb_##S##_window(title);
    NB_SINKS(CALL)
#undef CALL
}

static inline void nb_sinks_preload(void) {
#define CALL(S) nb_##S##_preload();
    NB_SINKS(CALL)
#undef CALL
}

static inline void nb_sinks_connect(void) {
#define CALL(S) nb_##S##_connect();
    NB_SINKS(CALL)
#undef CALL
}

static inline void nb_sinks_keep_site(const nb_site *site) {
#define CALL(S) nb_##S##_keep_site(site);
    NB_SINKS(CALL)
#undef CALL
}

static inline bool nb_sinks_configure(const nb_sink_settings *settings) {
    bool listening = false;
#define CALL(S) listening |= nb_##S##_configure(settings);
    NB_SINKS(CALL)
#undef CALL
    return listening;
}

static inline void nb_sinks_prepare(nb_sinks_name *name) {
#define CALL(S) nb_##S##_prepare(&name->name, &name->S);
    NB_SINKS(CALL)
#undef CALL
}

static inline void nb_sinks_locate(nb_sinks_name *name) {
#define CALL(S) nb_##S##_locate(&name->name, &name->S);
    NB_SINKS(CALL)
#undef CALL
}

static inline void nb_sinks_allocate(const nb_owner *owner, int64_t bytes) {
#define CALL(S) nb_##S##_allocate(owner, bytes);
    NB_SINKS(CALL)
#undef CALL
}

static inline void nb_sinks_close_spaces(void) {
#define CALL(S) nb_##S##_close_spaces();
    NB_SINKS(CALL)
#undef CALL
}

static inline void nb_sinks_add_cycles(const nb_device_region *region, uint64_t count, uint64_t cycles) {
#define CALL(S) nb_##S##_add_cycles(region, count, cycles);
    NB_SINKS(CALL)
#undef CALL
}

static inline void nb_sinks_trace_pass(const nb_device_pass *pass) {
#define CALL(S) nb_##S##_trace_pass(pass);
    NB_SINKS(CALL)
#undef CALL
}

static inline void nb_sinks_note_waiting(void) {
#define CALL(S) nb_##S##_note_waiting();
    NB_SINKS(CALL)
#undef CALL
}

static inline void nb_sinks_metadata(const char *key, const char *value) {
#define CALL(S) nb_##S##_metadata(key, value);
    NB_SINKS(CALL)
#undef CALL
}

static inline void nb_sinks_schedule(const char *key, const char *part) {
#define CALL(S) nb_##S##_schedule(key, part);
    NB_SINKS(CALL)
#undef CALL
}

static inline void nb_sinks_change_rank(int32_t rank, int32_t size) {
#define CALL(S) nb_##S##_change_rank(rank, size);
    NB_SINKS(CALL)
#undef CALL
}

static inline void nb_sinks_become_worker(void) {
#define CALL(S) nb_##S##_become_worker();
    NB_SINKS(CALL)
#undef CALL
}

static inline void nb_sinks_note(const nb_note *note) {
#define CALL(S) nb_##S##_note(note);
    NB_SINKS(CALL)
#undef CALL
}

static inline void nb_sinks_reuse_thread(nb_sinks_thread *thread) {
#define CALL(S) nb_##S##_reuse_thread(&thread->S);
    NB_SINKS(CALL)
#undef CALL
}

static inline void nb_sinks_forget_thread(nb_sinks_thread *thread) {
#define CALL(S) nb_##S##_forget_thread(&thread->S);
    NB_SINKS(CALL)
#undef CALL
}

static inline void nb_sinks_after_fork(void) {
#define CALL(S) nb_##S##_after_fork();
    NB_SINKS(CALL)
#undef CALL
}

static inline void nb_sinks_finish(nb_sinks_thread *thread) {
#define CALL(S) nb_##S##_finish(thread ? &thread->S : NULL);
    NB_SINKS_REVERSED(CALL)
#undef CALL
}
// NOLINTEND(bugprone-macro-parentheses)

#endif
