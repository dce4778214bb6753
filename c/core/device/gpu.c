/* The modules that have device regions for a GPU, and when it is safe to read them. */
#include "core/device/driver.h"
#include "core/device/kernels.h"
#include "core/device/table.h"
#include "core/notes.h"
#include "core/state.h"
#include "sinks/sinks.h"
#include <errno.h>
#include <pthread.h>
#include <stdlib.h>

/* Either the header has registered it, for any context, or a connector has, for one. */
typedef struct module {
    nvtxbridge_device_locator locate;
    uintptr_t address;
    uint64_t context;
    uint16_t framework;
    struct module *older;
} module;

/* With relocatable device code, several modules have the same table. */
typedef struct reading {
    const module *first_module;
    uintptr_t address;
    uint64_t context;
    uint64_t round;
    nb_gpu_table *table;
    struct reading *older;
} reading;

static pthread_mutex_t modules_lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static module *newest_module;
static reading *newest_reading;
static atomic_uint compiled_modules;
typedef void (*wait_function)(uint16_t framework);
static _Atomic wait_function waits[NB_FRAMEWORKS];

static void add(module wanted) {
    module *added = malloc(sizeof *added);
    if (!added)
        return;
    pthread_mutex_lock(&modules_lock);
    *added = wanted;
    added->older = newest_module;
    newest_module = added;
    compiled_modules += wanted.locate != NULL;
    pthread_mutex_unlock(&modules_lock);
}

static void drop_readings(const module *removed) {
    for (reading **link = &newest_reading; *link;) {
        reading *found = *link;
        if (found->first_module == removed) {
            *link = found->older;
            nb_free_gpu_table(found->table);
            free(found);
        } else {
            link = &found->older;
        }
    }
}

static void remove_all(nvtxbridge_device_locator locate, uint16_t framework) {
    pthread_mutex_lock(&modules_lock);
    for (module **link = &newest_module; *link;) {
        module *found = *link;
        if (found->locate == locate && found->framework == framework) {
            *link = found->older;
            compiled_modules -= locate != NULL;
            drop_readings(found);
            free(found);
        } else {
            link = &found->older;
        }
    }
    pthread_mutex_unlock(&modules_lock);
}

void nb_add_gpu_module(nvtxbridge_device_locator locate) {
    add((module){.locate = locate});
}

void nb_remove_gpu_module(nvtxbridge_device_locator locate) {
    remove_all(locate, 0);
}

static reading *reading_of(const module *owner, uintptr_t address, uint64_t context) {
    for (reading *known = newest_reading; known; known = known->older)
        if (known->address == address && known->context == context)
            return known;
    reading *added = malloc(sizeof *added);
    nb_gpu_table *table = added ? nb_new_gpu_table() : NULL;
    if (!table) {
        free(added);
        return NULL;
    }
    *added = (reading){owner, address, context, 0, table, newest_reading};
    return newest_reading = added;
}

static void read_modules(nb_kernel *kernel) {
    static uint64_t round;
    uint64_t context = nb_context_id();
    pthread_mutex_lock(&modules_lock);
    round++;
    for (const module *each = newest_module; context && each; each = each->older) {
        if (!each->locate && each->context != context)
            continue;
        uintptr_t address = each->locate ? (uintptr_t)each->locate() : each->address;
        reading *known = address ? reading_of(each, address, context) : NULL;
        if (!known || (known->round != round && !nb_read_gpu_table(known->table, address, kernel)))
            nb_remark("some device regions could not be read from the GPU, as after a kernel has failed.");
        else
            known->round = round;
    }
    pthread_mutex_unlock(&modules_lock);
}

static void note_waiting(void) {
    nb_lock();
    nb_sinks_note_waiting();
    nb_remark(
        "to read device regions, the bridge waited for each kernel and made small copies from the GPU. "
        "Host times include that. It does not wait for a graph, or for a non-blocking stream of C++ code, "
        "so their regions may count for another kernel.");
    nb_unlock();
}

void nb_read_gpu_regions(nb_kernel *kernel, uint16_t framework) {
    wait_function wait = waits[framework];
    int error = errno;
    if ((wait || compiled_modules) && nb_find_driver() && nb_context_id()) {
        int mode = nb_relax_capture_mode();
        if (!nb_would_end_capture()) {
            if (wait) /* before the lock, since it may take Python's */
                wait(framework);
            note_waiting();
            read_modules(kernel);
        }
        nb_restore_capture_mode(mode);
    }
    errno = error;
}

static void read_the_rest(void) {
    int mode = nb_relax_capture_mode();
    read_modules(NULL);
    nb_restore_capture_mode(mode);
}

void nb_read_gpu_regions_at_exit(void) {
    if (!compiled_modules || !nb_find_driver())
        return;
    nvtxbridge_start();
    if (NB_PEEK(nb_bridge.listening) && nb_in_each_context(read_the_rest) == 0)
        nb_remark(
            "CUDA had no context left at exit, as after cudaDeviceReset(). So device regions outside any "
            "kernel's range are missing.");
}

/* CUDA does not work in a forked child. */
void nb_forget_gpu_modules(void) {
    modules_lock = (pthread_mutex_t)PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
    newest_module = NULL;
    newest_reading = NULL;
    compiled_modules = 0;
    for (size_t i = 0; i < NB_COUNT(waits); i++)
        waits[i] = (wait_function)0;
}

void nvtxbridge_add_device_table(uintptr_t address, uint16_t framework, void (*wait)(uint16_t framework)) {
    uint64_t context = nb_find_driver() ? nb_context_id() : 0;
    if (context) {
        add((module){.address = address, .context = context, .framework = framework});
        waits[framework] = wait;
        nb_has_device_regions = true;
    }
}

void nvtxbridge_remove_device_tables(uint16_t framework) {
    if (waits[framework] && NB_PEEK(nb_bridge.listening))
        nb_read_gpu_regions(NULL, framework);
    waits[framework] = (wait_function)0;
    remove_all(NULL, framework);
}
