/* The waits at a window's ends, and the thread that waits for the launcher's orders. */
#include "base/clock.h"
#include "core/device/driver.h"
#include "core/notes.h"
#include "core/window/steps.h"
#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <time.h>
#include <unistd.h>

enum { LONGEST_GPU_WAIT_S = 60, LONGEST_START_S = 60, LONGEST_STOP_S = 3, ORDERS_EVERY_US = 50000 };

static _Atomic(void (*)(void (*)(void))) pauser;
static atomic_int gpu_waits;

void nvtxbridge_set_pauser(void (*pause)(void (*wait)(void))) {
    pauser = pause;
}

/* Native code that holds Python's lock relies on keeping it. */
void nb_pause(void (*wait)(void), uint16_t framework) {
    int host_errno = errno;
    void (*pause)(void (*)(void)) = NB_PEEK(pauser);
    if (pause && framework != NVTXBRIDGE_KOKKOS && framework != NVTXBRIDGE_SYCL)
        pause(wait);
    else
        wait();
    errno = host_errno;
}

static bool start_thread(pthread_t *thread, void *(*work)(void *)) {
    int host_errno = errno;
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    bool has_started = pthread_create(thread, NULL, work, NULL) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    errno = host_errno;
    return has_started;
}

static void *wait_in_each_context(void *unused) {
    nb_in_each_context(nvtxbridge_cuda_wait);
    return unused;
}

/* On another thread, since a kernel may wait for a message that this one has yet to send. */
static void wait_with_a_limit(void) {
    pthread_t thread;
    struct timespec limit;
    clock_gettime(CLOCK_REALTIME, &limit);
    limit.tv_sec += LONGEST_GPU_WAIT_S;
    if (start_thread(&thread, wait_in_each_context) && pthread_timedjoin_np(thread, NULL, &limit) != 0) {
        pthread_detach(thread);
        nb_remark("the GPU was still busy after %d s at an end of the window, so the program went on.",
                  LONGEST_GPU_WAIT_S);
    }
}

bool nvtxbridge_begin_gpu_wait(void) {
    gpu_waits++;
    return nb_window.captures <= 0;
}

void nvtxbridge_end_gpu_wait(void) {
    gpu_waits--;
}

void nb_wait_for_gpu(void) {
    if (nvtxbridge_begin_gpu_wait() && nvtxbridge_cuda_is_initialized() && !nb_cuda_is_capturing_graph() &&
        nb_find_driver())
        wait_with_a_limit();
    nvtxbridge_end_gpu_wait();
}

void nb_await_gpu_waits(void) {
    while (gpu_waits > 0)
        sched_yield();
}

static void wait_while(uint32_t profiler, uint32_t state, uint64_t seconds) {
    uint64_t limit = nb_monotonic_ns() + seconds * 1000000000U;
    while (nb_is_steps_file_shared() && NB_READ(nb_steps->order.profiler) == profiler &&
           NB_READ(nb_steps->header.state) == state && nb_monotonic_ns() < limit)
        usleep(1000);
}

void nb_wait_for_start(void) {
    wait_while(NB_IDLE, NB_ASKING, LONGEST_START_S);
}

/* What the program launched meanwhile would be in the report, without names. */
void nb_wait_for_stop(void) {
    wait_while(NB_COLLECTING, NB_CLOSED, LONGEST_STOP_S);
}

static void *take_orders(void *unused) {
    pthread_setname_np(pthread_self(), "nvtxbridge");
    for (;; usleep(ORDERS_EVERY_US)) {
        uint32_t number = NB_READ(nb_steps->order.number);
        if (number != nb_steps->header.order_taken) {
            nb_order order = nb_steps->order;
            order.marker[sizeof order.marker - 1] = '\0';
            nb_take_order(&order);
            NB_WRITE(nb_steps->header.order_taken, number);
        }
    }
    return unused;
}

void nb_start_taking_orders(void) {
    static atomic_bool has_started;
    pthread_t thread;
    if (nb_is_steps_file_shared() && !atomic_exchange(&has_started, true) &&
        start_thread(&thread, take_orders))
        pthread_detach(thread);
}
