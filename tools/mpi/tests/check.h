/* What the test programs share. */
#ifndef CHECK_H
#define CHECK_H

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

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
