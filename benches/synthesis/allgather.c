// An ordinary MPI program. It checks an allgather, and prints the median of its milliseconds.
// Usage: allgather DOUBLES_IN_A_BLOCK
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { WARM_UPS = 2, ROUNDS = 3 };

static int ascending(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

int main(int argc, char **argv) {
  int rank, size, n = argc > 1 ? atoi(argv[1]) : 1024;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  double *block = malloc(sizeof(double) * n), *all = malloc(sizeof(double) * n * size), times[WARM_UPS + ROUNDS];
  for (int round = 0; round < WARM_UPS + ROUNDS; round++) {
    for (int i = 0; i < n; i++) block[i] = (double)rank * n + i + round;
    MPI_Barrier(MPI_COMM_WORLD);
    double start = MPI_Wtime();
    MPI_Allgather(block, n, MPI_DOUBLE, all, n, MPI_DOUBLE, MPI_COMM_WORLD);
    double took = MPI_Wtime() - start;
    MPI_Allreduce(&took, &times[round], 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    for (long i = 0; i < (long)n * size; i++)
      if (all[i] != (double)i + round) MPI_Abort(MPI_COMM_WORLD, 1);
  }
  qsort(times + WARM_UPS, ROUNDS, sizeof(double), ascending);
  if (rank == 0) printf("%.1f\n", times[WARM_UPS + ROUNDS / 2] * 1e3);
  free(block);
  free(all);
  MPI_Finalize();
}
