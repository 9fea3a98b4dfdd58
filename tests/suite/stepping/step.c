/* Runs `enter` one instruction at a time, and has the system's unwinder walk the stack from each.
 *
 * At each call it notes the return address and the callee-saved registers. The unwinder must find just those,
 * for every call in progress, and at the outermost the stack pointer too. It prints what `enter` returns, and
 * then for each function how many different instructions it has stopped at.
 */

#define _GNU_SOURCE
#include <stdio.h>
#include <unistd.h>

#include "frame_table.h"

enum { MOST_SAVED = 28, MOST_FRAMES = 16 };

struct registers {
    uintptr_t pc, sp;
    uint64_t saved[MOST_SAVED];
};

int enter(int (*callback)(void));
/* Fills the callee-saved registers with marks, and calls `enter`, which returns to `driven`. */
int drive(int (*callback)(void));
extern const char driven[];

static const struct table *table;
static uintptr_t stopped_at;

static void fail(const char *cause, int number) {
    const struct function *function = function_at(table, stopped_at);
    fprintf(stderr, "at %s+%#x: ", string_at(table, function->name),
            (unsigned)(stopped_at - code_of(table) - function->start));
    fprintf(stderr, cause, number);
    fflush(stderr);
    _exit(1);
}

static void check_step(const struct registers *now, const struct registers *callers, int count, uintptr_t link);

/* These define `drive`, `PUSHED` (the bytes that a call pushes) and `start_stepping`. */
#ifdef _WIN32
#include "rtl_unwinder.h"
#else
#include "libgcc_unwinder.h"
#endif

static unsigned char *is_stepped;
static struct registers calls[MOST_FRAMES];
static int depth;

/* `callers` is what the unwinder found, innermost first. `link` is the return address, if a call has just been
 * made. No function here is recursive, so a function that starts with the same one was reached by a tail call. */
static void check_step(const struct registers *now, const struct registers *callers, int count, uintptr_t link) {
    uintptr_t offset = now->pc - code_of(table);
    is_stepped[offset] = 1;
    if (depth && calls[depth - 1].pc == now->pc) depth--;
    if (offset == function_at(table, now->pc)->start && (!depth || calls[depth - 1].pc != link)) {
        calls[depth] = *now;
        calls[depth].pc = link;
        calls[depth++].sp += PUSHED;
    }
    if (count != depth) fail("the unwinder found %d callers\n", count);
    for (int i = 0; i < count; i++) {
        const struct registers *call = &calls[depth - 1 - i];
        if (callers[i].pc != call->pc) fail("return address %d is wrong\n", i);
        for (int n = 0; n < MOST_SAVED; n++)
            if (callers[i].saved[n] != call->saved[n]) fail("saved register %d is wrong\n", n);
    }
    if (callers[count - 1].sp != calls[0].sp) fail("the stack pointer is wrong\n", 0);
}

static int callback(void) { return 1; }

int main(void) {
    table = find_linked_table((uintptr_t)enter);
    is_stepped = calloc(table->code_size, 1);
    start_stepping();
    printf("%d\n", drive(callback));
    const struct function *functions = follow(table, table->functions);
    for (uint32_t i = 0; i < table->function_count; i++) {
        int count = 0;
        for (uint32_t at = 0; at < functions[i].size; at++) count += is_stepped[functions[i].start + at];
        printf("%s %d\n", string_at(table, functions[i].name), count);
    }
}
