#include "check.h"

#include <pthread.h>

static shmfifo_segment *segment;

static void leave(void *user) {
    char *json;
    GIVES(OK, shmfifo_snapshot(segment, &json));
    /* This finds the fields where the library reads them. */
    exit(user == &segment && strstr(json, "rank 6  meet") && strstr(json, "rank 7 has been outside Mine since take") ? 0 : 3);
}

static void *play_rank_1(void *world) {
    GIVES(OK, shmfifo_attach(segment, 1, NULL, false, world));
    return NULL;
}

int main(void) {
    _Static_assert(sizeof(shmfifo_recorder) == 500 * 8, "the library has so many words");
    static const char *const nonsense[] = {"nonsense", NULL};
    char text[SHMFIFO_CONTACT_ROOM], names[4000] = {0};
    shmfifo_config *config;
    shmfifo_endpoint *worlds[2];
    shmfifo_recorder *recorders[2];
    shmfifo_listener *listener;
    pthread_t other;
    segment = begin(2);
    GIVES(OK, shmfifo_config_new(&config));
    GIVES(OK, shmfifo_config_set(config, "hang_timeout", "1200ms"));
    GIVES(OK, shmfifo_config_set(config, "on_hang", "abort"));
    CHECK(pthread_create(&other, NULL, play_rank_1, &worlds[1]) == 0);
    GIVES(OK, shmfifo_attach(segment, 0, config, false, &worlds[0]));
    pthread_join(other, NULL);

    GIVES(ERROR_ARGUMENT, shmfifo_listener_new(text, 10, &listener));
    GIVES(OK, shmfifo_listener_new(text, sizeof text, &listener));
    GIVES(ERROR_ARGUMENT, shmfifo_start_watchdog(worlds[0], listener, nonsense, NULL, NULL));
    GIVES(ERROR_ARGUMENT, shmfifo_get_recorder(worlds[0], 8, 8, "Mine", &recorders[0]));
    GIVES(ERROR_ARGUMENT, shmfifo_get_recorder(worlds[0], 6, 8, memset(names, 'x', sizeof names - 1), &recorders[0]));
    GIVES(AGAIN, shmfifo_locate(1, NULL, text, sizeof text));

    for (int rank = 0; rank < 2; rank++) {
        GIVES(OK, shmfifo_get_recorder(worlds[rank], 6 + rank, 8, "Mine\nmeet\ntake", &recorders[rank]));
        recorders[rank]->last.what = shmfifo_what(1 + rank, SHMFIFO_ANY, 0);
    }
    recorders[0]->is_inside = true;
    GIVES(OK, shmfifo_start_watchdog(worlds[0], NULL, NULL, leave, &segment));
    pause();
}
