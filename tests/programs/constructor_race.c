/* Two threads start the bridge at once, one of them from a library's constructor and so under the loader's
 * lock. Built as the program, as that library (-DPLUGIN), and as an NVTX tool that loads a library as it
 * starts (-DTOOL).
 *
 *     constructor_race BRIDGE PLUGIN [in-tool]
 */
#include <dlfcn.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdint.h>
#include <stdlib.h>
#include <unistd.h>

void start_and_mark(const char *name);
void let_plugin_load(void);
extern sem_t is_in_constructor;

#if defined(PLUGIN)
__attribute__((constructor)) static void start(void) {
    sem_post(&is_in_constructor);
    usleep(300000); /* until the other thread waits for the loader */
    start_and_mark("plugin");
}
#elif defined(TOOL)
int InitializeInjectionNvtx2(void *table) {
    let_plugin_load();
    int (*next)(void *) = dlsym(dlopen(getenv("NEXT_TOOL"), RTLD_NOW), "InitializeInjectionNvtx2");
    return next(table);
}
#else
sem_t is_in_constructor;
static sem_t may_load;
static void (*init)(int, uint64_t, uint32_t, void *), (*push)(const char *), (*pop)(void);
static pthread_t thread;

void start_and_mark(const char *name) {
    init(0, 20211015, 0, NULL);
    push(name);
    pop();
}

void let_plugin_load(void) {
    sem_post(&may_load);
    sem_wait(&is_in_constructor);
}

static void *load(void *plugin) {
    sem_wait(&may_load);
    return dlopen(plugin, RTLD_NOW);
}

int main(int count, char **words) {
    void *bridge = dlopen(words[1], RTLD_NOW);
    init = dlsym(bridge, "kokkosp_init_library");
    push = dlsym(bridge, "kokkosp_push_profile_region");
    pop = dlsym(bridge, "kokkosp_pop_profile_region");
    sem_init(&may_load, 0, 0);
    sem_init(&is_in_constructor, 0, 0);
    pthread_create(&thread, NULL, load, words[2]);
    if (count == 3)
        let_plugin_load();
    start_and_mark("main");
    void *plugin = NULL;
    pthread_join(thread, &plugin);
    return !plugin;
}
#endif
