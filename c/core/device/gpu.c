/* The modules that have device regions for a GPU, and when it is safe to read them. */
#include "core/device/driver.h"
#include "core/device/kernels.h"
#include "core/device/table.h"
#include "core/notes.h"
#include "core/state.h"
#include "sinks/sinks.h"
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

/* The header registers a module with `locate`, for any context. Each table that this gives is a further
 * entry, with an `origin`. A connector registers a table at once.
 *
 * Entries are added and removed under the loader's lock, which `locate` may need. So this list has no lock of
 * its own, and nothing in it is freed. */
typedef struct module {
    nvtxbridge_device_locator locate;
    const char *library;
    const struct module *origin;
    uintptr_t address;
    uint64_t context;
    uint16_t framework;
    atomic_bool is_removed;
    struct module *older;
} module;

/* With relocatable device code, several modules have the same table. */
typedef struct reading {
    const module *first_module;
    uint64_t round;
    nb_gpu_table *table;
    struct reading *older;
} reading;

typedef void (*wait_function)(uint16_t framework);

static _Atomic(module *) newest_module;
static atomic_uint compiled_modules;
static _Atomic wait_function waits[NB_FRAMEWORKS];
static pthread_mutex_t readings_lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static reading *newest_reading;

static bool is_loaded(const module *entry) {
    return !entry->is_removed && !(entry->origin && entry->origin->is_removed);
}

static void add(const module *wanted) {
    module *added = malloc(sizeof *added);
    if (!added)
        return;
    memcpy(added, wanted, sizeof *added);
    compiled_modules += added->locate != NULL;
    added->older = newest_module;
    while (!atomic_compare_exchange_weak(&newest_module, &added->older, added))
        ;
}

static void remove_all(nvtxbridge_device_locator locate, uint16_t framework) {
    for (module *each = newest_module; each; each = each->older)
        if (each->locate == locate && each->framework == framework && !each->origin &&
            !atomic_exchange(&each->is_removed, true))
            compiled_modules -= locate != NULL;
}

void nb_add_gpu_module(nvtxbridge_device_locator locate) {
    Dl_info place = {0};
    dladdr(*(void **)&locate, &place);
    add(&(module){.locate = locate, .library = place.dli_fname ? strdup(place.dli_fname) : NULL});
}

void nb_remove_gpu_module(nvtxbridge_device_locator locate) {
    remove_all(locate, 0);
}

static bool is_located(const module *origin, uint64_t context) {
    for (const module *each = newest_module; each != origin; each = each->older)
        if (each->origin == origin && each->context == context)
            return true;
    return false;
}

static void locate_tables(uint64_t context) {
    for (const module *each = newest_module; each; each = each->older) {
        if (!each->locate || each->is_removed || is_located(each, context))
            continue;
        /* The handle keeps the library's code in place during the call. The program itself gives none. */
        void *handle = each->library ? dlopen(each->library, RTLD_LAZY | RTLD_NOLOAD) : NULL;
        if (!each->is_removed)
            add(&(module){.origin = each, .address = (uintptr_t)each->locate(), .context = context});
        if (handle)
            dlclose(handle);
        else
            (void)dlerror();
    }
}

static reading *reading_of(const module *owner) {
    for (reading **link = &newest_reading; *link;) {
        reading *known = *link;
        if (!is_loaded(known->first_module)) {
            *link = known->older;
            nb_free_gpu_table(known->table);
            free(known);
        } else if (known->first_module->address == owner->address &&
                   known->first_module->context == owner->context) {
            return known;
        } else {
            link = &known->older;
        }
    }
    reading *added = malloc(sizeof *added);
    nb_gpu_table *table = added ? nb_new_gpu_table() : NULL;
    if (!table) {
        free(added);
        return NULL;
    }
    *added = (reading){owner, 0, table, newest_reading};
    return newest_reading = added;
}

static void read_modules(nb_kernel *kernel) {
    static uint64_t round;
    uint64_t context = nb_context_id();
    locate_tables(context);
    pthread_mutex_lock(&readings_lock);
    if (kernel && nb_others_run_kernels()) {
        nb_remark("several threads ran kernels on a GPU at once. Their device regions are shown under the "
                  "function that holds them, and not under the kernel's name.");
        kernel = NULL;
    }
    bool is_whole = nb_open_own_stream();
    round++;
    for (const module *each = is_whole ? newest_module : NULL; each; each = each->older) {
        if (each->locate || each->context != context || !is_loaded(each))
            continue;
        reading *known = each->address ? reading_of(each) : NULL;
        is_whole &=
            known && (known->round == round || nb_read_gpu_table(known->table, each->address, kernel));
        if (known)
            known->round = round;
    }
    nb_close_own_stream();
    pthread_mutex_unlock(&readings_lock);
    if (!is_whole)
        nb_remark("some device regions could not be read from the GPU, as after a kernel has failed.");
}

static void note_waiting(void) {
    nb_lock();
    nb_sinks_note_waiting();
    nb_remark(
        "to read device regions, the bridge waited for each kernel. Host times include that. It does "
        "not wait for a graph, or for a non-blocking stream of C++ code, so their regions may count for "
        "another kernel.");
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
            if (compiled_modules)
                nb_wait_for_blocking_streams();
            note_waiting();
            read_modules(kernel);
        }
        nb_restore_capture_mode(mode);
    }
    errno = error;
}

static void read_the_rest(void) {
    int mode = nb_relax_capture_mode();
    if (!nb_wait_briefly())
        nb_remark("kernels were still running at exit, so their device regions are not whole.");
    read_modules(NULL);
    nb_restore_capture_mode(mode);
}

void nb_read_gpu_regions_at_exit(void) {
    if (!compiled_modules || !nb_find_driver())
        return;
    nvtxbridge_start();
    int contexts = NB_PEEK(nb_bridge.listening) ? nb_in_each_context(read_the_rest) : -1;
    if (contexts == 0)
        nb_remark(
            "CUDA had no context left at exit, as after cudaDeviceReset(). So device regions outside any "
            "kernel's range are missing.");
    else if (contexts > 0 && !nb_has_read_gpu_regions)
        nb_remark(
            "the GPU had counted no device region. Either none ran, or cudaDeviceReset() has erased them.");
}

/* CUDA does not work in a forked child. */
void nb_forget_gpu_modules(void) {
    readings_lock = (pthread_mutex_t)PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
    newest_module = NULL;
    newest_reading = NULL;
    compiled_modules = 0;
    for (size_t i = 0; i < NB_COUNT(waits); i++)
        waits[i] = (wait_function)0;
}

void nvtxbridge_add_device_table(uintptr_t address, uint16_t framework, void (*wait)(uint16_t framework)) {
    uint64_t context = nb_find_driver() ? nb_context_id() : 0;
    if (context) {
        add(&(module){.address = address, .context = context, .framework = framework});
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
