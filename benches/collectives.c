/* Times six collectives through MPI_, which the preload takes over, and through PMPI_, in turns on the same buffers.
 *
 *   mpirun -n 2 ./collectives [rewritten] [nonblocking] [FIRST_COUNT | serve PIPE]
 *
 * It prints MPI's time over the preload's for each size, from FIRST_COUNT doubles on. Without the preload that is the
 * noise. With `rewritten`, each rank writes its input before every call, which is not timed.
 *
 * With `serve`, it takes turns with the jobs of other MPI libraries instead. Each rank sleeps until the named pipe PIPE.RANK
 * gives it a collective's number and a count, and rank 0 then prints the seconds of that turn through MPI_. */
#include <math.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { COLLECTIVES = 6, TURNS = 9, LARGEST_COUNT = 3000000, DOUBLES_PER_TURN = 400000 };
static const char *NAMES[COLLECTIVES] = {"allreduce", "bcast", "reduce", "allgather", "reduce_scatter", "alltoall"};

static int rank, size, is_rewritten, is_nonblocking;

#define CALL(Name, name, ...)                                                                                       \
    if (is_nonblocking) (is_native ? PMPI_I##name : MPI_I##name)(__VA_ARGS__, MPI_COMM_WORLD, &request);            \
    else (is_native ? PMPI_##Name : MPI_##Name)(__VA_ARGS__, MPI_COMM_WORLD);                                       \
    break

static void call(int which, int is_native, double *src, double *dst, int count) {
    MPI_Request request;
    int block = (count + size - 1) / size;
    switch (which) {
    case 0: CALL(Allreduce, allreduce, src, dst, count, MPI_DOUBLE, MPI_SUM);
    case 1: CALL(Bcast, bcast, rank == 0 ? src : dst, count, MPI_DOUBLE, 0);
    case 2: CALL(Reduce, reduce, src, dst, count, MPI_DOUBLE, MPI_MIN, 0);
    case 3: CALL(Allgather, allgather, src, block, MPI_DOUBLE, dst, block, MPI_DOUBLE);
    case 4: CALL(Reduce_scatter_block, reduce_scatter_block, src, dst, block, MPI_DOUBLE, MPI_SUM);
    case 5: CALL(Alltoall, alltoall, src, block, MPI_DOUBLE, dst, block, MPI_DOUBLE);
    }
    if (is_nonblocking) MPI_Wait(&request, MPI_STATUS_IGNORE);
}

/* The seconds of one turn on the slowest rank. */
static double turn(int which, int is_native, double *src, double *dst, int count) {
    int calls = 2 + DOUBLES_PER_TURN / (count + 1000);
    double seconds = 0;
    PMPI_Barrier(MPI_COMM_WORLD);
    double start = MPI_Wtime();
    for (int k = 0; k < calls; k++) {
        if (is_rewritten) {
            for (int i = 0; i < count + size; i++) src[i] = k + dst[i] / 1e9;
            PMPI_Barrier(MPI_COMM_WORLD);
            start = MPI_Wtime();
        }
        call(which, is_native, src, dst, count);
        if (is_rewritten || k == calls - 1) seconds += MPI_Wtime() - start;
    }
    PMPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return seconds;
}

static int compare(const void *a, const void *b) { return (*(double *)a > *(double *)b) - (*(double *)a < *(double *)b); }

/* The median over the turns of MPI's time over the preload's. */
static double speed(int which, int count) {
    double *src = malloc((count + size) * sizeof(double)), *dst = malloc((count + size) * sizeof(double)), ratios[TURNS];
    for (int i = 0; i < count + size; i++) src[i] = dst[i] = i;
    for (int is_native = 0; is_native < 2; is_native++) turn(which, is_native, src, dst, count);
    for (int t = 0; t < TURNS; t++) {
        double seconds[2];
        for (int side = 0; side < 2; side++) seconds[side ^ t % 2] = turn(which, side ^ t % 2, src, dst, count);
        ratios[t] = seconds[1] / seconds[0];
    }
    free(src), free(dst);
    qsort(ratios, TURNS, sizeof(double), compare);
    return ratios[TURNS / 2];
}

static void serve(const char *pipe) {
    char path[4096];
    snprintf(path, sizeof path, "%s.%d", pipe, rank);
    FILE *requests = fopen(path, "r");
    if (!requests) MPI_Abort(MPI_COMM_WORLD, 2);
    double *src = NULL, *dst = NULL;
    for (int which, count, allocated = 0; fscanf(requests, "%d %d", &which, &count) == 2; allocated = count) {
        if (count != allocated) {
            free(src), free(dst);
            src = malloc((count + size) * sizeof(double)), dst = malloc((count + size) * sizeof(double));
            for (int i = 0; i < count + size; i++) src[i] = dst[i] = i;
        }
        /* The other jobs have taken the caches. */
        call(which, 0, src, dst, count);
        double seconds = turn(which, 0, src, dst, count);
        if (rank == 0) printf("%e\n", seconds), fflush(stdout);
    }
}

int main(int argc, char **argv) {
    int first = 3, cells = 0;
    double logarithms = 0, least = INFINITY;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    for (int i = 1; i < argc; i++) {
        if (!strcmp(argv[i], "rewritten")) is_rewritten = 1;
        else if (!strcmp(argv[i], "nonblocking")) is_nonblocking = 1;
        else if (!strcmp(argv[i], "serve") && i + 1 < argc) return serve(argv[i + 1]), MPI_Finalize();
        else if ((first = atoi(argv[i])) < 1) MPI_Abort(MPI_COMM_WORLD, 2);
    }
    for (int which = -1; which < COLLECTIVES; which++) {
        if (rank == 0) printf("%-15s", which < 0 ? "bytes" : NAMES[which]);
        for (int count = first; count < LARGEST_COUNT; count = 4 * count - 1) {
            double value = which < 0 ? 8.0 * count : speed(which, count);
            if (rank == 0) printf("%9.*f", which < 0 ? 0 : 2, value);
            if (which >= 0) logarithms += log(value), least = fmin(least, value), cells++;
        }
        if (rank == 0) printf("\n");
    }
    if (rank == 0) printf("geometric mean %.2f, least %.2f\n", exp(logarithms / cells), least);
    MPI_Finalize();
}
