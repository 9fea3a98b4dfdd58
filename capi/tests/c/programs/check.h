/* What the test programs share. A failed check ends the program. */
#include <springtail_runtime.h>
#include <string.h>

#define CHECK(condition) check((condition) != 0, #condition, __FILE__, __LINE__)
/* The call must give 0, and leave an error of this kind with this text in its message. */
#define FAILS(call, kind, text) fails(!(call), SPRINGTAIL_ERROR_##kind, text, __FILE__, __LINE__)
/* An array of ids, and its count. */
#define LIST(...) (const uint64_t[]){__VA_ARGS__}, sizeof (uint64_t[]){__VA_ARGS__} / sizeof(uint64_t)
#define NONE NULL, 0

/* Every call's error goes here, and CHECK fails if there is one. */
extern springtail_error *error;
void check(bool holds, const char *condition, const char *file, int line);
void fails(bool gave_zero, int32_t kind, const char *text, const char *file, int line);

/* The first notes "function@file:line ", and the second compares and forgets all that has been noted. */
void note_place(const char *function, const char *file, uint32_t line, uint32_t column, void *data);
bool noted(const char *text);
/* Adds one to an int. */
void count_root(springtail_ref *root, void *count);

/* The addresses in runtime.sir's table. Its code calls `host`, which calls `on_host`. */
enum { TWICE, FAIL, SPIN, ASK_HOST, KEEP, WAIT, NATIVE, MORTAL, OWN, ASK_THEN_SPIN };
extern const springtail_entry *entry;
extern uintptr_t (*on_host)(uintptr_t word);
uintptr_t host(uintptr_t word);

void test_worlds(void), test_tasks(void), test_threads(void);
