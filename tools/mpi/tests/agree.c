/* Calls each collective through MPI_, which the preload takes over, and through PMPI_, and compares all bytes. */
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_RANKS 16

typedef struct {
    MPI_Comm comm;
    int rank, size;
    size_t bytes;
    char *src, *dst, *ours;
} Bench;

static Bench bench_new(MPI_Comm comm, size_t block) {
    Bench b = {.comm = comm};
    MPI_Comm_rank(comm, &b.rank);
    MPI_Comm_size(comm, &b.size);
    b.bytes = (block + 64) * b.size / 8 * 8;
    b.src = malloc(b.bytes), b.dst = malloc(b.bytes), b.ours = malloc(b.bytes);
    return b;
}

static void bench_free(Bench b) { free(b.src), free(b.dst), free(b.ours); }

/* Small numbers, which reduce exactly in any order. */
static void fill(Bench *b, char *buffer, MPI_Datatype type, unsigned seed) {
    unsigned state = seed * 977 + b->rank * 131071 + 1;
    int is_double = type == MPI_DOUBLE || type == MPI_C_DOUBLE_COMPLEX, is_float = type == MPI_FLOAT;
    for (size_t i = 0; i < b->bytes / (is_double ? 8 : 4); i++) {
        state = state * 1664525 + 1013904223;
        int number = (int)(state >> 29) - 4;
        if (is_double) ((double *)buffer)[i] = number | 1;
        else if (is_float) ((float *)buffer)[i] = number | 1;
        else ((int *)buffer)[i] = type == MPI_UNSIGNED_CHAR ? (int)(state & 0x0f0f0f0f) : number;
    }
}

