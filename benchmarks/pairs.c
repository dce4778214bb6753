/* Times begin/end pairs of several Kokkos tools in one process: `pairs BATCHES PAIRS LABELS TOOL...`.
 *
 * LABELS are separated by newlines. Several take turns in one buffer, as Kokkos' temporary strings do.
 * A TOOL is a library's path, after any of these marks: ! hides the NVTX tool from it, - turns its call
 * sites off, and 2 runs it on two threads at once. PAIRS_DEPTH adds so many frames to the stack. Each batch
 * goes to a random tool and has a random size, since nsys flushes its buffers periodically and a fixed
 * alternation would hand that cost to one side. Prints "result TOOL ns" per batch.
 */
#include "host.h"
#include <pthread.h>
#include <string.h>
#include <time.h>

enum { MOST = 16, LABEL_BYTES = 1024 };

typedef struct {
    kokkos_tool tool;
    bool on_two_threads;
} contender;

static char *labels[MOST];
static size_t lengths[MOST];
static int label_count;
static pthread_barrier_t barrier;
static const kokkos_tool *partners_tool;
static long partners_pairs;

static double time_pairs(const kokkos_tool *tool, long pairs) {
    char buffer[LABEL_BYTES];
    struct timespec start;
    struct timespec end;
    memcpy(buffer, labels[0], lengths[0] + 1);
    clock_gettime(CLOCK_MONOTONIC, &start);
    for (long i = 0, turn = 0; i < pairs; i++) {
        uint64_t id = 0;
        if (label_count > 1) {
            turn = turn + 1 == label_count ? 0 : turn + 1;
            memcpy(buffer, labels[turn], lengths[turn] + 1);
        }
        tool->begin_parallel_for(buffer, 0, &id);
        tool->end_parallel_for(id);
    }
    clock_gettime(CLOCK_MONOTONIC, &end);
    return ((double)(end.tv_sec - start.tv_sec) * 1e9 + (double)(end.tv_nsec - start.tv_nsec)) /
           (double)pairs;
}

static void *partner(void *unused) {
    for (;;) {
        pthread_barrier_wait(&barrier);
        time_pairs(partners_tool, partners_pairs);
        pthread_barrier_wait(&barrier);
    }
    return unused;
}

static double time_batch(const contender *chosen, long pairs) {
    partners_tool = &chosen->tool;
    partners_pairs = pairs;
    if (chosen->on_two_threads)
        pthread_barrier_wait(&barrier);
    double ns = time_pairs(&chosen->tool, pairs);
    if (chosen->on_two_threads)
        pthread_barrier_wait(&barrier);
    return ns;
}

static __attribute__((noinline)) double time_deep_batch(const contender *chosen, long pairs, long depth) {
    volatile double ns = depth > 0 ? time_deep_batch(chosen, pairs, depth - 1) : time_batch(chosen, pairs);
    return ns;
}

static contender load(const char *word) {
    size_t marks = strspn(word, "!-2");
    contender loaded = {.on_two_threads = memchr(word, '2', marks) != NULL};
    const char *injection = memchr(word, '!', marks) ? getenv("NVTX_INJECTION64_PATH") : NULL;
    if (injection)
        unsetenv("NVTX_INJECTION64_PATH");
    setenv("NVTXBRIDGE_SITES", memchr(word, '-', marks) ? "off" : "on", 1);
    load_tool(word + marks, &loaded.tool);
    if (loaded.tool.init_library)
        loaded.tool.init_library(0, 20240906, 0, NULL);
    time_pairs(&loaded.tool, 1000);
    if (injection)
        setenv("NVTX_INJECTION64_PATH", injection, 1);
    return loaded;
}

int main(int count, char **arguments) {
    int tool_count = count - 4;
    if (tool_count < 1 || tool_count > MOST)
        return 2;
    long batches = strtol(arguments[1], NULL, 10);
    long pairs = strtol(arguments[2], NULL, 10);
    for (char *rest = arguments[3]; rest && label_count < MOST; label_count++) {
        labels[label_count] = strsep(&rest, "\n");
        lengths[label_count] = strnlen(labels[label_count], LABEL_BYTES - 1);
    }
    contender contenders[MOST];
    for (int i = 0; i < tool_count; i++)
        contenders[i] = load(arguments[4 + i]);
    const char *depth_text = getenv("PAIRS_DEPTH");
    long depth = depth_text ? strtol(depth_text, NULL, 10) : 0;
    pthread_t thread;
    pthread_barrier_init(&barrier, NULL, 2);
    pthread_create(&thread, NULL, partner, NULL);
    for (long batch = 0; batch < batches; batch++) {
        long chosen = random() % tool_count;
        printf("result %ld %f\n", chosen,
               time_deep_batch(&contenders[chosen], pairs / 2 + random() % pairs, depth));
    }
    return 0;
}
