/* How a component ends a job that cannot go on. */
#include "common.h"

#include <errno.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

/* One failure makes others, and a job of many ranks may have many deadlocks at once. */
static bool is_first_to_fail(void) {
    char path[PATH_MAX];
    if (!opal_process_info.job_session_dir) return true;
    snprintf(path, sizeof path, "%s/shmfifo-failure", opal_process_info.job_session_dir);
    return mkdir(path, 0700) == 0 || errno != EEXIST;
}

__attribute__((noreturn)) static void end_job(const char *who, const char *reason) {
    if (is_first_to_fail()) fprintf(stderr, "shmfifo: %s%s\n", who, reason);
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
