/* Frames can be read only under Python's global lock. A thread in MPI must not wait for that, since its holder may
 * be waiting for this thread. So unless the thread has the lock already, a helper thread takes it, and is waited for
 * only briefly. No Python code runs meanwhile. */
#define _GNU_SOURCE
#include "python.h"

#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <time.h>

/* These are null in any other program. Python 3.9 has all but the last three, and 3.13 lacks the one before. */
#define WEAK extern __attribute__((weak, visibility("default")))
WEAK int Py_IsInitialized(void), PyGILState_Ensure(void), PyFrame_GetLineNumber(void *);
WEAK void PyGILState_Release(int), Py_DecRef(void *), PyErr_Fetch(void **, void **, void **), PyErr_Restore(void *, void *, void *);
WEAK void *PyGILState_GetThisThreadState(void), *PyThreadState_GetFrame(void *), *PyFrame_GetBack(void *), *PyFrame_GetCode(void *);
WEAK void *PyInterpreterState_Main(void), *PyInterpreterState_ThreadHead(void *), *PyThreadState_Next(void *);
WEAK void *PyObject_GetAttrString(void *, const char *);
WEAK const char *PyUnicode_AsUTF8(void *);
WEAK void *_PyThreadState_UncheckedGet(void), *PyThreadState_GetUnchecked(void);
WEAK int PyGC_Disable(void), PyGC_Enable(void);

/* Of a deep stack, these many of the innermost and of the outermost frames are given. */
enum { INNER = 3, OUTER = 3, PATIENCE_NS = 50000000 };

static void append_frame(text to, void *frame) {
    void *code = PyFrame_GetCode(frame);
    void *name = PyObject_GetAttrString(code, "co_name"), *file = PyObject_GetAttrString(code, "co_filename");
    const char *path = (file ? PyUnicode_AsUTF8(file) : NULL) ?: "?", *slash = strrchr(path, '/');
    append(to, "%.40s at %.60s:%d\n", (name ? PyUnicode_AsUTF8(name) : NULL) ?: "?", slash ? slash + 1 : path, PyFrame_GetLineNumber(frame));
    Py_DecRef(file), Py_DecRef(name), Py_DecRef(code);
}

static void *step_out(void *frame) {
    void *outer = PyFrame_GetBack(frame);
    return Py_DecRef(frame), outer;
}

/* The caller has the lock. Making a frame's object could start the garbage collector, which runs finalizers. */
static void read_frames(text to, void *thread) {
    void *error[3];
    bool collects = PyGC_Disable && PyGC_Disable();
    PyErr_Fetch(&error[0], &error[1], &error[2]);
    int depth = 0, at = 0;
    for (void *frame = PyThreadState_GetFrame(thread); frame; frame = step_out(frame)) depth++;
    for (void *frame = PyThreadState_GetFrame(thread); frame; frame = step_out(frame), at++) {
        if (at < INNER || at >= depth - OUTER) append_frame(to, frame);
        else if (at == INNER) append(to, "...\n");
    }
    PyErr_Restore(error[0], error[1], error[2]);
    if (collects) PyGC_Enable();
}

/* The helper owns `errand` until it has been joined. */
static struct {
    void *thread;
    text frames;
} errand;
static pthread_t helper;
static bool has_helper;

static void *help(void *unused) {
    if (!Py_IsInitialized()) return unused;
    int before = PyGILState_Ensure();
    /* The thread may have ended by now. */
    void *each = PyInterpreterState_ThreadHead(PyInterpreterState_Main());
    while (each && each != errand.thread) each = PyThreadState_Next(each);
    if (each) read_frames(errand.frames, each);
    PyGILState_Release(before);
    return unused;
}

static bool join_helper(long nanoseconds) {
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_nsec += nanoseconds, until.tv_sec += until.tv_nsec / 1000000000, until.tv_nsec %= 1000000000;
    has_helper = has_helper && pthread_timedjoin_np(helper, NULL, &until) != 0;
    return !has_helper;
}

void append_python_frames(text to) {
    void *thread = PyThreadState_GetFrame && Py_IsInitialized() ? PyGILState_GetThisThreadState() : NULL;
    if (!thread) return;
    /* PyGILState_Check would always say yes once there has been a second interpreter. */
    void *(*running)(void) = PyThreadState_GetUnchecked ?: _PyThreadState_UncheckedGet;
    if (running && running() == thread) return read_frames(to, thread);
    if (!join_helper(0)) return;
    errand.thread = thread, errand.frames[0] = '\0';
    sigset_t all, before;
    sigfillset(&all), pthread_sigmask(SIG_BLOCK, &all, &before);
    has_helper = pthread_create(&helper, NULL, help, NULL) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (join_helper(PATIENCE_NS)) append(to, "%s", errand.frames);
}
