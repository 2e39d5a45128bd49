/* Receive counts that differ from the send counts, in every collective that only moves data.
 *
 * Each block must arrive as a receive would take it: the rest of a larger count stays untouched, and a smaller one
 * gives MPI_ERR_TRUNCATE through the error handler. MPI libraries differ here, so the result is worked out directly. */
#include <string.h>

#include "check.h"

enum { MAX_RANKS = 9, UNTOUCHED = 0xEE };
enum { BCAST, GATHER, SCATTER, ALLGATHER, ALLTOALL, GATHERV, SCATTERV, ALLGATHERV, ALLTOALLV, FUNCTIONS };

/* Sender r gives `sent + r * sent_step` bytes, and receiver r has room for `room + r * room_step`. */
typedef struct {
    int sent, sent_step, room, room_step;
} Counts;

static MPI_Comm comm;
static int rank, size, errors;
static enum form form;

static void count_error(MPI_Comm *failed, int *code, ...) {
    int class;
    MPI_Error_class(*code, &class);
    REQUIRE((*failed == comm || form == NONBLOCKING) && class == MPI_ERR_TRUNCATE, "an error of class %d", class);
    errors++;
}

static unsigned char byte(int sender, int block, int position) { return (sender * 31 + block * 7 + position) % 199; }

/* With `is_strided`, each element of the receiver's type is two bytes with a gap between them. */
static void try(int function, Counts counts, int root, int is_strided) {
    int is_from_root = function == BCAST || function == SCATTER || function == SCATTERV;
    int has_one_block = function == BCAST || function == GATHER || function == GATHERV || function == ALLGATHER ||
                        function == ALLGATHERV;
    int receives = function == BCAST ? rank != root : (function != GATHER && function != GATHERV) || rank == root;
    int sent = counts.sent + rank * counts.sent_step, per_element = 1 + is_strided, extent = is_strided ? 3 : 1;
    int count = (counts.room + rank * counts.room_step) / per_element, room = count * per_element;
    MPI_Datatype type = MPI_BYTE;
    if (is_strided) {
        MPI_Type_vector(2, 1, 2, MPI_BYTE, &type);
        MPI_Type_commit(&type);
    }
    int sents[MAX_RANKS], origins[MAX_RANKS], rooms[MAX_RANKS], places[MAX_RANKS];
    size_t bytes = (size_t)size * count * extent + 1;
    unsigned char *src = malloc(size * sent + 1), *dst = malloc(bytes), *expected = malloc(bytes);
    for (int r = 0; r < size; r++) {
        sents[r] = sent, origins[r] = r * sent, rooms[r] = count, places[r] = r * count;
        for (int i = 0; i < sent; i++) src[r * sent + i] = byte(rank, r, i);
    }
    memset(dst, UNTOUCHED, bytes);
    memset(expected, UNTOUCHED, bytes);
    int is_truncated = 0;
    for (int block = 0; receives && block < (is_from_root ? 1 : size); block++) {
        int sender = is_from_root ? root : block, arriving = counts.sent + sender * counts.sent_step;
        is_truncated |= arriving > room;
        for (int i = 0; i < arriving && i < room; i++) {
            int element = block * count + i / per_element;
            expected[element * extent + i % per_element * 2] = byte(sender, has_one_block ? 0 : rank, i);
        }
    }

    int status = MPI_SUCCESS;
    MPI_Request request;
    errors = 0;
    switch (function) {
    case BCAST:
        status = receives ? IN_FORM(form, 0, Bcast, bcast, dst, count, type, root, comm) : IN_FORM(form, 0, Bcast, bcast, src, sent, MPI_BYTE, root, comm);
        break;
    case GATHER: status = IN_FORM(form, 0, Gather, gather, src, sent, MPI_BYTE, dst, count, type, root, comm); break;
    case SCATTER: status = IN_FORM(form, 0, Scatter, scatter, src, sent, MPI_BYTE, dst, count, type, root, comm); break;
    case ALLGATHER: status = IN_FORM(form, 0, Allgather, allgather, src, sent, MPI_BYTE, dst, count, type, comm); break;
    case ALLTOALL: status = IN_FORM(form, 0, Alltoall, alltoall, src, sent, MPI_BYTE, dst, count, type, comm); break;
    case GATHERV: status = IN_FORM(form, 0, Gatherv, gatherv, src, sent, MPI_BYTE, dst, rooms, places, type, root, comm); break;
    case SCATTERV: status = IN_FORM(form, 0, Scatterv, scatterv, src, sents, origins, MPI_BYTE, dst, count, type, root, comm); break;
    case ALLGATHERV: status = IN_FORM(form, 0, Allgatherv, allgatherv, src, sent, MPI_BYTE, dst, rooms, places, type, comm); break;
    case ALLTOALLV: status = IN_FORM(form, 0, Alltoallv, alltoallv, src, sents, origins, MPI_BYTE, dst, rooms, places, type, comm); break;
    }
    REQUIRE(!memcmp(dst, expected, bytes), "function %d, %d bytes into %d: wrong data", function, sent, room);
#ifdef MPICH
    /* Once the program's handler has returned, MPICH 5 lets a wait succeed. */
    if (form == NONBLOCKING && errors > 0) status = MPI_ERR_TRUNCATE;
#endif
    REQUIRE(errors == is_truncated && (status != MPI_SUCCESS) == is_truncated,
            "function %d, %d bytes into %d: status %d after %d errors", function, sent, room, status, errors);
    if (is_strided) MPI_Type_free(&type);
    free(src), free(dst), free(expected);
}

