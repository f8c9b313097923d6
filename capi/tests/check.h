/* What the C tests share. Each plays every rank itself. */
#include <shmfifo.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CHECK(holds) check(holds, __LINE__, #holds)
#define GIVES(code, call) CHECK((call) == SHMFIFO_##code)

static void check(bool holds, int line, const char *condition) {
    if (holds) return;
    fprintf(stderr, "line %d: %s is false. Last error: %s\n", line, condition, shmfifo_last_error());
    exit(EXIT_FAILURE);
}

/* Makes a segment with short lanes, and starts the watchdog. */
static shmfifo_segment *begin(uint32_t ranks) {
    shmfifo_config *config;
    shmfifo_segment *segment;
    alarm(60);
    GIVES(OK, shmfifo_config_new(&config));
    GIVES(OK, shmfifo_config_set(config, "free_list_limit", "4"));
    GIVES(OK, shmfifo_segment_create("test", ranks, config, &segment));
    shmfifo_config_free(config);
    return segment;
}
