/* Which parallel job this process belongs to, from what its launcher left in the environment. */
#include "base/text.h"
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { GENERATIONS = 16 };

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

typedef struct {
    char name[16];
    long parent; /* 0 if the process cannot be seen */
    bool has_terminal;
} process;

/* The file reads "pid (name) state parent group session terminal ...". */
static process describe_process(long pid) {
    process found = {0};
    char status[128];
    read_process_file(pid, "stat", status, sizeof status);
    char *name = strchr(status, '(');
    char *field = strrchr(status, ')');
    if (!name || !field || strlen(field) < strlen(") S "))
        return found;
    (void)snprintf(found.name, sizeof found.name, "%.*s", (int)(field - name - 1), name + 1);
    found.parent = strtol(field + strlen(") S "), &field, 10);
    for (int later = 0; later < 3; later++)
        found.has_terminal = strtol(field, &field, 10) != 0;
    return found;
}

static bool started_with(long pid, const char *variable) {
    char path[40];
    (void)snprintf(path, sizeof path, "/proc/%ld/environ", pid);
    FILE *file = fopen(path, "re");
    if (!file)
        return false;
    char *entry = NULL;
    size_t capacity = 0;
    bool found = false;
    while (!found && getdelim(&entry, &capacity, '\0', file) > 0)
        found = nb_starts(nb_text_of(entry), variable) && entry[strlen(variable)] == '=';
    free(entry);
    (void)fclose(file);
    return found;
}

static bool name_from(nb_builder *id, const char *prefix, const char *variable) {
    const char *value = nb_getenv(variable);
    if (value) {
        nb_put(id, prefix);
        nb_put(id, value);
    }
    return value != NULL;
}

/* Open MPI 4's job number has 16 bits and comes round again; its transport key is random. */
static bool name_open_mpi(nb_builder *id) {
    return name_from(id, "ompi-", "OMPI_MCA_orte_precondition_transports") ||
           name_from(id, "ompi-", "PMIX_NAMESPACE");
}

/* MPICH's mpiexec exports no job id, but every node's proxy is told the same control port. */
static bool name_hydra(nb_builder *id) {
    static const char option[] = "--control-port";
    if (name_from(id, "impi-", "I_MPI_HYDRA_UUID"))
        return true;
    char buffer[1024];
    long pid = getppid();
    for (int generation = 0; generation < GENERATIONS && pid > 1; generation++) {
        size_t length = read_process_file(pid, "cmdline", buffer, sizeof buffer);
        const char *found = memmem(buffer, length, option, sizeof option);
        if (found) {
            nb_put(id, "hydra-");
            nb_put(id, found + sizeof option);
            return true;
        }
        pid = describe_process(pid).parent;
    }
    return false;
}

static bool name_pals(nb_builder *id) {
    return name_from(id, "pals-", "PALS_APID");
}

static bool name_flux(nb_builder *id) {
    return name_from(id, "flux-", "FLUX_JOB_ID");
}

static bool name_slurm(nb_builder *id) {
    if (!name_from(id, "slurm-", "SLURM_JOB_ID"))
        return false;
    name_from(id, ".", "SLURM_STEP_ID");
    name_from(id, ".restart", "SLURM_RESTART_COUNT"); /* a requeued job keeps its number */
    return true;
}

/* TORCHELASTIC_RUN_ID is often "none", or the same for every job. On one node, the random end of the name of
 * torchrun's log folder tells jobs apart. */
static bool name_torchrun(nb_builder *id) {
    enum { RANDOM_BYTES = 8 };
    const char *log = nb_getenv("TORCHELASTIC_ERROR_FILE");
    const char *end = log ? strstr(log, "/attempt_") : NULL;
    if (number_in("GROUP_WORLD_SIZE", 0) != 1 || !end || end - log < RANDOM_BYTES)
        return false;
    nb_put(id, "torchrun-");
    nb_append(id, (nb_text){end - RANDOM_BYTES, RANDOM_BYTES});
    return true;
}

static bool name_rendezvous(nb_builder *id) {
    name_from(id, "torchrun-", "TORCHELASTIC_RUN_ID");
    name_from(id, "-", "MASTER_PORT");
    name_from(id, "-", "MASTER_ADDR");
    return true;
}

