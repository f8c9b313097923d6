/* The ways to send, receive, wait and work, from which the steps are made. */
#include "part.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { OFFSETS = 8191 };

static uint64_t payloads[LONGEST / 8 + OFFSETS];

void prepare_payloads(void) {
    for (int i = 0; i < COUNT(payloads); i++) payloads[i] = mix(i, 0);
}

void *allocate(size_t bytes) {
    void *memory = calloc(1, bytes + 1);
    if (!memory) perror("calloc"), abort();
    return memory;
}

const void *payload(const struct part *part, int number) {
    return &payloads[mix(part->data_tag * MOST_RANKS + part->rank, number) % OFFSETS];
}

/* Every size is a multiple of 8. */
void note(struct part *part, int from, const void *bytes, size_t size) {
    uint64_t sum = 0, sum_of_sums = 0, word;
    for (size_t at = 0; at < size; at += 8) memcpy(&word, (const char *)bytes + at, 8), sum_of_sums += sum += word;
    part->heard[from] = mix(mix(part->heard[from], sum), sum_of_sums);
}

void note_message(struct part *part, const void *bytes, const MPI_Status *status) {
    int size;
    MPI_Get_count(status, MPI_BYTE, &size);
    note(part, status->MPI_SOURCE, (int[]){status->MPI_TAG, size}, 8);
    note(part, status->MPI_SOURCE, bytes, size);
}

void work(int microseconds) {
    if (!microseconds) return;
    if (!plan.work_is_busy) usleep(microseconds);
    else for (double end = MPI_Wtime() + microseconds * 1e-6; MPI_Wtime() < end;) {}
}

void work_a_share(struct part *part) {
    part->owed += (double)part->step->work / part->step->count;
    if (part->owed < (plan.work_is_busy ? 10 : 1000)) return;
    work(part->owed);
    part->owed = 0;
}

void pause_between_tests(const struct part *part) {
    if (part->step->habit == WORKS_BETWEEN_TESTS) work(part->step->gap);
    if (part->step->habit == SLEEPS_BETWEEN_TESTS) usleep(part->step->gap);
}

static void wait_for_some(int count, MPI_Request *requests, MPI_Status *statuses) {
    int *indices = allocate(count * sizeof *indices), ended;
    MPI_Status *some = allocate(count * sizeof *some);
    for (int left = count; left > 0; left -= ended) {
        MPI_Waitsome(count, requests, &ended, indices, some);
        for (int i = 0; statuses && i < ended; i++) statuses[indices[i]] = some[i];
    }
    free(indices), free(some);
}

void finish(const struct part *part, int count, MPI_Request *requests, MPI_Status *statuses) {
    if (part->step->habit == BLOCKS_FOR_SOME) return wait_for_some(count, requests, statuses);
    if (part->step->habit == BLOCKS) return (void)MPI_Waitall(count, requests, statuses);
    for (int is_done;; pause_between_tests(part)) {
        if (count == 1) MPI_Test(requests, &is_done, statuses);
        else MPI_Testall(count, requests, &is_done, statuses);
        if (is_done) return;
    }
}

void start_send(struct part *part, int to, int number, int size) {
    const void *bytes = payload(part, number);
    MPI_Request *request = &part->sends[part->started];
    switch (part->step->send) {
    case STANDARD: MPI_Send(bytes, size, MPI_BYTE, to, part->data_tag, part->comm); return;
    case BUFFERED:
    case SHORT_OF_ROOM: MPI_Bsend(bytes, size, MPI_BYTE, to, part->data_tag, part->comm); return;
    case IMMEDIATE: MPI_Isend(bytes, size, MPI_BYTE, to, part->data_tag, part->comm, request); break;
    case SYNCHRONOUS: MPI_Issend(bytes, size, MPI_BYTE, to, part->data_tag, part->comm, request); break;
    case PERSISTENT: MPI_Send_init(bytes, size, MPI_BYTE, to, part->data_tag, part->comm, request), MPI_Start(request);
    }
    part->started++;
}

void finish_sends(struct part *part) {
    finish(part, part->started, part->sends, MPI_STATUSES_IGNORE);
    for (int i = 0; part->step->send == PERSISTENT && i < part->started; i++) MPI_Request_free(&part->sends[i]);
    part->started = 0;
}

/* With `message`, the probe is a matched one. */
static void probe(struct part *part, int from, bool blocks, MPI_Message *message, MPI_Status *status) {
    int tag = part->data_tag;
    if (blocks) return (void)(message ? MPI_Mprobe(from, tag, part->comm, message, status) : MPI_Probe(from, tag, part->comm, status));
    for (int is_found;; pause_between_tests(part)) {
        if (message) MPI_Improbe(from, tag, part->comm, &is_found, message, status);
        else MPI_Iprobe(from, tag, part->comm, &is_found, status);
        if (is_found) return;
    }
}

void receive(struct part *part, int from, bool blocks) {
    enum receive way = part->step->receive;
    int size = part->step->size, count = size, tag = way == ANY_TAG && from != MPI_ANY_SOURCE ? MPI_ANY_TAG : part->data_tag;
    MPI_Datatype type = MPI_BYTE;
    MPI_Message message;
    MPI_Request request;
    MPI_Status status;
    if (way == PROBED || way == MATCHED) {
        probe(part, from, blocks, way == MATCHED ? &message : NULL, &status);
        MPI_Get_count(&status, MPI_BYTE, &count);
        from = status.MPI_SOURCE;
    }
    if (way == WITH_GAPS) MPI_Type_vector(size / 8, 8, 16, MPI_BYTE, &type), MPI_Type_commit(&type), count = 1;
    if (way == MATCHED) MPI_Mrecv(part->inbox, count, type, &message, &status);
    else if (blocks) MPI_Recv(part->inbox, count, type, from, tag, part->comm, &status);
    else MPI_Irecv(part->inbox, count, type, from, tag, part->comm, &request), finish(part, 1, &request, &status);
    note_message(part, part->inbox, &status);
    if (way == WITH_GAPS) note(part, status.MPI_SOURCE, part->inbox + size, size), MPI_Type_free(&type);
}
