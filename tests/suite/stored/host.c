/* Loads `plugin.sir` as a library, and reaches it in one of three ways. */
#include <dlfcn.h>
#include <springtail_guest.h>
#include <springtail_runtime.h>
#include <stdio.h>
#include <string.h>

static bool count(springtail_frame *frame, void *total) {
    (void)frame;
    return ++*(int *)total;
}

static void walk(const void *exit) {
    int total = 0;
    springtail_walk(exit, count, &total);
    printf("%d frame\n", total);
}

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    bool is_late = !strcmp(argv[2], "late");
    if (is_late && !springtail_attach(springtail_world_for_tasks(NULL, NULL, NULL, NULL), NULL)) return 3;
    void *library = dlopen(argv[1], RTLD_NOW);
    if (!library) return 4;
    if (strcmp(argv[2], "walk")) return springtail_call(dlsym(library, "descend"), is_late ? 10000 : 0, 0, NULL);

    void (*call_back)(void (*)(const void *)) = dlsym(library, "call_back");
    const uint32_t *table = springtail_find_table((uintptr_t)call_back);
    printf("version %d\n", (int)table[1]);
    fflush(stdout);
    call_back(walk);
    return 0;
}
