/* Runs the program of this folder that its first argument names. Each is an object whose `main` has that name. */

#include <stdio.h>
#include <string.h>

#include "springtail_guest.h"

int springtail_main(springtail_entry main, int argc, char **argv, int flags);
enum { HAS_RESULT = 2 };

#define PROGRAMS(X) X(precision) X(mortal) X(skipping) X(limit) X(depths) X(services) X(threads) X(crossing)
#define DECLARE(name) void name(void);
PROGRAMS(DECLARE) DECLARE(still) DECLARE(busy)

static int32_t other_status = -1;

#ifdef _WIN32
#include <windows.h>

static DWORD WINAPI other(void *unused) {
    return other_status = springtail_run((springtail_entry)still, 0, 0, NULL, 0);
}
#define START(thread) HANDLE thread = CreateThread(NULL, 0, other, NULL, 0, NULL)
#define JOIN(thread) WaitForSingleObject(thread, INFINITE)
#else
#include <pthread.h>

static void *other(void *unused) {
    other_status = springtail_run((springtail_entry)still, 0, 0, NULL, 0);
    return NULL;
}
#define START(thread) pthread_t thread; pthread_create(&thread, NULL, other, NULL)
#define JOIN(thread) pthread_join(thread, NULL)
#endif

int main(int argc, char **argv) {
    /* Only one of them wants a timer. */
    int flags = HAS_RESULT | (strcmp(argv[1], "threads") ? SPRINGTAIL_COUNTED_POLLS : 0);
#define RUN(name) \
    if (!strcmp(argv[1], #name)) return springtail_main((springtail_entry)name, argc - 1, argv + 1, flags);
    PROGRAMS(RUN)

    START(thread);
    int32_t status = springtail_run((springtail_entry)busy, 0, 0, NULL, 0);
    JOIN(thread);
    printf("%d %d\n", (int)status, (int)other_status);
    return 0;
}
