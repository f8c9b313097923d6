/* The steps that are made of sends and receives. words.c says what each does. */
#include "part.h"

static void send_all(struct part *part, int to) {
    for (int i = 0; i < part->step->count; i++) work_a_share(part), start_send(part, to, i, part->step->size);
}

static void receive_all(struct part *part, int from) {
    for (int i = 0; i < part->step->count; i++) receive(part, from, true);
}

static void send_marker(struct part *part, int to, int value) { MPI_Send(&value, 1, MPI_INT, to, part->marker_tag, part->comm); }

static int receive_marker(struct part *part, int from) {
    int value;
    MPI_Recv(&value, 1, MPI_INT, from, part->marker_tag, part->comm, MPI_STATUS_IGNORE);
    return value;
}

void ring(struct part *part) {
    bool blocks = part->step->habit == BLOCKS;
    for (int i = 0; i < part->step->count; i++) {
        if (part->rank != part->root) receive(part, part->previous, blocks);
        start_send(part, part->next, i, part->step->size);
        finish_sends(part);
        work_a_share(part);
        if (part->rank == part->root) receive(part, part->previous, blocks);
    }
}

/* A rank may send to itself. */
static int destination(const struct part *part, int from, int number) { return mix(from + part->data_tag, number) % part->ranks; }

void exchange(struct part *part) {
    int count = part->step->count, size = part->step->size, posted = 0;
    for (int i = 0; i < count; i++) start_send(part, destination(part, part->rank, i), i, i % 3 == 1 ? size / 128 * 8 : size);
    work(part->step->work * part->rank / part->ranks);
    MPI_Request *receives = allocate(part->ranks * count * sizeof *receives);
    MPI_Status *statuses = allocate(part->ranks * count * sizeof *statuses);
    char *bytes = allocate((size_t)part->ranks * count * size);
    for (int from = 0; from < part->ranks; from++) {
        for (int i = 0; i < count; i++) {
            if (destination(part, from, i) != part->rank) continue;
            MPI_Irecv(bytes + (size_t)posted * size, size, MPI_BYTE, from, part->data_tag, part->comm, &receives[posted]);
            posted++;
        }
    }
    finish(part, posted, receives, statuses);
    for (int i = 0; i < posted; i++) note_message(part, bytes + (size_t)i * size, &statuses[i]);
    free(receives), free(statuses), free(bytes);
}

/* For as long as the step's work takes, the root tests for a marker that comes only after a whole stream. */
static void poll_then_receive(struct part *part) {
    MPI_Request request;
    int value, is_done;
    MPI_Irecv(&value, 1, MPI_INT, part->next, part->marker_tag, part->comm, &request);
    for (double end = MPI_Wtime() + part->step->work * 1e-6; MPI_Wtime() < end; pause_between_tests(part))
        MPI_Test(&request, &is_done, MPI_STATUS_IGNORE);
    for (int from = 0; from < part->ranks; from++)
        if (from != part->root) receive_all(part, from);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

void stream(struct part *part) {
    int variant = part->step->variant, count = part->step->count, senders = part->ranks - 1;
    if (part->rank != part->root && variant != AFTER_POLLING) return send_all(part, part->root);
    if (part->rank != part->root) {
        for (int i = 0; i < count; i++) start_send(part, part->root, i, part->step->size);
        if (part->previous == part->root) send_marker(part, part->root, 0);
        return;
    }
    if (variant == AFTER_POLLING) return poll_then_receive(part);
    for (int i = 0; i < senders * count; i++) {
        int sender = variant == IN_RANK_ORDER ? i / count : i % senders;
        receive(part, variant == FROM_ANY_SOURCE ? MPI_ANY_SOURCE : sender + (sender >= part->root), true);
    }
}

/* The two spells of work overlap only if the messages arrive without another call by their sender. */
void handover(struct part *part) {
    for (int i = 0; part->rank == part->root && i < part->step->count; i++) start_send(part, part->next, i, part->step->size);
    if (part->previous == part->root) work(part->step->work / 8), receive_all(part, part->root);
    if (part->rank == part->root || part->previous == part->root) work(part->step->work);
}

/* The receiver asks the next rank a question between probes, so it is never idle for long. */
static void chat_until_marker(struct part *part) {
    for (int has_come = 0; !has_come; receive_marker(part, part->next)) {
        MPI_Iprobe(part->root, part->marker_tag, part->comm, &has_come, MPI_STATUS_IGNORE);
        send_marker(part, part->next, has_come);
    }
}

void marker(struct part *part) {
    int place = (part->rank - part->root + part->ranks) % part->ranks, value;
    bool chats = part->step->variant == CHATTING && part->ranks > 2;
    MPI_Request request;
    if (place == 0) send_all(part, part->next), send_marker(part, part->next, 0);
    if (place == 1) {
        if (chats) chat_until_marker(part);
        MPI_Irecv(&value, 1, MPI_INT, part->root, part->marker_tag, part->comm, &request);
        finish(part, 1, &request, MPI_STATUSES_IGNORE);
        receive_all(part, part->root);
    }
    for (int has_come = 0; place == 2 && chats && !has_come; send_marker(part, part->previous, 0))
        has_come = receive_marker(part, part->previous), work(part->step->gap);
}

void head_on(struct part *part) {
    send_all(part, part->next);
    receive_all(part, part->previous);
}

void truncation(struct part *part) {
    int size = part->step->size, error_class, count;
    MPI_Status status;
    for (int i = 0; part->previous == part->root && i < part->step->count; i++)
        work_a_share(part), MPI_Send(payload(part, i), size, MPI_BYTE, part->root, part->data_tag, part->comm);
    MPI_Comm_set_errhandler(part->comm, MPI_ERRORS_RETURN);
    for (int i = 0; part->rank == part->root && i < part->step->count; i++) {
        MPI_Error_class(MPI_Recv(part->inbox, 8, MPI_BYTE, part->next, part->data_tag, part->comm, &status), &error_class);
        MPI_Get_count(&status, MPI_BYTE, &count);
        note(part, part->next, (int[]){error_class, count}, 8);
        note(part, part->next, part->inbox, size);
    }
    MPI_Comm_set_errhandler(part->comm, MPI_ERRORS_ARE_FATAL);
}
