/* What the parts of a C++ name mean: which are the user's, and which only wrap the user's kernel. */
#include "names/syntax.h"

bool nb_is_keyword(nb_text name) {
    static const char *const keywords[] = {
        "void",   "bool",    "char",     "short",    "int",      "long",     "float",
        "double", "signed",  "unsigned", "const",    "volatile", "auto",     "true",
        "false",  "struct",  "class",    "typename", "enum",     "decltype", "nullptr",
        "size_t", "wchar_t", "__int128", "_Float16", "__half",   "restrict"};
    return nb_is_one_of(name, keywords, NB_COUNT(keywords));
}

static bool is_sycl(const nb_syntax *path) {
    const nb_syntax *root = path->children;
    return root->next && (nb_equals(root->text, "sycl") || nb_equals(root->text, "cl"));
}

bool nb_is_users(const nb_syntax *path) {
    static const char *const libraries[] = {"std",    "__gnu_cxx", "Kokkos", "cuda",
                                            "thrust", "cub",       "RAJA",   "camp"};
    const nb_syntax *root = path->children;
    return root && !is_sycl(path) && !nb_is_keyword(root->text) &&
           !(root->next && nb_is_one_of(root->text, libraries, NB_COUNT(libraries)));
}

const nb_syntax *nb_named_path(const nb_syntax *entity) {
    const nb_syntax *named = NULL;
    for (const nb_syntax *item = entity ? entity->children : NULL; item; item = item->next) {
        /* &(void f<int>(int)) */
        const nb_syntax *path = item->kind == NB_GROUP && !named ? nb_named_path(item->children) : item;
        if (path && path->kind == NB_PATH && path->children && !nb_is_keyword(path->children->text))
            named = path;
    }
    return named;
}

static const nb_syntax *argument(const nb_syntax *component, int index) {
    const nb_syntax *entity = component->children;
    while (entity && index-- > 0)
        entity = entity->next;
    return entity;
}

const nb_syntax *nb_find_users(const nb_syntax *node, bool with_lambda) {
    for (const nb_syntax *child = node->children; child; child = child->next) {
        if (with_lambda && !child->holds_lambda)
            continue;
        const nb_syntax *found =
            child->kind == NB_PATH && nb_is_users(child) ? child : nb_find_users(child, with_lambda);
        if (found)
            return found;
    }
    return NULL;
}

static long number_in(const nb_syntax *entity) {
    const nb_syntax *token = entity ? nb_last(entity->children) : NULL; /* 4, 4u or (unsigned int)4 */
    long number = 0;
    for (size_t i = 0; token && i < token->text.length && i < 9 && nb_is_digit(token->text.at[i]); i++)
        number = number * 10 + (token->text.at[i] - '0');
    return number;
}

/* __nv_hdl_wrapper_t<..., __nv_dl_tag<type, &function, ordinal>, ...> is an extended lambda. */
static bool unwrap_nvcc(const nb_syntax *wrapper, nb_subject *subject) {
    if (!nb_starts(wrapper->text, "__nv_"))
        return false;
    for (const nb_syntax *entity = wrapper->children; entity; entity = entity->next) {
        const nb_syntax *path = nb_named_path(entity);
        const nb_syntax *tag = path ? nb_last(path->children) : NULL;
        const nb_syntax *function =
            tag && nb_starts(tag->text, "__nv_dl_") ? nb_named_path(argument(tag, 1)) : NULL;
        if (function) {
            subject->path = function;
            subject->lambda = number_in(nb_last(tag->children));
            return true;
        }
    }
    return false;
}

static bool is_policy(const nb_syntax *path) {
    nb_text name = path ? nb_last(path->children)->text : nb_text_of("");
    return name.length >= 6 && nb_equals(nb_skip(name, name.length - 6), "Policy");
}

/* The policy's argument that is no space, schedule or index type. Without namespaces, only its name shows
 * that. */
