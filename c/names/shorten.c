/* Prints a parsed name with less and less detail, until it fits. If that loses a clue, it is printed again
 * with the clues as its only template arguments. */
#include "names/clues.h"
#include "names/names.h"
#include "names/words.h"
#include <stdio.h>
#include <stdlib.h>

typedef enum { ALL_ARGUMENTS, USERS_TYPES, FIRST_USERS_TYPE } argument_choice;

typedef struct {
    unsigned nesting; /* levels of template arguments; those that lead to a lambda are always shown */
    argument_choice arguments;
    unsigned scopes; /* namespaces kept in front of a name that has no template arguments */
    bool direct;     /* go straight to a lambda, past the templates between and its function's class */
    size_t identifier_bytes;
} detail;

static const detail details[] = {
    {2, ALL_ARGUMENTS, 8, false, SIZE_MAX},    {1, ALL_ARGUMENTS, 4, false, SIZE_MAX},
    {2, USERS_TYPES, 2, false, SIZE_MAX},      {1, USERS_TYPES, 1, false, SIZE_MAX},
    {1, FIRST_USERS_TYPE, 0, false, SIZE_MAX}, {0, FIRST_USERS_TYPE, 0, true, SIZE_MAX},
    {0, FIRST_USERS_TYPE, 0, true, 56},        {0, FIRST_USERS_TYPE, 0, true, 28},
    {0, FIRST_USERS_TYPE, 0, true, 16},
};

typedef struct {
    nb_builder *out;
    detail detail;
    const nb_clues *clues;  /* if set, these are the template arguments to print */
    const nb_syntax *scope; /* printed even where the other namespaces go */
    const nb_syntax *cut;   /* the one component that may be cut, to cut_bytes */
    size_t cut_bytes;
    bool joins_lambdas; /* lambda#2.1 for lambda#2::lambda#1 */
} printer;

static void print_subject(const printer *p, nb_subject subject, unsigned level);

/* Similar identifiers tend to differ at one end or the other, so the middle goes. */
static void print_identifier(const printer *p, nb_text name, size_t limit) {
    size_t half = limit / 2;
    if (name.length > limit) {
        nb_append(p->out, nb_cut(name, half - 1));
        nb_put(p->out, "..");
        name = nb_skip(name, nb_cut(name, name.length - half + 1).length);
    }
    nb_append(p->out, name);
}

static void print_lambda(const printer *p, bool joins, long ordinal, nb_text place) {
    char text[32] = "";
    if (ordinal >= 0)
        (void)snprintf(text, sizeof text, "%c%ld", joins ? '.' : '#', ordinal);
    nb_put(p->out, joins ? "" : "lambda");
    nb_put(p->out, text);
    nb_put(p->out, place.length > 0 ? "@" : "");
    print_identifier(p, place, p->detail.identifier_bytes);
}

/* Nsight prints one in front of a lambda whose function is a template. */
static bool is_return_type(const nb_syntax *item) {
    return item->kind == NB_PATH && item->children && !nb_equals(item->children->text, "const") &&
           item->next && item->next->kind == NB_PATH && item->next->children && nb_is_lambda(item->next);
}

static void print_entity(const printer *p, const nb_syntax *entity, unsigned level) {
    bool after_word = false;
    for (const nb_syntax *item = entity->children; item && !p->out->overflowed; item = item->next) {
        if (is_return_type(item))
            continue;
        if (item->kind == NB_PATH && item->children) {
            nb_put(p->out, after_word ? " " : "");
            print_subject(p, nb_unwrap(item), level);
        } else if (item->kind == NB_TOKEN) {
            nb_append(p->out, item->text);
        } else if (item->children && nb_find_lambda(item)) {
            print_entity(p, item->children, level);
        } else if (item != entity->children) {
            break; /* a signature goes with all that follows it; a cast goes alone */
        }
        after_word = item->kind == NB_PATH;
    }
}

/* The user's type in an argument, which may be deep inside a library's templates. */
static const nb_syntax *users_type(const nb_syntax *entity) {
    const nb_syntax *path = nb_named_path(entity);
    return !path || nb_is_users(path) ? path : nb_find_users(path, false);
}

static void print_clues(const printer *p, const nb_syntax *component, unsigned level) {
    size_t shown = 0;
    for (size_t i = 0; i < p->clues->count; i++) {
        nb_clue clue = p->clues->at[i];
        if (clue.owner != component)
            continue;
        nb_put(p->out, shown++ ? ", " : "<");
        if (clue.node->kind == NB_ENTITY) {
            print_entity(p, clue.node, level + 1);
        } else {
            printer inner = *p;
            inner.scope = nb_telling_scope(clue.node);
            print_subject(&inner, nb_unwrap(clue.node), level + 1);
        }
    }
    nb_put(p->out, shown ? ">" : "");
}

