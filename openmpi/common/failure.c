/* How a component ends a job that cannot go on. */
#include "common.h"

#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

/* A file to which each rank on this machine adds a byte as it fails. It is held open, because the
 * launcher removes its directory at the first failure. */
static int failures = -1;

void share_failures(void) {
    if (failures >= 0 || !opal_process_info.job_session_dir) return;
    int directory = open(opal_process_info.job_session_dir, O_DIRECTORY | O_CLOEXEC);
    if (directory < 0) return;
    failures = openat(directory, "shmfifo-failures", O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    close(directory);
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
    /* A deadlock's report is the whole job's. */
    if (code == SHMFIFO_ERROR_DEADLOCK) end_job("", shmfifo_last_error());
    fail("%s", shmfifo_last_error());
}

const char *describe_fault(const char *format, ...) {
    static char fault[FAULT_ROOM];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(fault, sizeof fault, format, arguments);
    va_end(arguments);
    return fault;
}
