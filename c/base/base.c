#include "base/base.h"
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

bool nb_is_exiting;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static _Thread_local struct {
    unsigned depth;
    int cancel_state;
    int host_errno;
} held;

void nb_lock(void) {
    if (held.depth++ > 0)
        return;
    held.host_errno = errno;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &held.cancel_state);
    pthread_mutex_lock(&mutex);
}

void nb_unlock(void) {
    if (held.depth == 1) {
        pthread_mutex_unlock(&mutex);
        pthread_setcancelstate(held.cancel_state, NULL);
        errno = held.host_errno;
    }
    held.depth--;
}

/* A closed pipe or a full log file on stderr would otherwise kill the host with a signal. */
static void write_to_stderr(const char *line, size_t length) {
    sigset_t fatal;
    sigset_t before;
    sigemptyset(&fatal);
    sigaddset(&fatal, SIGPIPE);
    sigaddset(&fatal, SIGXFSZ);
    pthread_sigmask(SIG_BLOCK, &fatal, &before);
    if (write(STDERR_FILENO, line, length) < 0 && (errno == EPIPE || errno == EFBIG))
        sigtimedwait(&fatal, NULL, &(struct timespec){0});
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

void nb_warn(const char *format, ...) {
    int host_errno = errno;
    char line[768] = "nvtxbridge: ";
    size_t length = strlen(line);
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(line + length, sizeof line - length, format, arguments);
    va_end(arguments);
    for (; line[length]; length++)
        if ((unsigned char)line[length] < ' ')
            line[length] = '?';
    line[length++] = '\n';
    write_to_stderr(line, length);
    errno = host_errno;
}

const char *nb_getenv(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

const char *nb_keep(const char *text) {
    static struct kept {
        struct kept *older;
        char text[];
    } *newest;
    nb_lock();
    struct kept *found = newest;
    while (found && strcmp(found->text, text) != 0)
        found = found->older;
    struct kept *added = found ? NULL : malloc(sizeof *added + strlen(text) + 1);
    if (added) {
        memcpy(added->text, text, strlen(text) + 1);
        added->older = newest;
        found = newest = added;
    }
    nb_unlock();
    return found ? found->text : NULL;
}
