/* A scheduler in C on three threads, whose tasks change threads while each of those collects. */
#include "check.h"

#ifdef _WIN32
#include <windows.h>
typedef HANDLE Thread;
#define THREAD_RESULT DWORD WINAPI
#define START(thread, work, data) ((thread) = CreateThread(NULL, 0, work, data, 0, NULL))
#define JOIN(thread) (WaitForSingleObject(thread, INFINITE), CloseHandle(thread))
#else
#include <pthread.h>
typedef pthread_t Thread;
#define THREAD_RESULT void *
#define START(thread, work, data) (pthread_create(&(thread), NULL, work, data) == 0)
#define JOIN(thread) pthread_join(thread, NULL)
#endif

enum { THREADS = 3, EACH = 20 };
static springtail_world *world;
static springtail_task *tasks[THREADS][EACH];

/* Resumes each task of a row once. */
static THREAD_RESULT work(void *row) {
    springtail_error *own = NULL;
    springtail_attach(world, &own);
    for (int i = 0; i < EACH; i++) {
        springtail_resume(((springtail_task **)row)[i], &own);
        springtail_world_collect(world, i % 8 == 7, &own);
    }
    springtail_detach(&own);
    check(!own, springtail_error_message(own), __FILE__, __LINE__);
    return 0;
}

void test_threads(void) {
    springtail_config *config = springtail_config_new();
    springtail_config_set(config, SPRINGTAIL_QUANTUM, 0, &error);
    springtail_config_set(config, SPRINGTAIL_HEAP_VERIFY, 1, &error);
    springtail_config_set(config, SPRINGTAIL_HEAP_NURSERY, 1 << 20, &error);
    world = springtail_world_for_tasks(config, NULL, NULL, &error);
    springtail_config_free(config);
    for (int i = 0; i < THREADS * EACH; i++) {
        tasks[i / EACH][i % EACH] = springtail_task_new(world, entry[KEEP], (uintptr_t)i, 0, &error);
    }
    /* Each task yields, parks and ends. */
    for (int round = 0; round < 3; round++) {
        Thread threads[THREADS];
        for (int i = 0; i < THREADS; i++) CHECK(START(threads[i], work, tasks[(i + round) % THREADS]));
        for (int i = 0; i < THREADS; i++) JOIN(threads[i]);
    }
    for (int i = 0; i < THREADS * EACH; i++) {
        uintptr_t results[2];
        CHECK(springtail_task_result(tasks[i / EACH][i % EACH], results, &error));
        CHECK(results[0] == (uintptr_t)i && ((uintptr_t *)results[1])[1] == (uintptr_t)i);
        springtail_task_free(tasks[i / EACH][i % EACH]);
    }
    springtail_world_free(world);
}
