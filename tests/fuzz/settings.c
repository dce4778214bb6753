/* The input is tool arguments, separated by spaces. */
#include "hosts/kokkos/abi.h"
#include <stdlib.h>
#include <string.h>

/* libc takes exponential time over stacked repetitions and anchors, which is its own affair. */
static bool would_stall_libc(const uint8_t *data, size_t size) {
    size_t weight = 0;
    for (size_t i = 0; i < size; i++)
        weight += data[i] == '{' ? 5 : data[i] && strchr("*+?^$\\", data[i]);
    return weight > 9;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (would_stall_libc(data, size))
        return -1;
    char *text = strndup((const char *)data, size);
    const nvtxbridge_setting *setting = NULL;
    for (size_t i = 0; (setting = nvtxbridge_setting_at(i)); i++)
        nvtxbridge_check_setting(setting->name, text);

    char *arguments[16];
    int count = 0;
    for (char *rest = text; rest && count < 16;)
        arguments[count++] = strsep(&rest, " ");
    kokkosp_parse_args(count, arguments);
    nvtxbridge_configure("output", NULL); /* before any range could create the folder */
    nvtxbridge_configure("capture", "keeps the bridge listening");
    uint64_t id = 0;
    kokkosp_begin_parallel_for("solver::Stencil<double, 3>/TagForce aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa", 0,
                               &id);
    kokkosp_end_parallel_for(id);
    free(text);
    return 0;
}
