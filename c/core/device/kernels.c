/* Which kernel a device region belongs to. Device code cannot know its kernel's label, so the counts are read
 * where a kernel's range begins and where it ends. */
#include "base/thread.h"
#include "core/device/regions.h"
#include "core/notes.h"
#include "core/stack.h"

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-identifier-naming)
extern int __cxa_thread_atexit_impl(void (*)(void *), void *, void *) __attribute__((weak));
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-identifier-naming)

atomic_bool nb_has_device_regions;
_Atomic(nb_kernel *) nb_sole_kernel;

static atomic_uint busy_threads;
static atomic_bool has_gpu_code;
static atomic_bool has_read_at_exit;

static nb_kernel *innermost_kernel(const nb_thread *thread) {
    for (const nb_frame *frame = &thread->frames[thread->depth]; frame > thread->frames; frame--)
        if (frame->descriptor && nb_is_kernel(frame->style.kind))
            return nb_kernel_of(&frame->descriptor->sinks.name);
    return NULL;
}

bool nb_others_run_kernels(void) {
    return busy_threads > (nb_current_thread && nb_current_thread->device.kernel);
}

static void switch_kernel(nb_thread *thread, const nb_name *name, bool begins) {
    if (!nb_is_kernel(name->style.kind))
        return;
    nb_lock();
    bool is_wanted = !nb_is_exiting;
    nb_kernel *own = is_wanted ? nb_kernel_of(name) : NULL;
    nb_kernel *outer = is_wanted ? innermost_kernel(thread) : NULL;
    nb_unlock();
    if (!is_wanted)
        return;
    nb_read_gpu_regions(begins ? outer : own, name->style.framework);
    nb_kernel *next = begins ? own : outer;
    nb_lock();
    nb_flush_host_regions();
    if (own && !begins)
        own->ended++;
    busy_threads = busy_threads + (next != NULL) - (thread->device.kernel != NULL);
    thread->device.kernel = next;
    nb_sole_kernel = busy_threads == 1 ? next : NULL;
    nb_unlock();
}

void nb_before_kernel(nb_thread *thread, const nb_name *name) {
    switch_kernel(thread, name, true);
}

void nb_after_kernel(nb_thread *thread, const nb_name *name) {
    switch_kernel(thread, name, false);
}

static void read_at_exit(void *unused) {
    (void)unused;
    has_read_at_exit = true;
    nb_read_gpu_regions_at_exit();
    nb_lock();
    nb_flush_host_regions();
    nb_unlock();
}

/* Plain CUDA has no ranges, so its regions are read at exit. An atexit handler would run after CUDA has shut
 * down, but exit() first runs the destructors of its own thread. */
static void add_module(nvtxbridge_device_locator locate) {
    static atomic_bool is_hooked;
    if (__cxa_thread_atexit_impl && nb_is_main_thread() && !atomic_exchange(&is_hooked, true))
        __cxa_thread_atexit_impl(read_at_exit, NULL, &is_hooked);
    if (locate) {
        nb_add_gpu_module(locate);
        has_gpu_code = true;
    }
    nb_has_device_regions = true;
}

static void remove_module(nvtxbridge_device_locator locate) {
    if (!locate)
        return;
    nb_remove_gpu_module(locate);
    if (!has_read_at_exit && NB_PEEK(nb_bridge.listening) && !nb_is_exiting)
        nb_remark("a library with device regions was unloaded, so those that it ran outside any kernel's "
                  "range may be missing.");
}

NB_EXPORT const nvtxbridge_device_calls nvtxbridge_device_v1 = {add_module, remove_module,
                                                                nb_enter_host_region, nb_leave_host_region};

void nb_finish_device_regions(void) {
    static const nb_note note = {
        "the process did not exit from the thread that loaded its device regions, so "
        "those after the last kernel's range are missing.",
        NB_REMARK, false};
    if (has_gpu_code && !has_read_at_exit)
        nb_give_note(&note);
}

void nb_forget_device_regions(void) {
    busy_threads = 0;
    nb_sole_kernel = NULL;
    has_gpu_code = false;
    nb_forget_host_regions();
    nb_forget_gpu_modules();
}