/* Where a lambda is among the arguments it says which kernel this is, and the others go. */
static void print_arguments(const printer *p, const nb_syntax *component, unsigned level, bool only_lambdas) {
    only_lambdas |= level >= p->detail.nesting || nb_find_lambda(component);
    bool only_one = p->detail.arguments == FIRST_USERS_TYPE && (!only_lambdas || p->detail.direct);
    size_t shown = 0;
    for (const nb_syntax *entity = component->children; entity && !p->out->overflowed && !(only_one && shown);
         entity = entity->next) {
        bool whole = only_lambdas ? !p->detail.direct : p->detail.arguments == ALL_ARGUMENTS;
        const nb_syntax *wanted = only_lambdas ? nb_find_lambda(entity) : whole ? entity : users_type(entity);
        if (!wanted)
            continue;
        nb_put(p->out, shown++ ? ", " : "<");
        if (whole)
            print_entity(p, entity, level + 1);
        else
            print_subject(p, nb_unwrap(only_lambdas ? nb_innermost_lambda(wanted) : wanted), level + 1);
    }
    nb_put(p->out, shown ? ">" : "");
}

static bool is_call_operator(const nb_syntax *component) {
    return nb_starts(component->text, "operator()") || nb_starts(component->text, "operator ()");
}

/* A lambda's call operator says nothing, nor does a lambda that is only the scope of a named class. */
static bool is_silent(const nb_syntax *component, const nb_syntax *previous, const nb_syntax *last) {
    if (component->kind == NB_LAMBDA) {
        bool ends_in_class = last->kind == NB_NAME && !is_call_operator(last);
        bool holds_another = component != last && last->kind == NB_LAMBDA;
        return ends_in_class || (holds_another && component->ordinal <= 1);
    }
    return component->kind == NB_ANONYMOUS ||
           (previous && previous->kind == NB_LAMBDA && is_call_operator(component));
}

/* Counts the components before the one that matters: a local entity's function, or else the name itself. */
static size_t find_anchor(nb_subject subject, bool *is_local) {
    size_t index = 0;
    const nb_syntax *component = subject.path->children;
    for (; component->next && !component->is_function && component->next->kind != NB_LAMBDA; index++)
        component = component->next;
    *is_local = component->next || subject.lambda >= 0;
    return index;
}

static size_t scopes_to_keep(const printer *p, nb_subject subject, unsigned level, bool is_local) {
    if (level > 0 || p->detail.direct)
        return 0;
    if (is_local)
        return 1; /* the function's class */
    for (const nb_syntax *component = subject.path->children; component; component = component->next)
        if (component->is_template)
            return component->next ? 1 : 0;
    return p->detail.scopes;
}

static void print_subject(const printer *p, nb_subject subject, unsigned level) {
    bool is_local = false;
    size_t anchor = find_anchor(subject, &is_local);
    size_t scopes = scopes_to_keep(p, subject, level, is_local);
    const nb_syntax *last = nb_last(subject.path->children);
    const nb_syntax *previous = NULL;
    size_t index = 0;
    const nb_syntax *printed = NULL;
    for (const nb_syntax *part = subject.path->children; part; previous = part, part = part->next, index++) {
        /* The class of an operator, and a class made from a lambda, are the only clue there may be. */
        bool is_clue = part == p->scope || (index + 1 == anchor && nb_starts(part->next->text, "operator")) ||
                       (part->is_template && nb_find_lambda(part));
        if ((index + scopes < anchor && !is_clue) || is_silent(part, previous, last))
            continue;
        bool joins = p->joins_lambdas && part->kind == NB_LAMBDA && printed && printed->kind == NB_LAMBDA;
        nb_put(p->out, printed && !joins ? "::" : "");
        printed = part;
        if (part->kind == NB_LAMBDA) {
            print_lambda(p, joins, part->ordinal, part->text);
            continue;
        }
        print_identifier(p, part->text, part == p->cut ? p->cut_bytes : p->detail.identifier_bytes);
        if (p->clues)
            print_clues(p, part, level);
        else
            print_arguments(p, part, level, part != last || subject.lambda >= 0);
    }
    if (subject.lambda >= 0) {
        nb_put(p->out, "::");
        print_lambda(p, false, subject.lambda, nb_text_of(""));
    }
    nb_put(p->out, printed ? "" : "unnamed");
}

static bool has_wrapper(const nb_syntax *node) {
    if (node->kind == NB_PATH && node->children && nb_unwrap(node).was_wrapped)
        return true;
    for (const nb_syntax *child = node->children; child; child = child->next)
        if (has_wrapper(child))
            return true;
    return false;
}

static void print_name(printer p, nb_subject subject) {
    nb_rewind(p.out, 0);
    print_subject(&p, subject, 0);
    if (subject.tag) {
        p.detail.scopes = 0;
        p.clues = NULL;
        nb_put(p.out, "/");
        print_subject(&p, nb_unwrap(subject.tag), 0);
    }
}

static void print_to_fit(nb_subject subject, nb_builder *out) {
    /* In a library's kernel the user's functor matters, and the library's own types do not. */
    bool hides_users = !nb_is_users(subject.path) && nb_find_users(subject.path, false);
    for (size_t i = 0; i < NB_COUNT(details) && (i == 0 || out->overflowed); i++) {
        printer p = {.out = out, .detail = details[i]};
        if (hides_users && p.detail.arguments == ALL_ARGUMENTS)
            p.detail.arguments = USERS_TYPES;
        print_name(p, subject);
    }
}

