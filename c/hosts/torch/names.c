#include "torch.h"
#include <stdlib.h>
#include <string.h>

enum { BUCKETS = 4096, MOST_NAMES = 1 << 17 };

uint16_t nb_framework, nb_compiled_framework;
/* Names are only ever added, at the front, so readers need no lock. */
static _Atomic(const nb_name *) buckets[BUCKETS];
static atomic_int name_count;

static _Atomic(const nb_name *) *bucket_of(const char *key) {
    uint32_t hash = 0;
    for (; *key; key++)
        hash = hash * 33 + (unsigned char)*key;
    return &buckets[hash % BUCKETS];
}

static bool starts_with(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

static nb_role role_of_function(const char *key, const nb_record *record) {
    if (starts_with(key, "autograd::engine::evaluate_function"))
        return NB_EVALUATION;
    if (starts_with(key, "c10d::") || starts_with(key, "_c10d_functional::"))
        return NB_COLLECTIVE;
    if (strstr(key, "::"))
        return NB_OPERATOR;
    if (starts_with(key, "Torch-Compiled Region"))
        return NB_SCOPE;
    /* What has no sequence number is one of PyTorch's notes for its own profiler. */
    return nb_node_of(record).sequence_number >= 0 ? NB_FUNCTION : NB_IGNORED;
}

/* PyTorch's own nodes end in a digit (MulBackward0), or have a namespace. */
static nb_role role_of_node(const char *key) {
    const char *suffix = strrchr(key, 'B');
    return suffix && strcmp(suffix, "Backward") == 0 && !strstr(key, "::") ? NB_FUNCTION : NB_OPERATOR;
}

const nb_name *nb_define_name(nb_namespace space, const char *key, nb_role role, const char *label) {
    static const nb_name ignored = {.role = NB_IGNORED};
    static atomic_bool full;
    size_t key_bytes = strlen(key) + 1;
    size_t label_bytes = strlen(label) + 1;
    nb_name *name = name_count < MOST_NAMES ? malloc(sizeof *name + key_bytes + label_bytes) : NULL;
    if (!name) {
        if (!atomic_exchange(&full, true))
            nvtxbridge_note_loss("PyTorch had more than 131,072 names of operators and modules, and later "
                                 "ones were not marked",
                                 false);
        return &ignored;
    }
    name_count++;
    bool is_region = role == NB_FUNCTION || role == NB_SCOPE;
    bool is_marked = role != NB_IGNORED && role != NB_EVALUATION;
    name->space = space;
    name->role = role;
    name->model = 0;
    uint16_t kind = is_region ? NVTXBRIDGE_REGION : role == NB_FENCE ? NVTXBRIDGE_FENCE : NVTXBRIDGE_KERNEL;
    bool is_compiled = role == NB_SCOPE && space == NB_FUNCTIONS;
    name->style = (nvtxbridge_style){kind, is_compiled ? nb_compiled_framework : nb_framework, 0};
    name->label = is_marked ? nvtxbridge_intern(label, name->style) : NULL;
    memcpy(name->key, key, key_bytes);
    name->text = memcpy(name->key + key_bytes, label, label_bytes);
    _Atomic(const nb_name *) *bucket = bucket_of(key);
    name->next = atomic_load(bucket);
    while (!atomic_compare_exchange_weak(bucket, &name->next, name)) {
    }
    return name;
}

const nb_name *nb_name_of(nb_namespace space, const char *key, const nb_record *record) {
    for (const nb_name *name = atomic_load(bucket_of(key)); name; name = name->next)
        if (name->space == space && strcmp(name->key, key) == 0)
            return name;
    nb_role role = space == NB_MODULES ? NB_SCOPE
                   : space == NB_NODES ? role_of_node(key)
                                       : role_of_function(key, record);
    return nb_define_name(space, key, role, key);
}

void nb_give_model(const char *key, unsigned model) {
    const nb_name *name = nb_name_of(NB_FUNCTIONS, key, NULL);
    if (name->role == NB_OPERATOR)
        ((nb_name *)name)->model = model;
}
