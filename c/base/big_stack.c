/* GCC's demangler and libc's regular expressions recurse deeply. A helper thread would give them room too,
 * but it would show in profiles and make a single-threaded host multi-threaded. */
#include "base/base.h"
#include <errno.h>
#include <sys/mman.h>
#include <ucontext.h>

enum { STACK_BYTES = 4 << 20, GUARD_BYTES = 1 << 20 };

typedef struct {
    ucontext_t host, guest;
    void (*work)(void *);
    void *context;
} fiber;

/* Null unless AddressSanitizer is linked, which must be told that the stack changes. */
__attribute__((weak)) void __sanitizer_start_switch_fiber(void **, const void *, size_t);    // NOLINT
__attribute__((weak)) void __sanitizer_finish_switch_fiber(void *, const void **, size_t *); // NOLINT

static _Atomic(char *) spare_stack;
static _Thread_local fiber *current;

static void run_fiber(void) {
    const void *host_stack = NULL;
    size_t host_bytes = 0;
    if (__sanitizer_finish_switch_fiber)
        __sanitizer_finish_switch_fiber(NULL, &host_stack, &host_bytes);
    current->work(current->context);
    if (__sanitizer_start_switch_fiber)
        __sanitizer_start_switch_fiber(NULL, host_stack, host_bytes);
}

static char *take_stack(void) {
    char *stack = atomic_exchange(&spare_stack, NULL);
    if (stack)
        return stack;
    stack = mmap(NULL, GUARD_BYTES + STACK_BYTES, PROT_READ | PROT_WRITE,
                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK | MAP_NORESERVE, -1, 0);
    if (stack == MAP_FAILED)
        return NULL;
    mprotect(stack, GUARD_BYTES, PROT_NONE);
    return stack;
}

static bool switch_to(char *stack, fiber *call) {
    if (getcontext(&call->guest) != 0)
        return false;
    call->guest.uc_stack = (stack_t){.ss_sp = stack, .ss_size = STACK_BYTES};
    call->guest.uc_link = &call->host;
    makecontext(&call->guest, run_fiber, 0);
    void *sanitizer_state = NULL;
    if (__sanitizer_start_switch_fiber)
        __sanitizer_start_switch_fiber(&sanitizer_state, stack, STACK_BYTES);
    bool ran = swapcontext(&call->host, &call->guest) == 0;
    if (__sanitizer_finish_switch_fiber)
        __sanitizer_finish_switch_fiber(sanitizer_state, NULL, NULL);
    return ran;
}

bool nb_on_big_stack(void (*work)(void *), void *context) {
    int host_errno = errno;
    char *stack = take_stack();
    bool ran = false;
    if (stack) {
        fiber call = {.work = work, .context = context};
        current = &call;
        ran = switch_to(stack + GUARD_BYTES, &call);
        current = NULL;
        char *surplus = atomic_exchange(&spare_stack, stack);
        if (surplus)
            munmap(surplus, GUARD_BYTES + STACK_BYTES);
    }
    errno = host_errno;
    return ran;
}
