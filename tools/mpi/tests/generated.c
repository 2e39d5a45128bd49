/* Makes a legal MPI program of each seed, runs it, and prints a digest of all that its ranks received.
 *
 *   mpirun -n 3 ./generated FIRST_SEED SEEDS [trace]
 *
 * The output must be the same with and without the preload. A program is a list of steps, each of which all ranks draw
 * from a seed of its own, whether or not they are in the communicator that it concerns. To add a call, add a case to
 * `collective` or a function to `STEPS`. */
#include <pthread.h>
#include <stdint.h>
#include <string.h>

#include "check.h"

enum { STEPS_PER_PROGRAM = 24, SLOTS = 6, MAX_RANKS = 16, MAX_PENDING = 8, THREADS = 2 };

/* Random numbers and digests, both by SplitMix64 (Steele, Lea and Flood, 2014). */

typedef uint64_t Random;

static uint64_t mix(uint64_t x) {
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
    x = (x ^ x >> 27) * 0x94d049bb133111eb;
    return x ^ x >> 31;
}

static uint64_t next(Random *random) { return mix(*random += 0x9e3779b97f4a7c15); }
static int below(Random *random, int limit) { return next(random) % limit; }

static uint64_t digest;

/* Digests are added, since threads and callbacks may record theirs in any order. */
static void record(uint64_t label, const void *data, size_t bytes) {
    for (size_t i = 0; i < bytes; i++) label = label * 0x100000001b3 + ((const unsigned char *)data)[i];
    __atomic_fetch_add(&digest, mix(label), __ATOMIC_RELAXED);
}

/* The state of a program. */

static int world_rank, callback_key;
/* The first is the world. One that is in use may still be null on a rank that a split left out. */
static MPI_Comm comms[SLOTS];
static int is_used[SLOTS];
static MPI_Datatype spaced_int;
static MPI_Op ordered_op;
/* A window that some ranks have to themselves. */
static MPI_Win own_window = MPI_WIN_NULL;

/* Nonblocking calls that stay pending while other steps run. */
static struct {
    MPI_Request requests[2];
    uint64_t label;
    int *data, count;
} pending[MAX_PENDING];
static int num_pending;

static int pick_slot(Random *random, int used) {
    int first = below(random, SLOTS);
    for (int i = 0; i < SLOTS; i++) {
        if (is_used[(first + i) % SLOTS] == used) return (first + i) % SLOTS;
    }
    return -1;
}

static MPI_Comm pick_comm(Random *random) { return comms[pick_slot(random, 1)]; }

/* Mostly few elements, with sizes on either side of where libraries change their methods. */
static int pick_count(Random *random) {
    static const int COUNTS[] = {0, 1, 1, 1, 2, 3, 12, 13, 100, 100, 1024, 1025, 9000};
    return below(random, 8) ? COUNTS[below(random, LENGTH(COUNTS))] : below(random, 3000);
}

/* Small whole numbers, which reduce exactly in any order. The caller frees them. */
static void *numbers(uint64_t seed, size_t count, MPI_Datatype type) {
    Random random = seed + world_rank;
    void *data = calloc(count + 1, sizeof(double));
    for (size_t i = 0; i < count * (1 + (type == MPI_2INT)); i++) {
        if (type == MPI_DOUBLE) ((double *)data)[i] = 1 + below(&random, 7);
        else ((int *)data)[i] = 1 + below(&random, 7);
    }
    return data;
}

/* Composes maps x -> a x + b of 16 bits, which does not commute. */
static void compose(void *in, void *inout, int *count, MPI_Datatype *type) {
    (void)type;
    uint32_t *first = in, *second = inout;
    for (int i = 0; i < *count; i++) {
        uint32_t factor = (first[i] >> 16 | 1) * (second[i] >> 16 | 1);
        second[i] = factor << 16 | (((second[i] >> 16 | 1) * first[i] + second[i]) & 0xffff);
    }
}

/* Collectives. */

/* The form is the same on all ranks, and the way of waiting is not. */
#define CALL(...) IN_FORM(form, mix(label + world_rank), __VA_ARGS__)

