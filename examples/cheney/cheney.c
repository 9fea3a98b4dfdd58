/* A copying collector for the pairs of main.sir. It uses only the services that any collector has.
 *
 *     springtail build main.sir -o main.o
 *     cc -I staticlib/include main.o cheney.c libspringtail_guest.a -lpthread -ldl -lm
 */
#include <stdlib.h>
#include <string.h>

#include "springtail_guest.h"

enum { TAG = 1, NEXT = 0, LIMIT = 1 };
/* The policy's `fresh`, which is the most that it asks for, in pairs of the smaller size. */
enum { LEAST_BUFFER = 128 };

typedef struct {
    springtail_ref first, rest;
} pair;

/* Pairs lie from `start` to `end`. In a collection the copies so far end at `next`. */
typedef struct {
    pair *start, *next, *end;
    size_t threads, share;
} space;

static space heap;
static int collections;

static pair *pair_of(springtail_ref ref) { return (pair *)(ref - TAG); }

/* A pair has no room for a mark. But only one that has been copied can point into the new space. */
static void forward(springtail_ref *root, void *data) {
    space *to = data;
    if (!(*root & TAG)) return;
    pair *old = pair_of(*root);
    int is_copied = (old->first & TAG) && old->first - (uintptr_t)to->start < (uintptr_t)to->next - (uintptr_t)to->start;
    if (!is_copied) {
        *to->next = *old;
        old->first = (springtail_ref)to->next++ + TAG;
    }
    *root = old->first;
}

static void count_thread(uintptr_t *user, uintptr_t *pinned, void *data) {
    (void)user, (void)pinned;
    ((space *)data)->threads++;
}

static void give_buffer(uintptr_t *user, uintptr_t *pinned, void *data) {
    space *to = data;
    (void)pinned;
    user[NEXT] = (uintptr_t)to->end;
    user[LIMIT] = (uintptr_t)(to->end += to->share);
}

/* Copies what is live, and shares out as much again among the threads. */
void cheney_collect(void) {
    springtail_stop_world();
    space to = {0};
    springtail_visit_threads(count_thread, &to);
    size_t old_size = heap.end - heap.start;
    to.start = to.next = malloc((2 * old_size + to.threads * LEAST_BUFFER) * sizeof(pair));
    if (!to.start) abort();

    springtail_visit_roots(SPRINGTAIL_ALL_ROOTS, forward, &to);
    for (pair *scanned = to.start; scanned < to.next; scanned++) {
        forward(&scanned->first, &to);
        forward(&scanned->rest, &to);
    }
    to.end = to.next;
    to.share = (to.next - to.start) / to.threads + LEAST_BUFFER;
    springtail_visit_threads(give_buffer, &to);

    /* A `ref` that was missed now leads to an address that is no pair's. The compiler must not see the `free`. */
    void (*volatile release)(void *) = free;
    if (heap.start) release(memset(heap.start, 0xdb, old_size * sizeof(pair)));
    heap = to;
    collections++;
    springtail_start_world();
}

static void under_stress(void *data) {
    (void)data;
    cheney_collect();
}

void cheney_start(void) { springtail_set_stress_hook(under_stress, NULL); }

int cheney_collections(void) { return collections; }
