#include "check.h"

enum { LEN = 300001 };
static const shmfifo_address ME = {.tag = 1};
static unsigned char sent[LEN], got[LEN];

static void pack(void *next, size_t offset, void *bytes, size_t len) {
    CHECK(offset == *(size_t *)next);
    memcpy(bytes, sent + offset, len);
    *(size_t *)next += len;
}

static void unpack(void *next, size_t offset, void *bytes, size_t len) {
    CHECK(offset == *(size_t *)next);
    memcpy(got + offset, bytes, len);
    *(size_t *)next += len;
}

/* Each bit of `way` chooses: slices or a callback on each side, and whether the message is claimed. */
static void transfer(shmfifo_endpoint *world, size_t len, int way) {
    size_t packed = 0, unpacked = 0, third = len / 3;
    shmfifo_slice from[] = {{sent, third}, {NULL, 0}, {sent + third, len - third}};
    shmfifo_slice to[] = {{got, len - third}, {got + len - third, third}};
    shmfifo_parts sources[] = {{.slices = from, .count = 3}, {.callback = pack, .user = &packed, .len = len}};
    shmfifo_parts sinks[] = {{.slices = to, .count = 2}, {.callback = unpack, .user = &unpacked, .len = SIZE_MAX}};
    shmfifo_request send, receive;
    shmfifo_message *message;
    shmfifo_status status;
    shmfifo_code code;
    memset(got, 0, sizeof got);
    GIVES(OK, shmfifo_isend_parts(world, ME, &sources[way & 1], false, &send));
    if (way & 4) {
        GIVES(OK, shmfifo_claim(world, ME, true, &message, NULL));
        GIVES(OK, shmfifo_irecv_claimed_parts(message, &sinks[way >> 1 & 1], &receive));
    } else {
        GIVES(OK, shmfifo_irecv_parts(world, ME, &sinks[way >> 1 & 1], &receive));
    }
    while ((code = shmfifo_test(&receive, &status)) == SHMFIFO_AGAIN) {}
    CHECK(code == SHMFIFO_OK && status.len == len && !memcmp(got, sent, len));
    GIVES(ERROR_ARGUMENT, shmfifo_test(&receive, &status));
    GIVES(OK, shmfifo_wait(&send, NULL));
    CHECK(packed == (way & 1 ? len : 0) && unpacked == (way & 2 ? len : 0));
}

static void bad_parts_are_refused_and_lose_no_message(shmfifo_endpoint *world) {
    shmfifo_slice null = {NULL, 1}, huge[] = {{sent, SIZE_MAX / 2}, {sent, SIZE_MAX / 2}};
    shmfifo_parts bad[] = {{.count = 1}, {.slices = &null, .count = 1}, {.slices = huge, .count = 2}};
    shmfifo_parts negative = {.callback = pack, .len = SIZE_MAX};
    shmfifo_request request;
    shmfifo_message *message;
    GIVES(OK, shmfifo_send(world, ME, "kept", 5, false));
    GIVES(OK, shmfifo_claim(world, ME, true, &message, NULL));
    for (int i = 0; i < 4; i++) {
        shmfifo_parts *parts = i < 3 ? &bad[i] : NULL;
        GIVES(ERROR_ARGUMENT, shmfifo_isend_parts(world, ME, parts, false, &request));
        GIVES(ERROR_ARGUMENT, shmfifo_irecv_parts(world, ME, parts, &request));
        GIVES(ERROR_ARGUMENT, shmfifo_irecv_claimed_parts(message, parts, &request));
    }
    GIVES(ERROR_ARGUMENT, shmfifo_isend_parts(world, ME, &negative, false, &request));
    GIVES(ERROR_ARGUMENT, shmfifo_test(NULL, NULL));
    GIVES(OK, shmfifo_irecv_claimed(message, got, LEN, &request));
    GIVES(OK, shmfifo_wait(&request, NULL));
    CHECK(!memcmp(got, "kept", 5));
}

int main(void) {
    for (size_t i = 0; i < LEN; i++) sent[i] = 1 + i % 251;
    for (int shared = 0; shared < 2; shared++) {
        shmfifo_segment *segment = begin(1);
        shmfifo_endpoint *world;
        GIVES(OK, shmfifo_attach(segment, 0, NULL, shared, &world));
        shmfifo_segment_free(segment);
        for (int way = 0; way < 8; way++)
            for (size_t len = LEN;; len /= 10) {
                transfer(world, len, way);
                if (!len) break;
            }
        bad_parts_are_refused_and_lose_no_message(world);
        GIVES(OK, shmfifo_close(world));
    }
}
