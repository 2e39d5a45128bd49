/* Kernels, reductions, started runs and errors through goalc.h. */
#include <goalc.h>
#include <stdio.h>
#include <string.h>

#define REQUIRE(condition)                                                  \
    if (!(condition)) {                                                     \
        fprintf(stderr, "line %d fails: %s\n", __LINE__, goalc_error()); \
        MPI_Abort(MPI_COMM_WORLD, 1);                                       \
    }

static const char *const SCHEDULE = "param factor = 1\n"
                                    "param op = join\n"
                                    "in  mine: i64[1]\n"
                                    "out all: i64[1]\n"
                                    "scratch scaled: i64[1]\n"
                                    "rank r in 0..num_ranks {\n"
                                    "  exec scale(in mine, out scaled, factor)\n"
                                    "  call allreduce/recursive_doubling(n: 1, T: i64, op, src: scaled, dst: all)\n"
                                    "}\n";

static int scale(void *calls, const goalc_argument *arguments, size_t count) {
    ++*(int *)calls;
    *(int64_t *)arguments[1].data = *(const int64_t *)arguments[0].data * arguments[2].value;
    return count != 3 || arguments[0].value != 1;
}

/* Writes one number after the other. */
static void join(void *unused, const void *left, const void *right, void *into, size_t count) {
    for (size_t i = 0; i < count; i++) {
        int64_t result = ((const int64_t *)left)[i], tail = ((const int64_t *)right)[i];
        for (int64_t rest = tail; rest; rest /= 10) result *= 10;
        ((int64_t *)into)[i] = result + tail;
    }
    (void)unused;
}

static const char *const ARRAYS = "in  a: bf16[2, 3]\n"
                                  "inout b: bf16[3, 4]\n"
                                  "rank r in 0..num_ranks {\n"
                                  "  exec assign(in permute(a, 1, 0), out b[.., 0..4 by 2], 7, 0.5)\n"
                                  "  exec assign(in a[[1, 0, 1], 1..], out b[[2, 0, 1], 1..4 by 2], 7, 0.5)\n"
                                  "  reduce sum b[0] into b[1]\n"
                                  "}\n";

static int assign(void *first_in_place, const goalc_array *arguments, size_t count) {
    const goalc_array from = arguments[0], to = arguments[1];
    if (count != 4 || from.axes != 2 || strcmp(from.type, "bf16") || to.shape[0] != 3 || to.shape[1] != 2) return 1;
    if (arguments[2].axes || *(int64_t *)arguments[2].data != 7 || *(double *)arguments[3].data != 0.5) return 2;
    for (size_t i = 0; i < to.shape[0]; i++)
        for (size_t j = 0; j < to.shape[1]; j++)
            ((uint16_t *)to.data)[i * to.strides[0] + j * to.strides[1]] =
                ((const uint16_t *)from.data)[i * from.strides[0] + j * from.strides[1]];
    if (from.strides[0] == 1) *(void **)first_in_place = from.data;
    return 0;
}

/* A small integer as a bf16, which is the upper half of a float. */
static uint16_t bf16(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits >> 16;
}

static void kernels_see_strides(goalc_comm *comm) {
    const float expected[12] = {1, 2, 4, 3, 3, 7, 9, 9, 3, 5, 6, 6};
    uint16_t a[6], b[12];
    void *first = NULL;
    goalc_plan *plan;
    for (int i = 0; i < 6; i++) a[i] = bf16(i + 1);
    REQUIRE(!goalc_plan_parse(comm, ARRAYS, NULL, &plan) && !goalc_bind(plan, "a", a, 6) && !goalc_bind(plan, "b", b, 12));
    REQUIRE(!goalc_bind_array_kernel(plan, "assign", assign, &first) && !goalc_run(plan) && first == a);
    for (int i = 0; i < 12; i++) REQUIRE(b[i] == bf16(expected[i]));
    goalc_plan_free(plan);
}

int main(int argc, char **argv) {
    int rank, calls = 0, has_finished = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    goalc_comm *comm;
    goalc_plan *plan;
    REQUIRE(goalc_comm_create(MPI_COMM_NULL, &comm) == GOALC_USAGE);
    REQUIRE(goalc_comm_create(MPI_COMM_WORLD, &comm) == GOALC_OK);

    REQUIRE(goalc_plan_parse(comm, "rank 0 { recv 8b from 1 }", NULL, &plan) == GOALC_REJECTED);
    REQUIRE(strstr(goalc_error(), "no matching send"));
    REQUIRE(goalc_plan_load(comm, rank == 1 ? "missing.goal" : "allreduce/ring", NULL, &plan) == GOALC_UNREADABLE);
    REQUIRE(strstr(goalc_error(), "missing.goal"));

    int64_t mine = rank + 1, all = 0;
    REQUIRE(!goalc_plan_parse(comm, SCHEDULE, (const char *[]){"factor=2", NULL}, &plan));
    REQUIRE(goalc_length(plan, "all") == 1 && goalc_length(plan, "none") == -1);
    REQUIRE(goalc_bind(plan, "mine", &mine, 2) == GOALC_USAGE);
    REQUIRE(!goalc_bind(plan, "mine", &mine, 1) && !goalc_bind(plan, "all", &all, 1));
    REQUIRE(!goalc_bind_kernel(plan, "scale", scale, &calls) && !goalc_bind_reduction(plan, "join", "i64", 0, join, NULL));
    REQUIRE(!goalc_run(plan) && all == 246);

    all = 0;
    REQUIRE(!goalc_start(plan) && goalc_run(plan) == GOALC_USAGE);
    while (!has_finished) REQUIRE(!goalc_test(plan, &has_finished));
    REQUIRE(all == 246);
    all = 0;
    REQUIRE(!goalc_start(plan) && !goalc_wait(plan) && all == 246 && calls == 3);

    goalc_plan_free(plan);
    kernels_see_strides(comm);
    goalc_comm_free(comm);
    MPI_Finalize();
}
