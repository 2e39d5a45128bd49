// Squares the matrix of a Matrix Market file with CombBLAS, and prints the best seconds and the nonzeros.

#include <mpi.h>

#include <algorithm>
#include <cstdio>

#include "CombBLAS/CombBLAS.h"

using namespace combblas;
using Block = SpDCCols<int, double>;
using Matrix = SpParMat<int, double, Block>;

int main(int argc, char** argv) {
    MPI_Init(&argc, &argv);
    {
        Matrix a(MPI_COMM_WORLD);
        a.ParallelReadMM(argv[1], true, maximum<double>());
        Matrix b(a);
        double best = 1e300;
        long nnz = 0;
        for (int run = 0; run < 2; run++) {
            double start = MPI_Wtime();
            Matrix square = Mult_AnXBn_Synch<PlusTimesSRing<double, double>, double, Block>(a, b);
            best = std::min(best, MPI_Wtime() - start);
            nnz = square.getnnz();
        }
        std::printf("{\"seconds\": %f, \"nnz\": %ld}\n", best, nnz);
    }
    MPI_Finalize();
}
