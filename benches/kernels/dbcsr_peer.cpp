// Squares a block-sparse matrix with DBCSR, and prints the median seconds and the norm.
// The file has the number of blocks along a side, their sizes, and for each block whether it is there.

#include <dbcsr.h>

#include <fstream>
#include <numeric>

#include "peer_timing.h"

int main(int argc, char** argv) {
    MPI_Init(&argc, &argv);
    int rank, ranks, count, grid[2] = {0, 0}, periodic[2] = {1, 1};
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    MPI_Dims_create(ranks, 2, grid);
    MPI_Comm group;
    MPI_Cart_create(MPI_COMM_WORLD, 2, grid, periodic, 0, &group);
    MPI_Comm_rank(group, &rank);
    c_dbcsr_init_lib(MPI_COMM_WORLD, nullptr);

    std::ifstream file(argv[1]);
    file >> count;
    std::vector<int> sizes(count), starts(count), row_owners(count), column_owners(count);
    for (int block = 0; block < count; block++) {
        file >> sizes[block];
        row_owners[block] = block % grid[0];
        column_owners[block] = block % grid[1];
    }
    std::exclusive_scan(sizes.begin(), sizes.end(), starts.begin(), 0);
    dbcsr_distribution distribution = nullptr;
    c_dbcsr_distribution_new(&distribution, group, row_owners.data(), count, column_owners.data(), count);
    dbcsr_matrix a = nullptr, c = nullptr;
    for (dbcsr_matrix* matrix : {&a, &c}) {
        c_dbcsr_create_new(matrix, "matrix", distribution, dbcsr_type_no_symmetry, sizes.data(), count, sizes.data(), count,
                           nullptr, nullptr, nullptr, nullptr, nullptr, nullptr);
    }
    for (int at = 0, is_there, owner; at < count * count; at++) {
        const int row = at / count, column = at % count;
        file >> is_there;
        c_dbcsr_get_stored_coordinates(a, row, column, &owner);
        if (!is_there || owner != rank) continue;
        std::vector<double> block(sizes[row] * sizes[column]);
        for (int place = 0; place < int(block.size()); place++) {
            block[place] = element(starts[row] + place % sizes[row], starts[column] + place / sizes[row]);
        }
        c_dbcsr_put_block2d_d(a, row, column, block.data(), sizes[row], sizes[column], nullptr, nullptr);
    }
    c_dbcsr_finalize(a);
    c_dbcsr_finalize(c);

    double seconds = median_seconds(std::atoi(argv[2]), [&] {
        c_dbcsr_multiply_d(dbcsr_no_transpose, dbcsr_no_transpose, 1.0, a, a, 0.0, c, nullptr, nullptr, nullptr, nullptr,
                           nullptr, nullptr, nullptr, nullptr, nullptr);
    });
    report(seconds, c_dbcsr_frobenius_norm(c, nullptr));
    c_dbcsr_release(&a);
    c_dbcsr_release(&c);
    c_dbcsr_distribution_release(&distribution);
    c_dbcsr_finalize_lib();
    MPI_Finalize();
}
