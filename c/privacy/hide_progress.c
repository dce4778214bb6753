/* Preloaded into nsys, which redraws its progress bars hundreds of times even in a log. It writes each
 * drawing in pieces: a carriage return, the bar up to "]", and a file's name. The program's own output passes
 * through another process. */
#include <dlfcn.h>
#include <errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static bool is_progress(const char *text, size_t length) {
    static _Thread_local enum { ELSEWHERE, IN_BAR, AT_NAME } state;
    if (length == 1 && *text == '\r' && !isatty(STDOUT_FILENO))
        state = IN_BAR;
    else if (memchr(text, '\n', length))
        state = ELSEWHERE;
    bool is_hidden = state != ELSEWHERE;
    if (state == AT_NAME)
        state = ELSEWHERE;
    else if (state == IN_BAR && length == 1 && *text == ']')
        state = AT_NAME;
    return is_hidden;
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
__attribute__((visibility("default"))) size_t fwrite(const void *data, size_t size, size_t count,
                                                     FILE *file) {
    static size_t (*next)(const void *, size_t, size_t, FILE *);
    if (!next)
        *(void **)&next = dlsym(RTLD_NEXT, "fwrite");
    if (file == stdout && strcmp(program_invocation_short_name, "nsys") == 0 &&
        is_progress(data, size * count))
        return count;
    return next(data, size, count, file);
}
