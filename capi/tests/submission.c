#include "check.h"

enum { LONG = 100000 };

static shmfifo_address tagged(uint32_t tag) { return (shmfifo_address){.tag = tag, .context = 3}; }

static void submit(shmfifo_endpoint *world, shmfifo_operation *receive, uint32_t tag, void *buffer, size_t room) {
    *receive = (shmfifo_operation){.buffer = buffer, .room = room, .address = tagged(tag)};
    GIVES(OK, shmfifo_submit_recv(world, receive));
}

static shmfifo_operation *batch(shmfifo_endpoint *world) {
    shmfifo_operation unset, *first = &unset;
    GIVES(OK, shmfifo_take_ended(world, false, &first));
    return first;
}

static void settle(shmfifo_endpoint *world) {
    shmfifo_code code;
    while ((code = shmfifo_progress(world)) == SHMFIFO_OK) {}
    CHECK(code == SHMFIFO_AGAIN);
}

static void receives_come_back_once_in_the_order_of_their_ends(shmfifo_endpoint *world) {
    char in[3][8] = {0};
    shmfifo_operation receives[3], *first = receives;
    shmfifo_status status;
    submit(world, &receives[0], 1, in[0], 8);
    submit(world, &receives[1], 2, in[1], 8);
    submit(world, &receives[2], SHMFIFO_ANY, in[2], 8);
    GIVES(AGAIN, shmfifo_take_ended(world, true, &first));
    CHECK(!first && !batch(world));
    GIVES(OK, shmfifo_send(world, tagged(2), "two", 4, false));
    GIVES(OK, shmfifo_send(world, tagged(9), "nine", 5, false));
    CHECK(!batch(world));
    settle(world);
    GIVES(OK, shmfifo_take_ended(world, true, &first));
    CHECK(first == &receives[1] && first->next == &receives[2] && !first->next->next && !batch(world));
    CHECK(!first->has_failed && first->rank == 0 && first->tag == 2 && first->context == 3 && first->len == 4);
    GIVES(OK, shmfifo_operation_result(&receives[2], &status));
    CHECK(status.tag == 9 && status.len == 5 && !strcmp(in[1], "two") && !strcmp(in[2], "nine"));

    GIVES(OK, shmfifo_send(world, tagged(1), "one", 4, false));
    GIVES(OK, shmfifo_take_ended(world, true, &first));
    CHECK(first == &receives[0] && !first->next && !strcmp(in[0], "one"));
}

static void a_message_that_is_here_ends_its_receive_at_once(shmfifo_endpoint *world) {
    char in[8];
    shmfifo_operation receive, *first;
    GIVES(OK, shmfifo_send(world, tagged(1), "early", 6, false));
    settle(world);
    submit(world, &receive, 1, in, sizeof in);
    GIVES(OK, shmfifo_cancel_operation(world, &receive));
    GIVES(OK, shmfifo_wait_ended(world, &receive, &first));
    CHECK(first == &receive && !first->next && !first->has_failed && !strcmp(in, "early"));
}

static void a_message_that_is_cut_short_is_a_failure(shmfifo_endpoint *world, bool is_early, size_t room) {
    char in[5] = {0};
    shmfifo_operation receive, *first;
    shmfifo_status status;
    if (is_early) GIVES(OK, shmfifo_send(world, tagged(1), "too long", 8, false));
    settle(world);
    submit(world, &receive, 1, room ? in : NULL, room);
    if (!is_early) GIVES(OK, shmfifo_send(world, tagged(1), "too long", 8, false));
    GIVES(OK, shmfifo_wait_ended(world, &receive, &first));
    CHECK(first == &receive && receive.has_failed && !strcmp(in, room ? "too " : ""));
    GIVES(ERROR_TRUNCATED, shmfifo_operation_result(&receive, &status));
    CHECK(status.len == 8);
}

static void a_request_becomes_an_operation(shmfifo_endpoint *world, size_t len, bool synchronous) {
    static unsigned char out[LONG], in[LONG];
    shmfifo_request request;
    shmfifo_operation send = {.room = len}, receive, *first;
    int sends = 0, receives = 0;
    for (size_t i = 0; i < len; i++) out[i] = 1 + i % 251;
    memset(in, 0, sizeof in);
    GIVES(OK, shmfifo_isend(world, tagged(4), out, len, synchronous, &request));
    GIVES(ERROR_ARGUMENT, shmfifo_submit(&request, NULL));
    GIVES(OK, shmfifo_submit(&request, &send));
    GIVES(ERROR_ARGUMENT, shmfifo_wait(&request, NULL));
    GIVES(ERROR_ARGUMENT, shmfifo_submit(&request, &receive));
    submit(world, &receive, 4, in, sizeof in);
    GIVES(OK, shmfifo_wait_ended(world, &send, &first));
    for (; first; first = first->next) sends += first == &send, receives += first == &receive;
    CHECK(sends == 1);
    GIVES(OK, shmfifo_wait_ended(world, &receive, &first));
    for (; first; first = first->next) sends += first == &send, receives += first == &receive;
    CHECK(sends == 1 && receives == 1 && !send.has_failed && !receive.has_failed);
    CHECK(send.len == len && receive.len == len && !memcmp(in, out, len));
}

