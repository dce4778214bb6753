/* Each thread's stack of PyTorch's open records and modules. */
#ifndef NB_TORCH_FRAMES_H
#define NB_TORCH_FRAMES_H
#include "shapes.h"
#include "torch.h"

enum { MOST_FRAMES = 255 };

typedef enum {
    REGION,     /* operators inside it are marked */
    VISIT,      /* the same */
    EVALUATION, /* the same, while its node has not started */
    VIEW,       /* becomes a KERNEL if an operator inside it does work */
    KERNEL,     /* operators inside it are not marked */
    COMPILATION /* nothing inside it is marked */
} frame_state;

typedef struct {
    const void *token; /* the record whose end closes the frame; NULL for a visit */
    const nb_name *name;
    const nb_scope *scope;
    uint64_t handle;
    uint64_t devices;   /* of an operator's inputs, with `sync` on */
    uintptr_t greenlet; /* of a module that runs in one */
    uint32_t site;
    frame_state state;
    bool is_node;
} frame;

/* A backward node that has been put off, since it may first recompute its checkpoint. */
typedef struct {
    const nb_name *name; /* NULL for none */
    nb_origin origin;
} waiting_node;

typedef struct {
    int depth;
    int backward_pass;     /* 1 + the id of the last one that this thread worked on */
    bool has_short_visits; /* they end with each node */
    uint32_t checkpoint;   /* the number of the one whose forward is running, or 0 */
    uint32_t recomputed;   /* that of the last one to be recomputed in this backward pass */
    bool has_collective;   /* one was launched on a GPU since the last wait of `sync` */
    waiting_node waiting;
    nb_operations operations;
    uint64_t first_new_node;
    frame frames[1 + MOST_FRAMES]; /* frames[0] is outside all ranges */
} thread_state;

extern _Thread_local thread_state nb_torch_thread;

/* The compiler would otherwise look the address up again after each call. */
static inline thread_state *current_thread(void) {
    thread_state *thread = &nb_torch_thread;
    __asm__("" : "+r"(thread)); // NOLINT(portability-no-assembler)
    return thread;
}

static inline frame *top_of(thread_state *thread) {
    return &thread->frames[thread->depth]; // NOLINT(clang-analyzer-security.ArrayBound): never negative
}

/* frames.c. A push gives NULL past the limit. */

/* The nodes made since the last call are the innermost frame's. */
void nb_claim_new_nodes(thread_state *thread);
frame *nb_push_frame(thread_state *thread, const void *token, frame_state state);
/* Without its range. A site of 0 stands for the caller's. */
frame *nb_push_unmarked(thread_state *thread, const void *token, const nb_name *name, uint32_t site);
frame *nb_push_named(thread_state *thread, const void *token, const nb_name *name, uint32_t site);
void nb_begin_range(frame *opened);
void nb_start_work(frame *view);
void nb_pop_frame(thread_state *thread);

/* backward.c */

void nb_end_late_visits(thread_state *thread);
void nb_start_evaluation(thread_state *thread, const nb_record *record);
void nb_start_node(thread_state *thread, const nb_record *record);
void nb_start_waiting_node(thread_state *thread);
void nb_end_evaluation(thread_state *thread);

#endif
