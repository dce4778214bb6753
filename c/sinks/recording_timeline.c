/* Each thread's chunk of the timeline, and the clock's calibration. */
#include "sinks/recording_state.h"
#include <errno.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { RECORDS_PER_EVENT = 3 };

static nb_chunk *chunk_for_events(nb_recording *recording, size_t size) {
    uint64_t left =
        recording->limit > recording->timeline_bytes ? recording->limit - recording->timeline_bytes : 0;
    if (left < sizeof(nb_chunk) * 2) {
        NB_WARN_ONCE(
            "the recording's timeline has reached its limit of %llu KB (NVTXBRIDGE_LIMIT); counts and "
            "totals stay exact",
            (unsigned long long)(recording->limit >> 10U));
        nb_file_flag(&recording->file, NB_TIMELINE_CUT);
        return NULL;
    }
    nb_chunk *chunk = nb_file_add_chunk(&recording->file, NB_EVENT_CHUNK, size < left ? size : left);
    recording->timeline_bytes += chunk ? chunk->size : 0;
    return chunk;
}

static void append_thread_record(nb_recorder *recorder) {
    nb_append_event(recorder, (nb_event_record){(uint64_t)syscall(SYS_gettid), NB_THREAD_RECORD, 0});
    nb_commit_events(recorder);
}

/* One call maps all the chunk's pages for less than their faults would cost. Older kernels refuse it. */
static void prefault(nb_chunk *chunk) {
    enum { POPULATE_WRITE = 23 };
    int host_errno = errno;
    madvise(chunk, chunk->size, POPULATE_WRITE);
    errno = host_errno;
}

static bool has_room_for_event(nb_recorder *recorder) {
    if (recorder->used + RECORDS_PER_EVENT * sizeof(nb_event_record) <= recorder->capacity)
        return true;
    if (recorder->timeline_cut)
        return false;
    nb_chunk *filled = recorder->events;
    nb_lock();
    recorder->events = chunk_for_events(recorder->recording, nb_next_chunk_size(filled));
    nb_unlock();
    nb_unmap_chunk(filled);
    recorder->used = 0;
    recorder->capacity = recorder->events ? recorder->events->size - (uint32_t)sizeof(nb_chunk) : 0;
    recorder->timeline_cut = !recorder->events;
    if (recorder->events) {
        prefault(recorder->events);
        append_thread_record(recorder);
    }
    return !recorder->timeline_cut;
}

void nb_record_thread(nb_recorder *recorder) {
    if (recorder->used < recorder->capacity) /* a new chunk names its thread anyway */
        append_thread_record(recorder);
}

/* Whenever the run has doubled in length, so that the rate in a killed run's file is nearly the final one. */
static void calibrate_if_due(nb_recorder *recorder, uint64_t now) {
    if (now < recorder->calibrate_at)
        return;
    nb_lock();
    nb_file_calibrate(&recorder->recording->file);
    nb_unlock();
    recorder->calibrate_at = now + (now - recorder->recording->file.origin.ticks);
}

void nb_write_event(nb_recorder *recorder, const nb_node *node, uint64_t start, uint64_t total,
                    uint64_t value) {
    calibrate_if_due(recorder, start + total);
    if (!has_room_for_event(recorder))
        return;
    nb_append_event(recorder, (nb_event_record){start, node->id, (uint32_t)total});
    if (total > UINT32_MAX)
        nb_append_event(recorder, (nb_event_record){total, NB_DURATION_RECORD, 0});
    if (value)
        nb_append_event(recorder, (nb_event_record){value, NB_VALUE_RECORD, 0});
    nb_commit_events(recorder);
}