static void an_operation_that_has_ended_is_not_taken_for_the_next_with_its_id(shmfifo_endpoint *world) {
    char in[8];
    shmfifo_operation old, new, *first;
    submit(world, &old, 1, in, sizeof in);
    GIVES(OK, shmfifo_cancel_operation(world, &old));
    CHECK(batch(world) == &old && old.has_failed);
    GIVES(ERROR_CANCELLED, shmfifo_operation_result(&old, NULL));
    submit(world, &new, 1, in, sizeof in);
    CHECK(new.id == old.id);
    GIVES(OK, shmfifo_cancel_operation(world, &old));
    GIVES(OK, shmfifo_wait_ended(world, &old, &first));
    CHECK(!first);
    GIVES(OK, shmfifo_send(world, tagged(1), "new", 4, false));
    GIVES(OK, shmfifo_wait_ended(world, &new, &first));
    CHECK(first == &new && !new.has_failed && !strcmp(in, "new"));
}

/* A bit for each of the operations that a walk visits. */
static unsigned walk(shmfifo_endpoint *world, shmfifo_operation *all) {
    unsigned seen = 0;
    for (shmfifo_operation *at = NULL;; seen |= 1u << (at - all)) {
        GIVES(OK, shmfifo_next_operation(world, &at));
        if (!at) return seen;
        CHECK(at >= all && at < all + 3 && !(seen >> (at - all) & 1));
    }
}

static void a_walk_visits_each_submitted_operation_that_is_under_way(shmfifo_endpoint *world) {
    char in[8];
    shmfifo_operation all[3] = {0}, *first;
    shmfifo_request unsubmitted, send;
    CHECK(walk(world, all) == 0);
    submit(world, &all[0], 1, in, sizeof in);
    GIVES(OK, shmfifo_irecv(world, tagged(2), NULL, 0, &unsubmitted));
    submit(world, &all[1], 3, NULL, 0);
    GIVES(OK, shmfifo_isend(world, tagged(4), NULL, 0, true, &send));
    GIVES(OK, shmfifo_submit(&send, &all[2]));
    for (unsigned n = 0, left = 7; n < 3; left &= ~(1u << n++)) {
        CHECK(walk(world, all) == left);
        GIVES(OK, shmfifo_cancel_operation(world, &all[n]));
        GIVES(OK, shmfifo_wait_ended(world, &all[n], &first));
        CHECK(first == &all[n]);
        GIVES(ERROR_CANCELLED, shmfifo_operation_result(first, NULL));
    }
    CHECK(walk(world, all) == 0);
    GIVES(OK, shmfifo_request_free(&unsubmitted));
}

static void bad_arguments_submit_nothing_and_lose_no_batch(shmfifo_endpoint *world) {
    char in[8];
    shmfifo_operation good = {.buffer = in, .room = sizeof in}, bad = good, ended, *first = NULL;
    GIVES(ERROR_ARGUMENT, shmfifo_submit_recv(NULL, &good));
    GIVES(ERROR_ARGUMENT, shmfifo_submit_recv(world, NULL));
    bad.buffer = NULL;
    GIVES(ERROR_ARGUMENT, shmfifo_submit_recv(world, &bad));
    bad = good, bad.address.rank = 1;
    GIVES(ERROR_NO_SUCH_RANK, shmfifo_submit_recv(world, &bad));
    bad = good, bad.address.context = SHMFIFO_ANY;
    GIVES(ERROR_ARGUMENT, shmfifo_submit_recv(world, &bad));
    GIVES(ERROR_ARGUMENT, shmfifo_submit(NULL, &good));
    GIVES(ERROR_ARGUMENT, shmfifo_next_operation(NULL, &first));
    GIVES(ERROR_ARGUMENT, shmfifo_next_operation(world, NULL));
    GIVES(OK, shmfifo_next_operation(world, &first));
    CHECK(!first);

    submit(world, &ended, 1, in, sizeof in);
    GIVES(ERROR_ARGUMENT, shmfifo_cancel_operation(NULL, &ended));
    GIVES(ERROR_ARGUMENT, shmfifo_cancel_operation(world, NULL));
    GIVES(OK, shmfifo_cancel_operation(world, &ended));
    GIVES(ERROR_ARGUMENT, shmfifo_take_ended(NULL, true, &first));
    GIVES(ERROR_ARGUMENT, shmfifo_take_ended(world, false, NULL));
    GIVES(ERROR_ARGUMENT, shmfifo_wait_ended(NULL, &ended, &first));
    GIVES(ERROR_ARGUMENT, shmfifo_wait_ended(world, NULL, &first));
    GIVES(ERROR_ARGUMENT, shmfifo_wait_ended(world, &ended, NULL));
    GIVES(ERROR_ARGUMENT, shmfifo_operation_result(NULL, NULL));
    CHECK(batch(world) == &ended && !ended.next);
}

int main(void) {
    for (int shared = 0; shared < 2; shared++) {
        shmfifo_segment *segment = begin(1);
        shmfifo_endpoint *world;
        GIVES(OK, shmfifo_attach(segment, 0, NULL, shared, &world));
        shmfifo_segment_free(segment);
        receives_come_back_once_in_the_order_of_their_ends(world);
        a_message_that_is_here_ends_its_receive_at_once(world);
        for (int way = 0; way < 4; way++) {
            a_message_that_is_cut_short_is_a_failure(world, way & 1, way & 2 ? 4 : 0);
            a_request_becomes_an_operation(world, way & 1 ? LONG : 8, way & 2);
        }
        an_operation_that_has_ended_is_not_taken_for_the_next_with_its_id(world);
        a_walk_visits_each_submitted_operation_that_is_under_way(world);
        bad_arguments_submit_nothing_and_lose_no_batch(world);
        GIVES(OK, shmfifo_close(world));
    }
}
