/* Tells a C++ name that a compiler printed from a person's wording, by its shape. */
#include "names/syntax.h"

static bool is_word(const nb_syntax *item, const char *word) {
    return item->kind == NB_PATH && item->children && nb_equals(item->children->text, word);
}

static bool is_lone_path(const nb_syntax *entity) {
    const nb_syntax *item = entity->children;
    item = item && item->next && is_word(item, "const") ? item->next : item;
    return item && item->kind == NB_PATH &&
           (!item->next || (is_word(item->next, "const") && !item->next->next));
}

/* No word of prose is a built-in type, a template or a qualified name. */
static bool is_surely_cpp(const nb_syntax *item) {
    const nb_syntax *root = item->kind == NB_PATH ? item->children : NULL;
    return root && (root->next || root->is_template || nb_is_keyword(root->text));
}

/* Parameters without names, of which one at least could be nothing but a type. */
static bool are_types(const nb_syntax *parameters) {
    bool is_sure = false;
    for (const nb_syntax *entity = parameters; entity; entity = entity->next) {
        size_t words = 0;
        for (const nb_syntax *item = entity->children; item; item = item->next) {
            words += item->kind == NB_PATH && item->children && !nb_is_keyword(item->children->text);
            is_sure |= is_surely_cpp(item) || (!item->next && nb_equals(item->text, "*"));
        }
        if (words > 1)
            return false;
    }
    return is_sure;
}

/* Demanglers print a return type for function templates, and none for other functions. */
static bool is_declaration(const nb_parsed *parsed, const nb_syntax *path) {
    const nb_syntax *first = parsed->functor->children;
    const nb_syntax *name = nb_last(path->children);
    if (path->next || !(name->is_function || parsed->is_cut_off))
        return false;
    if (first == path)
        return are_types(name->parameters);
    return first->next == path && (is_word(first, "void") || (name->is_template && is_surely_cpp(first)));
}

bool nb_looks_compiled(const nb_parsed *parsed, const nb_syntax *path) {
    if (!parsed->well_formed || (parsed->tag && !is_lone_path(parsed->tag)))
        return false;
    if (is_declaration(parsed, path))
        return true;
    /* People write long A::B::C labels too, and those are readable as they are. */
    if (!parsed->has_template && !parsed->has_artefact)
        return false;
    const nb_syntax *root = path->children;
    if (!is_lone_path(parsed->functor) || (nb_last(root)->is_function && !parsed->has_artefact))
        return false;
    return root->next || root->is_template || (root->kind == NB_LAMBDA && root->text.length > 0);
}
