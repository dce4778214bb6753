/* A report advises on GPU times only where there was a GPU. A loaded driver proves nothing, an open one does.
 */
#include "base/text.h"
#include "sinks/recording/file.h"
#include "sinks/recording/recording.h"
#include <dirent.h>
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

static bool is_gpu(int folder, const char *descriptor) {
    static const char *const devices[] = {"/dev/nvidia", "/dev/kfd", "/dev/dri/render", "/dev/dxg"};
    char target[32];
    ssize_t length = readlinkat(folder, descriptor, target, sizeof target);
    for (size_t i = 0; length > 0 && i < NB_COUNT(devices); i++)
        if (nb_starts((nb_text){target, (size_t)length}, devices[i]))
            return true;
    return false;
}

static bool is_inherited;

void nb_expect_no_gpu(void) {
    is_inherited = true;
}

/* Not readdir, which allocates: this also runs inside a signal handler's exit(). */
bool nb_has_gpu_open(void) {
    if (is_inherited)
        return false;
    int folder = open("/proc/self/fd", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0)
        return true;
    struct dirent64 buffer[4];
    bool found = false;
    for (long got = 0; !found && (got = syscall(SYS_getdents64, folder, buffer, sizeof buffer)) > 0;) {
        for (long at = 0; !found && at < got;) {
            const struct dirent64 *entry = (const struct dirent64 *)((const char *)buffer + at);
            found = is_gpu(folder, entry->d_name);
            at += entry->d_reclen;
        }
    }
    close(folder);
    return found;
}
