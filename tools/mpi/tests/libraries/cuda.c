/* Stands in for the CUDA driver and a CUDA-aware MPI on a host without either.
 *
 * "Device" memory is an address range that the processor cannot touch. Its data lies in a mirror, and the MPI functions
 * that gpu.c needs are given the mirror's addresses. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <mpi.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/mman.h>

enum { DEVICE_BYTES = 4 << 20, MEMORY_TYPE = 2, DEVICE_MEMORY = 2, INVALID_VALUE = 1 };

static char *device, mirror[DEVICE_BYTES];

void *device_memory(void) {
    if (!device) device = mmap(NULL, DEVICE_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return device;
}

static int is_on_device(uintptr_t address) { return device && address - (uintptr_t)device < DEVICE_BYTES; }

void *reachable(const void *address) {
    return is_on_device((uintptr_t)address) ? mirror + ((char *)address - device) : (void *)address;
}

int cuPointerGetAttribute(unsigned *result, int attribute, uint64_t address) {
    if (attribute != MEMORY_TYPE || !is_on_device(address)) return INVALID_VALUE;
    *result = DEVICE_MEMORY;
    return 0;
}

#define NEXT(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))

int PMPI_Isend(const void *src, int count, MPI_Datatype type, int peer, int tag, MPI_Comm comm, MPI_Request *request) {
    return NEXT(PMPI_Isend)(reachable(src), count, type, peer, tag, comm, request);
}

int PMPI_Irecv(void *dst, int count, MPI_Datatype type, int peer, int tag, MPI_Comm comm, MPI_Request *request) {
    return NEXT(PMPI_Irecv)(reachable(dst), count, type, peer, tag, comm, request);
}

int PMPI_Allreduce(const void *src, void *dst, int count, MPI_Datatype type, MPI_Op op, MPI_Comm comm) {
    return NEXT(PMPI_Allreduce)(reachable(src), reachable(dst), count, type, op, comm);
}

int PMPI_Bcast(void *data, int count, MPI_Datatype type, int root, MPI_Comm comm) {
    return NEXT(PMPI_Bcast)(reachable(data), count, type, root, comm);
}

int PMPI_Alltoall(const void *src, int sent, MPI_Datatype from, void *dst, int count, MPI_Datatype to, MPI_Comm comm) {
    return NEXT(PMPI_Alltoall)(reachable(src), sent, from, reachable(dst), count, to, comm);
}
