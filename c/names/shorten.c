/* Prints a parsed name with less and less detail, until it fits. */
#include "names/names.h"
#include "names/syntax.h"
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
} printer;

static void print_subject(const printer *p, nb_subject subject, unsigned level);

/* Similar identifiers tend to differ at one end or the other, so the middle goes. */
static void print_identifier(const printer *p, nb_text name) {
    size_t half = p->detail.identifier_bytes / 2;
    if (name.length > p->detail.identifier_bytes) {
        nb_append(p->out, nb_cut(name, half - 1));
        nb_put(p->out, "..");
        name = nb_skip(name, nb_cut(name, name.length - half + 1).length);
    }
    nb_append(p->out, name);
}

static void print_lambda(const printer *p, long ordinal, nb_text place) {
    char text[32] = "lambda";
    if (ordinal >= 0)
        (void)snprintf(text, sizeof text, "lambda#%ld", ordinal);
    nb_put(p->out, text);
    nb_put(p->out, place.length > 0 ? "@" : "");
    print_identifier(p, place);
}

static bool is_lambda(const nb_syntax *path) {
    for (const nb_syntax *component = path->children; component; component = component->next)
        if (component->kind == NB_LAMBDA)
            return true;
    return nb_unwrap(path).lambda >= 0;
}

/* The first lambda at or below a node, in any compiler's form. */
static const nb_syntax *find_lambda(const nb_syntax *node) {
    if (node->kind == NB_PATH && node->children && is_lambda(node))
        return node;
    for (const nb_syntax *child = node->children; child; child = child->next) {
        const nb_syntax *found = find_lambda(child);
        if (found)
            return found;
    }
    return NULL;
}

static void print_entity(const printer *p, const nb_syntax *entity, unsigned level) {
    bool after_word = false;
    for (const nb_syntax *item = entity->children; item && !p->out->overflowed; item = item->next) {
        if (item->kind == NB_PATH && item->children) {
            nb_put(p->out, after_word ? " " : "");
            print_subject(p, nb_unwrap(item), level);
        } else if (item->kind == NB_TOKEN) {
            nb_append(p->out, item->text);
        } else if (item->children && find_lambda(item)) {
            print_entity(p, item->children, level);
        } else if (item != entity->children) {
            break; /* a signature goes with all that follows it; a cast goes alone */
        }
        after_word = item->kind == NB_PATH;
    }
}

/* Of wrappers that pass a lambda on inside lambdas of their own, the innermost is the user's. */
static const nb_syntax *innermost_lambda(const nb_syntax *lambda) {
    for (const nb_syntax *component = lambda->children; component; component = component->next) {
        const nb_syntax *inner = nb_unwrap(lambda).lambda < 0 ? find_lambda(component) : NULL;
        if (inner)
            return innermost_lambda(inner);
    }
    return lambda;
}

/* The user's type in an argument, which may be deep inside a library's templates. */
static const nb_syntax *users_type(const nb_syntax *entity) {
    const nb_syntax *path = nb_named_path(entity);
    return !path || nb_is_users(path) ? path : nb_find_users(path, false);
}

/* Where a lambda is among the arguments it says which kernel this is, and the others go. */
static void print_arguments(const printer *p, const nb_syntax *component, unsigned level, bool only_lambdas) {
    only_lambdas |= level >= p->detail.nesting || find_lambda(component);
    bool only_one = p->detail.arguments == FIRST_USERS_TYPE && (!only_lambdas || p->detail.direct);
    size_t shown = 0;
    for (const nb_syntax *entity = component->children; entity && !p->out->overflowed && !(only_one && shown);
         entity = entity->next) {
        bool whole = only_lambdas ? !p->detail.direct : p->detail.arguments == ALL_ARGUMENTS;
        const nb_syntax *wanted = only_lambdas ? find_lambda(entity) : whole ? entity : users_type(entity);
        if (!wanted)
            continue;
        nb_put(p->out, shown++ ? ", " : "<");
        if (whole)
            print_entity(p, entity, level + 1);
        else
            print_subject(p, nb_unwrap(only_lambdas ? innermost_lambda(wanted) : wanted), level + 1);
    }
    nb_put(p->out, shown ? ">" : "");
}