int main(int argc, char **argv) {
    static const Counts CASES[] = {
        {10, 0, 64, 0},         /* A string into its buffer. */
        {7, 1, 64, 0},          /* Names of different lengths. */
        {0, 5, 64, 0},          /* One rank has nothing to send. */
        {64, 0, 64, 10},        /* One receiver's count is right. */
        {4, 0, 100000, 0},      /* The counts would call for different algorithms. */
        {9, 3000, 30000, 0},    /* Some blocks fit their envelopes, and some do not. */
        {301, 0, 400, 0},       /* The envelopes grow, */
        {301, 0, 400, 0},       /* and then hold the blocks. */
        {40000, 0, 40000, 500}, /* Some ranks have exactly the room. */
        {170001, 1, 200000, 0},
        {20, 0, 8, 0},          /* Too little room, on all ranks */
        {6000, 0, 5000, 1000},  /* and on one. */
        {40000, 0, 0, 40000},
    };
    MPI_Init(&argc, &argv);
    MPI_Errhandler handler;
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    MPI_Comm_create_errhandler(count_error, &handler);
    MPI_Comm_set_errhandler(comm, handler);
    /* MPI knows no communicator of a generalized request, and calls the handler of one of these. */
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, handler), MPI_Comm_set_errhandler(MPI_COMM_SELF, handler);
    form = argc > 1 ? NONBLOCKING : BLOCKING;
    rank = rank_in(comm), size = size_of(comm);
    for (int function = 0; function < FUNCTIONS; function++) {
        for (int i = 0; i < LENGTH(CASES); i++) try(function, CASES[i], i % size, (i + function) % 2);
    }

    /* After this many large gathers, their sizes are announced to all ranks. */
    for (int function = GATHER; function <= GATHERV; function += GATHERV - GATHER) {
        for (int i = 0; i < 128 - LENGTH(CASES); i++) try(function, (Counts){5000, 0, 5000, 0}, 0, 0);
        for (int i = 0; i < LENGTH(CASES); i++) try(function, CASES[i], i % size, i % 2);
    }

    /* After this many sizes, a new one is passed on. */
    for (int i = 0; i < 260; i++) try(BCAST, (Counts){5000 + i, 0, 5000 + i, 0}, 0, 0);
    for (int function = 0; function < FUNCTIONS; function++) try(function, (Counts){7777, 0, 7777, 90000}, 0, 0);
    MPI_Finalize();
}
