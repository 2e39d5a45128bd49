/* A PMPI profiler. It wraps the start and the end, as real ones do, and says what it has counted. */
#include <mpi.h>
#include <stdio.h>

static long starts, allreduces, frees, isends;

int MPI_Init_thread(int *argc, char ***argv, int wanted, int *given) {
    starts++;
    return PMPI_Init_thread(argc, argv, wanted, given);
}

int MPI_Allreduce(const void *src, void *dst, int count, MPI_Datatype type, MPI_Op op, MPI_Comm comm) {
    __atomic_fetch_add(&allreduces, 1, __ATOMIC_RELAXED);
    return PMPI_Allreduce(src, dst, count, type, op, comm);
}

int MPI_Comm_free(MPI_Comm *comm) {
    frees++;
    return PMPI_Comm_free(comm);
}

int MPI_Isend(const void *data, int count, MPI_Datatype type, int to, int tag, MPI_Comm comm, MPI_Request *request) {
    isends++;
    return PMPI_Isend(data, count, type, to, tag, comm, request);
}

int MPI_Finalize(void) {
    int rank;
    PMPI_Comm_rank(MPI_COMM_WORLD, &rank);
    int status = PMPI_Finalize();
    if (rank == 0) printf("profiler: %ld starts, %ld allreduces, %ld frees, %ld isends\n", starts, allreduces, frees, isends);
    return status;
}
