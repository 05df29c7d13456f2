/* A host that leaves a thread with a stale Python state, and then allocates through libpython. */
#include <pthread.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

void Py_Initialize(void);
int PyRun_SimpleString(const char *code);
void *PyInterpreterState_Main(void), *PyThreadState_New(void *interpreter);
void PyThreadState_Clear(void *state), PyThreadState_Delete(void *state);
void *PyThread_allocate_lock(void);

static pthread_barrier_t step;
static void *workers_state;
static jmp_buf outside;

static void *work(void *unused) {
    workers_state = PyThreadState_New(PyInterpreterState_Main());
    pthread_barrier_wait(&step);
    pthread_barrier_wait(&step);
    PyThread_allocate_lock();
    return unused;
}

static void delete_another_threads_state(void) {
    pthread_t worker;
    pthread_barrier_init(&step, NULL, 2);
    pthread_create(&worker, NULL, work, NULL);
    pthread_barrier_wait(&step);
    PyThreadState_Clear(workers_state);
    PyThreadState_Delete(workers_state);
    for (size_t size = 200; size < 2000; size += 8) memset(malloc(size), 0x50, size);
    pthread_barrier_wait(&step);
    pthread_join(worker, NULL);
}

static void jump_out(void) { longjmp(outside, 1); }

static __attribute__((noinline)) void overwrite_dead_frames(void) {
    volatile char bytes[1 << 16];
    for (size_t i = 0; i < sizeof bytes; i++) bytes[i] = 0x50;
}

int main(void) {
    Py_Initialize();
    delete_another_threads_state();
    char code[100];
    snprintf(code, sizeof code, "import ctypes; ctypes.PYFUNCTYPE(None)(%zu)()", (size_t)jump_out);
    if (!setjmp(outside)) return 1 + PyRun_SimpleString(code);
    overwrite_dead_frames();
    PyThread_allocate_lock();
    _exit(0);
}
