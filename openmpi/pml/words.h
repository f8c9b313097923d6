/* Reports in MPI's words: communicators, calls and what is left at MPI_Finalize. */
#ifndef SHMFIFO_PML_WORDS_H
#define SHMFIFO_PML_WORDS_H

#include "pml.h"

typedef char text[SHMFIFO_TEXT_ROOM];

/* names.c */

/* Adds to a text. One that grows too long ends in dots. */
__attribute__((format(printf, 2, 3))) void append(text to, const char *format, ...);
/* Adds a communicator's name, or else its size and members. In `prose`, it says what that names. */
void append_communicator(text to, const ompi_communicator_t *comm, bool prose);
/* What Open MPI sends a message at this address for, or null if it is the program's own. */
const char *purpose_of(shmfifo_address address);
/* Adds an address as a call's arguments, such as "source 0, tag 1, MPI_COMM_WORLD". */
void append_arguments(text to, shmfifo_awaited awaited);
void label_address(void *unused, shmfifo_address address, shmfifo_label *label);
/* Returns once no thread is naming a communicator that has left Open MPI's table. */
void outwait_naming(void);

/* calls.c */

/* The requests that this thread waits for, once a poll has not ended them. */
extern _Thread_local const request_array *long_awaited;
/* Gives the library the PML's words. */
void offer_words(void);

/* leaks.c */

extern bool wants_leak_warning;

/* Each is for one thread at a time. A communicator that has been destroyed is null. */
void note_unreceived(const ompi_communicator_t *comm, shmfifo_address from);
void note_unfinished_requests(void);
/* Has the first rank print one warning for the job, if any rank has noted something. */
void warn_of_leaks(void);

#endif
