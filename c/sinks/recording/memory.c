/* A recording's ledger of memory. Its records change in place, so it outlives a process that is killed. */
#include "sinks/ledger.h"
#include "sinks/recording/state.h"

static nb_account *account_of(nb_recording *recording, const nb_owner *owner) {
    nb_owner_record *record = nb_map_get(&recording->owners, owner->id);
    if (record)
        return &record->account;
    size_t length = strlen(owner->text);
    size_t size = (sizeof *record + length + 7) / 8 * 8;
    record = nb_reserve_record(recording, NB_OWNER_CHUNK, size);
    if (!record || !nb_map_put(&recording->owners, owner->id, record))
        return NULL;
    *record = (nb_owner_record){.id = owner->id,
                                .space = owner->space ? owner->space->id : 0,
                                .site = nb_write_site(recording, owner->site),
                                .length = (uint32_t)length};
    memcpy(record + 1, owner->text, length);
    nb_commit_record(recording, NB_OWNER_CHUNK, size);
    return &record->account;
}

void nb_recording_allocate(const nb_owner *owner, int64_t bytes) {
    for (int i = 0; i < NB_RECORDINGS; i++) {
        nb_recording *recording = NB_PEEK(nb_recordings[i]);
        nb_account *space = recording ? account_of(recording, owner->space) : NULL;
        nb_account *own = space ? account_of(recording, owner) : NULL;
        if (own) {
            nb_book(space, own, bytes);
            recording->file.header->flags &= ~(uint32_t)NB_SPACES_CLOSED; /* the host has started again */
        }
    }
}

void nb_recording_close_spaces(void) {
    for (int i = 0; i < NB_RECORDINGS; i++) {
        nb_recording *recording = NB_PEEK(nb_recordings[i]);
        if (recording && recording->owners.count)
            nb_file_flag(&recording->file, NB_SPACES_CLOSED);
    }
}
