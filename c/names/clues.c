#include "names/clues.h"
#include "names/words.h"

/* A type with more named parts than this is a configuration, and its own name says most. */
enum { MOST_PARTS = 4 };

typedef struct {
    nb_clues clues;
    bool only_users;           /* the kernel is a library's, and was given something of the user's */
    const nb_syntax *launcher; /* while in a lambda's function: the template that the lambda was passed to */
} search;

const nb_syntax *nb_main_component(const nb_syntax *path) {
    const nb_syntax *main = path->children;
    for (const nb_syntax *part = main; part && part->kind != NB_LAMBDA; part = part->next)
        if (part->kind == NB_NAME && !nb_starts(part->text, "operator"))
            main = part;
    return main;
}

const nb_syntax *nb_telling_scope(const nb_syntax *path) {
    const nb_syntax *last = nb_last(path->children);
    const nb_syntax *scope = NULL;
    if (path->holds_lambda || !nb_is_generic(last->text))
        return NULL;
    for (const nb_syntax *part = path->children; part != last; part = part->next)
        if (part->kind == NB_NAME && !nb_is_generic(part->text))
            scope = part;
    return scope;
}

nb_text nb_telling_identifier(const nb_syntax *path) {
    const nb_syntax *scope = nb_telling_scope(path);
    const nb_syntax *telling = scope ? scope : nb_main_component(path);
    return telling->kind == NB_NAME ? telling->text : nb_text_of("");
}

static void add(search *s, nb_clue_rank rank, const nb_syntax *node, const nb_syntax *owner) {
    if (s->clues.count < NB_MOST_CLUES)
        s->clues.at[s->clues.count++] = (nb_clue){rank, node, owner};
}

static bool same_text(nb_text a, nb_text b) {
    return a.length == b.length && memcmp(a.at, b.at, a.length) == 0;
}

/* 3, -1, (Mode)2 or true. */
static bool is_value(const nb_syntax *entity) {
    const nb_syntax *item = nb_last(entity->children);
    if (item->kind == NB_TOKEN)
        return nb_is_digit(item->text.at[0]);
    return item->kind == NB_PATH && item->children &&
           (nb_equals(item->children->text, "true") || nb_equals(item->children->text, "false"));
}

/* The class that an argument names. A pointer to one is data. */
static const nb_syntax *class_in(const nb_syntax *entity) {
    for (const nb_syntax *item = entity->children; item; item = item->next)
        if (item->kind == NB_TOKEN && nb_equals(item->text, "*"))
            return NULL;
    const nb_syntax *path = is_value(entity) ? NULL : nb_named_path(entity);
    return path ? nb_unwrap(path).path : NULL;
}

static nb_text identifier_of(const nb_syntax *entity) {
    const nb_syntax *path = nb_named_path(entity);
    const nb_syntax *item = path ? path : nb_last(entity->children);
    return item->kind == NB_PATH && item->children ? nb_last(item->children)->text : item->text;
}

/* What a launcher and its lambda's function are both given is a setting that they share. */
static bool is_shared(const search *s, const nb_syntax *entity) {
    for (const nb_syntax *other = s->launcher ? s->launcher->children : NULL; other; other = other->next)
        if (!other->holds_lambda && same_text(identifier_of(other), identifier_of(entity)))
            return true;
    return false;
}

static bool is_known(const search *s, const nb_syntax *path) {
    for (size_t i = 0; i < s->clues.count; i++) {
        const nb_syntax *known = s->clues.at[i].node;
        if (known->kind == NB_PATH && same_text(nb_telling_identifier(known), nb_telling_identifier(path)))
            return true;
    }
    return false;
}

static size_t count_owned(const nb_clues *clues, const nb_syntax *owner) {
    size_t count = 0;
    for (size_t i = 0; i < clues->count; i++)
        count += clues->at[i].owner == owner;
    return count;
}

static void add_functors(search *s, const nb_syntax *entity, const nb_syntax *owner, bool only_users);

static void add_functor(search *s, const nb_syntax *path, const nb_syntax *owner) {
    const nb_syntax *name = nb_last(path->children);
    size_t index = s->clues.count;
    if (index == NB_MOST_CLUES)
        return;
    add(s, NB_OPERATION, path, owner);
    if (nb_is_kernels_own(name->text))
        return;
    for (const nb_syntax *entity = name->children; entity; entity = entity->next)
        add_functors(s, entity, name, s->only_users);
    if (count_owned(&s->clues, name) == 1)
        s->clues.at[index].rank = NB_WRAPPER;
    else if (s->clues.count > index + 1 + MOST_PARTS)
        s->clues.count = index + 1;
}

