/* Tests the runtime's library, with runtime.sir as an object. */
#include <stdio.h>

#include "check.h"

extern const springtail_entry entries[];

int main(void) {
    entry = entries;
    test_worlds(), puts("worlds");
    test_tasks(), puts("tasks");
    test_threads(), puts("threads");
    return 0;
}
