/* The bytes that Kokkos holds in each memory space, as counters and by label. */
#include "core/allocations.h"
#include "core/labels.h"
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

/* A bit for each label that was allocated. A label whose bit is clear certainly was not. */
enum { LABEL_BITS = 1 << 16, HASHED_BYTES = 64 };
static _Atomic uint8_t allocated[LABEL_BITS / 8];

static uint32_t bit_of(nb_text label) {
    uint32_t hash = 0;
    for (size_t i = 0; i < label.length && i < HASHED_BYTES; i++)
        hash = hash * 31 + (unsigned char)label.at[i];
    return hash % LABEL_BITS;
}

/* Kokkos fills a View right after it has allocated it, in a kernel that has the View's label. */
static bool has_missed_a_view(void) {
    static const char prefix[] = "Kokkos::View::initialization [";
    for (const nvtxbridge_label *kernel = nb_newest_label(); kernel; kernel = kernel->older) {
        const char *end = nb_starts(nb_text_of(kernel->text), prefix) ? strrchr(kernel->text, ']') : NULL;
        const char *start = kernel->text + strlen(prefix);
        uint32_t bit = end ? bit_of((nb_text){start, (size_t)(end - start)}) : 0;
        if (end && !(allocated[bit / 8] & 1U << bit % 8))
            return true;
    }
    return false;
}

void nb_finish_kokkos_memory(void) {
    static const nb_note missed = {
        "Kokkos did not tell the bridge of all its allocations and frees, so memory is missing or "
        "incomplete. That happens "
        "when the program sets memory callbacks of its own (Kokkos::Tools::Experimental::"
        "set_allocate_data_callback), and behind Kokkos Tools' sampler or filter.",
        NB_REMARK, false};
    nb_lock();
    bool is_wanted = nb_listens_to(NVTXBRIDGE_KOKKOS) && nvtxbridge_shows(NVTXBRIDGE_MEMORY);
    if (is_wanted && (has_missed_a_view() || nb_has_missed_a_free()))
        nb_give_note(&missed);
    else /* only then is what is still held a leak */
        nb_close_spaces();
    nb_unlock();
}

void kokkosp_allocate_data(kokkos_space space, const char *label, const void *address, uint64_t bytes) {
    count(&space, bytes);
    uint32_t bit = bit_of((nb_text){label, label ? strnlen(label, HASHED_BYTES) : 0});
    allocated[bit / 8] |= (uint8_t)(1U << bit % 8);
    if (nb_listens_to(NVTXBRIDGE_KOKKOS) && nvtxbridge_shows(NVTXBRIDGE_MEMORY))
        nb_track_allocation(name_of(&space), label, address, bytes);
    NB_FORWARD(allocate_data, space, label, address, bytes);
}

void kokkosp_deallocate_data(kokkos_space space, const char *label, const void *address, uint64_t bytes) {
    count(&space, -bytes);
    nb_track_free(address);
    NB_FORWARD(deallocate_data, space, label, address, bytes);
}