static bool name_process_group(nb_builder *id) {
    if (!name_from(id, "torch-", "MASTER_PORT"))
        return false;
    name_from(id, "-", "MASTER_ADDR");
    return true;
}

static bool name_mvapich(nb_builder *id) {
    return name_from(id, "mvapich-", "MPIRUN_ID");
}

static bool name_pmix(nb_builder *id) {
    return name_from(id, "pmix-", "PMIX_NAMESPACE");
}

/* Slurm's own variables say more. And MPI_Init sets PMIx's in a program that no launcher has started. */
static bool is_no_pmix_job(void) {
    const char *job = nb_getenv("PMIX_NAMESPACE");
    const char *start = nb_getenv("OMPI_MCA_ess");
    if (start && strcmp(start, "singleton") == 0)
        return true;
    return job && (nb_starts(nb_text_of(job), "slurm.pmix.") || nb_starts(nb_text_of(job), "singleton."));
}

static bool name_pmi(nb_builder *id) {
    return name_from(id, "pmi-", "PMI_JOBID");
}

/* A step of one task, or the task on the terminal of `srun --pty`, may be a shell that runs many programs.
 * SLURM_PTY_PORT alone does not tell, since every step that is started from that shell inherits it. */
static bool is_slurm_shell(int32_t size) {
    long task = number_in("SLURM_TASK_PID", 0);
    return size <= 1 || (nb_getenv("SLURM_PTY_PORT") && task != getpid() &&
                         (describe_process(task).has_terminal || describe_process(getpid()).has_terminal));
}

typedef struct {
    const char *sign; /* a variable that only this launcher's tasks have */
    const char *rank;
    const char *sizes[2];
    const char *nodes;                 /* how many tasks of an outer launcher it takes to start it */
    const char *parents[5];            /* the names of the process that starts its tasks */
    bool (*name)(nb_builder *id);      /* NULL or false if it has no id for this job alone */
    bool (*last_resort)(nb_builder *); /* an id that another job may share */
    bool (*is_shell)(int32_t size);
    bool (*is_ignored)(void);
    int32_t least_size; /* with fewer ranks, its variables are taken for someone's defaults */
} launcher;

/* Each usually runs inside those below it. */
static const launcher launchers[] = {
    {.sign = "TORCHELASTIC_RUN_ID",
     .rank = "RANK",
     .sizes = {"WORLD_SIZE"},
     .nodes = "GROUP_WORLD_SIZE",
     .parents = {"pt_elastic", "torchrun"},
     .name = name_torchrun,
     .last_resort = name_rendezvous},
    {.sign = "LOCAL_RANK", /* DeepSpeed, and others that set torch.distributed's variables */
     .rank = "RANK",
     .sizes = {"WORLD_SIZE"},
     .nodes = "CROSS_SIZE",
     .last_resort = name_process_group,
     .least_size = 2},
    {.sign = "OMPI_COMM_WORLD_RANK",
     .rank = "OMPI_COMM_WORLD_RANK",
     .sizes = {"OMPI_COMM_WORLD_SIZE"},
     .parents = {"orted", "prted", "prterun", "mpirun", "mpiexec"},
     .name = name_open_mpi},
    {.sign = "PMI_RANK", /* MPICH and Intel MPI; those below may set it too */
     .rank = "PMI_RANK",
     .sizes = {"PMI_SIZE"},
     .parents = {"hydra_pmi_proxy"},
     .name = name_hydra,
     .last_resort = name_pmi},
    {.sign = "MV2_COMM_WORLD_RANK",
     .rank = "MV2_COMM_WORLD_RANK",
     .sizes = {"MV2_COMM_WORLD_SIZE"},
     .parents = {"mpispawn"},
     .name = name_mvapich},
    {.sign = "MVP_COMM_WORLD_RANK", /* MVAPICH 3 */
     .rank = "MVP_COMM_WORLD_RANK",
     .sizes = {"MVP_COMM_WORLD_SIZE"},
     .parents = {"mpispawn"},
     .name = name_mvapich},
    {.sign = "PALS_RANKID",
     .rank = "PALS_RANKID",
     .sizes = {"PMI_SIZE"},
     .parents = {"palsd"},
     .name = name_pals},
    {.sign = "FLUX_TASK_RANK",
     .rank = "FLUX_TASK_RANK",
     .sizes = {"FLUX_JOB_SIZE"},
     .parents = {"flux-shell"},
     .name = name_flux},
    {.sign = "PMIX_RANK",
     .rank = "PMIX_RANK",
     .parents = {"prted", "prte", "prterun"},
     .name = name_pmix,
     .is_ignored = is_no_pmix_job},
    {.sign = "SLURM_STEP_ID", /* a batch script has a rank but no step */
     .rank = "SLURM_PROCID",
     .sizes = {"SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"},
     .parents = {"slurmstepd"},
     .name = name_slurm,
     .is_shell = is_slurm_shell},
};