static void reduction(Random *random, MPI_Comm comm, enum form form) {
    MPI_Request request;
    int rank = rank_in(comm), size = size_of(comm), count = pick_count(random), root = below(random, size);
    int which = below(random, 7), choice = below(random, 9), is_in_place = below(random, 3) == 0;
    MPI_Op op = (MPI_Op[]){MPI_SUM, MPI_MAX, MPI_SUM, MPI_BXOR, MPI_LOR, ordered_op, MPI_LXOR, MPI_MIN, MPI_MAXLOC}[choice];
    MPI_Datatype type = choice < 2 ? MPI_DOUBLE : choice == 7 ? MPI_SHORT : choice == 8 ? MPI_2INT : MPI_INT;
    uint64_t label = next(random);
    void *given = numbers(label, size * count, type), *dst = numbers(label + MAX_RANKS, size * count, type);
    const void *src = is_in_place ? MPI_IN_PLACE : given;
    int counts[MAX_RANKS], defined = count;
    for (int r = 0; r < size; r++) counts[r] = count * below(random, 3) / 2;
    switch (which) {
    case 0:
    case 1: CALL(Allreduce, allreduce, src, dst, count, type, op, comm); break;
    case 2:
        /* MPICH's own large reduction in place crashes unless the root is 0. */
        if (is_in_place) root = 0;
        CALL(Reduce, reduce, rank == root ? src : given, dst, count, type, op, root, comm);
        defined = rank == root ? count : 0;
        break;
    case 3: CALL(Scan, scan, src, dst, count, type, op, comm); break;
    case 4:
        CALL(Exscan, exscan, src, dst, count, type, op, comm);
        defined = rank ? count : 0;
        break;
    case 5: CALL(Reduce_scatter_block, reduce_scatter_block, src, dst, count, type, op, comm); break;
    case 6:
        CALL(Reduce_scatter, reduce_scatter, src, dst, counts, type, op, comm);
        defined = counts[rank];
        break;
    }
    int bytes;
    MPI_Type_size(type, &bytes);
    record(label, dst, (size_t)defined * bytes);
    free(given), free(dst);
}

static void movement(Random *random, MPI_Comm comm, enum form form) {
    MPI_Request request;
    int rank = rank_in(comm), size = size_of(comm), n = pick_count(random), root = below(random, size);
    int which = below(random, 10), is_in_place = below(random, 3) == 0, is_reversed = below(random, 2);
    /* Each rank has its own datatypes, with the same signature. */
    uint64_t label = next(random), spaced = below(random, 2) ? next(random) >> 2 * rank : 0;
    MPI_Datatype from = spaced & 1 ? spaced_int : MPI_INT, to = spaced & 2 ? spaced_int : MPI_INT;
    size_t ints = 4 * (size_t)size * n;
    void *given = numbers(label, ints, MPI_INT), *dst = numbers(label + MAX_RANKS, ints, MPI_INT);
    void *src = is_in_place ? MPI_IN_PLACE : given, *root_src = rank == root ? src : given;
    void *root_dst = rank == root && is_in_place ? MPI_IN_PLACE : dst;

    /* MPICH's own long allgatherv needs all ranks to receive with one datatype. */
    if (which == 7) to = label & 1 ? spaced_int : MPI_INT;

    /* In the v forms, rank r has `owned[r]` elements, and exchanges `shared[r]` with this one. */
    int owned[MAX_RANKS], shared[MAX_RANKS], owned_at[MAX_RANKS], shared_at[MAX_RANKS];
    for (int r = 0, owned_end = 0, shared_end = 0; r < size; r++) {
        owned[r] = n * (mix(label + r) % 3);
        shared[r] = n * (mix(label + (r + 1) * (rank + 1)) % 3);
        owned_at[r] = is_reversed ? 2 * n * (size - 1 - r) : owned_end;
        shared_at[r] = is_reversed ? 2 * n * (size - 1 - r) : shared_end;
        owned_end += owned[r], shared_end += shared[r];
    }
    /* Open MPI's nonblocking alltoallv and alltoallw give wrong results in place, or hang. */
    if (which >= 8 && is_in_place) form = BLOCKING;
    switch (which) {
    case 0: CALL(Bcast, bcast, dst, n, to, root, comm); break;
    case 1: CALL(Gather, gather, root_src, n, from, dst, n, to, root, comm); break;
    case 2: CALL(Scatter, scatter, given, n, from, root_dst, n, to, root, comm); break;
    case 3: CALL(Allgather, allgather, src, n, from, dst, n, to, comm); break;
    case 4: CALL(Alltoall, alltoall, src, n, from, dst, n, to, comm); break;
    case 5: CALL(Gatherv, gatherv, root_src, owned[rank], from, dst, owned, owned_at, to, root, comm); break;
    case 6: CALL(Scatterv, scatterv, given, owned, owned_at, from, root_dst, owned[rank], to, root, comm); break;
    case 7: CALL(Allgatherv, allgatherv, src, owned[rank], from, dst, owned, owned_at, to, comm); break;
    case 8: CALL(Alltoallv, alltoallv, src, shared, shared_at, from, dst, shared, shared_at, to, comm); break;
    case 9: {
        MPI_Datatype types[MAX_RANKS];
        for (int r = 0; r < size; r++) types[r] = mix(label + r + 5 * rank) % 2 ? spaced_int : MPI_INT, shared_at[r] *= 2 * sizeof(int);
        CALL(Alltoallw, alltoallw, src, shared, shared_at, types, dst, shared, shared_at, types, comm);
    }
    }
    record(label, dst, ints * sizeof(int));
    free(given), free(dst);
}

