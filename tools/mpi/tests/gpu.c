/* On up to 4 ranks: collectives on the stand-in GPU of libraries/cuda.c, where all ranks or only one have data there. */
#include <string.h>

#include "check.h"

void *device_memory(void);
void *reachable(const void *address);

enum { BUFFER_INTS = 400000 };

static void collectives(int *src, int *dst, int count) {
    int rank = rank_in(MPI_COMM_WORLD), size = size_of(MPI_COMM_WORLD), *given = reachable(src), *result = reachable(dst);
    for (int i = 0; i < size * count; i++) given[i] = i + rank;
    int last = count - 1, rank_sum = size * (size - 1) / 2;

    MPI_Allreduce(src, dst, count, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    REQUIRE(result[last] == size * last + rank_sum, "a wrong sum of %d", count);
    MPI_Alltoall(src, count, MPI_INT, dst, count, MPI_INT, MPI_COMM_WORLD);
    for (int r = 0; r < size; r++) REQUIRE(result[r * count + last] == rank * count + last + r, "a wrong exchange");
    memset(result, 0, size * count * sizeof(int));
    MPI_Gather(src, count, MPI_INT, dst, count, MPI_INT, 1, MPI_COMM_WORLD);
    for (int r = 0; rank == 1 && r < size; r++) REQUIRE(result[r * count + last] == last + r, "a wrong gather");
    for (int root = 0; root < 2; root++) {
        result[last] = rank;
        MPI_Bcast(dst, count, MPI_INT, root, MPI_COMM_WORLD);
        REQUIRE(result[last] == root, "a wrong broadcast of %d", count);
    }
}

int main(int argc, char **argv) {
    static const int COUNTS[] = {3, 2000, 100000};
    static int host[2 * BUFFER_INTS];
    MPI_Init(&argc, &argv);
    for (int all_use_gpus = 0; all_use_gpus < 2; all_use_gpus++) {
        int *memory = all_use_gpus || rank_in(MPI_COMM_WORLD) == 1 ? device_memory() : host;
        for (int i = 0; i < LENGTH(COUNTS); i++) collectives(memory, memory + BUFFER_INTS, COUNTS[i]);
    }
    MPI_Finalize();
}
