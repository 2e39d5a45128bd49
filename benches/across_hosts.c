/* Times two things that need a network, through MPI_, which the preload takes over, and through PMPI_.
 *
 *   ./across_hosts overlap       the share of a computation, as long as a nonblocking collective, that this hides
 *   ./across_hosts neighbours    exchanges of small blocks on a periodic grid of ranks, with 4 and with 8 neighbours */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { TURNS = 5, EXCHANGES = 200, COUNT = 1 << 18 };

static int rank, size;
static double src[COUNT], dst[COUNT];

static int compare(const void *a, const void *b) { return (*(double *)a > *(double *)b) - (*(double *)a < *(double *)b); }

/* The median over the turns of the slowest rank's seconds. */
static double median(double *seconds) {
    PMPI_Allreduce(MPI_IN_PLACE, seconds, TURNS, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    qsort(seconds, TURNS, sizeof(double), compare);
    return seconds[TURNS / 2];
}

/* A fixed amount of work, which takes longer if anything takes the processor away. */
static void compute(long steps) {
    volatile double x = 1;
    for (long step = 0; step < steps; step++) x = x * 1.0000001 + 1e-9;
}

#define START(name, ...) (is_native ? PMPI_I##name : MPI_I##name)(__VA_ARGS__, MPI_COMM_WORLD, &request)

/* The seconds of a collective, if `which` names one, and of a computation between its start and its wait. */
static double overlapped(int which, int is_native, long steps) {
    double seconds[TURNS];
    for (int turn = 0; turn < TURNS; turn++) {
        MPI_Request request = MPI_REQUEST_NULL;
        PMPI_Barrier(MPI_COMM_WORLD);
        double start = MPI_Wtime();
        if (which == 0) START(allreduce, src, dst, COUNT, MPI_DOUBLE, MPI_SUM);
        if (which == 1) START(bcast, dst, COUNT, MPI_DOUBLE, 0);
        if (which == 2) START(alltoall, src, COUNT / size, MPI_DOUBLE, dst, COUNT / size, MPI_DOUBLE);
        compute(steps);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        seconds[turn] = MPI_Wtime() - start;
    }
    return median(seconds);
}

static void overlap(void) {
    const char *names[] = {"Iallreduce", "Ibcast", "Ialltoall"};
    double step = overlapped(-1, 1, 10000000) / 10000000;
    for (int which = 0; which < 3; which++) {
        for (int is_native = 0; is_native < 2; is_native++) {
            double alone = overlapped(which, is_native, 0), computing = overlapped(-1, 1, alone / step);
            double both = overlapped(which, is_native, alone / step), hidden = (alone + computing - both) / computing;
            const char *format = "%-10s %-5s alone %.0f ms, computing %.0f ms, both %.0f ms, hidden %.2f\n";
            if (rank == 0) printf(format, names[which], is_native ? "MPI" : "goalc", 1e3 * alone, 1e3 * computing, 1e3 * both, hidden);
        }
    }
}

static void neighbours(void) {
    int sides[2] = {0, 0};
    MPI_Dims_create(size, 2, sides);
    for (int degree = 4; degree <= 8; degree += 4) {
        const int steps[8][2] = {{0, 1}, {0, -1}, {1, 0}, {-1, 0}, {1, 1}, {-1, -1}, {1, -1}, {-1, 1}};
        int peers[8], weights[8];
        for (int k = 0; k < degree; k++) {
            int row = (rank / sides[1] + steps[k][0] + sides[0]) % sides[0], column = (rank + steps[k][1] + sides[1]) % sides[1];
            peers[k] = row * sides[1] + column, weights[k] = 1;
        }
        MPI_Comm grid;
        MPI_Dist_graph_create_adjacent(MPI_COMM_WORLD, degree, peers, weights, degree, peers, weights, MPI_INFO_NULL, 0, &grid);
        for (int count = 1; count <= 25; count *= 5) {
            double seconds[2][TURNS];
            for (int turn = 0; turn < 2 * TURNS; turn++) {
                int is_native = turn % 2;
                PMPI_Barrier(MPI_COMM_WORLD);
                double start = MPI_Wtime();
                for (int k = 0; k < EXCHANGES; k++) {
                    (is_native ? PMPI_Neighbor_alltoall : MPI_Neighbor_alltoall)(src, count, MPI_DOUBLE, dst, count, MPI_DOUBLE, grid);
                }
                seconds[is_native][turn / 2] = (MPI_Wtime() - start) / EXCHANGES;
            }
            double own = median(seconds[0]), native = median(seconds[1]);
            const char *format = "%d neighbours, %3d B: goalc %.0f µs, MPI %.0f µs, speed %.2f\n";
            if (rank == 0) printf(format, degree, 8 * count, 1e6 * own, 1e6 * native, native / own);
        }
        MPI_Comm_free(&grid);
    }
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (argc > 1 && !strcmp(argv[1], "overlap")) overlap();
    else neighbours();
    MPI_Finalize();
}
