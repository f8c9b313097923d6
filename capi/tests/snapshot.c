#include "check.h"

int main(void) {
    shmfifo_segment *segment = begin(2);
    shmfifo_fragment_endpoint *zero;
    char unchanged, *json = &unchanged;
    GIVES(ERROR_ARGUMENT, shmfifo_snapshot(segment, NULL));
    GIVES(ERROR_ARGUMENT, shmfifo_snapshot(NULL, &json));
    CHECK(json == NULL);
    shmfifo_snapshot_free(json);

    GIVES(OK, shmfifo_fragment_attach(segment, 0, NULL, &zero));
    for (int i = 0; i < 3; i++) GIVES(OK, shmfifo_fragment_try_send(zero, 1, 7, NULL, 0, "ping", 4));
    GIVES(OK, shmfifo_snapshot(segment, &json));
    CHECK(strstr(json, "\"version\": 1,") && strstr(json, "\"unread_entries\": 3,"));
    CHECK(strstr(json, "\"state\": \"absent\"") && strstr(json, "\"messages\": null"));
    shmfifo_snapshot_free(json);

    GIVES(ERROR_ARGUMENT, shmfifo_fragment_report_pending(NULL, 1, 1, 1));
    GIVES(ERROR_NO_SUCH_RANK, shmfifo_fragment_report_pending(zero, 2, 1, 1));
    GIVES(OK, shmfifo_fragment_report_pending(zero, 1, 17, 4321));
    GIVES(OK, shmfifo_snapshot(segment, &json));
    CHECK(strstr(json, "\"pending_sends\": 17,") && strstr(json, "\"now\": 4321,"));
    shmfifo_snapshot_free(json);
    GIVES(OK, shmfifo_fragment_free(zero));
    shmfifo_segment_free(segment);
}