/* On a new line or graph of the ranks. Libraries differ on two edges between one pair, so there are none. */
static void among_neighbours(Random *random, MPI_Comm parent, enum form form) {
    int rank = rank_in(parent), size = size_of(parent), n = pick_count(random), which = below(random, 5);
    uint64_t label = next(random);
    MPI_Comm comm;
    MPI_Request request;
    /* For sources and then destinations. */
    int peers[2][MAX_RANKS], degrees[2] = {0, 0}, counts[2][MAX_RANKS], places[2][MAX_RANKS];
    MPI_Aint offsets[2][MAX_RANKS];
    MPI_Datatype types[MAX_RANKS];
    if (label % 2) {
        MPI_Cart_create(parent, 1, &size, (int[]){size > 2 && label % 4 == 1}, 0, &comm);
        for (int side = 0; side < 2; side++) MPI_Cart_shift(comm, 0, 1, &peers[side][0], &peers[side][1]), degrees[side] = 2;
    } else {
        for (int r = 0; r < size; r++) {
            if (mix(label + r * MAX_RANKS + rank) % 3) peers[0][degrees[0]++] = r;
            if (mix(label + rank * MAX_RANKS + r) % 3) peers[1][degrees[1]++] = r;
        }
        int ones[MAX_RANKS] = {0};
        MPI_Dist_graph_create_adjacent(parent, degrees[0], peers[0], ones, degrees[1], peers[1], ones, MPI_INFO_NULL, 0, &comm);
    }
    for (int side = 0; side < 2; side++) {
        for (int i = 0; i < degrees[side]; i++) {
            counts[side][i] = n * (mix(label + peers[side][i] + (which == 1 ? 0 : rank)) % 3);
            places[side][i] = 2 * n * (degrees[side] - 1 - i), offsets[side][i] = 2 * sizeof(int) * places[side][i];
            types[i] = mix(label + i + rank) % 2 ? spaced_int : MPI_INT;
        }
    }
#if defined MPICH && MPICH_NUMVERSION < 40100000
    /* Its own neighbour alltoallw hangs or fails where a rank has more destinations than sources, or fewer. */
    if (which == 4 && label % 2 == 0) which = 3;
#endif
    size_t ints = 4 * (size_t)(size + 1) * n;
    void *src = numbers(label, ints, MPI_INT), *dst = numbers(label + MAX_RANKS, ints, MPI_INT);
    MPI_Datatype to = mix(label + rank) % 2 ? spaced_int : MPI_INT;
    int own = n * (mix(label + rank) % 3);
    switch (which) {
    case 0: CALL(Neighbor_allgather, neighbor_allgather, src, n, MPI_INT, dst, n, to, comm); break;
    case 1: CALL(Neighbor_allgatherv, neighbor_allgatherv, src, own, MPI_INT, dst, counts[0], places[0], to, comm); break;
    case 2: CALL(Neighbor_alltoall, neighbor_alltoall, src, n, MPI_INT, dst, n, to, comm); break;
    case 3: CALL(Neighbor_alltoallv, neighbor_alltoallv, src, counts[1], places[1], MPI_INT, dst, counts[0], places[0], to, comm); break;
    case 4: CALL(Neighbor_alltoallw, neighbor_alltoallw, src, counts[1], offsets[1], types, dst, counts[0], offsets[0], types, comm);
    }
    record(label, dst, ints * sizeof(int));
    free(src), free(dst);
    MPI_Comm_free(&comm);
}

