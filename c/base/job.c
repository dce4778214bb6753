/* Which parallel job this process belongs to, from what its launcher left in the environment. */
#include "base/text.h"
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static int32_t number_in(const char *variable, int32_t fallback) {
    const char *value = nb_getenv(variable);
    char *end = NULL;
    long number = value ? strtol(value, &end, 10) : -1;
    return number >= 0 && number <= INT32_MAX && !*end ? (int32_t)number : fallback;
}

static size_t read_process_file(long pid, const char *name, char *buffer, size_t size) {
    (void)snprintf(buffer, size, "/proc/%ld/%s", pid, name);
    int file = open(buffer, O_RDONLY | O_CLOEXEC);
    ssize_t got = file < 0 ? 0 : read(file, buffer, size - 1);
    size_t length = got > 0 ? (size_t)got : 0;
    if (file >= 0)
        close(file);
    buffer[length] = '\0';
    return length;
}

/* MPICH's and Intel's mpiexec export no job id, but every node's proxy is told the same control port. */
static void name_hydra_job(nb_builder *id) {
    static const char option[] = "--control-port";
    char buffer[1024];
    long pid = getppid();
    for (int generation = 0; generation < 8 && pid > 1; generation++) {
        size_t length = read_process_file(pid, "cmdline", buffer, sizeof buffer);
        const char *found = memmem(buffer, length, option, sizeof option);
        if (found) {
            nb_put(id, "hydra-");
            nb_put(id, found + sizeof option);
            return;
        }
        read_process_file(pid, "status", buffer, sizeof buffer);
        found = strstr(buffer, "\nPPid:");
        pid = found ? strtol(found + strlen("\nPPid:"), NULL, 10) : 0;
    }
}

static bool name_from(nb_builder *id, const char *prefix, const char *variable) {
    const char *value = nb_getenv(variable);
    if (value) {
        nb_put(id, prefix);
        nb_put(id, value);
    }
    return value != NULL;
}

static bool name_slurm_step(nb_builder *id) {
    return nb_getenv("SLURM_STEP_ID") && name_from(id, "slurm-", "SLURM_JOB_ID") &&
           name_from(id, ".", "SLURM_STEP_ID");
}

nvtxbridge_job nvtxbridge_current_job(void) {
    nvtxbridge_job job = {.rank = -1};
    nb_builder id = NB_BUILDER(job.id);
    if (nb_getenv("OMPI_COMM_WORLD_RANK")) {
        job.rank = number_in("OMPI_COMM_WORLD_RANK", -1);
        job.size = number_in("OMPI_COMM_WORLD_SIZE", 0);
        /* Open MPI 4's job number has 16 bits and comes round again; its transport key is random. */
        if (!name_from(&id, "ompi-", "OMPI_MCA_orte_precondition_transports"))
            name_from(&id, "ompi-", "PMIX_NAMESPACE");
    } else if (nb_getenv("PMI_RANK")) {
        job.rank = number_in("PMI_RANK", -1);
        job.size = number_in("PMI_SIZE", 0);
        name_hydra_job(&id);
        if (id.length == 0 && !name_slurm_step(&id))
            name_from(&id, "pmi-", "PMI_JOBID");
    } else {
        /* A batch script has a rank but no step, and a one-task step may be a shell that runs many programs.
         */
        int32_t tasks = number_in("SLURM_STEP_NUM_TASKS", number_in("SLURM_NTASKS", 0));
        if (tasks > 1 && !nb_getenv("SLURM_PTY_PORT") && name_slurm_step(&id)) {
            job.rank = number_in("SLURM_PROCID", -1);
            job.size = tasks;
        }
    }
    return job;
}
