/* A program written for the release, which calls every function and checks what it gets.
 *
 * It stands for users' source, so a change to the library or its header must need no change here.
 * It must be launched as the only rank of a job, with SHMFIFO_DIR set. */
#include <shmfifo.h>

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CHECK(holds) check(holds, __LINE__, #holds)
#define GIVES(code, call) CHECK((call) == SHMFIFO_##code)

enum { GUARD_LEN = 256, GUARD_BYTE = 0xa5, PATIENCE_S = 60 };

/* Every struct that the library fills is followed by bytes that it must leave alone. */
#define GUARDED(type) struct { type value; unsigned char guard[GUARD_LEN]; }
static GUARDED(shmfifo_status) status;
static GUARDED(shmfifo_budget) budget;
static GUARDED(shmfifo_request) first, second;
static GUARDED(shmfifo_parts) source, sink;
static unsigned char *const guards[] = {status.guard, budget.guard, first.guard, second.guard, source.guard, sink.guard};
#define GUARDS (sizeof guards / sizeof *guards)

static void check(bool holds, int line, const char *condition) {
    for (size_t n = 0; n < GUARDS * GUARD_LEN; n++) {
        if (guards[n / GUARD_LEN][n % GUARD_LEN] == GUARD_BYTE) continue;
        fprintf(stderr, "line %d: %s wrote past the end of a struct\n", line, condition);
        exit(EXIT_FAILURE);
    }
    if (holds) return;
    fprintf(stderr, "line %d: %s is false. Last error: %s\n", line, condition, shmfifo_last_error());
    exit(EXIT_FAILURE);
}

/* Whether the status is of a message from rank 0 with this tag and length. It then spoils the
 * status, so that the next call must fill it again. */
static bool status_is(uint32_t tag, size_t len) {
    bool is = status.value.rank == 0 && status.value.tag == tag && status.value.len == len;
    memset(&status.value, 0xff, sizeof status.value);
    return is;
}

static bool becomes_readable(int fd) {
    return poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, 1000 * PATIENCE_S) == 1;
}

static void write_ab(void *user, void *bytes, size_t len) {
    CHECK(len == 2);
    memcpy(bytes, user, len);
}

static void count_release(void *user) { ++*(int *)user; }

/* Expects "ab" from rank 0, with tags that count up from 0. */
static void count_delivery(void *user, uint32_t source, uint8_t tag, const void *bytes, size_t len) {
    int *received = user;
    CHECK(source == 0 && tag == *received && len == 2 && memcmp(bytes, "ab", 2) == 0);
    ++*received;
}

static void fragments(shmfifo_config *config) {
    shmfifo_segment *created, *opened;
    GIVES(OK, shmfifo_segment_create("job", 2, config, &created));
    GIVES(OK, shmfifo_segment_open("job", config, &opened));
    CHECK(shmfifo_segment_ranks(opened) == 2);

    shmfifo_fragment_endpoint *zero, *one, *none;
    GIVES(OK, shmfifo_fragment_attach(created, 0, config, &zero));
    GIVES(OK, shmfifo_fragment_attach(opened, 1, NULL, &one));
    GIVES(ERROR_RANK_TAKEN, shmfifo_fragment_attach(opened, 1, NULL, &none));
    GIVES(ERROR_NO_SUCH_RANK, shmfifo_fragment_attach(opened, 2, NULL, &none));
    CHECK(shmfifo_fragment_size(one) == 1024);
    GIVES(OK, shmfifo_fragment_allow_kernel_copy(one));

    int fd, released = 0, received = 0;
    static char too_long[1025];
    GIVES(OK, shmfifo_fragment_watch(one, &fd));
    GIVES(OK, shmfifo_fragment_try_send(zero, 1, 0, "a", 1, "b", 1));
    GIVES(OK, shmfifo_fragment_try_write(zero, 1, 1, 2, write_ab, "ab"));
    GIVES(OK, shmfifo_fragment_send(zero, 1, 2, "ab", 2, count_release, &released));
    GIVES(OK, shmfifo_fragment_send_blocking(zero, 1, 3, "ab", 2, -1, count_delivery, &received));
    GIVES(AGAIN, shmfifo_fragment_try_send(zero, 1, 4, NULL, 0, "ab", 2));
    GIVES(ERROR_TOO_LONG, shmfifo_fragment_try_send(zero, 1, 4, NULL, 0, too_long, 1025));
    GIVES(ERROR_TIMEOUT, shmfifo_fragment_flush(zero, 0, count_delivery, &received));
    GIVES(OK, shmfifo_fragment_report_pending(zero, 1, 77, 154));
    CHECK(released == 1 && becomes_readable(fd));

    char *json;
    GIVES(OK, shmfifo_snapshot(created, &json));
    CHECK(strstr(json, "\"unread_entries\": 4,") && strstr(json, "\"pending_sends\": 77,"));
    shmfifo_snapshot_free(json);

    size_t moved;
    GIVES(OK, shmfifo_fragment_poll(one, -1, count_delivery, &received, &moved));
    CHECK(moved >= 1 && moved == (size_t)received);
    while (received < 4) GIVES(OK, shmfifo_fragment_poll(one, -1, count_delivery, &received, NULL));
    GIVES(AGAIN, shmfifo_fragment_poll(one, 0, count_delivery, &received, NULL));
    GIVES(OK, shmfifo_fragment_flush(zero, -1, count_delivery, &received));
    GIVES(OK, shmfifo_fragment_free(zero));
    GIVES(OK, shmfifo_fragment_free(one));
    shmfifo_segment_free(opened);
    shmfifo_segment_free(created);
}

