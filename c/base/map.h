/* A hash map from a non-zero key to a record. It takes no lock. */
#ifndef NB_MAP_H
#define NB_MAP_H
#include "base/base.h"
#include <stdlib.h>

typedef struct {
    uint64_t key;
    void *record;
} nb_map_slot;

typedef struct {
    nb_map_slot *slots;
    uint32_t mask;
    uint32_t count;
} nb_map;

/* The key's slot, or the empty one where it belongs. */
NB_INLINE nb_map_slot *nb_map_probe(const nb_map *map, uint64_t key) {
    uint32_t index = (uint32_t)(key * 0x9E3779B97F4A7C15U >> 40U) & map->mask;
    while (map->slots[index].key != key && map->slots[index].key != 0)
        index = (index + 1) & map->mask;
    return &map->slots[index];
}

NB_INLINE void *nb_map_get(const nb_map *map, uint64_t key) {
    return NB_LIKELY(map->slots) ? nb_map_probe(map, key)->record : NULL;
}

static inline bool nb_map_put(nb_map *map, uint64_t key, void *record) {
    if (map->count >= map->mask / 4 * 3) {
        uint32_t size = map->slots ? 2 * (map->mask + 1) : 256;
        nb_map larger = {calloc(size, sizeof(nb_map_slot)), size - 1, map->count};
        if (!larger.slots)
            return false;
        for (uint32_t i = 0; map->slots && i <= map->mask; i++)
            if (map->slots[i].key)
                *nb_map_probe(&larger, map->slots[i].key) = map->slots[i];
        free(map->slots);
        *map = larger;
    }
    *nb_map_probe(map, key) = (nb_map_slot){key, record};
    map->count++;
    return true;
}

#endif
