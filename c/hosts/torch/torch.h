/* The PyTorch connector's native part. Operators run without the GIL and on PyTorch's own threads, so only
 * module.c and hooks.c may use Python. Nothing on an operator's path takes a lock. */
#ifndef NB_TORCH_H
#define NB_TORCH_H
#include "hosts/cpython/tasks.h"
#include "libtorch.h"
#include "nvtxbridge.h"
#include <stdatomic.h>

/* names.c: what each of PyTorch's names stands for. */

typedef enum {
    NB_IGNORED,
    NB_OPERATOR,   /* a kernel range, with none for the operators inside it */
    NB_VIEW,       /* an operator that is marked only if it runs one that does work */
    NB_COLLECTIVE, /* an operator that is marked even inside another */
    NB_FENCE,      /* an operator that reads a value, and so waits for the device */
    NB_FUNCTION,   /* a region: a torch.autograd.Function, forward or backward */
    NB_SCOPE,      /* a region that its backward nodes return to: a module or a compiled function */
    NB_EVALUATION, /* the engine's work on a backward node: hooks, the node itself, and adding up gradients */
} nb_role;

typedef enum { NB_FUNCTIONS, NB_NODES, NB_MODULES } nb_namespace;

typedef struct nb_name {
    const struct nb_name *next;
    nb_namespace space;
    nb_role role;
    _Atomic unsigned model; /* see shapes.h */
    nvtxbridge_style style;
    nvtxbridge_label *label; /* NULL if the library's cache is full */
    const char *text;        /* the label's */
    char key[];
} nb_name;

extern uint16_t nb_framework;
extern uint16_t nb_compiled_framework; /* tells the function `Net.forward` from a module such as `Net.head` */

/* Never NULL. A record is needed in NB_FUNCTIONS alone. */
const nb_name *nb_name_of(nb_namespace space, const char *key, const nb_record *record);
/* Replaces what the key stood for. */
const nb_name *nb_define_name(nb_namespace space, const char *key, nb_role role, const char *label);

/* For an operator of ATen. It keeps its role. */
void nb_give_model(const char *key, unsigned model);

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
    const nb_scope *hooked; /* the module whose forward hooks got the node's tensor, or NULL */
    uint32_t site;
    uint32_t checkpoint; /* the number of the one that it was made in, or 0 */
} nb_origin;

const nb_scope *nb_inner_scope(const nb_scope *parent, const nb_name *name, uint32_t site);
bool nb_scope_contains(const nb_scope *outer, const nb_scope *inner);
/* For the nodes that this thread made, from one sequence number up to another. */
void nb_remember_origin(uint64_t first, uint64_t end, nb_origin origin);
/* The node made the output of a module that has forward hooks, and that was called in `caller`. */
void nb_remember_hooks(uint64_t number, const nb_scope *caller);
nb_origin nb_origin_of(nb_node_id node);

/* ranges.c: which records and modules get a range. */

typedef struct {
    const nb_name *name; /* NULL for no region */
    uintptr_t greenlet;  /* 0 for the thread's first */
    uint64_t span;
} nb_module_call;

extern const nb_task_calls *nb_tasks;

void nb_connect(bool connected);
bool nb_is_marking(void);
bool nb_wants_inner_modules(void);
bool nb_is_compiling(void);
void nb_enter_module(nb_module_call *call);
void nb_leave_module(const nb_module_call *call, bool has_hooks);
/* Nothing is marked inside. The token is any address that no other open range has. */
void nb_enter_compilation(const void *token, const char *label);
void nb_leave(const void *token);
/* Called, on any thread, after each operator that was marked. */
extern void (*_Atomic nb_after_operator)(void);

/* backward.c: checkpoints that recompute from inside a backward node. */

/* The nodes that this thread makes from now on belong to this checkpoint. Returns the one before. */
uint32_t nb_set_checkpoint(uint32_t number);
/* For a checkpoint that begins here. NULL if there is no room. */
const nb_scope *nb_recomputation_scope(void);
void nb_recompute(const nb_scope *scope, uint32_t checkpoint, void (*work)(void *), void *context);

/* device.c: `sync`. */

/* Takes what nb_devices_of gives. For 0, it waits for the current device. */
void nb_wait_for_devices(uint64_t devices);

#endif