static shmfifo_address tagged(uint32_t tag) {
    return (shmfifo_address){.rank = 0, .tag = tag, .context = 5};
}

static void blocking(shmfifo_endpoint *world) {
    const shmfifo_address any = {.rank = SHMFIFO_ANY, .tag = SHMFIFO_ANY, .context = 5};
    char buffer[4];
    int fd;
    GIVES(OK, shmfifo_barrier(world));
    GIVES(AGAIN, shmfifo_progress(world));
    GIVES(AGAIN, shmfifo_probe(world, any, false, &status.value));
    GIVES(OK, shmfifo_watch(world, &fd));
    GIVES(OK, shmfifo_send(world, tagged(1), "one", 3, false));
    CHECK(becomes_readable(fd));
    GIVES(OK, shmfifo_probe(world, any, true, &status.value));
    CHECK(status_is(1, 3));
    GIVES(OK, shmfifo_probe_sized(world, any, false, &status.value, sizeof status.value));
    CHECK(status_is(1, 3));
    GIVES(OK, shmfifo_recv(world, any, buffer, sizeof buffer, &status.value));
    CHECK(status_is(1, 3) && memcmp(buffer, "one", 3) == 0);

    memset(&budget.value, 0xff, sizeof budget.value);
    GIVES(OK, shmfifo_get_budget(world, &budget.value));
    CHECK(budget.value.budget == 1 << 20);
    CHECK(budget.value.unexpected == 0 && budget.value.most_unexpected == 259);
    CHECK(budget.value.loaned == 0 && budget.value.most_loaned == 0);

    /* A field that the library does not know is set to zero. */
    struct { shmfifo_budget known; uint64_t later; } longer = {.later = 9};
    GIVES(OK, shmfifo_get_budget_sized(world, &longer.known, sizeof longer));
    CHECK(longer.known.budget == 1 << 20 && longer.later == 0);

    GIVES(OK, shmfifo_try_send(world, tagged(2), "seven", 5));
    GIVES(ERROR_TRUNCATED, shmfifo_recv(world, tagged(2), buffer, sizeof buffer, &status.value));
    CHECK(status_is(2, 5) && memcmp(buffer, "seve", 4) == 0);
}

static void requests(shmfifo_endpoint *world) {
    char buffer[4], unused[4];
    size_t index;
    GIVES(OK, shmfifo_isend(world, tagged(3), "sync", 4, true, &first.value));
    GIVES(AGAIN, shmfifo_check(&first.value, &status.value));
    GIVES(OK, shmfifo_irecv(world, tagged(3), buffer, sizeof buffer, &second.value));
    GIVES(OK, shmfifo_wait(&first.value, NULL));

    /* A request may be moved, so all of it must lie within the struct. */
    first.value = second.value;
    memset(&second.value, 0, sizeof second.value);
    GIVES(OK, shmfifo_wait(&first.value, &status.value));
    CHECK(status_is(3, 4) && memcmp(buffer, "sync", 4) == 0);
    GIVES(ERROR_ARGUMENT, shmfifo_wait(&second.value, NULL));

    shmfifo_message *message;
    GIVES(OK, shmfifo_isend(world, tagged(4), "mine", 4, false, &first.value));
    GIVES(OK, shmfifo_request_free(&first.value));
    GIVES(OK, shmfifo_claim(world, tagged(4), true, &message, &status.value));
    CHECK(status_is(4, 4));
    GIVES(OK, shmfifo_irecv(world, tagged(9), unused, sizeof unused, &first.value));
    GIVES(OK, shmfifo_irecv_claimed(message, buffer, sizeof buffer, &second.value));
    GIVES(OK, shmfifo_wait_any((shmfifo_request *[]){&first.value, &second.value}, 2, &index));
    GIVES(OK, shmfifo_check(&second.value, &status.value));
    CHECK(index == 1 && status_is(4, 4) && memcmp(buffer, "mine", 4) == 0);
    GIVES(OK, shmfifo_cancel(&first.value));
    GIVES(ERROR_CANCELLED, shmfifo_wait(&first.value, NULL));
}

