/* One thread sends while another is inside a request's callback. Run it on two ranks, with coll/adapt.
 * With an argument, it first waits for a message that came in the same poll.
 *
 * That component applies a reduction's operation in the callback of a receive, and so within a poll. */
#include <mpi.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <unistd.h>

static sem_t is_in_callback, has_sent;
static MPI_Request behind = MPI_REQUEST_NULL;

static void wait_for_the_send(void *in, void *in_out, int *count, MPI_Datatype *type) {
    (void)in, (void)in_out, (void)count, (void)type;
    sem_post(&is_in_callback);
    sem_wait(&has_sent);
}

static void *send_meanwhile(void *unused) {
    sem_wait(&is_in_callback);
    MPI_Wait(&behind, MPI_STATUS_IGNORE);
    MPI_Send(NULL, 0, MPI_BYTE, 1, 2, MPI_COMM_WORLD);
    sem_post(&has_sent);
    return unused;
}

int main(int argc, char **argv) {
    (void)argv;
    int level, rank, part = 1, sum;
    MPI_Op op;
    MPI_Request request;
    pthread_t other;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &level);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Op_create(wait_for_the_send, 1, &op);
    sem_init(&is_in_callback, 0, 0);
    sem_init(&has_sent, 0, 0);
    /* Rank 1 starts only once rank 0 has posted its receive. */
    if (rank == 1) MPI_Recv(NULL, 0, MPI_BYTE, 0, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Ireduce(&part, &sum, 1, MPI_INT, op, 0, MPI_COMM_WORLD, &request);
    if (rank == 0) MPI_Send(NULL, 0, MPI_BYTE, 1, 1, MPI_COMM_WORLD);
    if (rank == 1 && argc > 1) MPI_Send(NULL, 0, MPI_BYTE, 0, 3, MPI_COMM_WORLD);
    if (rank == 0 && argc > 1) MPI_Irecv(NULL, 0, MPI_BYTE, 1, 3, MPI_COMM_WORLD, &behind), usleep(100000);
    if (rank == 0) pthread_create(&other, NULL, send_meanwhile, NULL);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    if (rank == 0) pthread_join(other, NULL);
    if (rank == 1) MPI_Recv(NULL, 0, MPI_BYTE, 0, 2, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (rank == 1) puts("passed");
    MPI_Finalize();
}
