// What the peers in C++ share: the elements of their matrices, their timing and their output.

#include <mpi.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <vector>

inline double element(long row, long column) { return 1 + (row + 2 * column) % 7 / 8.0; }

// After one run that is not timed.
template <class Work>
double median_seconds(int runs, Work work) {
    work();
    std::vector<double> times;
    for (int run = 0; run < runs; run++) {
        MPI_Barrier(MPI_COMM_WORLD);
        double start = MPI_Wtime();
        work();
        MPI_Barrier(MPI_COMM_WORLD);
        times.push_back(MPI_Wtime() - start);
    }
    std::sort(times.begin(), times.end());
    return times[runs / 2];
}

inline void report(double seconds, double norm) {
    int rank;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (rank == 0) std::printf("{\"seconds\": %.9g, \"norm\": %.17g}\n", seconds, norm);
}
