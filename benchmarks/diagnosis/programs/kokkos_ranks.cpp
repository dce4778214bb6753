// `kokkos_ranks CAUSE [fixed]`, under mpirun: diffusion on a ring of ranks. Rank 1 holds the others back. It
// is `late` on the host, has more `work`, or has a slow `reader`. With `transfer`, all ranks send too much.
#include "timing.h"
#include <mpi.h>
#include <string>
#include <vector>

using Field = Kokkos::View<double *>;

static void exchange_halos(Field field, int rank, int ranks, std::vector<double> &buffer) {
    Kokkos::Profiling::pushRegion("halos");
    const int size = buffer.size() / 4, peers[] = {(rank + ranks - 1) % ranks, (rank + 1) % ranks};
    Kokkos::deep_copy(buffer[0], Kokkos::subview(field, 1));
    MPI_Request requests[4];
    for (int side = 0; side < 2; side++) {
        MPI_Irecv(&buffer[(2 + side) * size], size, MPI_DOUBLE, peers[side], 1 - side, MPI_COMM_WORLD,
                  &requests[side]);
        MPI_Isend(&buffer[side * size], size, MPI_DOUBLE, peers[side], side, MPI_COMM_WORLD,
                  &requests[2 + side]);
    }
    MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);
    Kokkos::deep_copy(Kokkos::subview(field, 0), buffer[2 * size]);
    Kokkos::Profiling::popRegion();
}

static void simulate(const std::string &cause, bool fixed) {
    int rank, ranks;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (rank) // rank 0 takes the turn for the whole job
        unsetenv("DIAGNOSIS_LOCK");
    const bool is_slow = rank == 1 && !fixed;
    const int usual = 1 << 19;
    const int cells = cause == "work" && !fixed ? usual * ranks * (is_slow ? 4 : 1) / (ranks + 3) : usual;
    Field now("now", cells), next("next", cells), table("table", usual / 4);
    std::vector<double> buffer(cause == "transfer" && !fixed ? 1 << 24 : 4);
    timed(40, [&](int step) {
        Kokkos::Profiling::pushRegion("step");
        Kokkos::Profiling::pushRegion("read forcing");
        if (cause == "reader" && is_slow)
            usleep(15000); // as a far disk would
        Kokkos::Profiling::popRegion();
        Kokkos::parallel_for(
            "tabulate", table.size(), KOKKOS_LAMBDA(int i) { table(i) = sin(1e-3 * i + step); });
        Kokkos::parallel_for(
            "diffuse", cells - 2, KOKKOS_LAMBDA(int i) {
                next(i + 1) = (now(i) + now(i + 2)) / 2 + exp(-table(i % table.size()));
            });
        Kokkos::fence();
        if (cause == "late" && is_slow)
            usleep(15000);
        exchange_halos(next, rank, ranks, buffer);
        double heat;
        Kokkos::parallel_reduce(
            "total", cells, KOKKOS_LAMBDA(int i, double &sum) { sum += now(i) = next(i); }, heat);
        MPI_Allreduce(MPI_IN_PLACE, &heat, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
        Kokkos::Profiling::popRegion();
    });
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    Kokkos::initialize(argc, argv);
    simulate(argc > 1 ? argv[1] : "", argc > 2 && std::string(argv[2]) == "fixed");
    Kokkos::finalize();
    MPI_Finalize();
}
