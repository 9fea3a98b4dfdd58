/* Runs the same function from C.
 *
 *     springtail build sum.sir -o sum.o
 *     cc main.c sum.o $(pkg-config --cflags --libs springtail-guest)
 */
#include <inttypes.h>
#include <springtail_guest.h>
#include <stdio.h>

/* Only its address is of use, since C cannot call a guest function. */
extern const char sum[];

int main(void) {
    uintptr_t results[2];
    if (springtail_run(sum, 50000, 0, results, 0) != SPRINGTAIL_RETURNED) return 1;
    printf("%" PRIuPTR "\n", results[0]);
    return 0;
}
