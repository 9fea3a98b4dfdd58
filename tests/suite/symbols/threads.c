/* Calls generated code on several threads. With LOAD, that code is in the library that its argument names. */
#include <stdio.h>

#ifdef _WIN32
#include <windows.h>
#define OPEN(path) LoadLibraryA(path)
#define FIND(library, name) (void *)GetProcAddress(library, name)
#define RESULT DWORD WINAPI
typedef HANDLE thread;
#define START(thread, body, argument) (thread = CreateThread(NULL, 0, body, argument, 0, NULL))
#define JOIN(thread) WaitForSingleObject(thread, INFINITE)
#else
#include <dlfcn.h>
#include <pthread.h>
#define OPEN(path) dlopen(path, RTLD_NOW)
#define FIND dlsym
#define RESULT void *
typedef pthread_t thread;
#define START(thread, body, argument) pthread_create(&thread, NULL, body, argument)
#define JOIN(thread) pthread_join(thread, NULL)
__thread int from_c = 7;
#endif

static int (*check_pointer)(int), (*peek_pointer)(void);

/* The check, and then the counter as another object sees it. */
static RESULT body(void *argument) {
    int *results = argument, n = results[0];
    results[0] = check_pointer(n);
    results[1] = peek_pointer();
#ifndef _WIN32
    /* `peek` has added to this, and exports go the other way. */
    results[0] &= from_c == 8;
#ifndef LOAD
    extern __thread int counter;
    results[0] &= counter == 40 + n;
#endif
#endif
    return 0;
}

int main(int argc, char **argv) {
#ifdef LOAD
    void *library = argc > 1 ? OPEN(argv[1]) : NULL;
    if (!library) return 1;
    check_pointer = FIND(library, "check");
    peek_pointer = FIND(library, "peek");
#else
    int check(int), peek(void);
    check_pointer = check;
    peek_pointer = peek;
#endif
    int results[4][2] = {{2}, {50000}, {60000}, {70000}};
    thread threads[4];
    body(results[0]);
    for (int i = 1; i < 4; i++) START(threads[i], body, results[i]);
    for (int i = 1; i < 4; i++) JOIN(threads[i]);
    for (int i = 0; i < 4; i++) printf("%d %d, ", results[i][0], results[i][1]);
    printf("%d\n", peek_pointer());
    return 0;
}
