/* A copying collector that needs only the C library and Springtail's frame tables.
 *
 * It is as hostile as it can be: every call moves every live object and poisons what it leaves behind, so
 * one missing or stale root ends the program.
 *
 *     springtail build lists.sir -o lists.o && springtail build main.sir -o main.o
 *     cc collector.c lists.o main.o && ./a.out
 */

#define _GNU_SOURCE
#include <stdio.h>

#include "frame_table.h"

/* A ref is null, an odd immediate, or the address of an object. */
typedef uintptr_t ref;

struct object {
    uintptr_t header; /* twice the number of fields, or the new address plus one once it has moved */
    ref fields[];
};

/* The heap goes round many spaces, so that a stale address does not soon become a good one again. */
enum { SPACES = 61, SPACE_WORDS = 1 << 13 };
static uintptr_t spaces[SPACES][SPACE_WORDS];
static uintptr_t *space = spaces[0], *top = spaces[0];
static uintptr_t *old_space, *old_top;
static unsigned collections;
static int survivors;

/* The calls from generated code into C that have called back. */
struct callback { struct record *exit; struct callback *outer; };
static struct callback *callbacks;

/* A host with a JIT sets this to `springtail_find_table`. */
const void *(*gc_find_table)(uintptr_t address) = find_linked_table;

static void fail(const char *cause) {
    fprintf(stderr, "collector: %s\n", cause);
    abort();
}

static struct object *reserve(uintptr_t field_count) {
    struct object *object = (struct object *)top;
    if (field_count >= (uintptr_t)(space + SPACE_WORDS - top)) fail("out of memory");
    top += 1 + field_count;
    object->header = 2 * field_count;
    return object;
}

static void move(ref *place) {
    if (*place == 0 || *place & 1) return;
    if (*place < (ref)old_space || *place >= (ref)old_top) fail("a root or field is stale, or is no ref");
    struct object *object = (struct object *)*place;
    if (!(object->header & 1)) {
        struct object *copy = reserve(object->header / 2);
        memcpy(copy->fields, object->fields, object->header / 2 * sizeof(ref));
        object->header = (uintptr_t)copy + 1;
        survivors++;
    }
    *place = object->header - 1;
}

struct frame { char *pointer; uintptr_t return_address; const struct table *table; const struct safepoint *safepoint; };

static void walk(struct record *record, void (*visit)(struct frame)) {
    for (;; record = record->frame_pointer) {
        const struct table *table = gc_find_table(record->return_address - 1);
        const struct safepoint *safepoint = table ? safepoint_at(table, record->return_address) : NULL;
        if (!safepoint) return;
        visit((struct frame){(char *)record->frame_pointer, record->return_address, table, safepoint});
    }
}

static void walk_all(struct record *exit, void (*visit)(struct frame)) {
    walk(exit, visit);
    for (struct callback *callback = callbacks; callback; callback = callback->outer) walk(callback->exit, visit);
}

static void move_roots(struct frame frame) {
    const struct root_set *roots = follow(frame.table, frame.safepoint->roots);
    for (uint32_t i = 0; i < roots->ref_count; i++) move((ref *)(frame.pointer + roots->offsets[i]));
}

/* Collects, and gives the number of objects that are alive. */
int gc_collect(struct record *exit) {
    old_space = space, old_top = top, survivors = 0;
    space = top = spaces[++collections % SPACES];
    walk_all(exit, move_roots);
    for (uintptr_t *scan = space; scan < top; scan += 1 + *scan / 2) {
        struct object *object = (struct object *)scan;
        for (uintptr_t i = 0; i < object->header / 2; i++) move(&object->fields[i]);
    }
    memset(old_space, 0xda, (char *)old_top - (char *)old_space);
    return survivors;
}

/* A new object whose fields are null. */
ref gc_allocate(struct record *exit, uintptr_t field_count) {
    gc_collect(exit);
    struct object *object = reserve(field_count);
    memset(object->fields, 0, field_count * sizeof(ref));
    return (ref)object;
}

/* Calls back into generated code. */
ref gc_call(struct record *exit, ref (*function)(ref), ref argument) {
    struct callback callback = {exit, callbacks};
    callbacks = &callback;
    ref result = function(argument);
    callbacks = callback.outer;
    return result;
}

/* One frame stands for several functions if some were inlined. */
static void print_frame(struct frame frame) {
    static const struct position nowhere;
    uint32_t own = function_at(frame.table, frame.return_address - 1)->name, link = frame.safepoint->position;
    do {
        const struct position *position = link ? follow(frame.table, link) : &nowhere;
        printf("  in %s", string_at(frame.table, position->function ? position->function : own));
        if (position->file) printf(" at %s:%u", string_at(frame.table, position->file), position->line);
        putchar('\n');
        link = position->call;
    } while (link);
}

/* Collects, and prints the generated frames. */
void gc_backtrace(struct record *exit) {
    gc_collect(exit);
    walk_all(exit, print_frame);
}
