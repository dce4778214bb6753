/* Plays a host: `driver LIBRARY < script`. A line is "THREAD<tab>COMMAND<tab>ARGUMENTS...". Thread 0 is the
 * main one; the others have 64 KB stacks and run one command at a time. Arguments are %-encoded, and "%" is
 * NULL. */
#include "host.h"
#include <errno.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { THREADS = 8, FIELDS = 16, SLOTS = 4096, SMALL_STACK = 64 << 10, HOSTS_ERRNO = 12345 };

static kokkos_tool tool;
static void *library;
static uint64_t ids[SLOTS];
static char *fields[FIELDS];
static int field_count;
static struct worker {
    pthread_t thread;
    sem_t go;
    bool running;
} workers[THREADS];
static sem_t done;

static uint64_t number(int index) {
    return strtoull(fields[index], NULL, 10);
}

static bool is(const char *command) {
    return strcmp(fields[1], command) == 0;
}

static kokkos_space space(int index) {
    kokkos_space named = {{0}};
    memcpy(named.name, fields[index], strnlen(fields[index], sizeof named.name));
    return named;
}

static void fence(uint32_t device) {
    uint64_t id = 0;
    tool.begin_fence("Kokkos::Tools::Experimental::Impl::tool_invoked_fence: Tool Requested Fence", device,
                     &id);
    puts("fence");
    tool.end_fence(id);
}

static void initialize(int load_order, bool whole) {
    kokkos_tool_settings settings = {.requires_global_fencing = true};
    tool.init_library(load_order, 20240906, 0, NULL);
    if (whole) {
        tool.request_tool_settings(1, &settings);
        tool.provide_tool_programming_interface(1, (kokkos_interface){.fence = fence});
        ids[SLOTS - 1] = settings.requires_global_fencing;
    }
}

#define COMMAND(name, ...)                                                                                   \
    if (is(name)) {                                                                                          \
        __VA_ARGS__;                                                                                         \
        return true;                                                                                         \
    }