static void compare(Bench *b, size_t bytes, const char *call, int line) {
    if (memcmp(b->ours, b->dst, bytes)) {
        fprintf(stderr, "line %d: %s differs on rank %d of %d, with %zu bytes\n", line, call, b->rank, b->size, b->bytes);
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
}

/* The first `defined` bytes of dst must agree. */
#define AGREE_ON(defined, type, call, ...)                                 \
    do {                                                                   \
        fill(b, b->src, type, 1), fill(b, b->dst, type, 2);                \
        if (MPI_##call(__VA_ARGS__, b->comm)) MPI_Abort(MPI_COMM_WORLD, 1); \
        memcpy(b->ours, b->dst, b->bytes), fill(b, b->dst, type, 2);       \
        PMPI_##call(__VA_ARGS__, b->comm);                                 \
        compare(b, defined, #call, __LINE__);                              \
    } while (0)
#define AGREE(...) AGREE_ON(b->bytes, __VA_ARGS__)

static void reductions(Bench *b, int n, MPI_Datatype type, MPI_Op op, int in_place) {
    MPI_Aint lower, extent;
    MPI_Type_get_extent(type, &lower, &extent);
    int root = n % b->size, counts[MAX_RANKS];
#ifdef MPICH
    /* Its own large reduction in place crashes unless the root is 0. */
    if (in_place && n > 100) root = 0;
#endif
    for (int r = 0; r < b->size; r++) counts[r] = n * (r % 3) / 2;
    void *src = in_place ? MPI_IN_PLACE : b->src;
    AGREE(type, Allreduce, src, b->dst, n, type, op);
    AGREE(type, Reduce, b->rank == root ? src : b->src, b->rank == root ? b->dst : NULL, n, type, op, root);
    AGREE(type, Scan, src, b->dst, n, type, op);
    AGREE_ON(b->rank || in_place ? b->bytes : 0, type, Exscan, src, b->dst, n, type, op);
    AGREE_ON(in_place ? n * (size_t)extent : b->bytes, type, Reduce_scatter_block, src, b->dst, n, type, op);
    AGREE_ON(in_place ? counts[b->rank] * (size_t)extent : b->bytes, type, Reduce_scatter, src, b->dst, counts, type, op);
}

/* A block is `sn` of `st` where it is sent, and `rn` of `rt` where it is received. */
static void moves(Bench *b, int sn, MPI_Datatype st, int rn, MPI_Datatype rt, int in_place) {
    int root = b->size / 2, is_root = b->rank == root;
    void *src = in_place ? MPI_IN_PLACE : b->src;
    MPI_Datatype own = in_place ? MPI_DATATYPE_NULL : st;
    AGREE(MPI_INT, Bcast, b->dst, rn, rt, root);
    AGREE(MPI_INT, Allgather, src, sn, own, b->dst, rn, rt);
    AGREE(MPI_INT, Alltoall, src, sn, own, b->dst, rn, rt);
    if (is_root) {
        AGREE(MPI_INT, Gather, src, sn, own, b->dst, rn, rt, root);
        AGREE(MPI_INT, Scatter, b->src, sn, st, in_place ? MPI_IN_PLACE : b->dst, rn, rt, root);
    } else {
        AGREE(MPI_INT, Gather, b->src, sn, st, NULL, -1, MPI_DATATYPE_NULL, root);
        AGREE(MPI_INT, Scatter, NULL, -1, MPI_DATATYPE_NULL, b->dst, rn, rt, root);
    }

    /* Rank r has r % 3 blocks, and ranks a and b exchange (a + b) % 3. With an odd count, they lie in reverse with gaps. */
    int counts[4][MAX_RANKS], places[4][MAX_RANKS], mine = b->rank % 3;
    for (int list = 0; list < 4; list++) {
        int unit = list % 2 ? rn : sn;
        for (int r = 0, next = 0; r < b->size; r++) {
            counts[list][r] = (r + list / 2 * b->rank) % 3 * unit;
            places[list][r] = rn % 2 ? (b->size - 1 - r) * 2 * unit : next;
            next += counts[list][r];
        }
    }
    AGREE(MPI_INT, Allgatherv, src, mine * sn, own, b->dst, counts[1], places[1], rt);
    AGREE(MPI_INT, Alltoallv, src, counts[2], places[2], own, b->dst, counts[3], places[3], rt);
    if (is_root) {
        AGREE(MPI_INT, Gatherv, src, mine * sn, own, b->dst, counts[1], places[1], rt, root);
        AGREE(MPI_INT, Scatterv, b->src, counts[0], places[0], st, in_place ? MPI_IN_PLACE : b->dst, mine * rn, rt, root);
    } else {
        AGREE(MPI_INT, Gatherv, b->src, mine * sn, st, NULL, NULL, NULL, MPI_DATATYPE_NULL, root);
        AGREE(MPI_INT, Scatterv, NULL, NULL, NULL, MPI_DATATYPE_NULL, b->dst, mine * rn, rt, root);
    }
}

/* Composes maps x -> a x + b, which does not commute. */
static void compose(void *in, void *inout, int *count, MPI_Datatype *type) {
    unsigned *first = in, *second = inout;
    for (int i = 0; i < 2 * *count; i += 2) {
        second[i + 1] += second[i] * first[i + 1];
        second[i] *= first[i];
    }
    (void)type;
}

static void every_collective(MPI_Comm comm, int n) {
    Bench bench = bench_new(comm, 16 * (size_t)n);
    for (int in_place = 0; in_place < 2; in_place++) {
        reductions(&bench, n, MPI_DOUBLE, MPI_SUM, in_place);
        moves(&bench, n, MPI_INT, n, MPI_INT, in_place);
    }
    MPI_Barrier(comm);
    bench_free(bench);
}

static void types_and_operations(void) {
    Bench bench = bench_new(MPI_COMM_WORLD, 1024), *b = &bench;
    MPI_Datatype types[] = {MPI_INT, MPI_UNSIGNED, MPI_LONG, MPI_UINT64_T, MPI_SHORT, MPI_FLOAT, MPI_DOUBLE};
    MPI_Op ops[] = {MPI_SUM, MPI_PROD, MPI_MIN, MPI_MAX, MPI_BAND, MPI_BOR, MPI_BXOR, MPI_LAND, MPI_LOR};
    for (int t = 0; t < 7; t++) {
        /* Some versions of MPICH compare unsigned numbers as signed. */
        for (int o = 0; o < (t < 5 ? 9 : 4); o++) {
            if ((t != 1 && t != 3) || o / 2 != 1) AGREE(types[t], Allreduce, b->src, b->dst, 3, types[t], ops[o]);
        }
    }
    unsigned large = b->rank ? 1u << 31 : 1, largest;
    MPI_Allreduce(&large, &largest, 1, MPI_UNSIGNED, MPI_MAX, b->comm);
    if (largest != (b->size > 1 ? 1u << 31 : 1)) MPI_Abort(MPI_COMM_WORLD, 1);
    AGREE(MPI_UNSIGNED_CHAR, Allreduce, b->src, b->dst, 7, MPI_UNSIGNED_CHAR, MPI_SUM);
    AGREE(MPI_C_DOUBLE_COMPLEX, Allreduce, b->src, b->dst, 3, MPI_C_DOUBLE_COMPLEX, MPI_SUM);
    AGREE(MPI_INT, Allreduce, b->src, b->dst, 3, MPI_2INT, MPI_MAXLOC);
    /* The padding after each location must stay as it is. */
    AGREE(MPI_DOUBLE, Allreduce, b->src, b->dst, 5, MPI_DOUBLE_INT, MPI_MINLOC);
    AGREE(MPI_INT, Allreduce, b->src, b->dst, 9, MPI_INT8_T, MPI_MAX);
    AGREE(MPI_INT, Allreduce, b->src, b->dst, 9, MPI_UINT16_T, MPI_LXOR);
    AGREE(MPI_INT, Allreduce, b->src, b->dst, 3, MPI_SHORT_INT, MPI_MAXLOC);
    /* Only some ranks have aligned buffers. */
    AGREE(MPI_INT, Allreduce, b->src + b->rank % 2 * 4, b->dst + b->rank % 2 * 4, 3, MPI_LONG, MPI_BXOR);

    MPI_Op ordered;
    MPI_Op_create(compose, 0, &ordered);
    MPI_Datatype pair, strided, swapped;
    MPI_Type_contiguous(2, MPI_INT, &pair);
    MPI_Type_vector(2, 1, 3, MPI_INT, &strided);
    MPI_Type_indexed(2, (int[]){1, 1}, (int[]){1, 0}, MPI_INT, &swapped);
    MPI_Type_commit(&pair), MPI_Type_commit(&strided), MPI_Type_commit(&swapped);
    MPI_Datatype shapes[] = {MPI_INT, pair, strided, swapped};
    for (int in_place = 0; in_place < 2; in_place++) {
        reductions(b, 5, pair, ordered, in_place);
        for (int turn = 0; turn < 2; turn++) {
            int sent = (b->rank + 2 * turn) % 4, received = (b->rank + 2 * turn + 1) % 4;
            moves(b, sent ? 3 : 6, shapes[sent], received ? 3 : 6, shapes[received], in_place);
        }
    }

    MPI_Aint address;
    MPI_Datatype absolute;
    MPI_Get_address(b->dst + 8, &address);
    MPI_Type_create_hindexed(1, (int[]){3}, &address, MPI_INT, &absolute);
    MPI_Type_commit(&absolute);
    AGREE(MPI_INT, Bcast, MPI_BOTTOM, 1, absolute, 0);
    MPI_Type_free(&pair), MPI_Type_free(&strided), MPI_Type_free(&swapped), MPI_Type_free(&absolute);
    MPI_Op_free(&ordered);
    bench_free(bench);
}

static void *repeat(void *comm) {
    Bench bench = bench_new(*(MPI_Comm *)comm, 64), *b = &bench;
    for (int i = 0; i < 10; i++) AGREE(MPI_INT, Allreduce, b->src, b->dst, 1 + i % 2, MPI_INT, MPI_SUM);
    bench_free(bench);
    return NULL;
}

static void communicators(int rank, int size) {
    /* Handles come back after they are freed, for other groups and for the same ranks in another order. */
    for (int round = 0; round < 6; round++) {
        MPI_Comm part;
        MPI_Comm_split(MPI_COMM_WORLD, round % 3 == 2 ? rank % 2 : 0, round % 3 == 1 ? -rank : rank, &part);
        Bench bench = bench_new(part, 64), *b = &bench;
        AGREE(MPI_INT, Allgather, b->src, 2, MPI_INT, b->dst, 2, MPI_INT);
        if (round == 2 && size > 1) {
            MPI_Intercomm_create(part, 0, MPI_COMM_WORLD, 1 - rank % 2, 7, &b->comm);
            AGREE(MPI_INT, Allreduce, b->src, b->dst, 2, MPI_INT, MPI_SUM);
            MPI_Comm_free(&b->comm);
        }
        MPI_Comm_free(&part);
        bench_free(bench);
    }

    MPI_Comm copies[2];
    pthread_t threads[2];
    for (int t = 0; t < 2; t++) MPI_Comm_dup(MPI_COMM_WORLD, &copies[t]);
    for (int t = 0; t < 2; t++) pthread_create(&threads[t], NULL, repeat, &copies[t]);
    for (int t = 0; t < 2; t++) pthread_join(threads[t], NULL);

    MPI_Comm_set_errhandler(copies[0], MPI_ERRORS_RETURN);
    if (MPI_Bcast(&rank, 1, MPI_INT, size, copies[0]) == MPI_SUCCESS) MPI_Abort(MPI_COMM_WORLD, 1);
    if (MPI_Allreduce(MPI_IN_PLACE, &rank, 1, MPI_FLOAT, MPI_BAND, copies[0]) == MPI_SUCCESS) MPI_Abort(MPI_COMM_WORLD, 1);
    for (int t = 0; t < 2; t++) MPI_Comm_free(&copies[t]);
}

/* The program's own message must keep moving while a rank waits in a collective, and no collective may take it. */
static void own_messages(int rank, int size) {
    enum { LARGE = 1 << 20 };
    char *message = calloc(LARGE, 1);
    MPI_Request request = MPI_REQUEST_NULL;
    if (rank == 0) MPI_Irecv(message, LARGE, MPI_CHAR, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &request);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == size - 1) MPI_Ssend(message, LARGE, MPI_CHAR, 0, 0, MPI_COMM_WORLD);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    free(message);
}

/* With arguments, only every collective on those counts. */
int main(int argc, char **argv) {
    int provided, rank, size;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    for (int i = 1; i < argc; i++) every_collective(MPI_COMM_WORLD, atoi(argv[i]));
    if (argc == 1) {
        every_collective(MPI_COMM_WORLD, 0);
        types_and_operations();
        communicators(rank, size);
        own_messages(rank, size);
    }
    MPI_Finalize();
}
