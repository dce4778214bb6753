/* Appends records to a recording: names, sites, metadata and notes. */
#include "base/text.h"
#include "sinks/recording/state.h"

static char *end_of(nb_chunk *chunk) {
    return (char *)(chunk + 1) + chunk->used;
}

void *nb_reserve_record(nb_recording *recording, uint32_t type, size_t size) {
    nb_chunk *chunk = recording->tables[type] ? recording->tables[type]->chunk : NULL;
    size_t least = sizeof *chunk + size;
    if (chunk && least + chunk->used <= chunk->size)
        return end_of(chunk);
    size_t wanted =
        chunk || type <= NB_NODE_CHUNK ? nb_next_chunk_size(chunk) : 0; /* others are often tiny */
    nb_table *table = malloc(sizeof *table);
    chunk = table ? nb_file_add_chunk(&recording->file, type, wanted > least ? wanted : least) : NULL;
    if (!chunk) {
        nb_file_flag(&recording->file, NB_TOTALS_CUT);
        free(table);
        return NULL;
    }
    *table = (nb_table){chunk, recording->tables[type]};
    recording->tables[type] = table;
    if ((type == NB_TEXT_CHUNK || type == NB_SITE_CHUNK) &&
        table->older) { /* text never changes, and can be 16 MB */
        nb_unmap_chunk(table->older->chunk);
        table->older->chunk = NULL;
    }
    return end_of(chunk);
}

void nb_commit_record(nb_recording *recording, uint32_t type, size_t size) {
    atomic_signal_fence(memory_order_release);
    recording->tables[type]->chunk->used += (uint32_t)size;
}

void nb_release_tables(nb_recording *recording) {
    for (int type = 0; type < NB_CHUNK_TYPES; type++) {
        while (recording->tables[type]) {
            nb_table *table = recording->tables[type];
            recording->tables[type] = table->older;
            nb_unmap_chunk(table->chunk);
            free(table);
        }
    }
}

bool nb_write_text(nb_recording *recording, uint32_t type, uint32_t id, uint32_t kind,
                   const char *const strings[3]) {
    nb_text_record record = {.id = id, .kind = kind};
    size_t size = sizeof record;
    for (int i = 0; i < 3; i++) {
        record.lengths[i] = (uint32_t)nb_bounded_label(strings[i]).length;
        size += record.lengths[i];
    }
    size = (size + 3) / 4 * 4;
    char *at = nb_reserve_record(recording, type, size);
    if (!at)
        return false;
    at = mempcpy(at, &record, sizeof record);
    for (int i = 0; i < 3; i++)
        at = mempcpy(at, strings[i], record.lengths[i]);
    nb_commit_record(recording, type, size);
    return true;
}

uint32_t nb_write_site(nb_recording *recording, const nb_site *site) {
    if (site && !recording->has_site[site->id])
        recording->has_site[site->id] =
            nb_write_text(recording, NB_SITE_CHUNK, site->id, 0, (const char *const[]){site->text, "", ""});
    return site && recording->has_site[site->id] ? site->id : 0;
}

void nb_write_note(nb_recording *recording, const nb_note *note) {
    nb_note_record *record = nb_map_get(&recording->notes, (uintptr_t)note);
    if (!record) {
        size_t length = strlen(note->text);
        size_t size = (sizeof *record + length + 7) / 8 * 8;
        record = nb_reserve_record(recording, NB_NOTE_CHUNK, size);
        if (!record)
            return;
        *record = (nb_note_record){.is_loss = note->severity == NB_LOSS, .length = (uint32_t)length};
        memcpy(record + 1, note->text, length);
        nb_commit_record(recording, NB_NOTE_CHUNK, size);
        nb_map_put(&recording->notes, (uintptr_t)note, record);
    }
    record->count += note->counted;
}
