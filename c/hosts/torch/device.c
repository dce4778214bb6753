/* Waiting for the device breaks a CUDA graph that any thread is capturing. PyTorch captures on non-blocking
 * streams, which the library cannot ask about, so the connector counts the captures. */
#include "torch.h"
#include <sched.h>

static atomic_int captures;
static atomic_int waiting_threads;

void nb_wait_for_device(void *unused) {
    waiting_threads++;
    if (captures <= 0)
        nvtxbridge_cuda_wait();
    waiting_threads--;
}

void nb_count_captures(int change) {
    captures += change;
    while (change > 0 && waiting_threads > 0)
        sched_yield();
}
