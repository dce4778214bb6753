// Preloaded into nsys, this makes an agent lose the connection from its `nsys profile`. Each loss uses up one
// file named fault.* in the working folder. The connection is lost at once, or when the file $LOSE_AFTER
// appears.
#include <errno.h>
#include <glob.h>
#include <poll.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

static bool is_faulty;
static int connection;

__attribute__((constructor)) static void take_fault(int count, char **arguments) {
    glob_t faults;
    if (count > 1 && strcmp(arguments[1], "--start-agent") == 0 && glob("fault.*", 0, NULL, &faults) == 0)
        is_faulty = unlink(faults.gl_pathv[0]) == 0;
}

static void *lose_after(void *file) {
    while (access(file, F_OK) != 0)
        usleep(1000);
    shutdown(connection, SHUT_RDWR);
    return NULL;
}

int accept(int listener, struct sockaddr *address, socklen_t *length) {
    int accepted = (int)syscall(SYS_accept4, listener, address, length, 0);
    if (accepted < 0 || !is_faulty)
        return accepted;
    is_faulty = false;
    connection = accepted;
    pthread_t thread;
    if (getenv("LOSE_AFTER") && pthread_create(&thread, NULL, lose_after, getenv("LOSE_AFTER")) == 0)
        return accepted;
    poll(&(struct pollfd){accepted, POLLIN, 0}, 1, -1); // with data unread, closing resets the connection
    close(accepted);
    errno = EAGAIN;
    return -1;
}
