#include <pthread.h>

#include "check.h"

enum { RANKS = 3 };
static shmfifo_segment *segment;

static shmfifo_buffer plain(void *start, size_t len) { return (shmfifo_buffer){.first = {start, len, NULL}}; }

/* Writes the earlier digit before the later number. */
static void concatenate(void *calls, const void *earlier, void *later, size_t len) {
    ++*(int *)calls;
    for (size_t i = 0; i < len / sizeof(int); i++) ((int *)later)[i] += ((const int *)earlier)[i] * (((int *)later)[i] < 10 ? 10 : 100);
}

static void refuses(shmfifo_endpoint *world, const shmfifo_group *group, shmfifo_collective bad, const char *words) {
    GIVES(ERROR_ARGUMENT, shmfifo_collective_run(world, group, &bad));
    CHECK(strstr(shmfifo_last_error(), words));
}

static void *play(void *argument) {
    int rank = (intptr_t)argument, calls = 0;
    shmfifo_endpoint *world;
    shmfifo_group group;
    shmfifo_request request;
    GIVES(OK, shmfifo_attach(segment, rank, NULL, false, &world));
    GIVES(OK, shmfifo_group_init(world, 1, (uint32_t[]){0, 1, 2}, RANKS, &group));

    double real = rank + 0.5;
    shmfifo_collective sum = {.kind = SHMFIFO_ALLREDUCE, .number = SHMFIFO_DOUBLE, .operation = SHMFIFO_SUM,
                              .input = plain(&real, sizeof real), .output = plain(&real, sizeof real)};
    shmfifo_collective bad = sum;
    refuses(world, &group, (bad.operation = SHMFIFO_BIT_OR, bad), "floats");
    refuses(world, &group, (bad.number = 99, bad), "`number`");
    refuses(world, &group, (bad.kind = 99, bad), "`kind`");
    refuses(world, &group, (bad = sum, bad.input.first.len = bad.output.first.len = 7, bad), "whole items");
    refuses(world, &group, (bad.input.first.start = NULL, bad), "is null");
    refuses(world, &group, (bad = sum, bad.combine = concatenate, bad), "`item_size`");
    GIVES(ERROR_ARGUMENT, shmfifo_collective_run(world, NULL, &sum));
    GIVES(OK, shmfifo_collective_run(world, &group, &sum));
    CHECK(real == 4.5);

    /* One member blocks, and the others only stand for that. */
    int digit = rank + 1, number = 0;
    shmfifo_collective own = {.kind = SHMFIFO_ALLREDUCE, .combine = concatenate, .user = &calls, .item_size = sizeof digit,
                              .input = plain(&digit, sizeof digit), .output = plain(&number, sizeof number), .stands_for_blocking = true};
    if (rank == 0) GIVES(OK, shmfifo_collective_run(world, &group, &own));
    else GIVES(OK, shmfifo_collective_start(world, &group, &own, &request)), GIVES(OK, shmfifo_wait(&request, NULL));
    CHECK(number == 123 && calls >= 2);

    /* Blocks of 1, 2 and 3 letters, of which the last comes from two slices and goes to the front. */
    char letters[] = "abbccc", all[7] = "";
    shmfifo_parts parts = {.slices = (shmfifo_slice[]){{letters + 3, 1}, {letters + 4, 2}}, .count = 2};
    shmfifo_block blocks[RANKS] = {{all + 5, 1, NULL}, {all + 3, 2, NULL}, {all, 3, NULL}};
    shmfifo_collective gather = {.kind = SHMFIFO_GATHER, .root = 1, .input = plain(letters + rank, rank + 1)};
    if (rank == 2) gather.input.first.parts = &parts;
    if (rank == 1) gather.output.list = blocks;
    GIVES(OK, shmfifo_collective_start(world, &group, &gather, &request));
    GIVES(OK, shmfifo_wait(&request, NULL));
    CHECK(!strcmp(all, rank == 1 ? "cccbba" : ""));
    refuses(world, &group, (shmfifo_collective){.kind = SHMFIFO_ALLTOALL, .input.list = blocks, .output.list = blocks}, "ragged");
    refuses(world, &group, (shmfifo_collective){.kind = SHMFIFO_BROADCAST, .input.list = blocks}, "list");

    char text[] = {"xyz"[rank], "xyz"[rank], "xyz"[rank], 0};
    shmfifo_collective unlike = {.kind = SHMFIFO_BROADCAST, .root = 1, .input = plain(text, 2), .output = plain(text, rank + 1)};
    CHECK(shmfifo_collective_run(world, &group, &unlike) == ((int[]){SHMFIFO_ERROR_TRUNCATED, SHMFIFO_OK, SHMFIFO_ERROR_MISMATCH})[rank]);
    CHECK(!strcmp(text, ((char *[]){"yxx", "yyy", "yyz"})[rank]));
    shmfifo_group_free(&group);
    GIVES(OK, shmfifo_close(world));
    return NULL;
}

int main(void) {
    pthread_t threads[RANKS];
    segment = begin(RANKS);
    for (intptr_t rank = 0; rank < RANKS; rank++) pthread_create(&threads[rank], NULL, play, (void *)rank);
    for (int rank = 0; rank < RANKS; rank++) pthread_join(threads[rank], NULL);
    shmfifo_segment_free(segment);
}
