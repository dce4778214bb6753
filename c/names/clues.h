/* The parts of a name, beyond its own identifier, that tell it from similar kernels. */
#ifndef NB_CLUES_H
#define NB_CLUES_H
#include "names/syntax.h"

/* From the most to the least worth its room. */
typedef enum {
    NB_OPERATION, /* a lambda or a functor */
    NB_INSTANCE,  /* a value among the template arguments of a lambda's function */
    NB_WRAPPER,   /* one that only passes on to the operation inside it */
    NB_SETTING,   /* a value among the kernel's own template arguments */
} nb_clue_rank;

typedef struct {
    nb_clue_rank rank;
    const nb_syntax *node;  /* a path, or a value's entity */
    const nb_syntax *owner; /* the component among whose arguments it is printed */
} nb_clue;

enum { NB_MOST_CLUES = 24 };

typedef struct {
    nb_clue at[NB_MOST_CLUES]; /* in the order of the text */
    size_t count;
} nb_clues;

nb_clues nb_find_clues(nb_subject subject);

/* Drops the clue that is worth least; the first operation goes last. What was inside it moves up. */
void nb_drop_clue(nb_clues *clues);

/* The component that a path is known by: a lambda's function, an operator's class, or else the last. */
const nb_syntax *nb_main_component(const nb_syntax *path);

/* For a path whose own identifier is generic, the nearest scope that is not, as in gemvx::kernel; or NULL. */
const nb_syntax *nb_telling_scope(const nb_syntax *path);
/* The identifier of that scope, or else of the main component. Empty for a lambda without a function. */
nb_text nb_telling_identifier(const nb_syntax *path);

#endif
