/* The bytes that Kokkos holds in each memory space, as counters and by label. */
#include "core/allocations.h"
#include "core/notes.h"
#include "hosts/kokkos/kokkos.h"

enum { SPACES = 32 };

typedef struct {
    char name[sizeof "memory " + sizeof(kokkos_space)];
    _Atomic int64_t bytes;
} space_counter;

static space_counter counters[SPACES];
static atomic_int counter_count;

static space_counter *find_counter(nb_text space) {
    int count = atomic_load_explicit(&counter_count, memory_order_acquire);
    for (int i = 0; i < count; i++)
        if (nb_equals(space, counters[i].name + strlen("memory ")))
            return &counters[i];
    return NULL;
}

static NB_COLD space_counter *add_counter(nb_text space) {
    nb_lock();
    space_counter *counter = find_counter(space);
    if (!counter && counter_count < SPACES) {
        counter = &counters[counter_count];
        nb_builder name = NB_BUILDER(counter->name);
        nb_put(&name, "memory ");
        nb_append(&name, space);
        atomic_fetch_add(&counter_count, 1);
    } else if (!counter) {
        nb_remark("there were more than %d memory spaces, and further ones were not counted.", SPACES);
    }
    nb_unlock();
    return counter;
}

static nb_text name_of(const kokkos_space *space) {
    return (nb_text){space->name, strnlen(space->name, sizeof space->name)};
}

/* Counts also while nothing listens, so that a later profile() block starts from the true level. */
static void count(const kokkos_space *space, uint64_t change) {
    nb_text name = name_of(space);
    space_counter *counter = find_counter(name);
    counter = counter ? counter : add_counter(name);
    if (!counter)
        return;
    int64_t bytes = (int64_t)((uint64_t)atomic_fetch_add(&counter->bytes, (int64_t)change) + change);
    if (nb_listens_to(NVTXBRIDGE_KOKKOS)) /* Kokkos may free what it allocated before tools were loaded */
        nvtxbridge_counter(counter->name, nb_kokkos_style(NVTXBRIDGE_MEMORY), bytes > 0 ? (double)bytes : 0);
}

void kokkosp_allocate_data(kokkos_space space, const char *label, const void *address, uint64_t bytes) {
    count(&space, bytes);
    if (nb_listens_to(NVTXBRIDGE_KOKKOS) && nvtxbridge_shows(NVTXBRIDGE_MEMORY))
        nb_track_allocation(name_of(&space), label, address, bytes);
    NB_FORWARD(allocate_data, space, label, address, bytes);
}

void kokkosp_deallocate_data(kokkos_space space, const char *label, const void *address, uint64_t bytes) {
    count(&space, -bytes);
    nb_track_free(address);
    NB_FORWARD(deallocate_data, space, label, address, bytes);
}
