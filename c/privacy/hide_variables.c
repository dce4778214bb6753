/* Keeps the environment out of nsys's report, which stores that of nsys and of the first process that it
 * starts.
 *
 *     hide-variables --hide LIBRARY NAME,NAME nsys ... hide-variables [--ticket FILE] [--restore] PROGRAM ...
 *
 * --hide starts nsys with only the named variables, and with LIBRARY preloaded. The others wait in a file in
 * memory, from which --restore gives them to the program. Both replace themselves with their command.
 *
 * With --ticket, the program runs only if this process is the one that removes FILE. The launcher removes it
 * before it starts nsys again; see nsight/agent.py. */
#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define PLACE "NVTXBRIDGE_HIDDEN_VARIABLES" /* base/job.c knows it too */
#define MARK "NVTXBRIDGE_TICKET"            /* nsight/agent.py sets it */

enum { CANNOT_RUN = 126, FIRST_DESCRIPTOR = 64 };

/* Out of the way of the numbers that shell scripts use, and open across exec. */
static int moved_up(int descriptor) {
    int moved = fcntl(descriptor, F_DUPFD, FIRST_DESCRIPTOR);
    if (moved < 0)
        return descriptor;
    close(descriptor);
    return moved;
}

static bool is_listed(const char *variable, const char *names) {
    size_t length = strcspn(variable, "=");
    char *rest = strdupa(names);
    for (const char *name = strsep(&rest, ","); name; name = strsep(&rest, ","))
        if (strlen(name) == length && strncmp(name, variable, length) == 0)
            return true;
    return false;
}

static bool hide(const char *library_path, const char *names) {
    int library = open(library_path, O_RDONLY);
    int file = library < 0 ? -1 : memfd_create("nvtxbridge", 0);
    struct stat status;
    if (file < 0 || fstat(file, &status) != 0)
        return false;
    library = moved_up(library);
    file = moved_up(file);
    char **kept = environ;
    for (char **variable = environ; *variable; variable++)
        if (is_listed(*variable, names))
            *kept++ = *variable;
        else if (dprintf(file, "%s%c", *variable, '\0') < 0)
            return false;
    *kept = NULL;

    /* By its descriptor, since LD_PRELOAD cannot hold a path with a space. */
    const char *others = getenv("LD_PRELOAD");
    char *preload, *place;
    return asprintf(&preload, "LD_PRELOAD=/proc/self/fd/%d%s%s", library, others ? ":" : "",
                    others ? others : "") > 0 &&
           asprintf(&place, PLACE "=%d:%d:%lu", library, file, (unsigned long)status.st_ino) > 0 &&
           putenv(preload) == 0 && putenv(place) == 0;
}

static void unload(int library) {
    char entry[32];
    (void)snprintf(entry, sizeof entry, "/proc/self/fd/%d", library);
    char *preload = getenv("LD_PRELOAD");
    char *found = preload ? strstr(preload, entry) : NULL;
    if (found) {
        const char *rest = found + strcspn(found, ":");
        rest += strspn(rest, ":");
        memmove(found, rest, strlen(rest) + 1);
        if (!*preload)
            unsetenv("LD_PRELOAD");
    }
    close(library);
}

/* What nsys has set stays, as it would have replaced the user's value anyway. */
static bool restore(void) {
    char *place = getenv(PLACE);
    if (!place)
        return false;
    int library = (int)strtol(place, &place, 10);
    int file = (int)strtol(place + (*place == ':'), &place, 10);
    struct stat status;
    if (fstat(file, &status) != 0 || status.st_ino != strtoul(place + (*place == ':'), NULL, 10))
        return false;
    unsetenv(PLACE);
    unload(library);
    size_t size = (size_t)status.st_size;
    char *all = size ? mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE, file, 0) : NULL;
    if (all == MAP_FAILED)
        return false;
    for (size_t at = 0, length; at < size; at += length + 1) {
        length = strlen(all + at);
        char *value = all + at;
        const char *name = strsep(&value, "=");
        if (value)
            setenv(name, value, false);
    }
    close(file);
    return true;
}

static int fail(const char *program, const char *reason) {
    (void)fprintf(stderr, "nvtxbridge: cannot run %s: %s\n", program, reason);
    return CANNOT_RUN;
}

int main(int count, char **words) {
    char **command = words + 1;
    if (count > 3 && strcmp(*command, "--ticket") == 0) {
        if (unlink(command[1]) != 0) /* if the launcher was faster, it says what happened */
            return errno == ENOENT ? CANNOT_RUN : fail(words[0], strerror(errno));
        unsetenv(MARK);
        command += 2;
    }
    if (count > 4 && strcmp(words[1], "--hide") == 0) {
        command = words + 4;
        if (!hide(words[2], words[3]))
            return fail(*command, strerror(errno));
    } else if (count > 2 && strcmp(*command, "--restore") == 0 && command[1]) {
        command++;
        if (!restore())
            return fail(*command,
                        "its variables did not get through nsys. If that is a wrapper, set NVTXBRIDGE_NSYS "
                        "to nsys itself");
    } else if (command == words + 1) {
        return fail(words[0], "it is a part of `nvtxbridge nsys`");
    }
    execvp(*command, command);
    return fail(*command, strerror(errno));
}
