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

typedef struct {
    const char *(*name)(const nb_record *record);
    bool (*is_async)(const nb_record *record);
    uint64_t (*thread_id)(void);
    uint64_t (*next_sequence_number)(void); /* that the next backward node made on this thread gets */
    int (*backward_pass_id)(void);          /* -1 outside one */
    int (*uncaught_exceptions)(void);
} nb_libtorch_calls;

extern nb_libtorch_calls nb_libtorch;

/* Looks the functions up in a loaded library and what it links. Returns the symbol that is missing, or NULL.
 */
const char *nb_find_libtorch(const char *path);

/* Between these two, the thread must run an operator, then its backward node with this sequence number, then
 * a record_function block. That shows whether the callbacks work, and where a record keeps its numbers. */
void nb_start_probe(int64_t sequence_number);
const char *nb_finish_probe(void); /* what was not as expected, or NULL */

/* Starts or, with NULL, stops the callbacks. A record that has started still gets its end. One call at a
 * time. */
void nb_observe(const nb_observer *observer);

/* Negative for a record without one. */
int64_t nb_sequence_number(const nb_record *record);
/* Of a backward node: the thread that made it. */
uint64_t nb_forward_thread_id(const nb_record *record);
/* NULL without memory. libtorch frees it. */
nb_context *nb_new_context(void);
/* Only inside a backward pass. The thread that finishes the pass makes the call. */
void nb_call_after_backward_pass(void (*function)(void));

#endif