static void completions(shmfifo_endpoint *world) {
    uint64_t word;
    GIVES(OK, shmfifo_irecv(world, tagged(1), NULL, 0, &first.value));
    GIVES(OK, shmfifo_irecv(world, tagged(2), NULL, 0, &second.value));
    GIVES(OK, shmfifo_notify(&first.value, 101));
    GIVES(OK, shmfifo_notify(&second.value, 102));
    GIVES(AGAIN, shmfifo_test(&first.value, &status.value));
    GIVES(AGAIN, shmfifo_next_completion(world, false, &word));

    GIVES(OK, shmfifo_send(world, tagged(2), NULL, 0, false));
    GIVES(OK, shmfifo_next_completion(world, true, &word));
    GIVES(OK, shmfifo_check_sized(&second.value, &status.value, sizeof status.value));
    CHECK(word == 102 && status_is(2, 0));
    GIVES(OK, shmfifo_send(world, tagged(1), NULL, 0, false));
    GIVES(OK, shmfifo_test_completion(world, &word));
    GIVES(OK, shmfifo_test(&first.value, &status.value));
    CHECK(word == 101 && status_is(1, 0));
    GIVES(AGAIN, shmfifo_next_completion(world, true, &word));
}

static void pack(void *user, size_t offset, void *bytes, size_t len) { memcpy(bytes, (char *)user + offset, len); }

static void unpack(void *user, size_t offset, void *bytes, size_t len) { memcpy((char *)user + offset, bytes, len); }

/* A message goes from a callback into slices, and from those into a callback. */
static void parts(shmfifo_endpoint *world) {
    char head[2], rest[3], whole[5];
    shmfifo_slice slices[] = {{head, sizeof head}, {.start = rest, .len = sizeof rest}};
    source.value = (shmfifo_parts){.callback = pack, .user = "abcde", .len = 5};
    sink.value = (shmfifo_parts){.slices = slices, .count = 2};
    GIVES(OK, shmfifo_irecv_parts(world, tagged(1), &sink.value, &second.value));
    GIVES(OK, shmfifo_isend_parts(world, tagged(1), &source.value, true, &first.value));
    GIVES(OK, shmfifo_wait(&first.value, NULL));
    GIVES(OK, shmfifo_wait(&second.value, &status.value));
    CHECK(status_is(1, 5) && memcmp(head, "ab", 2) == 0 && memcmp(rest, "cde", 3) == 0);

    shmfifo_message *message;
    source.value = (shmfifo_parts){.slices = slices, .count = 2};
    sink.value = (shmfifo_parts){.callback = unpack, .user = whole, .len = sizeof whole};
    GIVES(OK, shmfifo_isend_parts(world, tagged(2), &source.value, false, &first.value));
    GIVES(OK, shmfifo_claim(world, tagged(2), true, &message, NULL));
    GIVES(OK, shmfifo_irecv_claimed_parts(message, &sink.value, &second.value));
    GIVES(OK, shmfifo_wait(&second.value, &status.value));
    GIVES(OK, shmfifo_wait(&first.value, NULL));
    CHECK(status_is(2, 5) && memcmp(whole, "abcde", 5) == 0);
}

static void name_channel(void *user, shmfifo_address address, shmfifo_label *label) {
    snprintf(label->context, SHMFIFO_TEXT_ROOM, "%s %u", (const char *)user, address.context);
    label->purpose[0] = '\0';
    label->rank = address.rank;
}

