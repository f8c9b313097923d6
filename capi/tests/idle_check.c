#include <pthread.h>

#include "check.h"

static const shmfifo_address TO = {.rank = 0, .tag = 1}, FROM = {.rank = 1, .tag = 1};
static shmfifo_segment *segment;
static shmfifo_endpoint *world, *peer;
static shmfifo_idle_check *idle_check;

static void *attach_peer(void *unused) {
    GIVES(OK, shmfifo_attach(segment, 1, NULL, false, &peer));
    return unused;
}

/* A poll that finds that the clock has moved arms nothing, so this may take several. The watchdog ends it. */
static void poll_until_armed(void) {
    shmfifo_operation *first;
    do {
        CHECK(shmfifo_take_ended(world, true, &first) >= 0 && !first);
    } while (!shmfifo_is_quiet(idle_check) || !idle_check->polls_left);
}

static void probe_until_armed(shmfifo_address from) {
    do GIVES(AGAIN, shmfifo_probe(world, from, false, NULL));
    while (!shmfifo_probe_is_quiet(idle_check, from.rank) || !idle_check->polls_left);
}

/* The first message rings the doorbell, and later ones come by a hot lane. */
static void an_arrival_ends_the_quiet(void) {
    for (int sent = 0, got = -1; sent < 100; sent++) {
        shmfifo_operation receive = {.buffer = &got, .room = sizeof got, .address = FROM}, *first;
        GIVES(OK, shmfifo_submit_recv(world, &receive));
        poll_until_armed();
        GIVES(OK, shmfifo_send(peer, TO, &sent, sizeof sent, false));
        CHECK(!shmfifo_is_quiet(idle_check));
        GIVES(OK, shmfifo_take_ended(world, true, &first));
        CHECK(first == &receive && got == sent && !shmfifo_is_quiet(idle_check));
    }
}

static void an_end_with_no_arrival_ends_the_quiet(void) {
    shmfifo_operation receive = {.address = FROM}, *first;
    GIVES(OK, shmfifo_submit_recv(world, &receive));
    poll_until_armed();
    GIVES(OK, shmfifo_cancel_operation(world, &receive));
    CHECK(!shmfifo_is_quiet(idle_check));
    /* A vain probe must not hide the batch. */
    for (int i = 0; i < 100; i++) {
        GIVES(AGAIN, shmfifo_probe(world, FROM, false, NULL));
        CHECK(!shmfifo_is_quiet(idle_check));
    }
    GIVES(OK, shmfifo_take_ended(world, true, &first));
    CHECK(first == &receive);
}

static void a_message_to_oneself_ends_the_quiet(void) {
    for (int i = 0; i < 10; i++) {
        poll_until_armed();
        GIVES(OK, shmfifo_send(world, TO, NULL, 0, false));
        CHECK(!shmfifo_is_quiet(idle_check));
        GIVES(OK, shmfifo_recv(world, TO, NULL, 0, NULL));
    }
}

static void the_quiet_ends_within_16_calls_or_on_request(void) {
    for (int i = 0; i < 100; i++) {
        poll_until_armed();
        int calls = 1;
        while (shmfifo_is_quiet(idle_check)) CHECK(++calls < 16);
        CHECK(calls > 1);
    }
    poll_until_armed();
    shmfifo_end_quiet(idle_check);
    CHECK(!shmfifo_is_quiet(idle_check));
}

static void a_probe_is_quiet_only_for_a_source_that_was_probed_and_while_no_message_is_kept(void) {
    probe_until_armed(FROM);
    CHECK(!shmfifo_probe_is_quiet(idle_check, 0) && !shmfifo_probe_is_quiet(idle_check, SHMFIFO_ANY));
    probe_until_armed((shmfifo_address){.rank = SHMFIFO_ANY});
    GIVES(OK, shmfifo_send(peer, TO, NULL, 0, false));
    CHECK(!shmfifo_probe_is_quiet(idle_check, 1) && !shmfifo_probe_is_quiet(idle_check, SHMFIFO_ANY));
    poll_until_armed();
    for (int i = 0; i < 100; i++) {
        GIVES(AGAIN, shmfifo_probe(world, (shmfifo_address){.rank = i & 1 ? 1 : SHMFIFO_ANY, .tag = 2}, false, NULL));
        CHECK(!shmfifo_probe_is_quiet(idle_check, 1) && !shmfifo_probe_is_quiet(idle_check, SHMFIFO_ANY));
    }
    GIVES(OK, shmfifo_recv(world, FROM, NULL, 0, NULL));
}

int main(void) {
    for (int shared = 0; shared < 2; shared++) {
        pthread_t thread;
        segment = begin(2);
        CHECK(!pthread_create(&thread, NULL, attach_peer, NULL));
        GIVES(OK, shmfifo_attach(segment, 0, NULL, shared, &world));
        CHECK(!pthread_join(thread, NULL));
        shmfifo_segment_free(segment);
        GIVES(ERROR_ARGUMENT, shmfifo_get_idle_check(NULL, &idle_check));
        GIVES(ERROR_ARGUMENT, shmfifo_get_idle_check(world, NULL));
        GIVES(OK, shmfifo_get_idle_check(world, &idle_check));
        CHECK(!shmfifo_is_quiet(idle_check));
        a_probe_is_quiet_only_for_a_source_that_was_probed_and_while_no_message_is_kept();
        an_arrival_ends_the_quiet();
        an_end_with_no_arrival_ends_the_quiet();
        a_message_to_oneself_ends_the_quiet();
        the_quiet_ends_within_16_calls_or_on_request();
        GIVES(OK, shmfifo_close(peer));
        GIVES(OK, shmfifo_close(world));
    }
}
