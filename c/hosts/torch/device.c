#include "torch.h"

void nb_wait_for_devices(uint64_t devices) {
    bool may_wait = nvtxbridge_begin_gpu_wait();
    for (uint64_t left = devices ? devices : 1ULL << NB_CURRENT_DEVICE; left && may_wait; left &= left - 1) {
        int device = __builtin_ctzll(left);
        if (device == NB_CURRENT_DEVICE)
            nvtxbridge_cuda_wait();
        else
            nvtxbridge_cuda_wait_device(device);
    }
    nvtxbridge_end_gpu_wait();
}
