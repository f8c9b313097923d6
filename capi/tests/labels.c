#include "check.h"

static void name_channel(void *user, shmfifo_address address, shmfifo_label *label) {
    snprintf(label->context, sizeof label->context, "%s %u", (const char *)user, address.context);
}

static void name_call(void *user, const shmfifo_awaited *awaited, size_t count, shmfifo_call *call) {
    (void)user;
    CHECK(count == 1 && !awaited->is_send && !awaited->is_probe);
    snprintf(call->text, sizeof call->text, "take(%u)", awaited->address.tag);
}

static bool reports(shmfifo_endpoint *world, const char *words) {
    GIVES(ERROR_DEADLOCK, shmfifo_recv(world, (shmfifo_address){0, 7, 1}, NULL, 0, NULL));
    return strstr(shmfifo_last_error(), words);
}

static void read_settings(void) {
    char value[8];
    size_t bytes;
    GIVES(OK, shmfifo_config_get(NULL, "budget", value, sizeof value));
    GIVES(OK, shmfifo_parse_size(value, &bytes));
    CHECK(bytes == 8 << 20);
    GIVES(ERROR_ARGUMENT, shmfifo_config_get(NULL, "budget", value, 2));
    GIVES(ERROR_SETTING, shmfifo_config_get(NULL, "bugdet", value, sizeof value));
    GIVES(ERROR_SETTING, shmfifo_parse_size("lots", &bytes));
    GIVES(ERROR_ARGUMENT, shmfifo_parse_size("1k", NULL));
}

int main(void) {
    static char large[100000];
    shmfifo_segment *segment = begin(1);
    shmfifo_endpoint *world;
    read_settings();
    GIVES(OK, shmfifo_attach(segment, 0, NULL, false, &world));
    CHECK(reports(world, "with tag 7 in context 1 from rank 0\n"));

    GIVES(OK, shmfifo_name_settings("--fifo-"));
    GIVES(ERROR_DEADLOCK, shmfifo_send(world, (shmfifo_address){0, 0, 0}, large, sizeof large, false));
    CHECK(strstr(shmfifo_last_error(), "raise --fifo-eager_limit to 98k."));

    GIVES(ERROR_ARGUMENT, shmfifo_set_labels(NULL, NULL, NULL, NULL, NULL));
    GIVES(OK, shmfifo_set_labels(world, name_channel, name_call, NULL, "channel"));
    GIVES(OK, shmfifo_send(world, (shmfifo_address){0, 7, 2}, NULL, 0, false));
    CHECK(reports(world, "  rank 0  take(7)\nRank 0 holds a message from rank 0 with tag 7, but on channel 2."));
    GIVES(OK, shmfifo_close(world));
    shmfifo_segment_free(segment);
}
