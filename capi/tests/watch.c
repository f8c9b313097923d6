#include "check.h"

#include <poll.h>
#include <sys/wait.h>

enum { PATIENCE_MS = 20000 };

static bool is_readable(int fd, int timeout_ms) {
    return poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, timeout_ms) == 1;
}

static void refuse_to_watch(void *user, uint32_t source, uint8_t tag, const void *bytes, size_t len) {
    (void)source, (void)tag, (void)bytes, (void)len;
    int fd = 0;
    GIVES(ERROR_IN_CALLBACK, shmfifo_fragment_watch(user, &fd));
    CHECK(fd == -1);
}

/* It may be readable for no reason, but not for ever. */
static int quiet_fragments(shmfifo_fragment_endpoint *endpoint) {
    int fd;
    do {
        CHECK(shmfifo_fragment_poll(endpoint, 0, refuse_to_watch, endpoint, NULL) >= 0);
        GIVES(OK, shmfifo_fragment_watch(endpoint, &fd));
    } while (is_readable(fd, 10));
    return fd;
}

static void fragments(void) {
    shmfifo_segment *segment = begin(2);
    shmfifo_fragment_endpoint *zero, *one;
    GIVES(OK, shmfifo_fragment_attach(segment, 0, NULL, &zero));
    GIVES(OK, shmfifo_fragment_attach(segment, 1, NULL, &one));
    shmfifo_segment_free(segment);
    int fd = quiet_fragments(one), other;
    GIVES(ERROR_ARGUMENT, shmfifo_fragment_watch(NULL, &other));
    GIVES(ERROR_ARGUMENT, shmfifo_fragment_watch(one, NULL));

    GIVES(OK, shmfifo_fragment_try_send(zero, 1, 7, NULL, 0, NULL, 0));
    CHECK(is_readable(fd, PATIENCE_MS));
    GIVES(OK, shmfifo_fragment_poll(one, 0, refuse_to_watch, one, NULL));

    while (shmfifo_fragment_try_send(one, 0, 7, NULL, 0, NULL, 0) == SHMFIFO_OK) continue;
    CHECK(quiet_fragments(one) == fd);
    quiet_fragments(zero);
    CHECK(is_readable(fd, PATIENCE_MS));
    GIVES(OK, shmfifo_fragment_try_send(one, 0, 7, NULL, 0, NULL, 0));
    GIVES(OK, shmfifo_fragment_free(one));
    GIVES(OK, shmfifo_fragment_free(zero));
}

/* Rank 1 sends one message when `go` has a byte, and dies when it has another. */
static void send_and_die(int go) {
    shmfifo_segment *segment;
    shmfifo_endpoint *world;
    char byte;
    alarm(60);
    GIVES(OK, shmfifo_segment_open("test", NULL, &segment));
    GIVES(OK, shmfifo_attach(segment, 1, NULL, false, &world));
    CHECK(read(go, &byte, 1) == 1);
    GIVES(OK, shmfifo_send(world, (shmfifo_address){0}, NULL, 0, false));
    CHECK(read(go, &byte, 1) == 1);
    _exit(EXIT_SUCCESS);
}

/* Lets rank 1 take its next step once the descriptor is quiet, and receives in an event loop. */
static shmfifo_code receive(shmfifo_endpoint *world, int go) {
    shmfifo_request request;
    GIVES(OK, shmfifo_irecv(world, (shmfifo_address){.rank = 1}, NULL, 0, &request));
    for (bool has_asked = false;;) {
        int fd;
        while (shmfifo_progress(world) == SHMFIFO_OK) continue;
        shmfifo_code code = shmfifo_check(&request, NULL);
        if (code != SHMFIFO_AGAIN) return code;
        GIVES(OK, shmfifo_watch(world, &fd));
        if (!has_asked && !is_readable(fd, 10)) has_asked = write(go, "", 1) == 1;
        CHECK(is_readable(fd, PATIENCE_MS));
    }
}

static void messages(bool shared) {
    int go[2], fd = 0, status;
    CHECK(pipe(go) == 0);
    if (fork() == 0) send_and_die(go[0]);
    shmfifo_segment *segment = begin(2);
    shmfifo_endpoint *world;
    GIVES(OK, shmfifo_attach(segment, 0, NULL, shared, &world));
    shmfifo_segment_free(segment);
    GIVES(ERROR_ARGUMENT, shmfifo_watch(world, NULL));
    GIVES(ERROR_ARGUMENT, shmfifo_watch(NULL, &fd));
    CHECK(fd == -1);
    GIVES(OK, receive(world, go[1]));
    GIVES(ERROR_PEER_DIED, receive(world, go[1]));
    CHECK(wait(&status) > 0 && status == 0);
    GIVES(OK, shmfifo_close(world));
}

int main(void) {
    fragments();
    messages(false);
    messages(true);
}
