/* The line whose launches `nvtxbridge ncu --kernel FILE:LINE` profiles. The launcher sets two variables:
 * NVTXBRIDGE_FOCUS is FILE:LINE, and NVTXBRIDGE_FOCUS_OFFSETS lists a C++ line's return addresses. */
#ifndef NB_FOCUS_H
#define NB_FOCUS_H
#include "base/base.h"
#include <stdlib.h>
#include <string.h>

static inline const char *nb_focus(void) {
    return nb_getenv("NVTXBRIDGE_FOCUS");
}

/* FILE may be any end of the path. */
static inline bool nb_is_focused_line(const char *file, uint32_t line) {
    const char *focus = nb_focus();
    const char *colon = focus ? strrchr(focus, ':') : NULL;
    if (!colon || strtoul(colon + 1, NULL, 10) != line || (size_t)(colon - focus) > strlen(file))
        return false;
    const char *end = file + strlen(file) - (colon - focus);
    return (end == file || end[-1] == '/') && strncmp(end, focus, (size_t)(colon - focus)) == 0;
}

static inline bool nb_is_focused_offset(uintptr_t offset) {
    for (const char *at = nb_getenv("NVTXBRIDGE_FOCUS_OFFSETS"); at; at = strchr(at, ',')) {
        at += *at == ',';
        if (strtoull(at, NULL, 16) == offset)
            return true;
    }
    return false;
}

#endif
