/* Passes a token round a ring of ranks.
 *   cc ring.c $(pkg-config --cflags --libs shmfifo) -o ring && shmfifo run -n 4 ./ring */
#include <shmfifo.h>
#include <stdio.h>
#include <stdlib.h>

static void require(shmfifo_code code) {
    if (code >= 0) return;
    fprintf(stderr, "ring: %s\n", shmfifo_last_error());
    exit(EXIT_FAILURE);
}

int main(void) {
    shmfifo_segment *segment;
    shmfifo_endpoint *world;
    uint32_t rank;
    require(shmfifo_segment_from_launcher(&segment, &rank));
    require(shmfifo_attach(segment, rank, NULL, false, &world));
    uint32_t ranks = shmfifo_segment_ranks(segment);
    shmfifo_segment_free(segment);

    shmfifo_address next = {.rank = (rank + 1) % ranks, .tag = 7};
    shmfifo_address anyone = {.rank = SHMFIFO_ANY, .tag = 7};
    shmfifo_status status;
    int hops = 0;
    if (rank != 0) require(shmfifo_recv(world, anyone, &hops, sizeof hops, NULL));
    hops++;
    require(shmfifo_send(world, next, &hops, sizeof hops, false));
    if (rank == 0) {
        require(shmfifo_recv(world, anyone, &hops, sizeof hops, &status));
        printf("back from rank %u after %d hops\n", status.rank, hops);
    }
    require(shmfifo_close(world));
}