/* One to three equal calls. The seed is passed by value, so that ranks outside the communicator draw alike. */
static void collective_in(enum form form, Random seed, MPI_Comm comm) {
    if (comm == MPI_COMM_NULL) return;
    int kind = below(&seed, 16), calls = 1 + below(&seed, 5) / 2;
    for (int call = 0; call < calls; call++) {
        Random random = seed;
        MPI_Request request;
        if (kind == 0) IN_FORM(form, seed, Barrier, barrier, comm);
        else if (kind < 8) reduction(&random, comm, form);
        else movement(&random, comm, form);
    }
}

static void collective(Random seed, MPI_Comm comm) { collective_in(BLOCKING, seed, comm); }

/* Steps. */

static void call_collective(Random *random) {
    MPI_Comm comm = pick_comm(random);
    enum form form = below(random, FORMS);
    collective_in(form, next(random), comm);
}

static void complete_pending(Random *random) {
    (void)random;
    while (num_pending > 0) {
        num_pending--;
        MPI_Wait(&pending[num_pending].requests[0], MPI_STATUS_IGNORE);
        MPI_Wait(&pending[num_pending].requests[1], MPI_STATUS_IGNORE);
        record(pending[num_pending].label, pending[num_pending].data, pending[num_pending].count * sizeof(int));
        free(pending[num_pending].data);
    }
}

static void call_neighbours(Random *random) {
    MPI_Comm comm = pick_comm(random);
    /* Open MPI confuses the messages that make a communicator with those of nonblocking collectives. */
    complete_pending(random);
    if (comm != MPI_COMM_NULL) among_neighbours(random, comm, below(random, FORMS));
}

/* A shift around a ring, whose receive would take any stray message, or a nonblocking collective. */
static void start_nonblocking(Random *random) {
    MPI_Comm comm = pick_comm(random);
    if (num_pending == MAX_PENDING) complete_pending(random);
    int count = 4 * pick_count(random), is_shift = below(random, 2);
    uint64_t label = next(random);
    int *data = numbers(label, 2 * count, MPI_INT);
    MPI_Request *requests = pending[num_pending].requests;
    requests[0] = requests[1] = MPI_REQUEST_NULL;
    pending[num_pending].label = label, pending[num_pending].data = data, pending[num_pending++].count = count;
    if (comm == MPI_COMM_NULL) return;
    if (is_shift) {
        MPI_Irecv(data, count, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, comm, &requests[0]);
        MPI_Issend(data + count, count, MPI_INT, (rank_in(comm) + 1) % size_of(comm), label % 8, comm, &requests[1]);
    } else if (label % 2) {
        MPI_Ibcast(data, count, MPI_INT, label / 2 % size_of(comm), comm, &requests[0]);
    } else {
        MPI_Iallreduce(data + count, data, count, MPI_INT, MPI_SUM, comm, &requests[0]);
    }
}

static void duplicate(Random *random) {
    MPI_Comm parent = pick_comm(random);
    int slot = pick_slot(random, 0);
    if (slot < 0) return;
    is_used[slot] = 1, comms[slot] = MPI_COMM_NULL;
    if (parent != MPI_COMM_NULL) MPI_Comm_dup(parent, &comms[slot]);
}

