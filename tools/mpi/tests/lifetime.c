/* On 3 or 4 ranks: collectives at awkward moments in the life of a communicator, of a thread and of MPI itself.
 * All are legal, so the program also passes without the preload. */
#include <pthread.h>
#include <unistd.h>

#include "check.h"

static int rank, callbacks;

static MPI_Comm duplicate(void) {
    MPI_Comm copy;
    MPI_Comm_dup(MPI_COMM_WORLD, &copy);
    return copy;
}

static int sum_on_delete(MPI_Comm comm, int key, void *inner, void *unused) {
    (void)key, (void)unused;
    require_right_members(comm);
    if (inner) MPI_Comm_free(inner);
    callbacks++;
    return MPI_SUCCESS;
}

/* When `comm` is freed, makes a collective on it, and then frees `inner` if there is one. */
static void attach_callback(MPI_Comm comm, MPI_Comm *inner) {
    int key;
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, sum_on_delete, &key, NULL);
    MPI_Comm_set_attr(comm, key, inner);
    MPI_Comm_free_keyval(&key);
}

/* Rows and columns take turns at one handle, and each ends with a collective in its delete callback. */
static void handles_are_used_again(void) {
    enum { USED_AFTER_ATTACHING, USED_BEFORE_ATTACHING, NEVER_USED, REQUEST_PENDING, NEVER_USED_AND_PENDING, WAYS };
    for (int way = 0; way < WAYS; way++) {
        for (int is_row = 0; is_row < 2; is_row++) {
            MPI_Comm part;
            MPI_Request request = MPI_REQUEST_NULL;
            int before = callbacks, received;
            MPI_Comm_split(MPI_COMM_WORLD, is_row ? rank / 2 : rank % 2, rank, &part);
            if (way == USED_BEFORE_ATTACHING) require_right_members(part);
            attach_callback(part, NULL);
            if (way == USED_AFTER_ATTACHING || way == REQUEST_PENDING) require_right_members(part);
            /* MPICH then puts the callbacks off until the wait, here on only one rank of each part. */
            if (way >= REQUEST_PENDING && rank_in(part) == 0) {
                MPI_Irecv(&received, 1, MPI_INT, 0, 0, part, &request);
                MPI_Send(&rank, 1, MPI_INT, 0, 0, part);
            }
            MPI_Comm_free(&part);
            MPI_Wait(&request, MPI_STATUS_IGNORE);
            REQUIRE(callbacks == before + 1, "the callback has not run");
        }
    }
}

/* A library's private communicator goes with the program's, and one rank makes its last collective in the open. */
static void callbacks_nest_and_differ(void) {
    MPI_Comm outer = duplicate(), inner = duplicate();
    attach_callback(inner, NULL);
    attach_callback(outer, &inner);
    MPI_Comm_free(&outer);

    MPI_Comm comm = duplicate();
    if (rank > 0) attach_callback(comm, NULL);
    require_right_members(comm);
    if (rank == 0) require_right_members(comm);
    MPI_Comm_free(&comm);
}