static bool shows(const nb_builder *name, nb_text identifier) {
    for (size_t i = 0; i + identifier.length <= name->length; i++)
        if (memcmp(name->at + i, identifier.at, identifier.length) == 0 &&
            !nb_is_word_byte(name->at[i + identifier.length]) &&
            (i == 0 || !nb_is_word_byte(name->at[i - 1])))
            return true;
    return identifier.length == 0;
}

static bool lacks_a_clue(const nb_builder *name, const nb_clues *clues, nb_subject subject) {
    const nb_syntax *own = nb_last(subject.path->children);
    bool is_named = !own->is_function && nb_is_kernels_own(own->text);
    for (size_t i = 0; i < clues->count; i++) {
        nb_clue clue = clues->at[i];
        const nb_syntax *path = clue.rank == NB_OPERATION ? nb_unwrap(clue.node).path : NULL;
        /* A class that names its kernel needs one operation at most, and none if that is the usual sum. */
        if (path && is_named)
            return !shows(name, nb_telling_identifier(path)) &&
                   !nb_equals(nb_last(path->children)->text, "plus");
        if (clue.rank == NB_INSTANCE || (path && !shows(name, nb_telling_identifier(path))))
            return true;
    }
    return false;
}

/* The scope of a kernel that is called no more than `kernel`, unless the name has that word already. */
static const nb_syntax *missing_scope(nb_subject subject, const nb_builder *name) {
    const nb_syntax *scope = nb_is_users(subject.path) ? nb_telling_scope(subject.path) : NULL;
    return scope && !memmem(name->at, name->length, scope->text.at, scope->text.length) ? scope : NULL;
}

static void print_cut_to_fit(printer p, nb_subject subject) {
    enum { SHORTEST = 16 };
    for (p.cut_bytes = p.out->capacity; p.out->overflowed && p.cut_bytes >= SHORTEST; p.cut_bytes--)
        print_name(p, subject);
}

/* Makes room for the first clue: the launcher's identifier is cut, or else it goes. */
static void print_squeezed(printer p, nb_subject subject) {
    nb_subject operation = nb_unwrap(p.clues->at[0].node);
    operation.tag = subject.tag;
    p.scope = NULL;
    p.detail.direct = true;
    p.cut = p.clues->at[0].owner;
    print_cut_to_fit(p, subject);
    p.cut = p.clues->count == 1 ? nb_main_component(operation.path) : NULL;
    print_cut_to_fit(p, operation);
}

/* True if one operation is left, or a lambda with one inside it, and it says more than what it was passed to.
 */
static bool outweighs_launcher(const nb_clues *clues) {
    if (clues->count == 0 || clues->at[0].rank != NB_OPERATION)
        return false;
    bool is_lambda = nb_is_lambda(clues->at[0].node);
    bool launches = nb_is_launcher(clues->at[0].owner->text);
    return clues->count == 1
               ? is_lambda || launches
               : clues->count == 2 && is_lambda && launches && clues->at[1].rank == NB_OPERATION;
}

/* Replaces a name that lost what tells its kernel from similar ones, by one with little else in it. */
static void restore_clues(nb_subject subject, nb_builder *name) {
    char buffer[NB_NAME_BYTES + 1];
    nb_builder better = nb_builder_on(buffer, name->capacity + 1);
    nb_clues clues = nb_find_clues(subject);
    printer p = {
        .out = &better, .detail = details[0], .clues = &clues, .scope = missing_scope(subject, name)};
    bool is_cut = clues.count > 0 && !shows(name, clues.at[0].owner->text);
    for (;; nb_drop_clue(&clues)) {
        bool lacks = lacks_a_clue(name, &clues, subject);
        if (!lacks && !p.scope && !is_cut)
            return;
        p.joins_lambdas = false;
        print_name(p, subject);
        p.joins_lambdas = true;
        if (better.overflowed)
            print_name(p, subject);
        if (better.overflowed && lacks && outweighs_launcher(&clues))
            print_squeezed(p, subject);
        if (!better.overflowed)
            break;
        if (clues.count <= 1)
            return;
    }
    nb_rewind(name, 0);
    nb_append(name, nb_built(&better));
}

bool nb_shorten(nb_text name, nb_demangling origin, nb_builder *out) {
    bool demangled = origin != NB_NOT_MANGLED;
    nb_parsed parsed = nb_parse(name);
    const nb_syntax *path = nb_named_path(parsed.functor);
    bool too_long = name.length > NB_NAME_BYTES;
    bool shortened = demangled && too_long;
    if (path && (demangled || nb_looks_compiled(&parsed, path)))
        shortened = too_long || origin == NB_DEMANGLED_STATIC || parsed.has_artefact || has_wrapper(path);
    if (shortened && path) {
        nb_subject subject = nb_unwrap(path);
        subject.tag = parsed.tag ? nb_named_path(parsed.tag) : subject.tag;
        print_to_fit(subject, out);
        restore_clues(subject, out);
    } else if (shortened) {
        nb_append(out, name);
    }
    free(parsed.nodes);
    return shortened;
}
