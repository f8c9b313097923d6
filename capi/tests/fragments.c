#include "check.h"

static shmfifo_fragment_endpoint *zero, *one;
static int received, replies, released;

static void count_reply(void *user, uint32_t source, uint8_t tag, const void *bytes, size_t len) {
    (void)user, (void)bytes;
    CHECK(source == 1 && tag == 8 && len == 0);
    replies++;
}

static void reply(void *user, uint32_t source, uint8_t tag, const void *bytes, size_t len) {
    CHECK(user == &received && source == 0 && tag == 7 && len == sizeof received);
    CHECK(memcmp(bytes, &received, len) == 0);
    received++;
    GIVES(ERROR_IN_CALLBACK, shmfifo_fragment_send_blocking(one, 0, 8, NULL, 0, -1, reply, NULL));
    GIVES(ERROR_IN_CALLBACK, shmfifo_fragment_poll(one, 0, reply, NULL, NULL));
    GIVES(ERROR_IN_CALLBACK, shmfifo_fragment_free(one));
    GIVES(OK, shmfifo_fragment_send(one, 0, 8, NULL, 0, NULL, NULL));
}

static void release(void *user) {
    CHECK(user == &released);
    GIVES(ERROR_IN_CALLBACK, shmfifo_fragment_try_send(zero, 1, 7, NULL, 0, NULL, 0));
    released++;
}

static void fill(void *user, void *bytes, size_t len) { memcpy(bytes, user, len); }

int main(void) {
    shmfifo_segment *created = begin(2), *opened;
    GIVES(OK, shmfifo_segment_open("test", NULL, &opened));
    GIVES(OK, shmfifo_fragment_attach(created, 0, NULL, &zero));
    GIVES(OK, shmfifo_fragment_attach(opened, 1, NULL, &one));
    shmfifo_segment_free(created);
    shmfifo_segment_free(opened);
    GIVES(AGAIN, shmfifo_fragment_poll(one, 1, reply, &received, NULL));

    int numbers[100];
    for (int i = 0; i < 100; i++) numbers[i] = i;
    GIVES(OK, shmfifo_fragment_try_send(zero, 1, 7, numbers, 1, (char *)numbers + 1, sizeof(int) - 1));
    GIVES(OK, shmfifo_fragment_try_write(zero, 1, 7, sizeof(int), fill, &numbers[1]));
    GIVES(OK, shmfifo_fragment_send_blocking(zero, 1, 7, &numbers[2], sizeof(int), -1, count_reply, NULL));
    for (int i = 3; i < 100; i++)
        GIVES(OK, shmfifo_fragment_send(zero, 1, 7, &numbers[i], sizeof(int), release, &released));
    GIVES(ERROR_NO_SUCH_RANK, shmfifo_fragment_send(zero, 2, 7, NULL, 0, release, &released));
    CHECK(released < 97);
    GIVES(AGAIN, shmfifo_fragment_try_send(zero, 1, 7, NULL, 0, NULL, 0));
    GIVES(ERROR_TIMEOUT, shmfifo_fragment_flush(zero, 1, count_reply, NULL));

    while (replies < 100) {
        CHECK(shmfifo_fragment_poll(one, 0, reply, &received, NULL) >= 0);
        CHECK(shmfifo_fragment_poll(zero, 0, count_reply, NULL, NULL) >= 0);
    }
    CHECK(received == 100 && released == 97);
    GIVES(OK, shmfifo_fragment_free(one));
    GIVES(OK, shmfifo_fragment_free(zero));
}
