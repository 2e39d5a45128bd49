/* Spawns two workers, makes a collective with them, and disconnects. They must then be able to end while it goes on.
 * The argument names a file that they make after MPI_Finalize. They have the preload only if the launcher passes it on. */
#include <unistd.h>

#include "check.h"

enum { WORKERS = 2, PATIENCE_SECONDS = 60 };

int main(int argc, char **argv) {
    MPI_Comm parent, inter, all;
    MPI_Init(&argc, &argv);
    MPI_Comm_get_parent(&parent);
    int is_worker = parent != MPI_COMM_NULL, one = 1, sum;
    if (is_worker) inter = parent;
    else MPI_Comm_spawn(argv[0], argv + 1, WORKERS, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &inter, MPI_ERRCODES_IGNORE);
    MPI_Intercomm_merge(inter, is_worker, &all);
    MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, all);
    REQUIRE(sum == size_of(all), "a wrong sum");
    require_right_members(MPI_COMM_WORLD);
    MPI_Comm_free(&all);
    MPI_Comm_disconnect(&inter);
    for (int tenths = 0; !is_worker && access(argv[1], F_OK) != 0; tenths++) {
        REQUIRE(tenths < 10 * PATIENCE_SECONDS, "the workers are still tied to their parent");
        usleep(100000);
    }
    MPI_Finalize();
    if (is_worker) fclose(fopen(argv[1], "w"));
}
