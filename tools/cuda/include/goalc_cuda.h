/* Sparse assembly and products on the caller's device pointers. Link with -lgoalc_cuda.
 *
 * Functions that return an int give 0, or 1 and a message in goalc_cuda_error(). Work is queued on `stream`, a
 * cudaStream_t. Memory comes from `pool`, a cudaMemPool_t, or with NULL from the one that cudaMallocAsync uses; raise its
 * release threshold, or it maps memory anew for every call. Indices count from 0, and there are fewer than 2^31 entries.
 */
#ifndef GOALC_CUDA_H
#define GOALC_CUDA_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { GOALC_COO, GOALC_CSR };
enum { GOALC_F32, GOALC_F64 };

/* What went wrong in this thread's last call that failed. It lasts until the next one fails. */
const char *goalc_cuda_error(void);

/* `shape` and `indices` are host arrays of `order` items. Each of `indices` points to `count` indices on the device, in
 * any order and with duplicates. An index outside its extent is an error. */
typedef struct {
    int order;
    const int64_t *shape;
    const int32_t *const *indices;
    int64_t count;
} goalc_entries;

/* Sorted, distinct coordinates. The stream and the pool must outlive them. */
typedef struct goalc_sparse goalc_sparse;

/* Sorts the entries and adds the `values` of duplicates. The same values always give the same bits. With NULL for
 * `values`, the result is instead a pattern for goalc_reassemble. This waits for the stream. */
int goalc_assemble(const goalc_entries *entries, int type, const void *values, int format, void *stream, void *pool,
                   goalc_sparse **result);
int64_t goalc_sparse_nnz(const goalc_sparse *sparse);
/* Device arrays that the result owns. For GOALC_CSR, mode 0 has the row offsets. A pattern's values are NULL. */
const int32_t *goalc_sparse_indices(const goalc_sparse *sparse, int mode);
void *goalc_sparse_values(const goalc_sparse *sparse);
/* Adds `count` values into `nnz` sums, in one pass and without waiting. */
int goalc_reassemble(const goalc_sparse *pattern, int type, const void *values, void *sums);
void goalc_sparse_free(goalc_sparse *sparse);

typedef struct {
    int64_t rows, columns, nnz;
    const int32_t *offsets, *indices;
    const void *values;
    /* Set in a product, whose arrays it owns. Otherwise it is ignored. */
    void *owner;
} goalc_csr;

/* `a` times `b`. Both must be valid CSR with sorted rows and no duplicates, and so is the product. This waits for the
 * stream once it has counted the entries, and returns with the rest queued. */
int goalc_csr_multiply(const goalc_csr *a, const goalc_csr *b, int type, void *stream, void *pool, goalc_csr *product);
void goalc_csr_free(goalc_csr *product);

#ifdef __cplusplus
}
#endif
#endif
