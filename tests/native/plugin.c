/* Two libraries with the same code at the same addresses, from different lines. */
#include "hosts/kokkos/abi.h"

#define LAUNCH(tool, id) ((tool)->begin_parallel_for("plugin", 0, id), (tool)->end_parallel_for(*(id)))

void run_plugin(const kokkos_tool *tool) {
    uint64_t id = 0;
#if VERSION == 1
    LAUNCH(tool, &id); /* site: version 1 */
#else
    LAUNCH(tool, &id); /* site: version 2 */
#endif
}