static void name_call(void *user, const shmfifo_awaited *awaited, size_t count, shmfifo_call *call) {
    CHECK(user && count >= 1 && !awaited->is_probe);
    CHECK(!call->function[0] && !call->detail[0] && !call->agreement[0]);
    CHECK(call->collective == SHMFIFO_ANY && !call->is_last);
    snprintf(call->text, sizeof call->text, "%s(%u)", awaited->is_send ? "give" : "take", awaited->address.tag);
    snprintf(call->place, sizeof call->place, "line nine");
}

/* A rank that waits for itself is deadlocked, and is told so in its runtime's words. */
static void reports(shmfifo_endpoint *world) {
    static char large[100000];
    GIVES(OK, shmfifo_name_settings("--fifo-"));
    GIVES(OK, shmfifo_set_labels(world, name_channel, name_call, (const char *[]){"libruntime", NULL}, "channel"));
    GIVES(ERROR_DEADLOCK, shmfifo_send(world, tagged(8), large, sizeof large, false));
    CHECK(strstr(shmfifo_last_error(), "give(8)") && strstr(shmfifo_last_error(), "--fifo-eager_limit"));

    GIVES(OK, shmfifo_send(world, tagged(9), NULL, 0, false));
    GIVES(ERROR_DEADLOCK, shmfifo_recv(world, (shmfifo_address){0, 9, 6}, NULL, 0, NULL));
    CHECK(strstr(shmfifo_last_error(), "take(9)") && strstr(shmfifo_last_error(), "line nine"));
    CHECK(strstr(shmfifo_last_error(), "channel 5"));
    GIVES(OK, shmfifo_recv(world, tagged(9), NULL, 0, NULL));
}

/* Gives the answers that `user` points into, one at each call. */
static int next_answer(void *user, bool before_nap) {
    (void)before_nap;
    return *(*(const int **)user)++;
}

static bool has_sent;

/* Stands for a runtime whose own engine must run before the awaited message can come. */
static int send_awaited(void *world, bool before_nap) {
    (void)before_nap;
    if (has_sent) return SHMFIFO_BLOCKED;
    has_sent = true;
    GIVES(OK, shmfifo_try_send(world, tagged(6), NULL, 0));
    return SHMFIFO_MOVED;
}

static void callbacks(shmfifo_endpoint *world) {
    const int answers[] = {SHMFIFO_MOVED, SHMFIFO_IDLE, SHMFIFO_DONE}, *next = answers;
    GIVES(OK, shmfifo_wait_with(world, next_answer, &next));
    CHECK(next == answers + 3);
    has_sent = false;
    GIVES(OK, shmfifo_set_progress(world, send_awaited, world));
    GIVES(OK, shmfifo_recv(world, tagged(6), NULL, 0, NULL));
}

static void messages(shmfifo_segment *segment, shmfifo_config *config, bool shared) {
    shmfifo_endpoint *world;
    GIVES(OK, shmfifo_attach(segment, 0, config, shared, &world));
    shmfifo_segment_free(segment);
    blocking(world);
    requests(world);
    completions(world);
    parts(world);
    if (!shared) reports(world);
    callbacks(world);
    GIVES(OK, shmfifo_close(world));
}

int main(void) {
    alarm(PATIENCE_S);
    for (size_t n = 0; n < GUARDS; n++) memset(guards[n], GUARD_BYTE, GUARD_LEN);

    shmfifo_config *config;
    GIVES(OK, shmfifo_config_new(&config));
    GIVES(OK, shmfifo_config_set(config, "free_list_limit", "4"));
    GIVES(OK, shmfifo_config_set(config, "fragment_size", "1k"));
    GIVES(OK, shmfifo_config_set(config, "budget", "1 MiB"));
    GIVES(ERROR_SETTING, shmfifo_config_set(config, "budget", "much"));
    CHECK(strstr(shmfifo_last_error(), "much"));
    CHECK(strcmp(shmfifo_strerror(SHMFIFO_ERROR_SETTING), shmfifo_strerror(SHMFIFO_OK)) != 0);

    char value[16];
    size_t bytes;
    GIVES(OK, shmfifo_config_get(config, "budget", value, sizeof value));
    GIVES(OK, shmfifo_parse_size(value, &bytes));
    CHECK(bytes == 1 << 20);
    fragments(config);

    shmfifo_segment *segment;
    uint32_t rank = 9;
    GIVES(OK, shmfifo_segment_from_launcher(&segment, &rank));
    CHECK(rank == 0);
    messages(segment, config, false);
    GIVES(OK, shmfifo_segment_create("shared", 1, config, &segment));
    messages(segment, config, true);
    shmfifo_config_free(config);
    return EXIT_SUCCESS;
}
