/* Times rounds of 1,000 cycles of dup, allreduce and free. `tools/compare preload` runs it with and without the preload.
 *
 *   mpirun -n 2 ./communicators DOUBLES
 *
 * It prints the microseconds of a cycle in the first round, in which goalc sets itself up, and in the median round.
 * The third number is the KiB by which the resident memory grew after the first round. All are the largest of any rank. */
#include "../tools/mpi/tests/check.h"

enum { CYCLES = 1000, ROUNDS = 21 };

static double largest(double own) {
    PMPI_Allreduce(MPI_IN_PLACE, &own, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return own;
}

static double microseconds_per_cycle(double *data, int count) {
    PMPI_Barrier(MPI_COMM_WORLD);
    double start = MPI_Wtime();
    for (int cycle = 0; cycle < CYCLES; cycle++) {
        MPI_Comm copy;
        MPI_Comm_dup(MPI_COMM_WORLD, &copy);
        MPI_Allreduce(data, data + count, count, MPI_DOUBLE, MPI_SUM, copy);
        MPI_Comm_free(&copy);
    }
    return largest((MPI_Wtime() - start) * 1e6 / CYCLES);
}

static int ascending(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    REQUIRE(argc == 2 && atoi(argv[1]) > 0, "usage: communicators DOUBLES");
    int count = atoi(argv[1]);
    double *data = calloc(2 * count, sizeof *data), times[ROUNDS];
    for (int i = 0; i < count; i++) data[i] = 1;

    double first = times[0] = microseconds_per_cycle(data, count);
    long before = resident_kib();
    for (int round = 1; round < ROUNDS; round++) times[round] = microseconds_per_cycle(data, count);
    double growth = largest(resident_kib() - before);

    REQUIRE(data[2 * count - 1] == size_of(MPI_COMM_WORLD), "a wrong sum");
    qsort(times, ROUNDS, sizeof *times, ascending);
    if (rank_in(MPI_COMM_WORLD) == 0) printf("%f %f %.0f\n", first, times[ROUNDS / 2], growth);
    MPI_Finalize();
}
