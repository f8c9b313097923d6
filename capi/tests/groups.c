#include <pthread.h>

#include "check.h"

enum { RANKS = 3, ID = 5, FIRST = 2 * ID, SECOND };
static shmfifo_segment *segment;
static shmfifo_endpoint *worlds[RANKS];

static void *attach(void *world) {
    GIVES(OK, shmfifo_attach(segment, (shmfifo_endpoint **)world - worlds, NULL, false, world));
    return NULL;
}

static void settle(void) {
    for (int idle = 0, rank = 0; idle < 2 * RANKS; rank = (rank + 1) % RANKS) {
        shmfifo_code code = shmfifo_progress(worlds[rank]);
        CHECK(code == SHMFIFO_OK || code == SHMFIFO_AGAIN);
        idle = code == SHMFIFO_OK ? 0 : idle + 1;
    }
}

/* The group of the ranks 2 and 0, in that order. */
static shmfifo_group pair(uint32_t rank) {
    shmfifo_group group;
    GIVES(OK, shmfifo_group_init(worlds[rank], ID, (uint32_t[]){2, 0}, 2, &group));
    return group;
}

static void retire(uint32_t rank) {
    shmfifo_group group = pair(rank);
    GIVES(OK, shmfifo_group_retire(worlds[rank], &group));
    shmfifo_group_free(&group);
}

/* Rank 2 sends, and rank 0 receives and discards. */
static void send_text(uint32_t tag, uint32_t context, const char *text) {
    GIVES(OK, shmfifo_send(worlds[2], (shmfifo_address){0, tag, context}, text, strlen(text) + 1, false));
    settle();
}

static bool receives(uint32_t context, const char *text) {
    char in[16];
    GIVES(OK, shmfifo_recv(worlds[0], (shmfifo_address){SHMFIFO_ANY, SHMFIFO_ANY, context}, in, sizeof in, NULL));
    return !strcmp(in, text);
}

static uint64_t discarded(shmfifo_address *first) {
    uint64_t count = UINT64_MAX;
    GIVES(OK, shmfifo_take_discarded(worlds[0], &count, first));
    return count;
}

static void tables_translate_both_ways(void) {
    shmfifo_group group = pair(1), zeroes = {0};
    CHECK(group.context == FIRST && group.rank_of_member[0] == 2 && group.rank_of_member[1] == 0);
    CHECK(group.member_of_rank[0] == 1 && group.member_of_rank[1] == UINT16_MAX && group.member_of_rank[2] == 0);
    shmfifo_group_free(&group);
    GIVES(ERROR_ARGUMENT, shmfifo_group_retire(worlds[1], &group));
    shmfifo_group_free(&group);
    shmfifo_group_free(&zeroes);
    shmfifo_group_free(NULL);
    GIVES(OK, shmfifo_group_init(worlds[1], ID, NULL, 0, &group));
    CHECK(group.member_of_rank[1] == UINT16_MAX);
    shmfifo_group_free(&group);
}

static void a_later_group_gets_no_message_of_a_retired_one(void) {
    shmfifo_address first;
    shmfifo_request send;
    send_text(7, FIRST, "unread");
    send_text(7, SECOND + 1, "next group");
    CHECK(discarded(NULL) == 0);
    retire(0);
    GIVES(OK, shmfifo_isend(worlds[2], (shmfifo_address){0, 8, SECOND}, "late", 5, true, &send));
    settle();
    GIVES(OK, shmfifo_check(&send, NULL));
    CHECK(discarded(&first) == 2 && first.rank == 2 && first.tag == 7 && first.context == FIRST);
    retire(2);
    send_text(7, FIRST, "fresh");
    CHECK(receives(FIRST, "fresh") && receives(SECOND + 1, "next group") && discarded(NULL) == 0);
}

static void only_the_first_context_is_revoked_and_only_until_retirement(void) {
    shmfifo_group group = pair(0);
    send_text(1, FIRST, "before");
    GIVES(OK, shmfifo_group_revoke(worlds[0], &group));
    send_text(2, FIRST, "after");
    send_text(3, SECOND, "kept");
    CHECK(discarded(NULL) == 2 && receives(SECOND, "kept"));
    retire(0);
    retire(2);
    send_text(4, FIRST, "fresh");
    CHECK(discarded(NULL) == 0 && receives(FIRST, "fresh"));
    shmfifo_group_free(&group);
}

static void bad_arguments_give_errors_and_lose_no_count(void) {
    shmfifo_endpoint *world = worlds[0];
    shmfifo_group group = pair(0), unmade, zeroes = {0};
    shmfifo_address first;
    uint32_t one[] = {1};
    uint64_t count;
    GIVES(ERROR_ARGUMENT, shmfifo_group_init(NULL, ID, one, 1, &unmade));
    GIVES(ERROR_ARGUMENT, shmfifo_group_init(world, ID, NULL, 1, &unmade));
    GIVES(ERROR_ARGUMENT, shmfifo_group_init(world, ID, one, 1, NULL));
    GIVES(ERROR_ARGUMENT, shmfifo_group_init(world, UINT32_MAX / 2, one, 1, &unmade));
    GIVES(ERROR_ARGUMENT, shmfifo_group_init(world, ID, (uint32_t[]){1, 1}, 2, &unmade));
    GIVES(ERROR_NO_SUCH_RANK, shmfifo_group_init(world, ID, (uint32_t[]){RANKS}, 1, &unmade));
    for (int revokes = 0; revokes < 2; revokes++) {
        __auto_type call = revokes ? shmfifo_group_revoke : shmfifo_group_retire;
        GIVES(ERROR_ARGUMENT, call(NULL, &group));
        GIVES(ERROR_ARGUMENT, call(world, NULL));
        GIVES(ERROR_ARGUMENT, call(world, &zeroes));
    }
    send_text(1, FIRST, "counted");
    GIVES(OK, shmfifo_group_retire(world, &group));
    GIVES(ERROR_ARGUMENT, shmfifo_take_discarded(NULL, &count, &first));
    GIVES(ERROR_ARGUMENT, shmfifo_take_discarded(world, NULL, &first));
    CHECK(discarded(NULL) == 1);
    shmfifo_group_free(&group);
}

int main(void) {
    pthread_t threads[RANKS];
    segment = begin(RANKS);
    for (int rank = 0; rank < RANKS; rank++) CHECK(!pthread_create(&threads[rank], NULL, attach, &worlds[rank]));
    for (int rank = 0; rank < RANKS; rank++) CHECK(!pthread_join(threads[rank], NULL));
    shmfifo_segment_free(segment);
    tables_translate_both_ways();
    a_later_group_gets_no_message_of_a_retired_one();
    only_the_first_context_is_revoked_and_only_until_retirement();
    bad_arguments_give_errors_and_lose_no_count();
    for (int rank = 0; rank < RANKS; rank++) GIVES(OK, shmfifo_close(worlds[rank]));
}
