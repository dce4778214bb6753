/* The shapes and types of the operators that the report has a model for, spelled as docs/recording.md says.
 */
#ifndef NB_SHAPES_H
#define NB_SHAPES_H
#include "libtorch.h"

/* The bits of an operator's `model`. */
enum {
    NB_HAS_MODEL = 1,
    NB_NEEDS_NUMBERS = 2, /* its plain integers and flags are spelled too */
    NB_IS_COPY = 4,       /* it counts even inside another, as a cast under autocast must */
    NB_COPIES_ITSELF = 8  /* but not inside this one */
};

enum { NB_OPERATION_BYTES = 500 };

/* An operator that has begun. */
typedef struct {
    const nb_record *record; /* NULL for none */
    const char *name;
    unsigned model;
    uint64_t start_ns;
    char text[NB_OPERATION_BYTES];
} nb_operation;

typedef struct {
    nb_operation outer, copy;
} nb_operations;

/* Takes the c10::TensorImpl of a contiguous bfloat16 tensor of 3 by 5 by 7, its dispatch keys, and those that
 * an ordinary dense tensor may have. False if it is not laid out as expected. */
bool nb_probe_tensor(const int64_t *tensor, uint64_t own_keys, uint64_t plain_keys);
bool nb_knows_shapes(void);

/* `name` is the operator's without its namespace, and has one address for all its calls. */
void nb_start_operation(nb_operations *open, const nb_record *record, const char *name, unsigned model);
void nb_end_operation(nb_operation *operation);

#endif