static const nb_syntax *find_tag(const nb_syntax *policy) {
    bool in_kokkos = nb_equals(policy->children->text, "Kokkos");
    for (const nb_syntax *entity = nb_last(policy->children)->children; entity; entity = entity->next) {
        const nb_syntax *path = nb_named_path(entity);
        if (!path)
            continue;
        nb_text name = nb_last(path->children)->text;
        if (nb_equals(name, "IsGraphKernelTag")) /* Kokkos::Graph adds it to every policy */
            continue;
        bool is_member = false; /* of a functor, since Kokkos' spaces and traits are members of no template */
        for (const nb_syntax *part = path->children; part->next; part = part->next)
            is_member |= part->is_template;
        if ((in_kokkos && nb_is_users(path)) || is_member || memmem(name.at, name.length, "Tag", 3))
            return path;
    }
    return NULL;
}

/* Kokkos' wrappers take the functor first. Kokkos itself and Nsight may print them without namespaces. */
static bool unwrap_kokkos(const nb_syntax *wrapper, nb_subject *subject) {
    static const char *const patterns[] = {"ParallelFor", "ParallelReduce", "ParallelScan",
                                           "ParallelScanWithTotal"};
    const nb_syntax *functor = nb_named_path(argument(wrapper, 0));
    const nb_syntax *policy = nb_named_path(argument(wrapper, 1));
    if (!functor)
        return false;
    if (nb_is_one_of(wrapper->text, patterns, NB_COUNT(patterns)) && is_policy(policy)) {
        subject->tag = find_tag(policy);
    } else if (!nb_equals(wrapper->text, "CombinedFunctorReducer") &&
               !nb_equals(wrapper->text, "CombinedReductionFunctorWrapper") &&
               !nb_equals(wrapper->text, "SYCLFunctionWrapper") &&
               !nb_starts(wrapper->text, "FunctorWrapperRangePolicy") &&
               !nb_starts(wrapper->text, "cuda_parallel_launch_") &&
               !nb_starts(wrapper->text, "hip_parallel_launch_")) {
        return false;
    }
    subject->path = functor;
    return true;
}

/* Whatever the SYCL runtime launches for a user's kernel has that kernel among its template arguments. */
static bool unwrap_sycl(nb_subject *subject) {
    const nb_syntax *kernel = is_sycl(subject->path) ? nb_find_users(subject->path, true) : NULL;
    if (!kernel && is_sycl(subject->path) && subject->path->children->next->next)
        kernel = nb_find_users(subject->path, false);
    if (kernel)
        subject->path = kernel;
    return kernel != NULL;
}

nb_subject nb_unwrap(const nb_syntax *path) {
    nb_subject subject = {.path = path, .lambda = -1};
    while (subject.lambda < 0) {
        const nb_syntax *last = nb_last(subject.path->children);
        if (!unwrap_nvcc(last, &subject) && !unwrap_kokkos(last, &subject) && !unwrap_sycl(&subject))
            break;
        subject.was_wrapped = true;
    }
    return subject;
}

bool nb_is_lambda(const nb_syntax *path) {
    for (const nb_syntax *component = path->children; component; component = component->next)
        if (component->kind == NB_LAMBDA)
            return true;
    return nb_unwrap(path).lambda >= 0;
}

const nb_syntax *nb_find_lambda(const nb_syntax *node) {
    if (node->kind == NB_PATH && node->children && nb_is_lambda(node))
        return node;
    for (const nb_syntax *child = node->children; child; child = child->next) {
        const nb_syntax *found = nb_find_lambda(child);
        if (found)
            return found;
    }
    return NULL;
}

const nb_syntax *nb_innermost_lambda(const nb_syntax *lambda) {
    for (const nb_syntax *component = lambda->children; component; component = component->next) {
        const nb_syntax *inner = nb_unwrap(lambda).lambda < 0 ? nb_find_lambda(component) : NULL;
        if (inner)
            return nb_innermost_lambda(inner);
    }
    return lambda;
}
