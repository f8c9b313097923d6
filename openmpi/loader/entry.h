/* What the loader calls in an Open MPI's library. The two may come from different releases of shmfifo,
 * so this never changes. */
#pragma once

enum { COMPONENT_ROOM = 1024 };

/* Copies a framework's component to `room` and returns null, or else says why it cannot run in this
 * Open MPI, which is of the library's series and has the patch level `release`. */
typedef const char *entry_function(const char *framework, int release, void *room);
__attribute__((visibility("default"))) entry_function shmfifo_open_mpi_component;
