/* A recording's regions inside kernels. Their sums change in place, so they outlive a process that is killed.
 */
#include "sinks/recording/state.h"

static nb_device_region_record *record_of(nb_recording *recording, const nb_device_region *region) {
    nb_device_region_record *record = nb_map_get(&recording->device_regions, region->id);
    if (record)
        return record;
    size_t length = strlen(region->text);
    size_t size = (sizeof *record + length + 7) / 8 * 8;
    record = nb_reserve_record(recording, NB_DEVICE_REGION_CHUNK, size);
    if (!record || !nb_map_put(&recording->device_regions, region->id, record))
        return NULL;
    *record = (nb_device_region_record){0, 0, region->id, region->parent, region->every, (uint32_t)length};
    memcpy(record + 1, region->text, length);
    nb_commit_record(recording, NB_DEVICE_REGION_CHUNK, size);
    return record;
}

void nb_recording_add_cycles(const nb_device_region *region, uint64_t count, uint64_t cycles) {
    for (int i = 0; i < NB_RECORDINGS; i++) {
        nb_recording *recording = NB_PEEK(nb_recordings[i]);
        nb_device_region_record *record = recording ? record_of(recording, region) : NULL;
        if (record) {
            record->count += count;
            record->cycles += cycles;
        }
    }
}

void nb_recording_trace_pass(const nb_device_pass *pass) {
    for (int i = 0; i < NB_RECORDINGS; i++) {
        nb_recording *recording = NB_PEEK(nb_recordings[i]);
        nb_device_pass_record *record =
            recording ? nb_reserve_record(recording, NB_DEVICE_PASS_CHUNK, sizeof *record) : NULL;
        if (record) {
            *record = (nb_device_pass_record){pass->start_ns, pass->duration_ns, pass->cycles, pass->launch,
                                              pass->region,   pass->grid,        pass->block,  pass->warp};
            nb_commit_record(recording, NB_DEVICE_PASS_CHUNK, sizeof *record);
        }
    }
}

void nb_recording_note_waiting(void) {
    for (int i = 0; i < NB_RECORDINGS; i++) {
        nb_recording *recording = NB_PEEK(nb_recordings[i]);
        if (recording)
            nb_file_flag(&recording->file, NB_SYNCED);
    }
}
