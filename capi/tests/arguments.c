#include "check.h"

static void ignore(void *user, uint32_t source, uint8_t tag, const void *bytes, size_t len) {
    (void)user, (void)source, (void)tag, (void)bytes, (void)len;
}

static void settings_and_segments(void) {
    shmfifo_config *config;
    shmfifo_segment *segment;
    GIVES(ERROR_ARGUMENT, shmfifo_config_new(NULL));
    GIVES(OK, shmfifo_config_new(&config));
    GIVES(ERROR_ARGUMENT, shmfifo_config_set(NULL, "budget", "1"));
    GIVES(ERROR_ARGUMENT, shmfifo_config_set(config, NULL, "1"));
    GIVES(ERROR_ARGUMENT, shmfifo_config_set(config, "budget", "\xff"));
    GIVES(ERROR_SETTING, shmfifo_config_set(config, "budgit", "1"));
    CHECK(strstr(shmfifo_last_error(), "the nearest is budget"));
    GIVES(OK, shmfifo_config_set(config, "attach_timeout", "1ms"));
    GIVES(ERROR_TIMEOUT, shmfifo_segment_open("absent", config, &segment));
    CHECK(segment == NULL);
    GIVES(ERROR_ARGUMENT, shmfifo_segment_open(NULL, config, &segment));
    GIVES(ERROR_ARGUMENT, shmfifo_segment_create("other", 1, config, NULL));
    GIVES(ERROR_ARGUMENT, shmfifo_segment_create("other", 0, config, &segment));
    GIVES(ERROR_ARGUMENT, shmfifo_segment_from_launcher(&segment, NULL));
    CHECK(shmfifo_segment_ranks(NULL) == 0);
    shmfifo_config_free(config);
    shmfifo_config_free(NULL);
    shmfifo_segment_free(NULL);
}

static void fragments(void) {
    static char large[1 << 20];
    shmfifo_segment *segment = begin(2);
    shmfifo_fragment_endpoint *zero, *again;
    GIVES(ERROR_ARGUMENT, shmfifo_fragment_attach(NULL, 0, NULL, &zero));
    GIVES(ERROR_NO_SUCH_RANK, shmfifo_fragment_attach(segment, 2, NULL, &zero));
    GIVES(OK, shmfifo_fragment_attach(segment, 0, NULL, &zero));
    GIVES(ERROR_RANK_TAKEN, shmfifo_fragment_attach(segment, 0, NULL, &again));
    size_t too_long = shmfifo_fragment_size(zero) + 1;
    GIVES(ERROR_TOO_LONG, shmfifo_fragment_try_send(zero, 1, 0, NULL, 0, large, too_long));
    GIVES(ERROR_NO_SUCH_RANK, shmfifo_fragment_try_send(zero, 2, 0, NULL, 0, NULL, 0));
    GIVES(ERROR_ARGUMENT, shmfifo_fragment_try_send(NULL, 1, 0, NULL, 0, NULL, 0));
    GIVES(ERROR_ARGUMENT, shmfifo_fragment_try_send(zero, 1, 0, NULL, 1, NULL, 0));
    GIVES(ERROR_ARGUMENT, shmfifo_fragment_try_send(zero, 1, 0, large, 1, large, SIZE_MAX));
    GIVES(ERROR_ARGUMENT, shmfifo_fragment_try_write(zero, 1, 0, 1, NULL, NULL));
    GIVES(ERROR_ARGUMENT, shmfifo_fragment_send(zero, 1, 0, NULL, 1, NULL, NULL));
    GIVES(ERROR_NO_SUCH_RANK, shmfifo_fragment_send_blocking(zero, 9, 0, NULL, 0, -1, ignore, NULL));
    GIVES(ERROR_ARGUMENT, shmfifo_fragment_poll(zero, 0, NULL, NULL, NULL));
    GIVES(ERROR_ARGUMENT, shmfifo_fragment_flush(NULL, 0, ignore, NULL));
    GIVES(ERROR_ARGUMENT, shmfifo_fragment_free(NULL));
    GIVES(OK, shmfifo_fragment_free(zero));
    shmfifo_segment_free(segment);
}

static void messages(void) {
    shmfifo_segment *segment = begin(1);
    shmfifo_endpoint *world;
    shmfifo_address me = {0}, nobody = {.rank = 1}, anyone = {.rank = SHMFIFO_ANY};
    shmfifo_request request;
    size_t index;
    GIVES(ERROR_NO_SUCH_RANK, shmfifo_attach(segment, 1, NULL, false, &world));
    GIVES(OK, shmfifo_attach(segment, 0, NULL, false, &world));
    GIVES(ERROR_NO_SUCH_RANK, shmfifo_send(world, nobody, NULL, 0, false));
    GIVES(ERROR_NO_SUCH_RANK, shmfifo_send(world, anyone, NULL, 0, false));
    GIVES(ERROR_ARGUMENT, shmfifo_send(world, (shmfifo_address){.tag = SHMFIFO_ANY}, NULL, 0, false));
    GIVES(ERROR_ARGUMENT, shmfifo_send(NULL, me, NULL, 0, false));
    GIVES(ERROR_ARGUMENT, shmfifo_recv(world, me, NULL, 1, NULL));
    GIVES(ERROR_NO_SUCH_RANK, shmfifo_probe(world, nobody, true, NULL));
    GIVES(ERROR_ARGUMENT, shmfifo_claim(world, me, true, NULL, NULL));
    GIVES(ERROR_ARGUMENT, shmfifo_isend(world, me, NULL, 0, false, NULL));
    GIVES(ERROR_ARGUMENT, shmfifo_irecv_claimed(NULL, NULL, 0, &request));
    memset(&request, 1, sizeof request);
    GIVES(ERROR_NO_SUCH_RANK, shmfifo_irecv(world, nobody, NULL, 0, &request));
    GIVES(ERROR_ARGUMENT, shmfifo_wait(&request, NULL));
    GIVES(ERROR_ARGUMENT, shmfifo_cancel(&request));
    GIVES(ERROR_ARGUMENT, shmfifo_wait_any((shmfifo_request *[]){&request}, 1, &index));
    GIVES(ERROR_ARGUMENT, shmfifo_wait_any(NULL, 1, &index));
    GIVES(ERROR_ARGUMENT, shmfifo_check(NULL, NULL));
    GIVES(ERROR_ARGUMENT, shmfifo_request_free(NULL));
    GIVES(ERROR_ARGUMENT, shmfifo_get_budget(world, NULL));
    GIVES(ERROR_ARGUMENT, shmfifo_barrier(NULL));
    GIVES(ERROR_ARGUMENT, shmfifo_progress(NULL));
    GIVES(ERROR_ARGUMENT, shmfifo_close(NULL));
    GIVES(OK, shmfifo_close(world));
    shmfifo_segment_free(segment);
}

int main(void) {
    settings_and_segments();
    fragments();
    messages();
    for (int code = SHMFIFO_ERROR_INTERNAL; code <= SHMFIFO_AGAIN; code++)
        CHECK(strcmp(shmfifo_strerror(code), shmfifo_strerror(1000)) != 0);
}
