/* Moves large blocks of seeded derived datatypes through MPI_ and through PMPI_, and compares all bytes, gaps included. */
#include <string.h>
#include <sys/resource.h>

#include "check.h"

/* A block has SIDE^3 integers, which is more than goalc stages, in room for eight times as many. */
enum { SIDE = 24, BLOCK = SIDE * SIDE * SIDE, ROOM = 8 * BLOCK, KINDS = 8, MAX_RANKS = 16, CASES = 24 };

/* One block. Its extent is the room. */
static MPI_Datatype block_type(unsigned kind) {
    MPI_Datatype inner = MPI_DATATYPE_NULL, shaped, block;
    int sizes[] = {SIDE + 3, SIDE + 9, SIDE + 1}, counts[] = {SIDE, SIDE, SIDE}, starts[] = {2, 5, 1};
    switch (kind % KINDS) {
    case 0: MPI_Type_contiguous(BLOCK, MPI_INT, &shaped); break;
    case 1: MPI_Type_vector(BLOCK, 1, 3, MPI_INT, &shaped); break;
    case 2: MPI_Type_create_hvector(BLOCK / 6, 6, 30, MPI_INT, &shaped); break;
    case 3: MPI_Type_create_subarray(3, sizes, counts, starts, MPI_ORDER_C, MPI_INT, &shaped); break;
    case 4: MPI_Type_create_subarray(3, sizes, counts, starts, MPI_ORDER_FORTRAN, MPI_INT, &shaped); break;
    case 5: /* A matrix by its columns. */
        MPI_Type_vector(SIDE, 1, SIDE * SIDE + 1, MPI_INT, &inner);
        MPI_Type_create_hvector(SIDE * SIDE, 1, sizeof(int), inner, &shaped);
        break;
    case 6: /* Backwards, which has no layout. */
        MPI_Type_vector(BLOCK / 4, 4, -5, MPI_INT, &inner);
        MPI_Type_create_hindexed(1, &(int){1}, &(MPI_Aint){2 * BLOCK * sizeof(int)}, inner, &shaped);
        break;
    default:
        MPI_Type_create_resized(MPI_INT, 0, 2 * sizeof(int), &inner);
        MPI_Type_vector(SIDE * SIDE, SIDE, SIDE + 2, inner, &shaped);
    }
    MPI_Type_create_resized(shaped, 0, ROOM * sizeof(int), &block);
    MPI_Type_commit(&block);
    MPI_Type_free(&shaped);
    if (inner != MPI_DATATYPE_NULL) MPI_Type_free(&inner);
    return block;
}

static void fill(int *buffer, int ranks, int seed) {
    for (int i = 0; i < ranks * ROOM; i++) buffer[i] = i * 31 + seed;
}

#define AGREE(Name, name, ...)                                                                    \
    do {                                                                                          \
        fill(dst, ranks, -rank - 1);                                                              \
        IN_FORM(number % FORMS, number, Name, name, __VA_ARGS__, MPI_COMM_WORLD);                 \
        memcpy(ours, dst, bytes);                                                                 \
        fill(dst, ranks, -rank - 1);                                                              \
        PMPI_##Name(__VA_ARGS__, MPI_COMM_WORLD);                                                 \
        REQUIRE(!memcmp(ours, dst, bytes), #Name " differs in case %d on rank %d", number, rank); \
    } while (0)

static void compare(int number) {
    int rank = rank_in(MPI_COMM_WORLD), ranks = size_of(MPI_COMM_WORLD), root = number % ranks;
    size_t bytes = (size_t)ranks * ROOM * sizeof(int);
    int *src = malloc(bytes), *dst = malloc(bytes), *ours = malloc(bytes), ones[MAX_RANKS], places[MAX_RANKS];
    MPI_Datatype from = block_type(number + rank), to = block_type(number / 3 + 3 * rank), froms[MAX_RANKS], tos[MAX_RANKS];
    MPI_Request request;
    for (int r = 0; r < ranks; r++) ones[r] = 1, places[r] = r * ROOM * sizeof(int), froms[r] = r % 2 ? from : to, tos[r] = r % 2 ? to : from;
    fill(src, ranks, rank);
    AGREE(Bcast, bcast, dst, ranks, to, root);
    AGREE(Scatter, scatter, src, 1, from, dst, 1, to, root);
    AGREE(Gather, gather, src, 1, from, dst, 1, to, root);
    AGREE(Allgather, allgather, src, 1, from, dst, 1, to);
    AGREE(Allgather, allgather, MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, dst, 1, to);
    AGREE(Alltoall, alltoall, src, 1, from, dst, 1, to);
    AGREE(Alltoallw, alltoallw, src, ones, places, froms, dst, ones, places, tos);
    MPI_Type_free(&from), MPI_Type_free(&to);
    free(src), free(dst), free(ours);
}

static long peak_kib(void) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss;
}

/* Within a host, a strided broadcast of 32 MiB must take no memory of that size. */
static void require_no_packed_copy(void) {
    enum { ROWS = 1 << 15, ROW = 256, STRIDE = ROW + 16 };
    int *data = malloc(ROWS * STRIDE * sizeof(int)), rank = rank_in(MPI_COMM_WORLD);
    MPI_Datatype rows;
    MPI_Type_vector(ROWS, ROW, STRIDE, MPI_INT, &rows);
    MPI_Type_commit(&rows);
    for (int i = 0; i < ROWS * STRIDE; i++) data[i] = rank == 0 ? i : -1;
    long before = peak_kib();
    MPI_Bcast(data, 1, rows, 0, MPI_COMM_WORLD);
    REQUIRE(peak_kib() - before < 16 << 10, "the peak grew by %ld KiB", peak_kib() - before);
    for (int i = 0; i < ROWS * STRIDE; i++) REQUIRE(data[i] == (rank == 0 || i % STRIDE < ROW ? i : -1), "element %d is wrong", i);
    MPI_Type_free(&rows);
    free(data);
}

/* With an argument, it also checks the memory. */
int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    if (argc > 1) require_no_packed_copy();
    for (int number = 0; number < CASES; number++) compare(number);
    MPI_Finalize();
}
