#include "core/allocations.h"
#include "core/notes.h"
#include "core/stack.h"
#include <search.h>
#include <stdlib.h>

/* Further labels share an owner, for which some room is kept. */
enum { LABEL_BYTES = 256, LABELLED_OWNERS = NB_OWNERS - 128 };

typedef struct {
    const void *address;
    const nb_owner *owner;
    int64_t bytes;
} allocation;

/* Two of libc's search trees, under the lock. */
static void *owners;
static void *allocations;
static uint32_t owner_count;
static atomic_bool has_tracked;
static bool has_missed_free;

static int compare_pointers(const void *a, const void *b) {
    return ((uintptr_t)a > (uintptr_t)b) - ((uintptr_t)a < (uintptr_t)b);
}

static int compare_allocations(const void *a, const void *b) {
    return compare_pointers(((const allocation *)a)->address, ((const allocation *)b)->address);
}

static int compare_owners(const void *left, const void *right) {
    const nb_owner *a = left;
    const nb_owner *b = right;
    int order =
        a->space != b->space ? compare_pointers(a->space, b->space) : compare_pointers(a->site, b->site);
    return order ? order : strcmp(a->text, b->text);
}

static const nb_owner *owner_of(const nb_owner *space, nb_text label, const nb_site *site, uint32_t limit) {
    char text[LABEL_BYTES + 1];
    nb_builder copy = NB_BUILDER(text);
    nb_append(&copy, nb_cut(label, LABEL_BYTES));
    nb_owner wanted = {owner_count + 1, space, text, site};
    nb_owner **known = tfind(&wanted, &owners, compare_owners);
    if (known)
        return *known;
    nb_owner *added = owner_count < limit ? malloc(sizeof *added + strlen(text) + 1) : NULL;
    if (!added)
        return NULL;
    *added = wanted;
    added->text = memcpy(added + 1, text, strlen(text) + 1);
    if (!tsearch(added, &owners, compare_owners)) {
        free(added);
        return NULL;
    }
    owner_count++;
    return added;
}

static const nb_owner *find_owner(nb_text space_name, const char *label, const nb_site *site) {
    const nb_owner *space = owner_of(NULL, space_name, NULL, NB_OWNERS);
    nb_text text = nb_bounded_label(label && *label ? label : "(unnamed)");
    const nb_owner *owner = space ? owner_of(space, text, site, LABELLED_OWNERS) : NULL;
    if (owner || !space)
        return owner;
    nb_remark("memory had more than %d labels, so further ones count as \"(other labels)\".",
              LABELLED_OWNERS);
    return owner_of(space, nb_text_of("(other labels)"), NULL, NB_OWNERS);
}

void nb_track_allocation(nb_text space, const char *label, const void *address, uint64_t bytes) {
    nb_thread *thread = address && bytes <= INT64_MAX ? nb_this_thread() : NULL;
    if (!thread)
        return;
    const nb_site *site = nb_current_native_site(&thread->sites, NB_POSITION);
    nb_lock();
    has_tracked = true;
    has_missed_free |= nb_track_free(address);
    const nb_owner *owner = find_owner(space, label, site);
    allocation *added = owner ? malloc(sizeof *added) : NULL;
    if (added)
        *added = (allocation){address, owner, (int64_t)bytes};
    if (added && tsearch(added, &allocations, compare_allocations))
        nb_sinks_allocate(owner, (int64_t)bytes);
    else
        free(added);
    nb_unlock();
}

bool nb_track_free(const void *address) {
    if (!NB_PEEK(has_tracked))
        return false;
    nb_lock();
    allocation **found = tfind(&(allocation){.address = address}, &allocations, compare_allocations);
    allocation *freed = found ? *found : NULL;
    bool was_held = freed && freed->bytes; /* empty allocations may share an address */
    if (freed) {
        tdelete(freed, &allocations, compare_allocations);
        if (was_held)
            nb_sinks_allocate(freed->owner, -freed->bytes);
        free(freed);
    }
    nb_unlock();
    return was_held;
}

bool nb_has_missed_a_free(void) {
    return has_missed_free;
}

void nb_close_spaces(void) {
    nb_lock();
    nb_sinks_close_spaces();
    nb_unlock();
}
