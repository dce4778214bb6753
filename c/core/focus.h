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

/* Whether any of a site's frames is that line. FILE may be any end of the path. */
static inline bool nb_has_focused_line(const char *site) {
    const char *focus = nb_focus();
    const char *colon = focus ? strrchr(focus, ':') : NULL;
    if (!colon)
        return false;
    size_t length = (size_t)(colon - focus);
    unsigned long line = strtoul(colon + 1, NULL, 10);
    for (const char *at = site; (at = strpbrk(at, "/\x1f")); at++)
        if (strncmp(at + 1, focus, length) == 0 && at[1 + length] == '\x1f' &&
            strtoul(at + 2 + length, NULL, 10) == line)
            return true;
    return false;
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
