/* Runs GOAL schedules from C. Link with -lgoalc_mpi.
 *
 * Functions that return an int give GOALC_OK, or another status and a message in goalc_error(). A schedule that is
 * refused is refused on every rank, before anything is sent. A run that fails ends the whole job.
 * One thread at a time may use a communicator and its plans.
 */
#ifndef GOALC_H
#define GOALC_H

#include <mpi.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { GOALC_OK, GOALC_REJECTED, GOALC_FAILED, GOALC_USAGE, GOALC_UNREADABLE };

typedef struct goalc_comm goalc_comm;
typedef struct goalc_plan goalc_plan;

/* What went wrong in this thread's last call that failed. It lasts until the next one fails. */
const char *goalc_error(void);

/* Both are collective, and the second must come before MPI_Finalize and after the plans are freed. */
int goalc_comm_create(MPI_Comm ranks, goalc_comm **comm);
void goalc_comm_free(goalc_comm *comm);

/* Collective. Checks, proves and optimises a file or library schedule, or the text of one.
 * `definitions` is NULL, or strings such as "n=1024" and "T=f32" followed by NULL. */
int goalc_plan_load(goalc_comm *comm, const char *name, const char *const *definitions, goalc_plan **plan);
int goalc_plan_parse(goalc_comm *comm, const char *text, const char *const *definitions, goalc_plan **plan);
/* Waits for a started run first. */
void goalc_plan_free(goalc_plan *plan);

/* The elements that this rank has in a buffer, or -1 if there is no such buffer. */
int64_t goalc_length(const goalc_plan *plan, const char *buffer);

/* Binds a buffer for all later runs. It must be aligned, as long as goalc_length says, and apart from the others. */
int goalc_bind(goalc_plan *plan, const char *buffer, const void *data, size_t elements);

/* An argument of `exec`. A region has its elements in row-major order and without gaps, and `value` is their number.
 * For a number, `data` is NULL, and `value` is the integer or has the bytes of the double. */
typedef struct {
    void *data;
    int64_t value;
} goalc_argument;

/* Anything but 0 from a kernel ends the job. */
typedef int goalc_kernel(void *state, const goalc_argument *arguments, size_t count);
int goalc_bind_kernel(goalc_plan *plan, const char *name, goalc_kernel *kernel, void *state);

/* An argument of `exec` with its axes. Element [i, j] of a region is number i * strides[0] + j * strides[1] from `data`,
 * and what lies between the elements must be left alone. A region is in place, unless strides cannot express it, as with
 * a list. A number has no axes, and `data` points to an int64_t or a double. All of it lasts until the kernel returns. */
typedef struct {
    void *data;
    char type[8]; /* As GOAL names it, such as "f64" or "bf16". */
    size_t axes;
    const size_t *shape, *strides;
} goalc_array;

typedef int goalc_array_kernel(void *state, const goalc_array *arguments, size_t count);
int goalc_bind_array_kernel(goalc_plan *plan, const char *name, goalc_array_kernel *kernel, void *state);

/* into = left op right, on elements of a type such as "f64". `into` may be `left` or `right`. */
typedef void goalc_reduction(void *state, const void *left, const void *right, void *into, size_t elements);
int goalc_bind_reduction(goalc_plan *plan, const char *name, const char *type, int commutes,
                         goalc_reduction *reduction, void *state);

/* All ranks must run or start their plans in the same order. */
int goalc_run(goalc_plan *plan);

/* A plan has one started run at a time, and the thread that started it must end it. Until then, its buffers must be
 * left alone. Runs advance during these calls and goalc_run, on any plan. */
int goalc_start(goalc_plan *plan);
int goalc_test(goalc_plan *plan, int *has_finished);
int goalc_wait(goalc_plan *plan);

/* How many of this thread's MPI collectives have been passed on to the MPI library. */
uint64_t goalc_calls_passed_on(void);

#ifdef __cplusplus
}
#endif
#endif
