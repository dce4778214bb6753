/* The PyTorch connector's native part. Operators run without the GIL and on PyTorch's own threads, so only
 * module.c and hooks.c may use Python. Nothing on an operator's path takes a lock. */
#ifndef NB_TORCH_H
#define NB_TORCH_H
#include "libtorch.h"
#include "nvtxbridge.h"
#include <stdatomic.h>

/* names.c: what each of PyTorch's names stands for. */

typedef enum {
    NB_IGNORED,
    NB_OPERATOR,   /* a kernel range, with none for the operators inside it */
    NB_VIEW,       /* an operator that is marked only if it runs one that does work */
    NB_COLLECTIVE, /* an operator that is marked even inside another */
    NB_FUNCTION,   /* a region: a torch.autograd.Function, forward or backward */
    NB_SCOPE,      /* a region that its backward nodes return to: a module or a compiled function */
    NB_EVALUATION, /* the engine's work on a backward node: hooks, the node itself, and adding up gradients */
} nb_role;

typedef enum { NB_FUNCTIONS, NB_NODES, NB_MODULES } nb_namespace;

typedef struct nb_name {
    const struct nb_name *next;
    nb_namespace space;
    nb_role role;
    nvtxbridge_style style;
    nvtxbridge_label *label; /* NULL if the library's cache is full */
    const char *text;        /* the label's */
    char key[];
} nb_name;

extern uint16_t nb_framework;

/* Never NULL. A record is needed in NB_FUNCTIONS alone. */
const nb_name *nb_name_of(nb_namespace space, const char *key, const nb_record *record);
/* Replaces what the key stood for. */
const nb_name *nb_define_name(nb_namespace space, const char *key, nb_role role, const char *label);

/* origins.c: where each backward node was made. */

/* A module or compiled function, with those that it was called in. NULL is outside all. Never freed. */
typedef struct nb_scope {
    const struct nb_scope *parent;
    const nb_name *name;
    uint32_t site;
    const struct nb_scope *next;
} nb_scope;

typedef struct {
    const nb_scope *scope;
    uint32_t site;
} nb_origin;

const nb_scope *nb_inner_scope(const nb_scope *parent, const nb_name *name, uint32_t site);
bool nb_scope_contains(const nb_scope *outer, const nb_scope *inner);
/* For the nodes that this thread made, from one sequence number up to another. */
void nb_remember_origin(uint64_t first, uint64_t end, nb_origin origin);
nb_origin nb_origin_of(const nb_record *node);

/* ranges.c: each thread's open records and their ranges. */

void nb_connect(bool connected);
bool nb_is_marking(void);
bool nb_is_compiling(void);
/* The token is any address that no other open range has. */
void nb_enter_scope(const void *token, const nb_name *name);
/* Nothing is marked inside. */
void nb_enter_compilation(const void *token, const char *label);
void nb_leave(const void *token);
/* Called, on any thread, after each operator that was marked. */
extern void (*_Atomic nb_after_operator)(void);

/* device.c: `sync`. */

void nb_wait_for_device(void *unused);
void nb_count_captures(int change);

#endif
