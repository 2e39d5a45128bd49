/* MPI 4's sessions: alone, or with an argument beside MPI_Init. */
#include "check.h"

static void gather_ranks(MPI_Comm comm) {
    int rank = rank_in(comm), spaced[32] = {0};
    MPI_Datatype every_other;
    MPI_Type_create_resized(MPI_INT, 0, 2 * sizeof(int), &every_other);
    MPI_Type_commit(&every_other);
    MPI_Allgather(&rank, 1, MPI_INT, spaced, 1, every_other, comm);
    for (int r = 0; r < size_of(comm); r++) REQUIRE(spaced[2 * r] == r, "a wrong block");
    MPI_Type_free(&every_other);
}

int main(int argc, char **argv) {
    MPI_Session session;
    MPI_Group group;
    MPI_Comm comm;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
    MPI_Comm_create_from_group(group, "goalc.test", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    gather_ranks(comm);
    if (argc > 1) {
        MPI_Init(&argc, &argv);
        gather_ranks(comm);
        gather_ranks(MPI_COMM_WORLD);
        MPI_Finalize();
        gather_ranks(comm);
    }
    MPI_Comm_free(&comm);
    MPI_Group_free(&group);
    MPI_Session_finalize(&session);
}
