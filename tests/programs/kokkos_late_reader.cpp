// Under mpirun. Rank 1 reads for up to 0.2 s, which is far more than a busy machine delays a rank by.
#include <Kokkos_Core.hpp>
#include <mpi.h>
#include <unistd.h>

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    Kokkos::initialize(argc, argv);
    int rank;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int step = 0; step < 30; step++) {
        Kokkos::Profiling::pushRegion("step");
        Kokkos::Profiling::pushRegion("read forcing");
        usleep(rank == 1 ? 50000 + step * 7 % 16 * 10000 : 0);
        Kokkos::Profiling::popRegion();
        double heat;
        Kokkos::parallel_reduce("total", 1000, KOKKOS_LAMBDA(int i, double &sum) { sum += i; }, heat);
        MPI_Allreduce(MPI_IN_PLACE, &heat, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
        Kokkos::Profiling::popRegion();
    }
    Kokkos::finalize();
    MPI_Finalize();
}
