/* On 3 ranks: what must hold over many calls in a row. All of it also holds without the preload. */
#include <string.h>
#include <unistd.h>

#include "check.h"

enum { MAX_COUNT = 1000 };

static int rank;
static double numbers[MAX_COUNT];

static void add(void *in, void *inout, int *count, MPI_Datatype *type) {
    (void)type;
    for (int i = 0; i < *count; i++) ((double *)inout)[i] += ((double *)in)[i];
}

/* Repeats a sum more often than a new size needs to earn a plan. Each result must be the first one, bit for bit. */
static void require_equal_bits(int count, MPI_Op op, int is_scattered) {
    double first[MAX_COUNT], later[MAX_COUNT];
    for (int call = 0; call < (1 << 20) / (count * 8 < 4096 ? 4096 : count * 8) + 2; call++) {
        double *result = call ? later : first;
        if (is_scattered) MPI_Reduce_scatter_block(numbers, result, count / 3, MPI_DOUBLE, op, MPI_COMM_WORLD);
        else MPI_Allreduce(numbers, result, count, MPI_DOUBLE, op, MPI_COMM_WORLD);
        REQUIRE(!memcmp(first, result, (is_scattered ? count / 3 : count) * 8), "call %d gives other bits", call);
    }
}

static void equal_calls_give_equal_bits(void) {
    double sums[MAX_COUNT];
    MPI_Op op;
    MPI_Op_create(add, 1, &op);
    srand48(rank + 1);
    for (int i = 0; i < MAX_COUNT; i++) numbers[i] = 1 / (drand48() + 0.01);
    double early[100];
    MPI_Allreduce(numbers, early, LENGTH(early), MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    /* More sizes than get a plan at first sight. */
    for (int count = 1; count <= 260; count++) MPI_Allreduce(numbers, sums, count, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    require_equal_bits(MAX_COUNT, MPI_SUM, 0);
    require_equal_bits(MAX_COUNT, op, 1);
    MPI_Allreduce(numbers, sums, LENGTH(early), MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    REQUIRE(!memcmp(early, sums, sizeof early), "an early size has changed its bits");
    MPI_Op_free(&op);
}

/* Termination detection. Rank 0 has posted the receive and keeps calling collectives, but never has to wait in one. */
static void own_messages_advance(int bytes, int is_broadcast) {
    enum { MAX_ROUNDS = 200, PAUSE_MICROSECONDS = 5000 };
    char *message = calloc(bytes, 1);
    int is_done = rank != 1, all_are_done = 0, rounds = 0;
    MPI_Request request = MPI_REQUEST_NULL;
    if (rank == 0) MPI_Irecv(message, bytes, MPI_CHAR, 1, 0, MPI_COMM_WORLD, &request);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) usleep(10 * PAUSE_MICROSECONDS);
    if (rank == 1) MPI_Issend(message, bytes, MPI_CHAR, 0, 0, MPI_COMM_WORLD, &request);
    for (; !all_are_done && rounds < MAX_ROUNDS; rounds++) {
        if (rank == 0) usleep(PAUSE_MICROSECONDS);
        if (rank == 1) MPI_Test(&request, &is_done, MPI_STATUS_IGNORE);
        all_are_done = is_done;
        if (is_broadcast) MPI_Reduce(&is_done, &all_are_done, 1, MPI_INT, MPI_MIN, 0, MPI_COMM_WORLD);
        if (is_broadcast) MPI_Bcast(&all_are_done, 1, MPI_INT, 0, MPI_COMM_WORLD);
        else MPI_Allreduce(&is_done, &all_are_done, 1, MPI_INT, MPI_MIN, MPI_COMM_WORLD);
    }
    REQUIRE(all_are_done, "a send of %d bytes has not completed after %d rounds", bytes, rounds);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    free(message);
}

/* The plans of large reductions hold scratch memory, which must go with their communicators. */
static void freed_communicators_return_their_memory(int are_requests_pending) {
    enum { COMMUNICATORS = 3, COUNT = 5 << 20, ALLOWED_KIB = 24 << 10 };
    double *src = malloc(COUNT * sizeof *src), *dst = malloc(COUNT * sizeof *dst);
    for (int i = 0; i < COUNT; i++) src[i] = dst[i] = 1;
    MPI_Comm comms[COMMUNICATORS];
    MPI_Request requests[COMMUNICATORS];
    long before = resident_kib();
    for (int i = 0; i < COMMUNICATORS; i++) {
        MPI_Comm_dup(MPI_COMM_WORLD, &comms[i]);
        MPI_Scan(src, dst, COUNT - i, MPI_DOUBLE, MPI_SUM, comms[i]);
        MPI_Reduce(src, dst, COUNT - i, MPI_DOUBLE, MPI_SUM, 0, comms[i]);
    }
    for (int i = 0; i < COMMUNICATORS; i++) {
        MPI_Irecv(NULL, 0, MPI_INT, rank, 0, comms[i], &requests[i]);
        MPI_Send(NULL, 0, MPI_INT, rank, 0, comms[i]);
        if (!are_requests_pending) MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
        MPI_Comm_free(&comms[i]);
        MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
    }
    long growth = resident_kib() - before;
    REQUIRE(growth < ALLOWED_KIB, "%ld KiB stay after the communicators are freed", growth);
    free(src), free(dst);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    rank = rank_in(MPI_COMM_WORLD);
    own_messages_advance(4, 0);
    own_messages_advance(1 << 20, 1);
    equal_calls_give_equal_bits();
    freed_communicators_return_their_memory(0);
    freed_communicators_return_their_memory(1);
    MPI_Finalize();
}
