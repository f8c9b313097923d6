#include "check.h"

static shmfifo_address tagged(uint32_t tag) { return (shmfifo_address){.tag = tag, .context = 3}; }

static void requests(shmfifo_endpoint *world) {
    char in[2][8] = {0};
    shmfifo_request first, second, send, *both[] = {&first, &second};
    shmfifo_status status;
    size_t index;
    GIVES(OK, shmfifo_irecv(world, tagged(1), in[0], 8, &first));
    GIVES(OK, shmfifo_irecv(world, tagged(2), in[1], 8, &second));
    GIVES(AGAIN, shmfifo_check(&second, &status));
    GIVES(OK, shmfifo_isend(world, tagged(2), "two", 4, true, &send));
    GIVES(OK, shmfifo_wait_any(both, 2, &index));
    CHECK(index == 1);
    GIVES(OK, shmfifo_check(&second, &status));
    CHECK(status.tag == 2 && status.len == 4 && !strcmp(in[1], "two"));
    GIVES(ERROR_ARGUMENT, shmfifo_check(&second, &status));
    GIVES(OK, shmfifo_wait(&send, NULL));
    GIVES(OK, shmfifo_cancel(&first));
    GIVES(ERROR_CANCELLED, shmfifo_wait(&first, NULL));
    GIVES(ERROR_ARGUMENT, shmfifo_wait(&first, NULL));
}

static void probes(shmfifo_endpoint *world) {
    char in[4];
    shmfifo_message *message;
    shmfifo_request request;
    shmfifo_status status;
    shmfifo_budget use;
    GIVES(OK, shmfifo_send(world, tagged(5), "too long", 8, false));
    GIVES(OK, shmfifo_probe(world, tagged(SHMFIFO_ANY), true, &status));
    CHECK(status.rank == 0 && status.tag == 5 && status.len == 8);
    /* A probe may leave its message in the lane. */
    CHECK(shmfifo_progress(world) >= 0);
    GIVES(OK, shmfifo_get_budget(world, &use));
    CHECK(use.unexpected >= 8 && use.unexpected <= use.budget);
    GIVES(AGAIN, shmfifo_probe(world, (shmfifo_address){.tag = 5}, false, NULL));
    GIVES(OK, shmfifo_claim(world, tagged(5), false, &message, NULL));
    GIVES(AGAIN, shmfifo_probe(world, tagged(5), false, NULL));
    GIVES(OK, shmfifo_irecv_claimed(message, in, sizeof in, &request));
    status.len = 0;
    GIVES(ERROR_TRUNCATED, shmfifo_wait(&request, &status));
    CHECK(status.len == 8 && !memcmp(in, "too ", 4));
}

static void try_send_buffers_at_once_or_sends_nothing(shmfifo_endpoint *world) {
    static char large[1 << 20];
    uint32_t sent = 0, got;
    shmfifo_code code;
    GIVES(ERROR_ARGUMENT, shmfifo_try_send(NULL, tagged(7), "x", 1));
    GIVES(ERROR_ARGUMENT, shmfifo_try_send(world, tagged(7), NULL, 1));
    GIVES(ERROR_NO_SUCH_RANK, shmfifo_try_send(world, (shmfifo_address){.rank = 1}, "x", 1));
    GIVES(AGAIN, shmfifo_try_send(world, tagged(7), large, sizeof large));
    while ((code = shmfifo_try_send(world, tagged(7), &sent, sizeof sent)) == SHMFIFO_OK) sent++;
    CHECK(code == SHMFIFO_AGAIN && sent > 0);
    for (uint32_t n = 0; n < sent; n++) {
        GIVES(OK, shmfifo_recv(world, tagged(7), &got, sizeof got, NULL));
        CHECK(got == n);
    }
    GIVES(AGAIN, shmfifo_probe(world, tagged(7), false, NULL));
}

static void the_queue_gives_the_words_of_requests_that_have_ended(shmfifo_endpoint *world) {
    char in[3][8] = {0};
    shmfifo_request receives[3];
    uint64_t word;
    for (uint32_t tag = 0; tag < 3; tag++) {
        GIVES(OK, shmfifo_irecv(world, tagged(tag), in[tag], 8, &receives[tag]));
        GIVES(OK, shmfifo_notify(&receives[tag], (uintptr_t)&receives[tag]));
    }
    GIVES(AGAIN, shmfifo_next_completion(world, false, &word));
    GIVES(ERROR_ARGUMENT, shmfifo_next_completion(world, false, NULL));
    GIVES(OK, shmfifo_send(world, tagged(2), "two", 4, false));
    GIVES(OK, shmfifo_send(world, tagged(0), "zero", 5, false));
    GIVES(OK, shmfifo_request_free(&receives[1]));
    for (int tag = 2; tag >= 0; tag -= 2) {
        GIVES(OK, shmfifo_next_completion(world, true, &word));
        CHECK(word == (uintptr_t)&receives[tag]);
        GIVES(OK, shmfifo_check(&receives[tag], NULL));
    }
    CHECK(!strcmp(in[2], "two") && !strcmp(in[0], "zero"));
    GIVES(AGAIN, shmfifo_next_completion(world, true, &word));
    GIVES(ERROR_ARGUMENT, shmfifo_notify(&receives[0], 1));

    GIVES(OK, shmfifo_irecv(world, tagged(1), in[1], 8, &receives[1]));
    GIVES(OK, shmfifo_notify(&receives[1], 7));
    GIVES(AGAIN, shmfifo_test_completion(world, &word));
    GIVES(ERROR_ARGUMENT, shmfifo_test_completion(world, NULL));
    GIVES(OK, shmfifo_send(world, tagged(1), "one", 4, false));
    GIVES(OK, shmfifo_test_completion(world, &word));
    GIVES(OK, shmfifo_check(&receives[1], NULL));
    CHECK(word == 7 && !strcmp(in[1], "one"));
}

