/* A program on 3 ranks whose recording has a known number of messages and bytes, and a known least time.
 *
 * With an argument, rank 1 ends the job before MPI_Finalize. */
#include <unistd.h>

#include "check.h"

int main(int argc, char **argv) {
    static char data[2][100000];
    MPI_Init(&argc, &argv);
    int rank = rank_in(MPI_COMM_WORLD), next = (rank + 1) % 3, previous = (rank + 2) % 3;
    MPI_Comm reversed;
    MPI_Request requests[2];
    MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &reversed);

    /* 3 messages of 1,000 bytes in a chain, with 20 ms of work before each. One rank's work is polls that find nothing. */
    if (rank > 0) MPI_Recv(data[0], 5000, MPI_CHAR, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (rank != 1) usleep(20000);
    int found;
    for (double start = MPI_Wtime(); rank == 1 && MPI_Wtime() - start < 0.02;) MPI_Iprobe(0, 98, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
    MPI_Send(data[0], 250, MPI_INT, next, 7, MPI_COMM_WORLD);
    if (rank == 0) MPI_Probe(2, 7, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (rank == 0) MPI_Recv(data[0], 5000, MPI_CHAR, 2, 7, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Send(data[0], 1, MPI_INT, MPI_PROC_NULL, 7, MPI_COMM_WORLD);

    /* 27 messages of 100,000 bytes, completed in each of the nine ways. */
    for (int way = 0; way < 9; way++) {
        MPI_Irecv(data[0], 100000, MPI_CHAR, MPI_ANY_SOURCE, way, reversed, &requests[0]);
        MPI_Isend(data[1], 100000, MPI_CHAR, 2 - next, way, reversed, &requests[1]);
        complete(&requests[0], way), complete(&requests[1], way);
    }

    /* 6 messages of 10 bytes by persistent requests, 3 of 100 by MPI_Sendrecv, and a receive that gets none. */
    MPI_Send_init(data[1], 10, MPI_CHAR, next, 0, MPI_COMM_WORLD, &requests[0]);
    MPI_Recv_init(data[0], 10, MPI_CHAR, previous, 0, MPI_COMM_WORLD, &requests[1]);
    for (int round = 0; round < 2; round++) MPI_Startall(2, requests), MPI_Waitall(2, requests, (MPI_Status[2]){0});
    MPI_Request_free(&requests[0]), MPI_Request_free(&requests[1]);
    MPI_Sendrecv(data[1], 100, MPI_CHAR, next, 1, data[0], 100, MPI_CHAR, previous, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Irecv(data[0], 1, MPI_CHAR, next, 99, MPI_COMM_WORLD, &requests[0]);
    MPI_Cancel(&requests[0]), MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
    if (argc > 1 && rank == 1) MPI_Abort(MPI_COMM_WORLD, 1);

    /* By bcast/direct, 2 messages of 300 bytes in each of the three forms; and 2 of 4 bytes in the gather. */
    MPI_Request request;
    for (enum form form = BLOCKING; form < FORMS; form++) IN_FORM(form, 0, Bcast, bcast, data[0], 300, MPI_CHAR, 1, reversed);
    MPI_Gatherv(data[1], 1, MPI_INT, data[0], (int[]){1, 1, 1}, (int[]){0, 1, 2}, MPI_INT, 0, MPI_COMM_WORLD);
    MPI_Comm_free(&reversed);
    MPI_Finalize();
}
