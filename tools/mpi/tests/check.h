/* What the test programs share. */
#ifndef CHECK_H
#define CHECK_H

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

#if defined(OPEN_MPI) && OMPI_MAJOR_VERSION < 5
#include <mpi-ext.h>
#define PERSISTENT(Name) MPIX_##Name##_init
#else
#define PERSISTENT(Name) MPI_##Name##_init
#endif

#define LENGTH(array) ((int)(sizeof(array) / sizeof *(array)))

/* Unless the condition holds, prints a message as printf does, and ends the job. */
#define REQUIRE(condition, ...)                             \
    do {                                                    \
        if (!(condition)) {                                 \
            fprintf(stderr, "%s:%d: ", __func__, __LINE__); \
            fprintf(stderr, __VA_ARGS__);                   \
            fprintf(stderr, "\n");                          \
            exit(1);                                        \
        }                                                   \
    } while (0)

enum form { BLOCKING, NONBLOCKING, PERSISTENT_FORM, FORMS };

/* Waits for a request by one of MPI's calls for that, beside a null request. */
static inline int complete(MPI_Request *request, unsigned way) {
    MPI_Request both[] = {MPI_REQUEST_NULL, *request};
    MPI_Status statuses[2];
    int status = MPI_SUCCESS, done = 0, indices[2];
#ifdef MPICH
    /* Its MPI_Testall reports an error for its own persistent collectives, in 4.0 and 5.0 alike. */
    way -= way % 9 == 5;
#endif
    switch (way % 9) {
    case 0: status = MPI_Wait(&both[1], MPI_STATUS_IGNORE); break;
    case 1: status = MPI_Waitall(2, both, statuses); break;
    case 2: status = MPI_Waitany(2, both, indices, statuses); break;
    case 3: status = MPI_Waitsome(2, both, &done, indices, statuses); break;
    case 4: while (!done) status = MPI_Test(&both[1], &done, statuses); break;
    case 5: while (!done) status = MPI_Testall(2, both, &done, statuses); break;
    case 6: while (!done) status = MPI_Testany(2, both, indices, &done, statuses); break;
    case 7: while (!done) status = MPI_Testsome(2, both, &done, indices, statuses); break;
    case 8:
        while (!done) MPI_Request_get_status(both[1], &done, statuses);
        status = MPI_Wait(&both[1], statuses);
    }
    *request = both[1];
    return status;
}

static inline int run_once(MPI_Request *request, unsigned way) {
    MPI_Start(request);
    int status = complete(request, way);
    MPI_Request_free(request);
    return status;
}

/* Runs a collective to its end in some form, and gives its status. `way` picks how to wait. */
#define IN_FORM(form, way, Name, name, ...)                                                              \
    ((form) == BLOCKING      ? MPI_##Name(__VA_ARGS__)                                                   \
     : (form) == NONBLOCKING ? (MPI_I##name(__VA_ARGS__, &request), complete(&request, way))             \
                             : (PERSISTENT(Name)(__VA_ARGS__, MPI_INFO_NULL, &request), run_once(&request, way)))

static inline int rank_in(MPI_Comm comm) {
    int rank;
    MPI_Comm_rank(comm, &rank);
    return rank;
}

static inline int size_of(MPI_Comm comm) {
    int size;
    MPI_Comm_size(comm, &size);
    return size;
}

/* Sums a different bit from each process, so that a collective over any other processes gives another result. */
static inline void require_right_members(MPI_Comm comm) {
    MPI_Group group, world;
    MPI_Comm_group(comm, &group);
    MPI_Comm_group(MPI_COMM_WORLD, &world);
    int own = 1 << rank_in(MPI_COMM_WORLD), expected = 0, sum;
    for (int rank = 0, world_rank; rank < size_of(comm); rank++) {
        MPI_Group_translate_ranks(group, 1, &rank, world, &world_rank);
        expected += 1 << world_rank;
    }
    MPI_Group_free(&group);
    MPI_Group_free(&world);
    MPI_Allreduce(&own, &sum, 1, MPI_INT, MPI_SUM, comm);
    REQUIRE(sum == expected, "the sum is %d, and not %d", sum, expected);
}

static inline long resident_kib(void) {
    long kib = -1;
    char line[256];
    FILE *status = fopen("/proc/self/status", "r");
    while (fgets(line, sizeof line, status)) sscanf(line, "VmRSS: %ld", &kib);
    fclose(status);
    REQUIRE(kib > 0, "cannot read the resident memory");
    return kib;
}

#endif
