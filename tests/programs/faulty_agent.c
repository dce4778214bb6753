// Preloaded into nsys, this makes an agent lose the connection from its `nsys profile`. Each loss uses up one
// file named fault.* in the working folder. $LOSE_AT says when the connection is lost:
//
//     accept                    at once
//     Configure, Launch, Start  when nsys makes that request
//     exec                      when the launcher's helper has been started, but has yet to run the program
//     crash                     when nsys asks for the launch, and the agent dies too
//     program                   when the program has made the file `runs`
#define _GNU_SOURCE
#include <errno.h>
#include <glob.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

static bool is_faulty;
static int connection = -1;
static char *awaited; // by its whole path, since the agent leaves the working folder

static bool is_at(const char *moment) {
    const char *chosen = getenv("LOSE_AT");
    return chosen && strcmp(chosen, moment) == 0;
}

static bool exists(const char *file) {
    return access(file, F_OK) == 0;
}

__attribute__((constructor)) static void take_fault(int count, char **arguments) {
    glob_t faults;
    if (count > 1 && strcmp(arguments[1], "--start-agent") == 0 && glob("fault.*", 0, NULL, &faults) == 0)
        is_faulty = unlink(faults.gl_pathv[0]) == 0;
    if (is_faulty && is_at("exec")) {
        unlink("held");
        fclose(fopen("hold", "w"));
    }
    if (is_faulty && (is_at("exec") || is_at("program")))
        asprintf(&awaited, "%s/%s", getcwd(NULL, 0), is_at("exec") ? "held" : "runs");
    // The helper outlasts nsys's SIGTERM, and goes on just when the launcher has taken the ticket.
    if (count > 2 && strcmp(arguments[1], "--ticket") == 0 && exists("hold")) {
        signal(SIGTERM, SIG_IGN);
        rename("hold", "held");
        while (exists(arguments[2]))
            usleep(1000);
    }
}

static void *lose_after(void *file) {
    while (!exists(file))
        usleep(1000);
    shutdown(connection, SHUT_RDWR);
    return NULL;
}

int accept(int listener, struct sockaddr *address, socklen_t *length) {
    int accepted = (int)syscall(SYS_accept4, listener, address, length, 0);
    if (accepted < 0 || !is_faulty || connection >= 0)
        return accepted;
    connection = accepted;
    pthread_t thread;
    if (awaited)
        pthread_create(&thread, NULL, lose_after, awaited);
    if (!is_at("accept"))
        return accepted;
    poll(&(struct pollfd){accepted, POLLIN, 0}, 1, -1); // with data unread, closing resets the connection
    close(accepted);
    is_faulty = false;
    errno = EAGAIN;
    return -1;
}

ssize_t recv(int from, void *data, size_t size, int flags) {
    ssize_t got = syscall(SYS_recvfrom, from, data, size, flags, NULL, NULL);
    if (!is_faulty || from != connection || got <= 0)
        return got;
    for (const char **request = (const char *[]){"Configure", "Launch", "Start", NULL}; *request; request++)
        if (is_at(*request) && memmem(data, (size_t)got, *request, strlen(*request)))
            shutdown(connection, SHUT_RDWR);
    if (is_at("crash") && memmem(data, (size_t)got, "Launch", strlen("Launch")))
        _exit(1);
    return got;
}

// The agent starts the program with this signal. Without it, the test does not depend on who is faster.
int kill(pid_t pid, int number) {
    return is_faulty && is_at("Start") && number == SIGUSR1 ? 0 : (int)syscall(SYS_kill, pid, number);
}
