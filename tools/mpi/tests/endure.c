/* On 2 ranks: millions of calls, and ever new sizes and communicators, must not grow memory or exhaust anything. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>

static void require(int holds, const char *what) {
    if (!holds) {
        fprintf(stderr, "%s\n", what);
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
}

static long peak_kib(void) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss;
}

static void count(MPI_Comm comm, long calls) {
    int size;
    MPI_Comm_size(comm, &size);
    for (long call = 0, sum; call < calls; call++) {
        MPI_Allreduce(&call, &sum, 1, MPI_LONG, MPI_SUM, comm);
        require(sum == call * size, "a wrong sum");
    }
}

static void churn(int communicators) {
    for (int i = 0; i < communicators; i++) {
        MPI_Comm copy;
        MPI_Comm_dup(MPI_COMM_WORLD, &copy);
        count(copy, 1);
        MPI_Comm_free(&copy);
    }
}

/* No size comes twice, so no plan pays. */
static void fidget(int sizes) {
    char *data = calloc(sizes, 4);
    int rank;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int n = 1; n < sizes; n++) {
        data[n - 1] = rank == 0, data[2 * n - 1] = rank;
        MPI_Bcast(data, n, MPI_CHAR, 0, MPI_COMM_WORLD);
        require(data[n - 1] == 1, "a wrong broadcast");
        int counts[] = {n, n}, places[] = {0, n};
        MPI_Alltoallv(data, counts, places, MPI_CHAR, data + 2 * n, counts, places, MPI_CHAR, MPI_COMM_WORLD);
        require(data[4 * n - 1] == 1, "a wrong exchange");
    }
    free(data);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    long calls = atol(argv[1]);
    count(MPI_COMM_WORLD, calls / 10), churn(100);
    long before = peak_kib();
    count(MPI_COMM_WORLD, calls), churn(3000);
    require(peak_kib() - before < 1024, "memory grew");
    fidget(20000);
    require(peak_kib() - before < 16384, "memory grew with the number of sizes");

    /* MPICH has about 2,000 communicators in all, so goalc may not take some for each of these. */
#ifdef I_MPI_VERSION
    enum { HELD = 300 }; /* Intel MPI's own collectives run out of shared memory before 1,000. */
#else
    enum { HELD = 1000 };
#endif
    MPI_Comm held[HELD];
    for (int i = 0; i < HELD; i++) MPI_Comm_dup(MPI_COMM_WORLD, &held[i]), count(held[i], 1);
    for (int i = 0; i < HELD; i++) MPI_Comm_free(&held[i]);
    MPI_Finalize();
}
