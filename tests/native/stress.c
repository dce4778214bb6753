/* Callbacks from threads that really run at once: `stress LIBRARY SCENARIO THREADS ROUNDS`. */
#include "host.h"
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MOST_THREADS = 64 };

static kokkos_tool tool;
static void *library;
static long rounds;
static atomic_bool stop;
static atomic_long rounds_done;
static long workers;
static uint32_t shared_section;

static void launch(const char *label) {
    uint64_t id = 0;
    tool.begin_parallel_for(label, 0, &id);
    tool.end_parallel_for(id);
}

static long resident_kb(void) {
    char text[128] = "";
    FILE *file = fopen("/proc/self/statm", "r");
    if (!file || !fgets(text, sizeof text, file))
        abort();
    (void)fclose(file);
    return strtol(strchr(text, ' '), NULL, 10) * (sysconf(_SC_PAGESIZE) / 1024);
}

/* Nine callbacks a round. */
static void *nested_ranges(void *unused) {
    for (long i = 0; i < rounds && !stop; i++) {
        uint64_t id = 0;
        uint64_t fence = 0;
        tool.push_profile_region("step");
        launch("N4phys4AxpyIN6Kokkos4ViewIPdJEEEEE");
        launch(i % 2 ? "odd" : "even");
        tool.begin_parallel_reduce("norm", 0, &id);
        tool.begin_fence("wait", 0, &fence);
        tool.end_parallel_reduce(id); /* closes the fence too */
        tool.pop_profile_region();
    }
    return unused;
}

static void *everything(void *unused) {
    kokkos_space space = {"Host"};
    for (long i = 0; i < rounds && !stop; i++) {
        char label[64];
        uint32_t section = 0;
        (void)snprintf(label, sizeof label, "Z4mainEUliE%ld_", i % 500);
        tool.create_profile_section("own", &section);
        tool.start_profile_section(section);
        tool.start_profile_section(shared_section);
        tool.allocate_data(space, "view", NULL, 8);
        tool.begin_deep_copy(space, "to", NULL, space, "from", NULL, 8);
        launch(label);
        tool.end_deep_copy();
        tool.profile_event("tick");
        tool.deallocate_data(space, "view", NULL, 8);
        tool.stop_profile_section(shared_section);
        tool.stop_profile_section(section);
        tool.destroy_profile_section(section);
        /* Relaxed, so that it hides no race from ThreadSanitizer. */
        atomic_fetch_add_explicit(&rounds_done, 1, memory_order_relaxed);
    }
    return unused;
}

static void *leave_a_region_open(void *unused) {
    tool.push_profile_region("left open");
    launch("brief");
    /* The first batch all lives at once, so that the scheduler cannot put off the peak of memory. */
    atomic_fetch_add_explicit(&rounds_done, 1, memory_order_relaxed);
    while (atomic_load_explicit(&rounds_done, memory_order_relaxed) < workers)
        usleep(500);
    return unused;
}

static void fork_children(void) {
    for (int i = 0; i < 40; i++) {
        pid_t child = fork();
        if (child == 0) {
            alarm(20); /* a lock left held by a thread that the child lacks would hang it */
            launch("N5child6KernelE");
            _exit(0);
        }
        int status = 0;
        if (waitpid(child, &status, 0) != child || status != 0)
            abort();
    }
    stop = true;
}

static void change_settings(void) {
    void (*configure)(const char *, const char *) = NULL;
    bool (*start_block)(const char *, const char *) = NULL;
    void (*stop_block)(void) = NULL;
    *(void **)&configure = dlsym(library, "nvtxbridge_configure");
    *(void **)&start_block = dlsym(library, "nvtxbridge_start_block");
    *(void **)&stop_block = dlsym(library, "nvtxbridge_stop_block");
    for (int i = 0; i < 60; i++) {
        configure("names", i % 2 ? "raw" : "short");
        configure("domain", i % 3 ? "one" : "default");
        configure("exclude", i % 5 ? "" : "lambda");
        start_block("blocks", "block");
        /* Until some thread has done a whole round inside the block. */
        long goal = atomic_load_explicit(&rounds_done, memory_order_relaxed) + workers + 1;
        do
            usleep(500);
        while (atomic_load_explicit(&rounds_done, memory_order_relaxed) < goal);
        stop_block();
    }
    stop = true;
}

static void leave(int signal_number) {
    (void)signal_number;
    alarm(20);
    exit(0);
}

/* With a second thread in the process, malloc takes its lock. */
static void allocate_until_interrupted(void) {
    tool.start_profile_section(shared_section);
    (void)signal(SIGVTALRM, leave);
    setitimer(ITIMER_VIRTUAL, &(struct itimerval){.it_value.tv_usec = 2000}, NULL);
    for (;;) {
        void *volatile block = malloc(5000);
        free(block);
    }
}

static void *idle(void *unused) {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, NULL);
    pause();
    return unused;
}

static void run_threads(void *(*work)(void *), long count, void (*meanwhile)(void)) {
    pthread_t threads[MOST_THREADS];
    for (long i = 0; i < count; i++)
        if (pthread_create(&threads[i], NULL, work, NULL) != 0)
            abort();
    if (meanwhile)
        meanwhile();
    for (long i = 0; i < count; i++)
        pthread_join(threads[i], NULL);
}

int main(int count, char **arguments) {
    if (count != 5)
        return 2;
    const char *scenario = arguments[2];
    workers = strtol(arguments[3], NULL, 10) % MOST_THREADS;
    rounds = strtol(arguments[4], NULL, 10);
    const char *beside = getenv("STRESS_DLOPEN");
    if (beside && *beside && !dlopen(beside, RTLD_NOW))
        abort();
    library = load_tool(arguments[1], &tool);
    tool.init_library(0, 20240906, 0, NULL);
    tool.create_profile_section("shared", &shared_section);
    if (strcmp(scenario, "soak") == 0 || strcmp(scenario, "churn") == 0) {
        bool soak = scenario[0] == 's';
        rounds /= 10;
        for (int tenth = 0; tenth < 10; tenth++) {
            for (long batch = 0; batch < (soak ? 1 : rounds); batch++)
                run_threads(soak ? nested_ranges : leave_a_region_open, workers, NULL);
            printf("%ld\n", resident_kb());
        }
    } else if (strcmp(scenario, "interrupt") == 0) {
        run_threads(idle, workers, allocate_until_interrupted);
    } else if (strcmp(scenario, "fork") == 0) {
        run_threads(everything, workers, fork_children);
    } else {
        run_threads(everything, workers, strcmp(scenario, "configure") == 0 ? change_settings : NULL);
    }
    tool.finalize_library();
    return 0;
}