/* A lambda's call operator says nothing, nor does a lambda that is only the scope of a named class. */
static bool is_silent(const nb_syntax *component, const nb_syntax *previous, const nb_syntax *last) {
    if (component->kind == NB_LAMBDA) {
        bool ends_in_class = last->kind == NB_NAME && !nb_starts(last->text, "operator()");
        bool holds_another = component != last && last->kind == NB_LAMBDA;
        return ends_in_class || (holds_another && component->ordinal <= 1);
    }
    return component->kind == NB_ANONYMOUS ||
           (previous && previous->kind == NB_LAMBDA && nb_starts(component->text, "operator()"));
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
    bool started = false;
    for (const nb_syntax *part = subject.path->children; part; previous = part, part = part->next, index++) {
        /* The class of an operator, and a class made from a lambda, are the only clue there may be. */
        bool is_clue = (index + 1 == anchor && nb_starts(part->next->text, "operator")) ||
                       (part->is_template && find_lambda(part));
        if ((index + scopes < anchor && !is_clue) || is_silent(part, previous, last))
            continue;
        nb_put(p->out, started ? "::" : "");
        started = true;
        if (part->kind == NB_LAMBDA) {
            print_lambda(p, part->ordinal, part->text);
        } else {
            print_identifier(p, part->text);
            print_arguments(p, part, level, part != last || subject.lambda >= 0);
        }
    }
    if (subject.lambda >= 0) {
        nb_put(p->out, "::");
        print_lambda(p, subject.lambda, nb_text_of(""));
    }
    nb_put(p->out, started ? "" : "unnamed");
}

static bool is_lone_path(const nb_syntax *entity) {
    return entity->children && entity->children->kind == NB_PATH && !entity->children->next;
}

/* A compiler prints one qualified type, or a kernel's declaration. Anything else is a person's wording. */
static bool looks_compiled(const nb_parsed *parsed, const nb_syntax *path) {
    if (!parsed->well_formed || (parsed->tag && !is_lone_path(parsed->tag)))
        return false;
    const nb_syntax *first = parsed->functor->children;
    const nb_syntax *root = path->children;
    const nb_syntax *last = nb_last(root);
    if (last->is_function && first->children && nb_equals(first->children->text, "void") &&
        first->next == path)
        return !path->next;
    /* People write long A::B::C labels too, and those are readable as they are. */
    if (!parsed->has_template && !parsed->has_artefact)
        return false;
    if (!is_lone_path(parsed->functor) || (last->is_function && !parsed->has_artefact))
        return false;
    return root->next || root->is_template || (root->kind == NB_LAMBDA && root->text.length > 0);
}

static bool has_wrapper(const nb_syntax *node) {
    if (node->kind == NB_PATH && node->children && nb_unwrap(node).was_wrapped)
        return true;
    for (const nb_syntax *child = node->children; child; child = child->next)
        if (has_wrapper(child))
            return true;
    return false;
}

static void print_to_fit(nb_subject subject, nb_builder *out) {
    /* In a library's kernel the user's functor matters, and the library's own types do not. */
    bool hides_users = !nb_is_users(subject.path) && nb_find_users(subject.path, false);
    for (size_t i = 0; i < NB_COUNT(details) && (i == 0 || out->overflowed); i++) {
        printer p = {out, details[i]};
        if (hides_users && p.detail.arguments == ALL_ARGUMENTS)
            p.detail.arguments = USERS_TYPES;
        nb_rewind(out, 0);
        print_subject(&p, subject, 0);
        if (subject.tag) {
            p.detail.scopes = 0;
            nb_put(out, "/");
            print_subject(&p, nb_unwrap(subject.tag), 0);
        }
    }
}

bool nb_shorten(nb_text name, bool demangled, nb_builder *out) {
    nb_parsed parsed = nb_parse(name);
    const nb_syntax *path = nb_named_path(parsed.functor);
    bool too_long = name.length > NB_NAME_BYTES;
    bool shortened = demangled && too_long;
    if (path && (demangled || looks_compiled(&parsed, path)))
        shortened = too_long || parsed.has_artefact || has_wrapper(path);
    if (shortened && path) {
        nb_subject subject = nb_unwrap(path);
        subject.tag = parsed.tag ? nb_named_path(parsed.tag) : subject.tag;
        print_to_fit(subject, out);
    } else if (shortened) {
        nb_append(out, name);
    }
    free(parsed.nodes);
    return shortened;
}
