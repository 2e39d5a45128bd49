/* Lets goalc make $ALLOWED_COPIES copies between processes, and from then on refuses every second one, or all if none
 * was allowed. The MPI library's own copies pass. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

static int is_refused(void *caller) {
    static int copies;
    Dl_info object;
    if (!dladdr(caller, &object) || !strstr(object.dli_fname, "libgoalc_mpi")) return 0;
    int allowed = atoi(getenv("ALLOWED_COPIES")), number = copies++;
    if (number == allowed) fprintf(stderr, "a copy was refused\n");
    errno = allowed ? EFAULT : EPERM;
    return !allowed || (number >= allowed && (number - allowed) % 2 == 0);
}

#define WRAP(name)                                                                                                     \
    ssize_t name(pid_t process, const struct iovec *own, unsigned long own_parts, const struct iovec *remote,          \
                 unsigned long remote_parts, unsigned long flags) {                                                    \
        if (is_refused(__builtin_return_address(0))) return -1;                                                        \
        return syscall(SYS_##name, process, own, own_parts, remote, remote_parts, flags);                              \
    }

WRAP(process_vm_readv)
WRAP(process_vm_writev)
