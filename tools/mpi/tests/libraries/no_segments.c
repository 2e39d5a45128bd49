/* Refuses goalc's System V segments, as a sandbox or a full table would, and says so. Those of MPI are left alone.
 * The tests of the command and of the Python package use it too.
 *
 * goalc makes a segment with shmget, and looks at one with shmctl before it attaches. A replacement of shmat would
 * not do, because Open MPI may overwrite that function's code. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/shm.h>

#define NEXT(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))

static int refuses(void *return_address) {
    Dl_info caller;
    if (!dladdr(return_address, &caller) || !strstr(caller.dli_fname, "goalc")) return 0;
    fputs("a segment was refused\n", stderr);
    errno = EACCES;
    return 1;
}

int shmget(key_t key, size_t bytes, int flags) {
    return refuses(__builtin_return_address(0)) ? -1 : NEXT(shmget)(key, bytes, flags);
}

int shmctl(int id, int command, struct shmid_ds *status) {
    return refuses(__builtin_return_address(0)) ? -1 : NEXT(shmctl)(id, command, status);
}
