#include "names/syntax.h"
#include <stdlib.h>

enum { DEEPEST = 96 };

typedef struct {
    nb_text rest;
    nb_parsed result;
    size_t used, capacity;
    nb_syntax scratch; /* handed out once the nodes are used up, and never linked */
    unsigned depth;
} parser;

static nb_syntax *parse_list(parser *p, char closer);

static nb_syntax *new_node(parser *p, nb_syntax_kind kind) {
    nb_syntax *node = p->used < p->capacity ? &p->result.nodes[p->used++] : &p->scratch;
    *node = (nb_syntax){.kind = kind, .ordinal = -1, .text = {p->rest.at, 0}};
    return node;
}

static void link_after(parser *p, nb_syntax ***tail, nb_syntax *node) {
    if (node != &p->scratch) {
        **tail = node;
        *tail = &node->next;
    }
}

static void adopt(nb_syntax *node, nb_syntax *children) {
    node->children = children;
    for (; children; children = children->next)
        node->holds_lambda |= children->holds_lambda;
}

static char peek(const parser *p) {
    return p->rest.length > 0 ? p->rest.at[0] : (char)0;
}

static nb_text take(parser *p, size_t count) {
    nb_text taken = {p->rest.at, count < p->rest.length ? count : p->rest.length};
    p->rest = nb_skip(p->rest, taken.length);
    return taken;
}

static bool accept(parser *p, const char *prefix) {
    return nb_starts(p->rest, prefix) && take(p, strlen(prefix)).length > 0;
}

static nb_text take_word(parser *p) {
    size_t length = 0;
    while (length < p->rest.length && nb_is_word_byte(p->rest.at[length]))
        length++;
    return take(p, length);
}

static nb_text take_through(parser *p, char last) {
    const char *found = memchr(p->rest.at, last, p->rest.length);
    p->result.well_formed &= found != NULL;
    nb_text taken = take(p, found ? (size_t)(found - p->rest.at) : p->rest.length);
    take(p, 1);
    return taken;
}

static long take_ordinal(parser *p) {
    long ordinal = -1;
    for (int digits = 0; digits < 9 && nb_is_digit(peek(p)); digits++)
        ordinal = (ordinal < 0 ? 0 : ordinal * 10) + (take(p, 1).at[0] - '0');
    return ordinal;
}

static void skip_qualifiers(parser *p) {
    static const char *const qualifiers[] = {" const", " volatile", " mutable", " noexcept", " &&", " &"};
    for (size_t i = 0; i < NB_COUNT(qualifiers); i++)
        accept(p, qualifiers[i]);
    if (accept(p, " [with "))
        parse_list(p, ']');
}

/* A lambda's own template and function parameters. */
static void skip_signature(parser *p) {
    if (accept(p, "<"))
        parse_list(p, '>');
    if (accept(p, "("))
        parse_list(p, ')');
    skip_qualifiers(p);
}

/* Up to the bracket after the column, since a folder's name may hold brackets too. */
static nb_text take_place(parser *p) {
    nb_text place = take_through(p, ')');
    while (p->rest.length > 0 && !memchr(place.at, ':', place.length))
        place.length += 1 + take_through(p, ')').length;
    return place;
}

/* "/src/app/main.cpp:12:34" gives "main.cpp:12". */
static nb_text file_and_line(nb_text place) {
    const char *slash = memrchr(place.at, '/', place.length);
    place = slash ? nb_skip(place, (size_t)(slash + 1 - place.at)) : place;
    const char *column = memrchr(place.at, ':', place.length);
    if (column && column != memchr(place.at, ':', place.length))
        place.length = (size_t)(column - place.at);
    return place;
}

static bool parse_lambda(parser *p, nb_syntax *node) {
    if (accept(p, "{lambda")) { /* GCC's demangler: {lambda(int)#2} */
        skip_signature(p);
        node->ordinal = accept(p, "#") ? take_ordinal(p) : -1;
        take_through(p, '}');
    } else if (nb_starts(p->rest, "<lambda(") || nb_starts(p->rest, "<lambda<")) { /* GCC: <lambda(int)> */
        accept(p, "<lambda");
        skip_signature(p);
        take_through(p, '>');
        skip_qualifiers(p);
    } else if (accept(p, "<lambda_")) { /* MSVC: <lambda_2> */
        node->ordinal = take_ordinal(p);
        take_through(p, '>');
    } else if (accept(p, "(lambda at ")) { /* Clang */
        node->text = file_and_line(take_place(p));
    } else if (accept(p, "'lambda")) { /* LLVM's demangler: 'lambda' is the first, 'lambda0' the second */
        node->ordinal = take_ordinal(p) + 2;
        take_through(p, '\'');
        skip_signature(p);
    } else if (accept(p, "$_")) { /* Clang's mangling of a lambda in a function that is not inline */
        node->ordinal = take_ordinal(p);
    } else if (nb_starts(p->rest, "[lambda(")) { /* Nsight: [lambda(int) (instance 2)] */
        accept(p, "[lambda");
        skip_signature(p);
        node->ordinal = accept(p, " (instance ") ? take_ordinal(p) : -1;
        take_through(p, ']');
    } else if (accept(p, "lambda []")) { /* EDG: lambda [](int)->void */
        skip_signature(p);
        if (accept(p, "->"))
            take_word(p);
    } else {
        return accept(p, "(lambda)") || accept(p, "(anonymous class)");
    }
    return true;
}

