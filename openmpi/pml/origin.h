/* Where the program made the MPI call that has led here, in a few instructions.
 *
 * Unwinding the stack takes a microsecond, which is longer than a collective. But each of Open MPI's functions has a
 * frame of a fixed size. So the stack is unwound once for each return address in Open MPI, to learn the *hop* from
 * there to the next, and later calls only follow the hops. A hop that is wrong gives a wrong line in a report. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* The address in the program that the current call returns to, or zero. The function that uses it must not be inlined. */
#define ORIGIN() origin_of((uintptr_t)__builtin_return_address(0), __builtin_dwarf_cfa())

/* Finds Open MPI's code. Call it before the other. */
void prepare_origins(void);
/* The same from a return address, and the stack pointer as it will be on the return. */
uintptr_t origin_of(uintptr_t pc, const uintptr_t *stack);
