/* Regions inside kernels: what the files of this folder share. include/nvtxbridge/device.h is the other side.
 */
#ifndef NB_DEVICE_REGIONS_H
#define NB_DEVICE_REGIONS_H
#include "base/text.h"
#include "sinks/sink.h"
#define NVTXBRIDGE_DEVICE 1
#include <nvtxbridge/device.h>

enum { NB_DEVICE_TEXT_BYTES = 4096 };

/* A kernel's name, whatever its site. It is never freed, and changes only under the lock. */
typedef struct nb_kernel {
    const nb_name *name;
    _Atomic uint64_t ended;
    _Atomic uint64_t traced_launch; /* plus 1; 0 until it has one */
} nb_kernel;

/* Where a region is in the source, as the header spells it. */
typedef struct {
    uint64_t hash;
    nb_text text;
    nb_text function;
} nb_region_site;

/* regions.c, under the lock. A NULL kernel stands for work that no kernel's range was around. These give NULL
 * past the limit. */
nb_kernel *nb_kernel_of(const nb_name *name);
const nb_device_region *nb_device_region_of(const nb_kernel *kernel, const nb_device_region *parent,
                                            nb_region_site site, uint32_t every);
void nb_add_cycles(const nb_device_region *region, uint64_t count, uint64_t cycles);
/* Whether the kernel's present launch is the one for the trace. The first that asks becomes that. */
bool nb_traces_launch(nb_kernel *kernel);
void nb_trace_pass(const nb_device_pass *pass);
void nb_note_device_limit(int limit);
void nb_note_short_trace(void);
/* For a map's key. */
uint64_t nb_region_key(const nb_kernel *kernel, const nb_device_region *parent, uint64_t hash);

/* threads.c: regions that host threads run. `nb_flush_host_regions` is called under the lock. */
int nb_enter_host_region(unsigned long long hash, const char *text, const char *function);
void nb_leave_host_region(void);
void nb_flush_host_regions(void);
void nb_forget_host_regions(void);

/* gpu.c: regions that a GPU runs. None of these is called under the lock. */
void nb_add_gpu_module(nvtxbridge_device_locator locate);
void nb_remove_gpu_module(nvtxbridge_device_locator locate);
/* Counts what is new under `kernel`. `framework` is that of the kernel which begins or ends. */
void nb_read_gpu_regions(nb_kernel *kernel, uint16_t framework);
void nb_read_gpu_regions_at_exit(void);
void nb_forget_gpu_modules(void);

/* kernels.c. The kernel that a thread without one of its own works for, unless several run at once. */
NB_EXTERN _Atomic(nb_kernel *) nb_sole_kernel;
bool nb_others_run_kernels(void);

#endif