static bool parse_anonymous(parser *p) {
    if (nb_starts(p->rest, "_GLOBAL__N") || nb_starts(p->rest, "_INTERNAL_"))
        take_word(p);
    else if (accept(p, "{unnamed type") || accept(p, "{default arg"))
        take_through(p, '}');
    else if (accept(p, "(unnamed struct at ") || accept(p, "(anonymous struct at "))
        take_through(p, ')');
    else
        return accept(p, "(anonymous namespace)") || accept(p, "{anonymous}") || accept(p, "<unnamed>") ||
               accept(p, "`anonymous namespace'");
    return true;
}

static nb_text take_name(parser *p) {
    static const char *const operators[] = {"()", "[]", "<=>", "<<=", ">>=", "->*",
                                            "<<", ">>", "<=",  ">=",  "->"};
    nb_text name = {p->rest.at, 0};
    if (nb_is_digit(peek(p)) || (peek(p) == '~' && (p->rest.length < 2 || !nb_is_word_byte(p->rest.at[1]))))
        return name;
    accept(p, "~");
    if (nb_equals(take_word(p), "operator")) {
        if (nb_starts(p->rest, " ()") || nb_starts(p->rest, " []")) /* Nsight's spelling */
            take(p, 1);
        size_t i = 0;
        while (i < NB_COUNT(operators) && !accept(p, operators[i]))
            i++;
        if (i == NB_COUNT(operators) && !accept(p, "<") && !accept(p, ">"))
            while (peek(p) && strchr("+-*/%^&|~!=", peek(p)))
                take(p, 1);
        if (nb_starts(p->rest, " <"))
            take(p, 1);
    }
    name.length = (size_t)(p->rest.at - name.at);
    return name;
}

/* NULL, with nothing consumed, if no component starts here. */
static nb_syntax *parse_component(parser *p) {
    nb_syntax head = {.kind = NB_NAME, .ordinal = -1, .text = {p->rest.at, 0}};
    if (parse_lambda(p, &head))
        head.kind = NB_LAMBDA;
    else if (parse_anonymous(p))
        head.kind = NB_ANONYMOUS;
    else if ((head.text = take_name(p)).length == 0)
        return NULL;
    head.holds_lambda = head.kind == NB_LAMBDA;
    p->result.has_artefact |= head.kind != NB_NAME;
    while (accept(p, "[abi:")) {
        p->result.has_artefact = true;
        take_through(p, ']');
    }
    head.is_template = head.kind == NB_NAME && accept(p, "<");
    p->result.has_template |= head.is_template;
    if (head.is_template)
        adopt(&head, parse_list(p, '>'));
    head.is_function = head.kind == NB_NAME && accept(p, "(");
    if (head.is_function) {
        head.parameters = parse_list(p, ')');
        skip_qualifiers(p);
    }
    nb_syntax *node = new_node(p, head.kind);
    *node = head;
    return node;
}

static nb_syntax *parse_path(parser *p) {
    nb_syntax *components = NULL;
    nb_syntax **tail = &components;
    nb_syntax *component = parse_component(p);
    if (!component)
        return NULL;
    while (component) {
        link_after(p, &tail, component);
        component = accept(p, "::") ? parse_component(p) : NULL;
    }
    nb_syntax *path = new_node(p, NB_PATH);
    adopt(path, components);
    return path;
}

static nb_syntax *parse_item(parser *p) {
    static const char openers[] = "([{";
    nb_syntax *node = parse_path(p);
    if (node)
        return node;
    const char *opener = strchr(openers, peek(p));
    if (opener) {
        nb_text bracket = take(p, 1);
        nb_syntax *entities = parse_list(p, ")]}"[opener - openers]);
        node = new_node(p, NB_GROUP);
        node->text = bracket;
        adopt(node, entities);
    } else {
        node = new_node(p, NB_TOKEN);
        node->text = nb_is_digit(peek(p)) ? take_word(p) : take(p, nb_starts(p->rest, "->") ? 2 : 1);
    }
    return node;
}

/* Reads up to a comma, a closing bracket, or at the top level a slash. Outside angle brackets, > compares. */
static nb_syntax *parse_entity(parser *p, char closer) {
    nb_syntax *items = NULL;
    nb_syntax **tail = &items;
    for (;;) {
        while (accept(p, " ") || accept(p, "::"))
            continue;
        char next = peek(p);
        if (!next || strchr(",)]}", next) || (next == '>' && closer == '>') || (next == '/' && !closer))
            break;
        link_after(p, &tail, parse_item(p));
    }
    nb_syntax *entity = new_node(p, NB_ENTITY);
    adopt(entity, items);
    return entity;
}

static nb_syntax *parse_list(parser *p, char closer) {
    nb_syntax *entities = NULL;
    nb_syntax **tail = &entities;
    if (++p->depth > DEEPEST)
        take(p, p->rest.length); /* as if the text were cut off here */
    do {
        nb_syntax *entity = parse_entity(p, closer);
        if (entity->children)
            link_after(p, &tail, entity);
    } while (accept(p, ","));
    p->depth--;
    if (peek(p) == closer)
        take(p, 1);
    else if (peek(p) || p->capacity <= NB_LABEL_BYTES)
        p->result.well_formed = false;
    else /* only a label at the length limit has a reason to end early */
        p->result.is_cut_off = true;
    return entities;
}

nb_parsed nb_parse(nb_text text) {
    parser p = {.rest = text, .capacity = text.length + 16, .result.well_formed = true};
    p.result.nodes = malloc(p.capacity * sizeof *p.result.nodes);
    if (!p.result.nodes)
        return p.result;
    nb_syntax *functor = parse_entity(&p, '\0');
    nb_syntax *tag = accept(&p, "/") ? parse_entity(&p, '\0') : NULL;
    p.result.functor = functor == &p.scratch ? NULL : functor;
    p.result.tag = tag == &p.scratch ? NULL : tag;
    p.result.well_formed &= p.rest.length == 0;
    return p.result;
}
