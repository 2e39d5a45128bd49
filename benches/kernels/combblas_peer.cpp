// Squares the matrix of a Matrix Market file with CombBLAS, and prints the median seconds and the norm.

#include <mpi.h>

#include <cmath>

#include "CombBLAS/CombBLAS.h"
#include "peer_timing.h"

using namespace combblas;
using Block = SpDCCols<int, double>;
using Matrix = SpParMat<int, double, Block>;

int main(int argc, char** argv) {
    MPI_Init(&argc, &argv);
    {
        Matrix a(MPI_COMM_WORLD);
        a.ParallelReadMM(argv[1], true, maximum<double>());
        Matrix b(a);
        Matrix square(MPI_COMM_WORLD);
        auto multiply = [&] { square = Mult_AnXBn_Synch<PlusTimesSRing<double, double>, double, Block>(a, b); };
        double seconds = median_seconds(std::atoi(argv[2]), multiply);
        auto squared = [](double value) { return value * value; };
        auto rows = square.Reduce(Row, std::plus<double>(), 0.0, squared);
        report(seconds, std::sqrt(rows.Reduce(std::plus<double>(), 0.0)));
    }
    MPI_Finalize();
}
