#include "check.h"

#include <stdio.h>
#include <stdlib.h>

springtail_error *error;
const springtail_entry *entry;
uintptr_t (*on_host)(uintptr_t word);
static char notes[1000];

void check(bool holds, const char *condition, const char *file, int line) {
    if (holds && !error) return;
    fprintf(stderr, "%s:%d: %s\nerror %d: %s\nnotes: %s\n", file, line, condition, (int)springtail_error_kind(error),
            springtail_error_message(error), notes);
    exit(1);
}

void fails(bool gave_zero, int32_t kind, const char *text, const char *file, int line) {
    bool is_expected = springtail_error_kind(error) == kind && strstr(springtail_error_message(error), text);
    if (is_expected) springtail_error_clear(&error);
    check(gave_zero && is_expected, text, file, line);
}

void note_place(const char *function, const char *file, uint32_t line, uint32_t column, void *data) {
    size_t used = strlen(notes);
    (void)column, (void)data;
    snprintf(notes + used, sizeof notes - used, "%s@%s:%d ", function ? function : "", file ? file : "", (int)line);
}

bool noted(const char *text) {
    if (strcmp(notes, text) != 0) return false;
    notes[0] = 0;
    return true;
}

void count_root(springtail_ref *root, void *count) {
    (void)root;
    ++*(int *)count;
}

uintptr_t host(uintptr_t word) {
    return on_host(word);
}