static void add_functors(search *s, const nb_syntax *entity, const nb_syntax *owner, bool only_users) {
    const nb_syntax *path = class_in(entity);
    const nb_syntax *name = path ? nb_last(path->children) : NULL;
    /* Kokkos' own types are spaces, layouts and views. */
    if (!name || name->kind != NB_NAME || nb_is_scalar(name->text) ||
        nb_equals(path->children->text, "Kokkos"))
        return;
    bool is_plumbing = nb_is_plumbing(nb_telling_identifier(path));
    if (is_plumbing ? nb_is_adaptor(name->text) : only_users && !nb_is_users(path)) {
        for (const nb_syntax *inner = name->children; inner; inner = inner->next)
            add_functors(s, inner, owner, true);
    } else if (!is_plumbing && !is_known(s, path)) {
        add_functor(s, path, owner);
    }
}

static void add_arguments(search *s, const nb_syntax *component, nb_clue_rank values) {
    for (const nb_syntax *entity = component->children; entity; entity = entity->next) {
        if (is_shared(s, entity))
            continue;
        if (is_value(entity))
            add(s, values, entity, component);
        else
            add_functors(s, entity, component, s->only_users);
    }
}

/* The instances of a function template all have the same lambdas, so its arguments tell them apart. */
static void add_lambdas_function(search *s, nb_subject lambda) {
    const nb_syntax *function = nb_main_component(lambda.path);
    for (const nb_syntax *part = lambda.path->children; part; part = part->next)
        if (part == function || (part == function->next && part->kind == NB_NAME) ||
            (part->next == function && !s->launcher))
            add_arguments(s, part, NB_INSTANCE);
}

static void add_lambda(search *s, const nb_syntax *lambda) {
    add(s, NB_OPERATION, lambda, s->launcher);
    add_lambdas_function(s, nb_unwrap(lambda));
    /* A function may do no more than put a lambda of its own around the functor that it is given. */
    bool launches = nb_is_launcher(nb_main_component(nb_unwrap(lambda).path)->text);
    for (size_t i = 1; i < s->clues.count; i++) {
        nb_clue clue = s->clues.at[i];
        if (clue.rank != NB_INSTANCE && (launches || nb_is_functor(nb_last(clue.node->children)->text)))
            s->clues.at[0].rank = NB_WRAPPER;
    }
}

static void add_kernels_arguments(search *s, const nb_syntax *name) {
    bool is_leading = true;
    for (const nb_syntax *entity = name->children; entity; entity = entity->next) {
        size_t before = s->clues.count;
        if (!is_value(entity))
            add_functors(s, entity, name, s->only_users);
        else if (is_leading && before < NB_MOST_CLUES / 2) /* values must not crowd out a functor */
            add(s, NB_SETTING, entity, name);
        is_leading &= is_value(entity) || s->clues.count == before;
    }
}

static bool has_operation(const nb_clues *clues) {
    return clues->count > 0 && clues->at[clues->count - 1].rank != NB_SETTING;
}

nb_clues nb_find_clues(nb_subject subject) {
    search s = {0};
    for (const nb_syntax *part = subject.path->children; part; part = part->next) {
        const nb_syntax *lambda = nb_find_lambda(part);
        if (lambda) {
            s.launcher = part;
            add_lambda(&s, nb_innermost_lambda(lambda));
            return s.clues;
        }
    }
    if (subject.lambda >= 0 || nb_is_lambda(subject.path)) {
        add_lambdas_function(&s, subject);
        return s.clues;
    }
    const nb_syntax *name = nb_last(subject.path->children);
    s.only_users = !nb_is_users(subject.path);
    add_kernels_arguments(&s, name);
    if (s.only_users && !has_operation(&s.clues)) {
        s = (search){0};
        add_kernels_arguments(&s, name);
    }
    return s.clues;
}

static bool is_part_of(const nb_syntax *path, const nb_syntax *component) {
    const nb_syntax *part = path->children;
    while (part && part != component)
        part = part->next;
    return part != NULL;
}

void nb_drop_clue(nb_clues *clues) {
    size_t least = 0;
    for (size_t i = 1; i < clues->count; i++)
        if (clues->at[i].rank > clues->at[least].rank ||
            (clues->at[i].rank == clues->at[least].rank && clues->at[i].rank != NB_WRAPPER))
            least = i;
    nb_clue dropped = clues->at[least];
    size_t kept = 0;
    for (size_t i = 0; i < clues->count; i++) {
        nb_clue clue = clues->at[i];
        if (dropped.rank == NB_WRAPPER && is_part_of(nb_unwrap(dropped.node).path, clue.owner))
            clue.owner = dropped.owner;
        /* Some of the values, without the others, would mislead. */
        if (i != least && !(clue.rank == dropped.rank && clue.node->kind == NB_ENTITY))
            clues->at[kept++] = clue;
    }
    clues->count = kept;
}
