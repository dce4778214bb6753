/* Launches kernels from known lines: `launcher LIBRARY SCENARIO [PLUGIN...]`. */
#include "host.h"
#include <alloca.h>
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

enum { SMALL_STACK = 64 << 10, THREADS = 4 };

static kokkos_tool tool;
static volatile int calls; /* keeps a call from becoming a jump, and two functions from becoming one */

/* Stands for the frames of an unoptimised Kokkos. Reports know them by the name of their file. */
#line 1 "/kokkos/Kokkos_Parallel.hpp"
static __attribute__((noinline)) void parallel_for(const char *label, int depth) {
    uint64_t id = 0;
    if (depth > 0) {
        parallel_for(label, depth - 1);
    } else {
        tool.begin_parallel_for(label, 0, &id);
        tool.end_parallel_for(id);
    }
    (void)calls;
}
#line 29 "launcher.c"

static void *three_lines(void *unused) {
    for (int step = 0; step < 100; step++) {
        parallel_for("same", 6); /* site: every step */
        if (step % 2 == 0)
            parallel_for("same", 6); /* site: even steps */
        if (step % 10 == 0)
            parallel_for("same", 0); /* site: tenth steps */
        tool.profile_event("step");
    }
    return unused;
}

static void on_threads(void) {
    pthread_t threads[THREADS];
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, SMALL_STACK);
    for (int i = 0; i < THREADS; i++)
        pthread_create(&threads[i], &attributes, three_lines, NULL);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    pthread_attr_destroy(&attributes);
}

static void in_child(void) {
    three_lines(NULL);
    if (fork() == 0) {
        three_lines(NULL);
        _exit(0);
    }
    wait(NULL);
}

static void fiber(void) {
    three_lines(NULL);
}

/* The fiber's stack ends at a page that cannot be read. */
static void on_fiber(void) {
    static ucontext_t host;
    static ucontext_t guest;
    char *stack =
        mmap(NULL, 2 * (size_t)SMALL_STACK, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(stack + SMALL_STACK, SMALL_STACK, PROT_NONE);
    three_lines(NULL);
    getcontext(&guest);
    guest.uc_stack = (stack_t){.ss_sp = stack, .ss_size = SMALL_STACK};
    guest.uc_link = &host;
    makecontext(&guest, fiber, 0);
    swapcontext(&host, &guest);
}

static __attribute__((noinline)) void with_array(size_t bytes) {
    memset(alloca(bytes), 0, bytes);
    __asm__ volatile("" ::: "memory");
    parallel_for("same", 1); /* site: below an array */
    (void)calls;
}

/* Each leaf of the recursion has a chain of its own. */
static __attribute__((noinline)) void branch(int depth) {
    uint64_t id = 0;
    if (depth == 0) {
        tool.begin_parallel_for("leaf", 0, &id);
        tool.end_parallel_for(id);
        return;
    }
    branch(depth - 1);
    calls++;
    branch(depth - 1);
    calls--;
}

static void run_plugins(char **paths) {
    for (; *paths; paths++) {
        void *plugin = dlopen(*paths, RTLD_NOW);
        void (*run)(const kokkos_tool *) = NULL;
        *(void **)&run = dlsym(plugin, "run_plugin");
        printf("%p\n", *(void **)&run);
        run(&tool);
        dlclose(plugin);
    }
}

int main(int count, char **arguments) {
    if (count < 3)
        return 2;
    const char *scenario = arguments[2];
    load_tool(arguments[1], &tool);
    tool.init_library(0, 20240906, 0, NULL);
    if (strcmp(scenario, "lines") == 0)
        three_lines(NULL);
    if (strcmp(scenario, "threads") == 0)
        on_threads();
    if (strcmp(scenario, "fork") == 0)
        in_child();
    if (strcmp(scenario, "fiber") == 0)
        on_fiber();
    for (size_t size = 1; strcmp(scenario, "arrays") == 0 && size <= 50; size++)
        with_array(size * 977 % 4096);
    if (strcmp(scenario, "branches") == 0)
        branch((int)strtol(arguments[3], NULL, 10));
    if (strcmp(scenario, "plugins") == 0)
        run_plugins(arguments + 3);
    return 0;
}
