// Squares a dense matrix with pdgemm, and prints the median seconds on its best grid and block size, and the norm.

#include <cmath>

#include "peer_timing.h"

extern "C" {
void Cblacs_get(int, int, int*);
void Cblacs_gridinit(int*, const char*, int, int);
void Cblacs_gridinfo(int, int*, int*, int*, int*);
int numroc_(const int*, const int*, const int*, const int*, const int*);
void descinit_(int*, const int*, const int*, const int*, const int*, const int*, const int*, const int*, const int*, int*);
void pdgemm_(const char*, const char*, const int*, const int*, const int*, const double*, const double*, const int*,
             const int*, const int*, const double*, const int*, const int*, const int*, const double*, double*,
             const int*, const int*, const int*);
}

int main(int argc, char** argv) {
    MPI_Init(&argc, &argv);
    const int side = std::atoi(argv[1]), zero = 0, one = 1;
    const double alpha = 1, beta = 0;
    int ranks;
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    double best = 1e300, squares = 0;
    for (int rows : {1, ranks}) {
        for (int block : {64, 256}) {
            int context, columns = ranks / rows, row, column, info, layout[9];
            Cblacs_get(0, 0, &context);
            Cblacs_gridinit(&context, "Row", rows, columns);
            Cblacs_gridinfo(context, &rows, &columns, &row, &column);
            const int height = numroc_(&side, &block, &row, &zero, &rows);
            const int width = numroc_(&side, &block, &column, &zero, &columns);
            descinit_(layout, &side, &side, &block, &block, &zero, &zero, &context, &height, &info);
            auto global = [&](long local, int place, int count) { return (local / block * count + place) * block + local % block; };
            std::vector<double> a(long(height) * width), c(a.size());
            for (long at = 0; at < long(a.size()); at++) {
                a[at] = element(global(at % height, row, rows), global(at / height, column, columns));
            }
            best = std::min(best, median_seconds(std::atoi(argv[2]), [&] {
                pdgemm_("N", "N", &side, &side, &side, &alpha, a.data(), &one, &one, layout, a.data(), &one, &one, layout,
                        &beta, c.data(), &one, &one, layout);
            }));
            squares = 0;
            for (double value : c) squares += value * value;
        }
    }
    MPI_Allreduce(MPI_IN_PLACE, &squares, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    report(best, std::sqrt(squares));
    MPI_Finalize();
}
