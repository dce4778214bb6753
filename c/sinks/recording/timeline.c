/* Each thread's chunk of the timeline, and the clock's calibration. */
#include "sinks/recording/state.h"
#include <errno.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { RECORDS_PER_EVENT = 3 };

static void end_timeline(nb_recording *recording, uint64_t now) {
    recording->timeline_end = now;
    nb_file_flag(&recording->file, NB_TIMELINE_CUT);
    if (recording->file.header)
        recording->file.header->timeline_end = now;
}

/* The ranges that are open at the limit, such as the outermost ones, still get room when they end. */
static nb_chunk *chunk_for_event(nb_recording *recording, size_t size, uint64_t start) {
    uint64_t left =
        recording->limit > recording->timeline_bytes ? recording->limit - recording->timeline_bytes : 0;
    if (!recording->timeline_end && left < sizeof(nb_chunk) * 2) {
        NB_WARN_ONCE(
            "the recording's timeline has reached its limit of %llu KB (NVTXBRIDGE_LIMIT); counts and "
            "totals stay exact",
            (unsigned long long)(recording->limit >> 10U));
        end_timeline(recording, nb_ticks() + 1);
    }
    if (recording->timeline_end && start >= recording->timeline_end)
        return NULL;
    size = recording->timeline_end ? NB_FIRST_CHUNK_BYTES : size < left ? size : left;
    nb_chunk *chunk = nb_file_add_chunk(&recording->file, NB_EVENT_CHUNK, size);
    if (chunk)
        recording->timeline_bytes += chunk->size;
    else if (!recording->timeline_end)
        end_timeline(recording, start);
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

static bool has_room(const nb_recorder *recorder) {
    size_t needed = sizeof(nb_chunk) + recorder->used + RECORDS_PER_EVENT * sizeof(nb_event_record);
    return recorder->events && needed <= recorder->events->size;
}

static bool make_room(nb_recorder *recorder, uint64_t start) {
    if (start >= recorder->timeline_end)
        return false;
    if (has_room(recorder))
        return true;
    nb_chunk *filled = recorder->events;
    nb_lock();
    nb_chunk *chunk = chunk_for_event(recorder->recording, nb_next_chunk_size(filled), start);
    uint64_t end = recorder->recording->timeline_end;
    nb_unlock();
    recorder->capacity = 0;
    recorder->events = chunk;
    recorder->used = 0;
    nb_unmap_chunk(filled);
    if (chunk) {
        prefault(chunk);
        append_thread_record(recorder);
    }
    if (end)
        recorder->timeline_end = end;
    else if (chunk)
        recorder->capacity = chunk->size - (uint32_t)sizeof(nb_chunk);
    return chunk != NULL;
}

void nb_write_thread(nb_recorder *recorder) {
    bool fits = recorder->events && sizeof(nb_chunk) + recorder->used < recorder->events->size;
    if (fits) /* a new chunk names its thread anyway */
        append_thread_record(recorder);
}

/* Not only at the end, which a pool's worker never reaches; and seldom, since a host may have many files. */
static void look_for_gpu(nb_recording *recording) {
    enum { LEAST_PAUSE_NS = 10 * 1000 * 1000 };
    uint64_t age = nb_monotonic_ns() - recording->file.origin.ns;
    if (age < recording->look_for_gpu_at || (recording->file.flags & NB_USED_GPU))
        return;
    recording->look_for_gpu_at = age + age / 2 + LEAST_PAUSE_NS;
    nb_file_flag(&recording->file, nb_has_gpu_open() ? NB_USED_GPU : 0);
}

/* Whenever the run has doubled in length, so that the rate in a killed run's file is nearly the final one. */
static void calibrate_if_due(nb_recorder *recorder, uint64_t now) {
    if (now < recorder->calibrate_at)
        return;
    nb_lock();
    nb_file_calibrate(&recorder->recording->file);
    look_for_gpu(recorder->recording);
    nb_unlock();
    recorder->calibrate_at = now + (now - recorder->recording->file.origin.ticks);
}

void nb_write_event(nb_recorder *recorder, const nb_node *node, uint64_t start, uint64_t total,
                    uint64_t value) {
    calibrate_if_due(recorder, start + total);
    if (!make_room(recorder, start))
        return;
    nb_append_event(recorder, (nb_event_record){start, node->id, (uint32_t)total});
    if (total > UINT32_MAX)
        nb_append_event(recorder, (nb_event_record){total, NB_DURATION_RECORD, 0});
    if (value)
        nb_append_event(recorder, (nb_event_record){value, NB_VALUE_RECORD, 0});
    nb_commit_events(recorder);
}
