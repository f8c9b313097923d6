#include "check.h"

static char sent[1 << 20], received[sizeof sent];
static bool has_started;

/* Starts the receive that lets the close finish its send. */
static int start_receive(void *world, bool before_sleep) {
    (void)before_sleep;
    if (has_started) return SHMFIFO_IDLE;
    has_started = true;
    /* These make the endpoint's tables grow, and so move. */
    static shmfifo_request others[1000], receive;
    for (size_t i = 0; i < 1000; i++) GIVES(OK, shmfifo_irecv(world, (shmfifo_address){0, 8, 0}, NULL, 0, &others[i]));
    for (size_t i = 0; i < 1000; i++) GIVES(OK, shmfifo_request_free(&others[i]));
    GIVES(OK, shmfifo_irecv(world, (shmfifo_address){0, 7, 0}, received, sizeof received, &receive));
    return SHMFIFO_MOVED;
}

static void close_with_a_send_left(bool shared) {
    shmfifo_segment *segment = begin(1);
    shmfifo_endpoint *world;
    shmfifo_request send;
    has_started = false;
    memset(sent, 1 + shared, sizeof sent);
    GIVES(OK, shmfifo_attach(segment, 0, NULL, shared, &world));
    GIVES(OK, shmfifo_set_progress(world, start_receive, world));
    GIVES(OK, shmfifo_isend(world, (shmfifo_address){0, 7, 0}, sent, sizeof sent, true, &send));
    GIVES(OK, shmfifo_request_free(&send));
    GIVES(OK, shmfifo_close(world));
    CHECK(memcmp(sent, received, sizeof sent) == 0);
    shmfifo_segment_free(segment);
}

int main(void) {
    close_with_a_send_left(false);
    close_with_a_send_left(true);
}