#define PAIR(name, callback)                                                                                 \
    COMMAND(name, tool.begin_##callback(fields[2], 0, &ids[number(3)]))                                      \
    COMMAND("end_" name, tool.end_##callback(ids[number(2)]))

static bool run_callback(void) {
    PAIR("for", parallel_for)
    PAIR("reduce", parallel_reduce)
    PAIR("scan", parallel_scan)
    PAIR("fence", fence)
    COMMAND("push", tool.push_profile_region(fields[2]))
    COMMAND("pop", tool.pop_profile_region())
    COMMAND("mark", tool.profile_event(fields[2]))
    COMMAND("section", tool.create_profile_section(fields[2], (uint32_t *)&ids[number(3)]))
    COMMAND("start", tool.start_profile_section((uint32_t)ids[number(2)]))
    COMMAND("stop", tool.stop_profile_section((uint32_t)ids[number(2)]))
    COMMAND("destroy", tool.destroy_profile_section((uint32_t)ids[number(2)]))
    COMMAND("copy", tool.begin_deep_copy(space(2), fields[3], NULL, space(4), fields[5], NULL, number(6)))
    COMMAND("end_copy", tool.end_deep_copy())
    COMMAND("allocate", tool.allocate_data(space(2), "view", NULL, number(3)))
    COMMAND("free", tool.deallocate_data(space(2), "view", NULL, number(3)))
    COMMAND("new", tool.allocate_data(space(2), fields[3], &ids[number(4)], number(5)))
    COMMAND("delete", tool.deallocate_data(space(2), "[unlabeled]", &ids[number(3)], number(4)))
    COMMAND("metadata", tool.declare_metadata(fields[2], fields[3]))
    COMMAND("dual_view", tool.dual_view_sync(fields[2], NULL, true))
    return false;
}

static void launch_many(const char *label, uint64_t count, bool numbered) {
    char text[256];
    for (uint64_t i = 0, id = 0; i < count; i++) {
        (void)snprintf(text, sizeof text, numbered ? "%s%llu" : "%s", label, (unsigned long long)i);
        tool.begin_parallel_for(text, 0, &id);
        tool.end_parallel_for(id);
    }
}

static void print_peak_memory(void) {
    char line[256];
    FILE *status = fopen("/proc/self/status", "r");
    while (status && fgets(line, sizeof line, status))
        if (strncmp(line, "VmHWM:", 6) == 0)
            printf("%ld\n", strtol(line + 6, NULL, 10));
    if (status)
        (void)fclose(status);
}

/* The child closes a region that the parent opened, launches one kernel, and leaves. */
static void fork_and_launch(const char *label) {
    (void)fflush(stdout);
    pid_t child = fork();
    if (child == 0) {
        tool.pop_profile_region();
        launch_many(label, 1, false);
        _exit(0);
    }
    int status = 0;
    if (waitpid(child, &status, 0) != child || status != 0)
        abort();
}

static bool run_other(void) {
    COMMAND("init", initialize(0, true))
    COMMAND("init_as_child", initialize((int)number(2), false))
    COMMAND("wants_fences", printf("%d\n", (int)ids[SLOTS - 1]))
    COMMAND("finalize", tool.finalize_library())
    COMMAND("arguments", tool.parse_args(field_count - 2, fields + 2))
    COMMAND("help", tool.print_help("app"))
    COMMAND("set_id", ids[number(2)] = number(3))
    COMMAND("repeat", launch_many(fields[2], number(3), false))
    COMMAND("distinct", launch_many(fields[2], number(3), true))
    COMMAND("leak", for (int i = 0; i < 100; i++) ids[0] = ~(uintptr_t)strdup(fields[2]))
    COMMAND("sleep_ms", usleep((useconds_t)number(2) * 1000))
    COMMAND("peak_kb", print_peak_memory())
    COMMAND("fork", fork_and_launch(fields[2]))
    COMMAND("load", library = load_tool(fields[2], &tool))
    COMMAND("unload", dlclose(library))
    COMMAND("dlopen", if (!dlopen(fields[2], RTLD_NOW)) abort())
    COMMAND("setenv", setenv(fields[2], fields[3], 1))
    COMMAND("chdir", if (chdir(fields[2]) != 0) abort())
    COMMAND("close_files", for (int file = 3; file < 256; file++) close(file))
    COMMAND("signal", (void)fflush(stdout); (void)raise((int)number(2)))
    COMMAND("_exit", _exit((int)number(2)))
    return false;
}

static void run_line(void) {
    errno = HOSTS_ERRNO;
    if (run_callback()) {
        if (errno != HOSTS_ERRNO && getenv("DRIVER_CHECKS_ERRNO"))
            printf("%s changed errno\n", fields[1]);
    } else if (!run_other()) {
        (void)fprintf(stderr, "unknown command %s\n", fields[1]);
        exit(2);
    }
}

static void *serve(void *context) {
    struct worker *worker = context;
    while (sem_wait(&worker->go) == 0 && worker->running) {
        run_line();
        sem_post(&done);
    }
    return NULL;
}

static void run_on(struct worker *worker) {
    if (!worker->running) {
        pthread_attr_t attributes;
        pthread_attr_init(&attributes);
        pthread_attr_setstacksize(&attributes, SMALL_STACK);
        sem_init(&worker->go, 0, 0);
        worker->running = true;
        if (pthread_create(&worker->thread, &attributes, serve, worker) != 0)
            abort();
        pthread_attr_destroy(&attributes);
    }
    sem_post(&worker->go);
    sem_wait(&done);
}

static char *decode(char *field) {
    if (strcmp(field, "%") == 0)
        return NULL;
    char *out = field;
    for (const char *at = field; *at;) {
        bool escaped = *at == '%';
        *out++ = escaped ? (char)strtol((char[]){at[1], at[2], 0}, NULL, 16) : *at;
        at += escaped ? 3 : 1;
    }
    *out = '\0';
    return field;
}

int main(int count, char **arguments) {
    if (count != 2)
        return 2;
    library = load_tool(arguments[1], &tool);
    sem_init(&done, 0, 0);
    char *line = NULL;
    size_t capacity = 0;
    while (getline(&line, &capacity, stdin) > 0) {
        char *rest = line;
        line[strcspn(line, "\n")] = '\0';
        for (field_count = 0; rest && field_count < FIELDS; field_count++)
            fields[field_count] = decode(strsep(&rest, "\t"));
        if (number(0) == 0)
            run_line();
        else
            run_on(&workers[number(0) % THREADS]);
    }
    for (struct worker *worker = workers; worker < workers + THREADS; worker++) {
        if (worker->running) {
            worker->running = false;
            sem_post(&worker->go);
            pthread_join(worker->thread, NULL);
        }
    }
    free(line);
    return 0;
}
