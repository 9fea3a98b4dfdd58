/* A runtime for work.sir, in which each thread has a heap of its own. It prints expected.txt.
 *
 *     springtail build work.sir -o work.o && cc work.o runtime.c -pthread
 */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#ifdef _WIN32
#include <windows.h>
#else
#include <pthread.h>
#endif

enum { BUFFER_WORDS = 1024, LEAST_BUDGET = 8 * BUFFER_WORDS };

/* A `ref` is null, odd, or the address of an object. */
typedef uintptr_t word;

typedef struct frame {
    struct frame *older;
    word count, roots[];
} frame;

typedef struct chunk {
    struct chunk *older;
    word size, words[];
} chunk;

typedef struct {
    word *next, *limit;
    frame *frames;
    word poll_flag;
    chunk *chunks;
    /* The words in all chunks, and those that the last collection kept. */
    word size, kept;
    int collections;
} thread;

static void add_chunk(thread *self, word size) {
    chunk *fresh = malloc(sizeof(chunk) + size * sizeof(word));
    if (!fresh) abort();
    fresh->older = self->chunks;
    fresh->size = size;
    self->chunks = fresh;
    self->size += size;
    self->next = fresh->words;
    self->limit = fresh->words + size;
}

/* It spoils them first, so that a `ref` that was missed shows. The compiler must not see the `free`. */
static void free_chunks(chunk *newest) {
    void (*volatile release)(void *) = free;
    while (newest) {
        chunk *older = newest->older;
        release(memset(newest, 0xda, sizeof(chunk) + newest->size * sizeof(word)));
        newest = older;
    }
}

void runtime_refill(thread *self, word bytes) {
    add_chunk(self, BUFFER_WORDS + bytes / sizeof(word));
    if (self->size > 2 * self->kept + LEAST_BUDGET) self->poll_flag = 1;
}

/* An object that has been copied holds the copy's address, which is far above any number of fields. */
static void forward(thread *self, word *ref) {
    if (*ref == 0 || *ref & 1) return;
    word *old = (word *)*ref;
    if (old[0] < BUFFER_WORDS) {
        word size = 1 + old[0];
        old[0] = (word)memcpy(self->next, old, size * sizeof(word));
        self->next += size;
    }
    *ref = old[0];
}

void runtime_poll(thread *self) {
    chunk *old = self->chunks;
    word size = self->size;
    self->chunks = NULL;
    add_chunk(self, size);
    word *scanned = self->next;
    for (frame *each = self->frames; each; each = each->older)
        for (word i = 0; i < each->count; i++) forward(self, &each->roots[i]);
    while (scanned < self->next)
        for (word fields = *scanned++; fields > 0; fields--) forward(self, scanned++);
    free_chunks(old);
    self->size = self->kept = self->next - self->chunks->words;
    self->limit = self->next;
    self->poll_flag = 0;
    self->collections++;
}

/* Frees the thread's heap, and says how often it was collected. */
int runtime_finish(thread *self) {
    int collections = self->collections;
    free_chunks(self->chunks);
    memset(self, 0, sizeof *self);
    return collections;
}

word work(word n, int *collections);

typedef struct {
    word n, sum;
    int collections;
} job;

#ifdef _WIN32
static DWORD WINAPI run(void *argument) {
#else
static void *run(void *argument) {
#endif
    job *own = argument;
    own->sum = work(own->n, &own->collections);
    return 0;
}

int main(void) {
    job jobs[] = {{.n = 20000}, {.n = 30000}};
#ifdef _WIN32
    HANDLE other = CreateThread(NULL, 0, run, &jobs[1], 0, NULL);
    run(&jobs[0]);
    if (!other || WaitForSingleObject(other, INFINITE)) return 1;
#else
    pthread_t other;
    if (pthread_create(&other, NULL, run, &jobs[1])) return 1;
    run(&jobs[0]);
    if (pthread_join(other, NULL)) return 1;
#endif
    for (int i = 0; i < 2; i++) printf("sum %d, collected: %d\n", (int)jobs[i].sum, jobs[i].collections > 2);
    return 0;
}
