/* The syntax tree of a C++ name, as GCC, Clang, EDG (nvcc) or a demangler prints it.
 *
 *   entity    = { path | group | token }             a type, a value or a function's declaration
 *   path      = component { "::" component }
 *   component = (name | lambda | anonymous) [ "<" entities ">" ] [ "(" entities ")" qualifiers ]
 *   group     = "(" entities ")" | "[" entities "]" | "{" entities "}"
 */
#ifndef NB_SYNTAX_H
#define NB_SYNTAX_H
#include "base/text.h"

typedef enum { NB_ENTITY, NB_PATH, NB_GROUP, NB_TOKEN, NB_NAME, NB_LAMBDA, NB_ANONYMOUS } nb_syntax_kind;

typedef struct nb_syntax {
    nb_syntax_kind kind;
    bool is_template;
    bool is_function;
    bool holds_lambda; /* here or anywhere below, parameters aside */
    nb_text text;      /* a name or token; a lambda's file and line, where it has no other place */
    long ordinal;      /* a lambda's, or -1 */
    struct nb_syntax
        *children; /* an entity's items, a path's components, a group's entities, template arguments */
    struct nb_syntax *parameters; /* a function's */
    struct nb_syntax *next;
} nb_syntax;

typedef struct {
    nb_syntax *functor;
    nb_syntax *tag;   /* after a top-level slash, or NULL */
    bool well_formed; /* every bracket matched, and nothing was left over */
    bool is_cut_off;  /* at the limit of a label's length */
    bool has_template;
    bool has_artefact; /* a lambda, an anonymous namespace or an ABI tag */
    nb_syntax *nodes;  /* to free */
} nb_parsed;

/* Accepts any text, also one that was cut off. `functor` is NULL only without memory. */
nb_parsed nb_parse(nb_text text);

static inline const nb_syntax *nb_last(const nb_syntax *node) {
    while (node && node->next)
        node = node->next;
    return node;
}

bool nb_is_keyword(nb_text name);

/* The path that an entity names: a function rather than its return type, a class rather than `const`. */
const nb_syntax *nb_named_path(const nb_syntax *entity);
/* True for a path that is neither a built-in type nor from the standard library, Kokkos, SYCL or CUDA. */
bool nb_is_users(const nb_syntax *path);

/* The first of the user's paths below a node, looking through the libraries' own templates. */
const nb_syntax *nb_find_users(const nb_syntax *node, bool with_lambda);

/* What a person looks for in a name, with the wrappers of Kokkos, nvcc and SYCL taken off. */
typedef struct {
    const nb_syntax *path;
    const nb_syntax *tag; /* a work tag that a wrapper's policy named, or NULL */
    long lambda;          /* not -1: the subject is this lambda, by nvcc's count, in the function `path` */
    bool was_wrapped;
} nb_subject;

nb_subject nb_unwrap(const nb_syntax *path);

/* True for a lambda in any compiler's form, or for something inside one. */
bool nb_is_lambda(const nb_syntax *path);
/* The first lambda at or below a node, or NULL. */
const nb_syntax *nb_find_lambda(const nb_syntax *node);
/* Of wrappers that pass a lambda on inside lambdas of their own, the innermost is the user's. */
const nb_syntax *nb_innermost_lambda(const nb_syntax *lambda);

/* Whether a compiler printed this text, whose named path is given, and not a person. */
bool nb_looks_compiled(const nb_parsed *parsed, const nb_syntax *path);

#endif
