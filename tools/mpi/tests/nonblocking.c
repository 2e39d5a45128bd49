/* What MPI promises of nonblocking and persistent collectives beyond their results, on 3 or more ranks. */
#include "check.h"

enum { LONG = 300000, MAX_RANKS = 16 };

static int rank, size;

/* Rank 0 blocks in some call while its part of a broadcast is still to do, and the others answer only afterwards. */
static void advances_in_any_call(void) {
    MPI_Win window;
    MPI_Comm other, made;
    int *memory, *data = malloc(LONG * sizeof(int)), word = 0;
    MPI_Comm_dup(MPI_COMM_WORLD, &other);
    MPI_Win_allocate(16, 1, MPI_INFO_NULL, other, &memory, &window);
    for (int call = 0; call < 6; call++) {
        MPI_Request requests[2];
        for (int i = 0; i < LONG; i++) data[i] = rank == 1 ? i + call : -1;
        MPI_Ibcast(data, LONG, MPI_INT, 1, MPI_COMM_WORLD, &requests[0]);
        MPI_Ibarrier(MPI_COMM_WORLD, &requests[1]);
        if (rank > 0) MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        if (call < 2 && rank == 1) MPI_Send(&word, 1, MPI_INT, 0, 0, other);
        if (call == 1 && rank == 0) MPI_Probe(1, 0, other, MPI_STATUS_IGNORE);
        if (call < 2 && rank == 0) MPI_Recv(&word, 1, MPI_INT, 1, 0, other, MPI_STATUS_IGNORE);
        if (call == 2) MPI_Barrier(other);
        if (call == 3) MPI_Allreduce(MPI_IN_PLACE, &word, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
        if (call == 4) MPI_Comm_split(other, 0, 0, &made), MPI_Comm_free(&made);
        if (call == 5) MPI_Win_fence(0, window);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        REQUIRE(data[0] == call && data[LONG - 1] == LONG - 1 + call, "call %d: a wrong broadcast", call);
    }
    MPI_Win_free(&window), MPI_Comm_free(&other), free(data);
}

/* Starting may not wait for other ranks, even in the first collective of a communicator that goalc has not seen. */
static void starts_at_once(void) {
    MPI_Comm comms[2];
    MPI_Request request;
    MPI_Comm_dup(MPI_COMM_WORLD, &comms[0]);
    MPI_Comm_idup(MPI_COMM_WORLD, &comms[1], &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    for (int which = 0; which < 2; which++) {
        int sum = 1;
        if (rank == 1) MPI_Recv(NULL, 0, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Iallreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, comms[which], &request);
        if (rank == 0) MPI_Send(NULL, 0, MPI_INT, 1, 0, MPI_COMM_WORLD);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        REQUIRE(sum == size, "a wrong sum");
        MPI_Comm_free(&comms[which]);
    }
}

static void add(void *in, void *inout, int *count, MPI_Datatype *type) {
    (void)type;
    for (int i = 0; i < *count; i++) ((int *)inout)[i] += ((int *)in)[i];
}

/* The datatype, the operation and the communicator may be freed as soon as the call has returned. */
static void outlives_its_arguments(void) {
    enum { BLOCK = 5000 };
    MPI_Comm comm;
    MPI_Datatype spaced, unrelated;
    MPI_Op op;
    MPI_Request requests[2];
    int counts[MAX_RANKS], places[MAX_RANKS], *own = malloc(BLOCK * sizeof(int)), sum = 1;
    int *all = calloc(2 * size * BLOCK, sizeof(int));
    for (int r = 0; r < size; r++) counts[r] = BLOCK, places[r] = (size - 1 - r) * BLOCK;
    for (int i = 0; i < BLOCK; i++) own[i] = rank + 1;
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    MPI_Type_create_resized(MPI_INT, 0, 2 * sizeof(int), &spaced), MPI_Type_commit(&spaced);
    MPI_Op_create(add, 1, &op);
    MPI_Iallreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, op, comm, &requests[0]);
    MPI_Op_free(&op);
    MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
    MPI_Iallgatherv(own, BLOCK, MPI_INT, all, counts, places, spaced, comm, &requests[1]);
    MPI_Type_free(&spaced), MPI_Comm_free(&comm);
    MPI_Type_vector(3, 1, 5, MPI_CHAR, &unrelated), MPI_Type_commit(&unrelated);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    REQUIRE(sum == size, "a wrong sum");
    for (int i = 0; i < 2 * size * BLOCK; i++) REQUIRE(all[i] == (i % 2 ? 0 : size - i / 2 / BLOCK), "element %d is wrong", i);
    MPI_Type_free(&unrelated), free(own), free(all);
}

/* Many are pending at once, and each rank waits for them in another order. */
static void finishes_in_any_order(void) {
    enum { PENDING = 600 };
    static int data[PENDING][2000];
    MPI_Request requests[PENDING];
    for (int k = 0; k < PENDING; k++) {
        int count = k % 5 ? 3 : 2000;
        data[k][count - 1] = k + rank;
        if (k % 2) MPI_Ibcast(data[k], count, MPI_INT, k % size, MPI_COMM_WORLD, &requests[k]);
        else MPI_Iallreduce(MPI_IN_PLACE, data[k], count, MPI_INT, MPI_MAX, MPI_COMM_WORLD, &requests[k]);
    }
    for (int turn = 0; turn < PENDING; turn++) {
        int k = (rank % 2 ? PENDING - 1 - turn : turn * 7) % PENDING;
        complete(&requests[k], turn);
        REQUIRE(data[k][k % 5 ? 2 : 1999] == k + (k % 2 ? k % size : size - 1), "collective %d is wrong", k);
    }
}

/* Each rank starts them in an order of its own, beside a persistent message, and each start sees new data. */
static void restarts(void) {
    MPI_Request requests[4];
    int own, sum, word, sent, received;
    PERSISTENT(Allreduce)(&own, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD, MPI_INFO_NULL, &requests[rank % 2]);
    PERSISTENT(Bcast)(&word, 1, MPI_INT, 2, MPI_COMM_WORLD, MPI_INFO_NULL, &requests[1 - rank % 2]);
    MPI_Send_init(&sent, 1, MPI_INT, (rank + 1) % size, 0, MPI_COMM_WORLD, &requests[2]);
    MPI_Recv_init(&received, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &requests[3]);
    for (int round = 0; round < 20; round++) {
        own = sent = round, word = round + rank;
        MPI_Startall(4, requests);
        for (int k = 0; k < 4; k++) complete(&requests[k], round + k);
        REQUIRE(sum == size * round && word == round + 2 && received == round, "round %d is wrong", round);
    }
    for (int k = 0; k < 4; k++) MPI_Request_free(&requests[k]);
}

/* With one or two ranks along a periodic axis, both neighbours are the same. What is sent up must arrive from below. */
static void tells_equal_neighbours_apart(void) {
    MPI_Comm pair, grid;
    MPI_Request request;
    MPI_Comm_split(MPI_COMM_WORLD, rank < 2 ? 0 : MPI_UNDEFINED, 0, &pair);
    if (pair == MPI_COMM_NULL) return;
    MPI_Cart_create(pair, 2, (int[]){2, 1}, (int[]){1, 1}, 0, &grid);
    for (int count = 1; count <= 50001; count += 50000) {
        for (enum form form = BLOCKING; form < FORMS; form++) {
            int *src = malloc(4 * count * sizeof(int)), *dst = calloc(4 * count, sizeof(int));
            for (int i = 0; i < 4 * count; i++) src[i] = 10 * rank + i / count;
            IN_FORM(form, 0, Neighbor_alltoall, neighbor_alltoall, src, count, MPI_INT, dst, count, MPI_INT, grid);
#ifdef OPEN_MPI
            /* Its own nonblocking forms differ from the standard here, so goalc leaves them to it. */
            if (form != BLOCKING) dst[0] = -1;
#endif
            for (int i = 0; dst[0] >= 0 && i < 4 * count; i++) {
                REQUIRE(dst[i] == 10 * (i < 2 * count ? 1 - rank : rank) + (i / count ^ 1), "form %d: element %d is wrong", form, i);
            }
            free(src), free(dst);
        }
    }
    MPI_Comm_free(&grid), MPI_Comm_free(&pair);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    rank = rank_in(MPI_COMM_WORLD), size = size_of(MPI_COMM_WORLD);
    advances_in_any_call();
    starts_at_once();
    outlives_its_arguments();
    finishes_in_any_order();
    restarts();
    tells_equal_neighbours_apart();
    MPI_Finalize();
}
