/* The sites that the lines of a compiler's generated code stand for. */
#include "calls.h"

enum { BUCKETS = 1024 };

typedef struct {
    uint32_t line;
    const char *site;
} mapped_line;

/* Never freed, so threads without the GIL can read it. A newer map of the same code comes first. */
typedef struct line_map {
    const struct line_map *next;
    const PyCodeObject *code;
    size_t count;
    mapped_line lines[];
} line_map;

static const line_map *buckets[BUCKETS];
uint32_t nb_map_count;

static const line_map **bucket_of(const PyCodeObject *code) {
    return &buckets[(uintptr_t)code / 16 % BUCKETS];
}

static const line_map *map_of(const PyCodeObject *code) {
    const line_map *map = NB_LOAD(*bucket_of(code));
    while (map && map->code != code)
        map = map->next;
    return map;
}

bool nb_is_mapped(const PyCodeObject *code) {
    return map_of(code) != NULL;
}

static int compare(const void *line, const void *entry) {
    uint32_t left = *(const uint32_t *)line;
    uint32_t right = ((const mapped_line *)entry)->line;
    return (left > right) - (left < right);
}

const char *nb_mapped_site(const PyCodeObject *code, uint32_t line) {
    const line_map *map = map_of(code);
    const mapped_line *found = map ? bsearch(&line, map->lines, map->count, sizeof *found, compare) : NULL;
    return found ? found->site : NULL;
}

PyObject *nb_map_lines(PyObject *module, PyObject *arguments) {
    PyCodeObject *code = NULL;
    PyObject *lines = NULL;
    if (!PyArg_ParseTuple(arguments, "O!O!", &PyCode_Type, &code, &PyTuple_Type, &lines))
        return NULL;
    size_t count = (size_t)PyTuple_GET_SIZE(lines);
    line_map *map = malloc(sizeof *map + count * sizeof(mapped_line));
    if (!map)
        return PyErr_NoMemory();
    for (size_t i = 0; i < count; i++) {
        if (!PyArg_ParseTuple(PyTuple_GET_ITEM(lines, i), "Iy", &map->lines[i].line, &map->lines[i].site)) {
            free(map);
            return NULL;
        }
    }
    Py_INCREF(arguments); /* it holds the texts, and keeps other code from getting this address */
    map->code = code;
    map->count = count;
    NB_LOCK_TABLES();
    map->next = *bucket_of(code);
    NB_STORE(*bucket_of(code), map);
    NB_STORE(nb_map_count, nb_map_count + 1);
    NB_UNLOCK_TABLES();
    Py_RETURN_NONE;
}
