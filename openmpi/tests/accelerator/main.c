/* Two ranks exchange messages. Run: accelerated PLACE, where the buffers are on the `device` or the `host`. */
#define _GNU_SOURCE
#include "device.h"

#include <assert.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static char *make_device(void) {
    int file = memfd_create("device", 0), flags = MAP_SHARED;
    assert(ftruncate(file, DEVICE_BYTES) == 0);
    char *device = mmap(NULL, 2 * DEVICE_BYTES, PROT_NONE, flags, file, 0), address[32];
    assert(mmap(device + DEVICE_BYTES, DEVICE_BYTES, PROT_READ | PROT_WRITE, flags | MAP_FIXED, file, 0) != MAP_FAILED);
    sprintf(address, "%p", device);
    setenv("MOCK_DEVICE", address, 1);
    return device;
}

int main(int argc, char **argv) {
    int rank;
    char *device = make_device(), *bytes = device + DEVICE_BYTES;
    char *buffer = strcmp(argv[1], "device") == 0 ? device : bytes;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int size = 1, sender = 0; size <= DEVICE_BYTES; size *= 4, sender = !sender) {
        for (int i = 0; i < size; i++) bytes[i] = rank == sender ? i % 101 + 1 : 0;
        if (rank == sender) MPI_Send(buffer, size, MPI_BYTE, !rank, 0, MPI_COMM_WORLD);
        else MPI_Recv(buffer, size, MPI_BYTE, !rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        for (int i = 0; i < size; i++) assert(bytes[i] == i % 101 + 1);
    }
    if (rank == 0) puts("passed");
    MPI_Finalize();
}
