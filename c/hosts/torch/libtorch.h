/* All that depends on libtorch's binary interface. */
#ifndef NB_LIBTORCH_H
#define NB_LIBTORCH_H
#include <stdbool.h>
#include <stdint.h>

/* at::RecordFunction: one call of an operator, a backward node or a record_function block. */
typedef struct nb_record nb_record;

/* at::ObserverContext, which libtorch keeps for us from a record's start to its end. */
typedef struct {
    const void *vtable;
    uint64_t span;
} nb_context;

typedef struct {
    void (*start_function)(const nb_record *record);
    void (*start_node)(const nb_record *record);
    nb_context *(*start_user)(const nb_record *record);
    void (*end)(const nb_record *record, nb_context *context);
} nb_observer;

/* What tells one backward node from all others. */
typedef struct {
    int64_t sequence_number; /* negative if it has none */
    uint64_t thread_id;      /* of the thread that made it */
} nb_node_id;

typedef struct {
    const char *(*name)(const nb_record *record);
    bool (*is_async)(const nb_record *record);
    uint64_t (*thread_id)(void);
    uint64_t (*next_sequence_number)(void); /* that the next backward node made on this thread gets */
    int (*backward_pass_id)(void);          /* -1 outside one */
    int (*uncaught_exceptions)(void);
    int32_t (*device_type)(const void *tensor, int32_t *type);
    int32_t (*device_index)(const void *tensor, int32_t *index);
    const void *undefined_tensor;
} nb_libtorch_calls;

extern nb_libtorch_calls nb_libtorch;

/* Looks the functions up in a loaded library and what it links. Returns the symbol that is missing, or NULL.
 */
const char *nb_find_libtorch(const char *path);

/* Between these two, the thread must run an operator, then its backward node with this sequence number, then
 * a record_function block. That shows whether the callbacks work, and where a record keeps its numbers. After
 * them come the operators that inputs.c wants to see. `node` is that torch::autograd::Node. */
void nb_start_probe(int64_t sequence_number);
const char *nb_finish_probe(const void *node); /* what was not as expected, or NULL */

/* Starts or, with NULL, stops the callbacks. A record that has started still gets its end. One call at a
 * time. Without operators and nodes, it costs next to nothing. Inputs cost more. */
void nb_observe(const nb_observer *observer, bool with_operators, bool with_inputs);

nb_node_id nb_node_of(const nb_record *record);
/* The one that the engine is evaluating on this thread. It has no number where that cannot be told. */
nb_node_id nb_current_node(void);

enum { NB_CURRENT_DEVICE = 63 };
/* In a start callback that gets inputs: a bit for each CUDA device among them. */
uint64_t nb_devices_of(const nb_record *record);
/* NULL without memory. libtorch frees it. */
nb_context *nb_new_context(void);
/* Only inside a backward pass. The thread that finishes the pass makes the call. */
void nb_call_after_backward_pass(void (*function)(void));

#endif