static int32_t size_of(const launcher *row) {
    int32_t second = row->sizes[1] ? number_in(row->sizes[1], 0) : 0;
    return row->sizes[0] ? number_in(row->sizes[0], second) : 0;
}

/* The next launcher whose variables are set, or the first for NULL. */
static const launcher *next_present(const launcher *after) {
    for (const launcher *row = after ? after + 1 : launchers; row < launchers + NB_COUNT(launchers); row++)
        if (nb_getenv(row->sign) && number_in(row->rank, -1) >= 0 && size_of(row) >= row->least_size &&
            !(row->is_ignored && row->is_ignored()))
            return row;
    return NULL;
}

static const launcher *present_with_parent(const char *name) {
    for (const launcher *row = next_present(NULL); row; row = next_present(row))
        for (size_t i = 0; i < NB_COUNT(row->parents) && row->parents[i]; i++)
            if (strcmp(row->parents[i], name) == 0)
                return row;
    return NULL;
}

/* A task inherits the variables of every launcher around it. The table's order decides, unless another
 * launcher stands between this process and the one that set the first row's variables. */
static const launcher *innermost(void) {
    const launcher *first = next_present(NULL);
    if (!first || !next_present(first))
        return first;
    long child = getpid();
    long pid = getppid();
    for (int generation = 0; generation < GENERATIONS && pid > 1; generation++) {
        process ancestor = describe_process(pid);
        /* slurmstepd belongs to root, and /proc may hide it. */
        const launcher *row =
            present_with_parent(child == number_in("SLURM_TASK_PID", 0) ? "slurmstepd" : ancestor.name);
        if (row)
            return row;
        /* `nvtxbridge nsys` keeps the variables from nsys's own processes. */
        if (!started_with(pid, first->sign) && !started_with(pid, "NVTXBRIDGE_HIDDEN_VARIABLES"))
            break;
        child = pid;
        pid = ancestor.parent;
    }
    return first;
}

/* A launcher without an id borrows that of an outer one, provided that all its ranks are inside that job. */
static void name_job(const launcher *row, nb_builder *id) {
    if (row->name && row->name(id))
        return;
    for (const launcher *outer = next_present(row); outer; outer = next_present(outer))
        if ((!row->nodes || number_in(row->nodes, size_of(row)) == size_of(outer)) && outer->name &&
            outer->name(id))
            return;
    if (!row->last_resort || !row->last_resort(id))
        nb_put(id, "job"); /* ranks cannot agree on a new id */
}

static nvtxbridge_job launchers_job(void) {
    nvtxbridge_job job = {.rank = -1};
    const launcher *row = innermost();
    if (!row || (row->is_shell && row->is_shell(size_of(row))))
        return job;
    job.rank = number_in(row->rank, -1);
    job.size = size_of(row);
    job.rank_variable = row->rank;
    nb_builder id = NB_BUILDER(job.id);
    name_job(row, &id);
    return job;
}

static struct {
    int32_t rank, size;
} told; /* under the lock */

bool nb_tell_rank(int32_t rank, int32_t size) {
    bool counts = rank >= 0 && rank < size && size > launchers_job().size;
    if (counts) {
        told.rank = rank;
        told.size = size;
    }
    return counts;
}

nvtxbridge_job nvtxbridge_current_job(void) {
    nvtxbridge_job job = launchers_job();
    nb_lock();
    if (told.size) {
        job.rank = told.rank;
        job.size = told.size;
        job.rank_variable = NULL;
    }
    nb_unlock();
    return job;
}
