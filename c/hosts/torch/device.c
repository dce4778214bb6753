/* Waiting for the device breaks a CUDA graph that any thread is capturing. PyTorch captures on non-blocking
 * streams, which the library cannot ask about, so the connector counts the captures. */
#include "torch.h"
#include <sched.h>

static atomic_int captures;
static atomic_int waiting_threads;

void nb_wait_for_devices(uint64_t devices) {
    waiting_threads++;
    for (uint64_t left = devices ? devices : 1ULL << NB_CURRENT_DEVICE; left && captures <= 0;
         left &= left - 1) {
        int device = __builtin_ctzll(left);
        if (device == NB_CURRENT_DEVICE)
            nvtxbridge_cuda_wait();
        else
            nvtxbridge_cuda_wait_device(device);
    }
    waiting_threads--;
}

void nb_count_captures(int change) {
    captures += change;
    nvtxbridge_count_captures(change);
    while (change > 0 && waiting_threads > 0)
        sched_yield();
}