static void split(Random *random) {
    MPI_Comm parent = pick_comm(random);
    int slot = pick_slot(random, 0), is_shuffled = below(random, 2);
    if (slot < 0) return;
    uint64_t own = mix(next(random) + world_rank);
    int color = own % 8 == 0 ? MPI_UNDEFINED : own % 8 < 3;
    is_used[slot] = 1, comms[slot] = MPI_COMM_NULL;
    if (parent != MPI_COMM_NULL) MPI_Comm_split(parent, color, is_shuffled ? (own >> 8) % 100 : 0, &comms[slot]);
}

/* Collectives run while the duplication is pending. If they are on another communicator, some ranks start it late. */
static void duplicate_nonblocking(Random *random) {
    int parent = pick_slot(random, 1), other = pick_slot(random, 1), slot = pick_slot(random, 0);
    if (slot < 0) return;
    /* Open MPI confuses a duplication's own messages with those of nonblocking collectives. */
    complete_pending(random);
    int is_late = mix(next(random) + world_rank) % 2 && other != parent;
    MPI_Request request = MPI_REQUEST_NULL;
    is_used[slot] = 1, comms[slot] = MPI_COMM_NULL;
    if (comms[parent] != MPI_COMM_NULL && !is_late) MPI_Comm_idup(comms[parent], &comms[slot], &request);
    collective(next(random), comms[other]);
    if (comms[parent] != MPI_COMM_NULL && is_late) MPI_Comm_idup(comms[parent], &comms[slot], &request);
    collective(next(random), comms[other]);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

/* The attribute's value is the seed of a collective, which a duplicate inherits. */
static int collective_on_delete(MPI_Comm comm, int key, void *seed, void *unused) {
    (void)key, (void)unused;
    collective((uintptr_t)seed, comm);
    return MPI_SUCCESS;
}

static void attach_callback(Random *random) {
    int slot = pick_slot(random, 1);
    void *seed = (void *)(uintptr_t)next(random);
    /* Replacing a value runs the callback too. */
    if (slot > 0 && comms[slot] != MPI_COMM_NULL) MPI_Comm_set_attr(comms[slot], callback_key, seed);
}

static void free_unless_null(MPI_Comm *comm) {
    if (*comm == MPI_COMM_NULL) return;
#ifdef I_MPI_VERSION
    /* Intel MPI can keep a freed communicator alive on some ranks only, and never runs the callback there. */
    int has_callback;
    void *seed;
    MPI_Comm_get_attr(*comm, callback_key, &seed, &has_callback);
    if (has_callback) MPI_Comm_delete_attr(*comm, callback_key);
#endif
    MPI_Comm_free(comm);
}

static void free_slot(int slot) {
    free_unless_null(&comms[slot]);
    is_used[slot] = 0;
}

static void free_communicator(Random *random) {
    int slot = pick_slot(random, 1);
    /* MPICH would put the callback off until the requests complete, which is at another step on each rank. */
    complete_pending(random);
    if (slot > 0) free_slot(slot);
}

static void toggle_own_window(Random *random) {
    void *memory;
    if (mix(next(random) + world_rank) % 2) return;
    if (own_window == MPI_WIN_NULL) MPI_Win_allocate(8, 1, MPI_INFO_NULL, MPI_COMM_SELF, &memory, &own_window);
    else MPI_Win_free(&own_window);
}

/* A collective inside an epoch of one-sided communication. */
static void put_around_collective(Random *random) {
    /* Open MPI can give the windows of two parts of a split the same file, so this one is on the world. */
    MPI_Comm other = pick_comm(random);
    MPI_Win window;
    uint64_t label = next(random), own = label + world_rank, *memory;
    /* MPICH 4.0 misplaces a put into a window whose size is not a multiple of 16 bytes. */
    MPI_Win_allocate(2 * sizeof own, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &memory, &window);
    MPI_Win_fence(0, window);
    MPI_Put(&own, 1, MPI_UINT64_T, (world_rank + 1) % size_of(MPI_COMM_WORLD), 0, 1, MPI_UINT64_T, window);
    collective(next(random), other);
    MPI_Win_fence(0, window);
    record(label, memory, sizeof own);
    MPI_Win_free(&window);
}

typedef struct {
    Random random;
    MPI_Comm comm;
} ThreadTask;

static void *run_thread(void *argument) {
    ThreadTask *task = argument;
    for (int i = 0; i < 2; i++) collective(next(&task->random), task->comm);
    free_unless_null(&task->comm);
    return NULL;
}

/* Each thread makes the first collectives on a new communicator, and frees it, while the main thread goes on. */
static void run_threads(Random *random) {
    ThreadTask tasks[THREADS];
    pthread_t threads[THREADS];
    for (int t = 0; t < THREADS; t++) {
        MPI_Comm parent = pick_comm(random);
        tasks[t] = (ThreadTask){next(random), MPI_COMM_NULL};
        if (parent != MPI_COMM_NULL) MPI_Comm_dup(parent, &tasks[t].comm);
    }
    for (int t = 0; t < THREADS; t++) pthread_create(&threads[t], NULL, run_thread, &tasks[t]);
    call_collective(random);
    for (int t = 0; t < THREADS; t++) pthread_join(threads[t], NULL);
}

#define STEP(function, weight) {#function, function, weight}
static const struct {
    const char *name;
    void (*run)(Random *);
    int weight;
} STEPS[] = {
    STEP(call_collective, 12),  STEP(start_nonblocking, 3),     STEP(complete_pending, 1), STEP(duplicate, 2),
    STEP(split, 3),             STEP(duplicate_nonblocking, 2), STEP(attach_callback, 3),  STEP(free_communicator, 4),
    STEP(toggle_own_window, 1), STEP(put_around_collective, 1), STEP(run_threads, 1),
    STEP(call_neighbours, 2),
};

static void run_program(uint64_t seed, int traces) {
    Random program = mix(seed);
    int total_weight = 0;
    for (int kind = 0; kind < LENGTH(STEPS); kind++) total_weight += STEPS[kind].weight;
    for (int step = 0; step < STEPS_PER_PROGRAM; step++) {
        int kind = 0;
        for (int lot = below(&program, total_weight); lot >= STEPS[kind].weight; kind++) lot -= STEPS[kind].weight;
        Random random = next(&program);
        if (traces) fprintf(stderr, "rank %d, step %d: %s after %016lx\n", world_rank, step, STEPS[kind].name, digest);
        STEPS[kind].run(&random);
    }
    complete_pending(&program);
    if (own_window != MPI_WIN_NULL) MPI_Win_free(&own_window);
    for (int slot = 1; slot < SLOTS; slot++) {
        if (is_used[slot]) free_slot(slot);
    }
}

int main(int argc, char **argv) {
    int provided;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
    REQUIRE(argc >= 3 && size_of(MPI_COMM_WORLD) <= MAX_RANKS, "usage: generated FIRST_SEED SEEDS [trace]");
    REQUIRE(provided == MPI_THREAD_MULTIPLE, "this MPI does not allow threads");
    world_rank = rank_in(MPI_COMM_WORLD);
    comms[0] = MPI_COMM_WORLD, is_used[0] = 1;
    MPI_Comm_create_keyval(MPI_COMM_DUP_FN, collective_on_delete, &callback_key, NULL);
    MPI_Type_create_resized(MPI_INT, 0, 2 * sizeof(int), &spaced_int);
    MPI_Type_commit(&spaced_int);
    MPI_Op_create(compose, 0, &ordered_op);
    for (long seed = atol(argv[1]); seed < atol(argv[1]) + atol(argv[2]); seed++) {
        uint64_t all[MAX_RANKS];
        digest = 0;
        run_program(seed, argc > 3);
        PMPI_Gather(&digest, 1, MPI_UINT64_T, all, 1, MPI_UINT64_T, 0, MPI_COMM_WORLD);
        if (world_rank > 0) continue;
        printf("program %ld:", seed);
        for (int r = 0; r < size_of(MPI_COMM_WORLD); r++) printf(" %016lx", all[r]);
        printf("\n");
        fflush(stdout);
    }
    MPI_Type_free(&spaced_int);
    MPI_Op_free(&ordered_op);
    MPI_Finalize();
}