/* The first collective on a communicator comes while an MPI_Comm_idup is pending, on all ranks or on some. */
static void duplication_is_pending(void) {
    for (int early_ranks = 1; early_ranks <= size_of(MPI_COMM_WORLD); early_ranks++) {
        MPI_Comm other, copy;
        MPI_Request request;
        /* Another order of ranks each time, so that no state of an earlier communicator fits. */
        MPI_Comm_split(MPI_COMM_WORLD, 0, rank == early_ranks - 1 ? -1 : -rank + 8, &other);
        int is_same = early_ranks == size_of(MPI_COMM_WORLD);
        if (rank < early_ranks) MPI_Comm_idup(is_same ? other : MPI_COMM_WORLD, &copy, &request);
        require_right_members(other);
        if (rank >= early_ranks) MPI_Comm_idup(MPI_COMM_WORLD, &copy, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        require_right_members(copy);
        MPI_Comm_free(&copy);
        MPI_Comm_free(&other);
    }
}

/* The ranks free in different orders, and one waits for a message that another sends only after its own free. */
static void freeing_waits_for_nobody(void) {
    MPI_Comm comms[2] = {duplicate(), duplicate()};
    for (int i = 0; i < 2; i++) require_right_members(comms[i]);
    if (rank == 1) MPI_Recv(NULL, 0, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    for (int i = 0; i < 2; i++) MPI_Comm_free(&comms[(i + rank) % 2]);
    if (rank == 0) MPI_Send(NULL, 0, MPI_INT, 1, 0, MPI_COMM_WORLD);
}

/* One rank has a window of its own during a first collective, so the ranks would number later windows differently. */
static void own_window_is_open(void) {
    MPI_Comm first = duplicate(), second = duplicate();
    MPI_Win window;
    void *memory;
    if (rank == 0) MPI_Win_allocate(8, 1, MPI_INFO_NULL, MPI_COMM_SELF, &memory, &window);
    MPI_Barrier(first);
    if (rank == 0) MPI_Win_free(&window);
    MPI_Barrier(second);
    MPI_Comm_free(&second);
    /* The first is left to MPI_Finalize. */
}

static void add(void *in, void *inout, int *count, MPI_Datatype *type) {
    (void)type;
    for (int i = 0; i < *count; i++) ((int *)inout)[i] += ((int *)in)[i];
}

static void *first_collectives(void *argument) {
    enum { COUNT = 5000 };
    MPI_Comm comm = *(MPI_Comm *)argument;
    int size = size_of(comm), *numbers = calloc(COUNT * size, sizeof(int));
    MPI_Op op;
    MPI_Op_create(add, 0, &op);
    require_right_members(comm);
    numbers[COUNT - 1] = 1;
    MPI_Allreduce(MPI_IN_PLACE, numbers, COUNT, MPI_INT, op, comm);
    REQUIRE(numbers[COUNT - 1] == size, "a wrong sum");
    MPI_Alltoall(MPI_IN_PLACE, 0, MPI_INT, numbers, COUNT, MPI_INT, comm);
    REQUIRE(numbers[COUNT * size - 1] == (rank_in(comm) == 0) * size, "a wrong exchange");
    MPI_Op_free(&op);
    free(numbers);
    return NULL;
}

/* Several threads set their communicators up at once, each with hardly more stack than MPI itself needs. */
static void threads_have_small_stacks(void) {
#ifdef MPICH
    enum { THREADS = 3, STACK_BYTES = 192 << 10 };
#else
    enum { THREADS = 3, STACK_BYTES = 32 << 10 };
#endif
    MPI_Comm comms[THREADS];
    pthread_t threads[THREADS];
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    for (int t = 0; t < THREADS; t++) MPI_Comm_split(MPI_COMM_WORLD, 0, (rank + t + 1) % THREADS, &comms[t]);
    for (int t = 0; t < THREADS; t++) {
        REQUIRE(!pthread_create(&threads[t], &attributes, first_collectives, &comms[t]), "cannot start a thread");
    }
    for (int t = 0; t < THREADS; t++) pthread_join(threads[t], NULL);
    for (int t = 0; t < THREADS; t++) MPI_Comm_free(&comms[t]);
}

static pthread_barrier_t both_threads;

static void *first_sum(void *comm) {
    pthread_barrier_wait(&both_threads);
    require_right_members(*(MPI_Comm *)comm);
    return NULL;
}

/* Even and odd ranks set two communicators up, and free them, in opposite orders. Later ones must not mix their states.
 * The setting up must overlap, which takes luck, so each round tries again with another order of ranks. */
static void threads_set_up_in_opposite_orders(void) {
    int size = size_of(MPI_COMM_WORLD);
    pthread_barrier_init(&both_threads, NULL, 2);
    for (int round = 0; round < 2 * size; round++) {
        MPI_Comm comms[2];
        pthread_t threads[2];
        int key = ((rank ^ round / size) + round) % size;
        for (int i = 0; i < 2; i++) MPI_Comm_split(MPI_COMM_WORLD, 0, -key, &comms[i]);
        for (int i = 0; i < 2; i++) pthread_create(&threads[i], NULL, first_sum, &comms[(i + rank) % 2]);
        for (int i = 0; i < 2; i++) pthread_join(threads[i], NULL);
        for (int i = 0; i < 2; i++) MPI_Comm_free(&comms[(i + rank) % 2]);

        MPI_Comm_split(MPI_COMM_WORLD, 0, -key, &comms[0]);
        require_right_members(comms[0]);
        MPI_Comm_free(&comms[0]);
    }
}

/* As a C++ program's static destructor would, after the thread's own variables are gone. */
static void finalize_at_exit(void) {
    int before = callbacks;
    if (rank == 0) usleep(30000);
    require_right_members(MPI_COMM_WORLD);
    MPI_Finalize();
    REQUIRE(callbacks == before + 1, "the callback has not run");
}

static int sum_in_finalize(MPI_Comm self, int key, void *comm, void *unused) {
    (void)self;
    return sum_on_delete(*(MPI_Comm *)comm, key, comm, unused);
}

int main(int argc, char **argv) {
    int provided, key;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
    rank = rank_in(MPI_COMM_WORLD);
    duplication_is_pending();
    own_window_is_open();
    handles_are_used_again();
    callbacks_nest_and_differ();
    freeing_waits_for_nobody();
    threads_have_small_stacks();
    threads_set_up_in_opposite_orders();

    static MPI_Comm last;
    last = duplicate();
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, sum_in_finalize, &key, NULL);
    MPI_Comm_set_attr(MPI_COMM_SELF, key, &last);
    atexit(finalize_at_exit);
}