/* These are the structs as a later header might have them, with a word behind each. */
static void sized_calls_zero_unknown_fields_and_write_no_further(shmfifo_endpoint *world) {
    struct { shmfifo_budget known; uint64_t later, behind; } use = {.later = 1, .behind = 1};
    struct { shmfifo_status known; uint64_t later, behind; } status = {.later = 1, .behind = 1};
    size_t status_size = sizeof status.known + 8;
    shmfifo_request request;
    GIVES(AGAIN, shmfifo_probe_sized(world, tagged(6), false, &status.known, status_size));
    CHECK(status.later == 1);
    GIVES(OK, shmfifo_send(world, tagged(6), "six", 4, false));
    GIVES(OK, shmfifo_probe_sized(world, tagged(6), true, &status.known, status_size));
    CHECK(status.known.len == 4 && status.later == 0 && status.behind == 1);
    CHECK(shmfifo_progress(world) >= 0);
    GIVES(OK, shmfifo_get_budget_sized(world, &use.known, sizeof use.known + 8));
    CHECK(use.known.unexpected == 256 + 4 && use.later == 0 && use.behind == 1);
    GIVES(ERROR_ARGUMENT, shmfifo_get_budget_sized(world, &use.known, sizeof &use));
    GIVES(OK, shmfifo_irecv(world, tagged(6), NULL, 0, &request));
    GIVES(ERROR_ARGUMENT, shmfifo_check_sized(&request, &status.known, 1));
    status.known.len = status.later = 1;
    GIVES(ERROR_TRUNCATED, shmfifo_check_sized(&request, &status.known, status_size));
    CHECK(status.known.len == 4 && status.later == 0 && status.behind == 1);
}

typedef struct {
    shmfifo_endpoint *world;
    shmfifo_request receive;
    int sleeps;
} runtime;

/* It sends to its own rank before the third sleep, and is done when that message has come. */
static int run(void *user, bool before_sleep) {
    runtime *own = user;
    if (before_sleep && ++own->sleeps == 3) GIVES(OK, shmfifo_try_send(own->world, tagged(8), "hi", 3));
    return shmfifo_check(&own->receive, NULL) == SHMFIFO_OK ? SHMFIFO_DONE : SHMFIFO_IDLE;
}

static int interrupt(void *calls, bool before_sleep) {
    (void)before_sleep;
    return ++*(int *)calls == 3 ? SHMFIFO_DONE : SHMFIFO_IDLE;
}

static void waits_run_the_callers_progress_engine(shmfifo_endpoint *world, int *calls) {
    char in[8] = {0};
    runtime own = {.world = world};
    GIVES(OK, shmfifo_irecv(world, tagged(8), in, sizeof in, &own.receive));
    GIVES(ERROR_ARGUMENT, shmfifo_wait_with(world, NULL, NULL));
    GIVES(OK, shmfifo_wait_with(world, run, &own));
    CHECK(own.sleeps >= 3 && !strcmp(in, "hi"));
    GIVES(OK, shmfifo_set_progress(world, interrupt, calls));
    GIVES(AGAIN, shmfifo_recv(world, tagged(8), in, sizeof in, NULL));
    CHECK(*calls == 3);
}

static void a_deadlock_leaves_the_request_under_way(shmfifo_endpoint *world) {
    shmfifo_request request;
    GIVES(OK, shmfifo_irecv(world, tagged(9), NULL, 0, &request));
    GIVES(ERROR_DEADLOCK, shmfifo_wait(&request, NULL));
    GIVES(AGAIN, shmfifo_check(&request, NULL));
    GIVES(OK, shmfifo_request_free(&request));
}

int main(void) {
    for (int shared = 0; shared < 2; shared++) {
        shmfifo_segment *segment = begin(1);
        shmfifo_endpoint *world;
        GIVES(OK, shmfifo_attach(segment, 0, NULL, shared, &world));
        shmfifo_segment_free(segment);
        requests(world);
        probes(world);
        try_send_buffers_at_once_or_sends_nothing(world);
        the_queue_gives_the_words_of_requests_that_have_ended(world);
        sized_calls_zero_unknown_fields_and_write_no_further(world);
        if (!shared) a_deadlock_leaves_the_request_under_way(world);
        int calls = 0;
        waits_run_the_callers_progress_engine(world, &calls);
        GIVES(OK, shmfifo_barrier(world));
        GIVES(OK, shmfifo_close(world));
    }
}
