// Assembles the stiffness matrix of linear elements on a line, on the GPU, and hands it to cuSPARSE.
//
//   cargo build --release -p goalc-cuda
//   nvcc examples/cusparse/poisson.cu -Itools/cuda/include -Ltarget/release -lgoalc_cuda -lcusparse -o poisson
//   LD_LIBRARY_PATH=target/release:$LD_LIBRARY_PATH ./poisson
#include <cuda_runtime.h>
#include <cusparse.h>
#include <goalc_cuda.h>

#include <cstdio>
#include <cstdlib>
#include <vector>

#define CHECK(call)                                                                         \
    if (int status = (call)) {                                                              \
        std::fprintf(stderr, "%s failed with %d. %s\n", #call, status, goalc_cuda_error()); \
        std::exit(1);                                                                       \
    }

// Each element joins two nodes, and gives four triplets.
__global__ void element_matrices(int count, double stiffness, int32_t *rows, int32_t *columns, double *values) {
    int triplet = blockIdx.x * blockDim.x + threadIdx.x;
    if (triplet >= count) return;
    rows[triplet] = triplet / 4 + triplet / 2 % 2;
    columns[triplet] = triplet / 4 + triplet % 2;
    values[triplet] = rows[triplet] == columns[triplet] ? stiffness : -stiffness;
}

template <class T> T *allocate(size_t count, cudaStream_t stream) {
    T *array;
    CHECK(cudaMallocAsync(&array, count * sizeof(T), stream));
    return array;
}

int main() {
    const int elements = 1000000, nodes = elements + 1, count = 4 * elements;
    cudaStream_t stream;
    cusparseHandle_t cusparse;
    CHECK(cudaStreamCreate(&stream));
    CHECK(cusparseCreate(&cusparse));
    CHECK(cusparseSetStream(cusparse, stream));
    int32_t *rows = allocate<int32_t>(count, stream), *columns = allocate<int32_t>(count, stream);
    double *values = allocate<double>(count, stream);
    element_matrices<<<(count + 255) / 256, 256, 0, stream>>>(count, 0, rows, columns, values);

    const int64_t shape[] = {nodes, nodes};
    const int32_t *indices[] = {rows, columns};
    const goalc_entries entries = {2, shape, indices, count};
    // Without values, the result is a pattern that takes any.
    goalc_sparse *pattern;
    CHECK(goalc_assemble(&entries, GOALC_F64, nullptr, GOALC_CSR, stream, nullptr, &pattern));
    int64_t nnz = goalc_sparse_nnz(pattern);
    double *sums = allocate<double>(nnz, stream), *x = allocate<double>(nodes, stream), *y = allocate<double>(nodes, stream);

    cusparseConstSpMatDescr_t matrix;
    cusparseDnVecDescr_t input, output;
    CHECK(cusparseCreateConstCsr(&matrix, nodes, nodes, nnz, goalc_sparse_indices(pattern, 0),
                                 goalc_sparse_indices(pattern, 1), sums, CUSPARSE_INDEX_32I, CUSPARSE_INDEX_32I,
                                 CUSPARSE_INDEX_BASE_ZERO, CUDA_R_64F));
    CHECK(cusparseCreateDnVec(&input, nodes, x, CUDA_R_64F));
    CHECK(cusparseCreateDnVec(&output, nodes, y, CUDA_R_64F));
    const double one = 1, zero = 0;
    size_t bytes;
    CHECK(cusparseSpMV_bufferSize(cusparse, CUSPARSE_OPERATION_NON_TRANSPOSE, &one, matrix, input, &zero, output,
                                  CUDA_R_64F, CUSPARSE_SPMV_ALG_DEFAULT, &bytes));
    char *workspace = allocate<char>(bytes, stream);

    // The second difference of i * i is 2 at every inner node.
    std::vector<double> host(nodes);
    for (int node = 0; node < nodes; node++) host[node] = double(node) * node;
    CHECK(cudaMemcpyAsync(x, host.data(), nodes * sizeof(double), cudaMemcpyHostToDevice, stream));
    for (double stiffness : {1.0, 3.0}) {
        element_matrices<<<(count + 255) / 256, 256, 0, stream>>>(count, stiffness, rows, columns, values);
        CHECK(goalc_reassemble(pattern, GOALC_F64, values, sums));
        CHECK(cusparseSpMV(cusparse, CUSPARSE_OPERATION_NON_TRANSPOSE, &one, matrix, input, &zero, output, CUDA_R_64F,
                           CUSPARSE_SPMV_ALG_DEFAULT, workspace));
        CHECK(cudaMemcpyAsync(host.data(), y, nodes * sizeof(double), cudaMemcpyDeviceToHost, stream));
        CHECK(cudaStreamSynchronize(stream));
        int wrong = 0;
        for (int node = 1; node < elements; node++) wrong += host[node] != -2 * stiffness;
        std::printf("stiffness %g: %d triplets, %lld entries, %d wrong rows\n", stiffness, count, (long long)nnz, wrong);
        if (wrong) return 1;
    }
    goalc_sparse_free(pattern);
}
