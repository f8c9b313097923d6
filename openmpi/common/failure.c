/* How a component ends a job that cannot go on. */
#define _GNU_SOURCE
#include "common.h"

#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/uio.h>
#include <unistd.h>

/* The seconds for which a rank's death is left to the launcher, which usually ends the job and says why. */
enum { FOR_THE_LAUNCHER = 5 };

/* A file to which each rank on this machine adds a byte as it fails. It is held open, because the
 * launcher removes its directory at the first failure. */
static int failures = -1;

/* Opens a file that the job's ranks on this machine share. */
static int open_shared(const char *name) {
    int directory = opal_process_info.job_session_dir ? open(opal_process_info.job_session_dir, O_DIRECTORY | O_CLOEXEC) : -1;
    if (directory < 0) return -1;
    int file = openat(directory, name, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    return close(directory), file;
}

void share_failures(void) {
    if (failures < 0) failures = open_shared("shmfifo-failures");
}

/* The topic's file, which this thread has locked. */
static _Thread_local int topic_file = -1;

bool begin_saying(const char *topic) {
    topic_file = open_shared(topic);
    flock(topic_file, LOCK_EX);
    if (write(topic_file, "", 1) != 1 || lseek(topic_file, 0, SEEK_CUR) == 1) return true;
    return close(topic_file), false;
}

void say(const char *format, ...) {
    char *words;
    va_list arguments;
    va_start(arguments, format);
    if (vasprintf(&words, format, arguments) >= 0) {
        (void)!writev(STDERR_FILENO, (struct iovec[]){{"shmfifo: ", 9}, {words, strlen(words)}, {"\n", 1}}, 3);
        free(words);
    }
    va_end(arguments);
    if (topic_file >= 0) close(topic_file);
}

void abort_job(void *unused) {
    (void)unused;
    /* The ranks that then find this one dead have nothing to add. */
    (void)!write(failures, "", 1);
    /* mpirun ends a job when one rank exits, while that of Open MPI 5 now and then hangs after an abort. srun may not end it. */
    if (!getenv("OMPI_COMM_WORLD_SIZE")) ompi_rte_abort(EXIT_FAILURE, NULL);
}

/* One failure makes others, and a job of many ranks may have many deadlocks at once. */
static bool is_first_to_fail(void) {
    share_failures();
    return write(failures, "", 1) != 1 || lseek(failures, 0, SEEK_CUR) == 1;
}

__attribute__((noreturn)) static void end_job(const char *who, const char *reason) {
    /* fprintf would put a buffer of 8 KiB on the stack, which may be small. */
    struct iovec line[] = {{"shmfifo: ", 9}, {(char *)who, strlen(who)}, {(char *)reason, strlen(reason)}, {"\n", 1}};
    if (is_first_to_fail()) (void)!writev(STDERR_FILENO, line, 4);
    /* Ending the job now could cut the first rank's words short. */
    else sleep(1);
    ompi_rte_abort(EXIT_FAILURE, NULL);
    abort();
}

void fail(const char *format, ...) {
    char who[32], reason[4096];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(reason, sizeof reason, format, arguments);
    va_end(arguments);
    snprintf(who, sizeof who, "rank %u: ", OPAL_PROC_MY_NAME.vpid);
    end_job(who, reason);
}

void fail_with(shmfifo_code code) {
    const char *reason = shmfifo_last_error(), *named = strstr(reason, "rank ");
    /* A deadlock's report is the whole job's. */
    if (code == SHMFIFO_ERROR_DEADLOCK) end_job("", reason);
    if (code == SHMFIFO_ERROR_PEER_DIED) sleep(FOR_THE_LAUNCHER);
    /* The library numbers only this machine's ranks. */
    unsigned rank;
    int length;
    if (!named || sscanf(named, "rank %u%n", &rank, &length) != 1 || rank >= local.ranks) fail("%s", reason);
    fail("%.*srank %u%s", (int)(named - reason), reason, local.vpids[rank], named + length);
}

const char *describe_fault(const char *format, ...) {
    static char fault[FAULT_ROOM];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(fault, sizeof fault, format, arguments);
    va_end(arguments);
    return fault;
}
