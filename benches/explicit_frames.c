// examples/explicit_frames.sir in C, function for function, with clang's `musttail`. It prints the same.

#include <stdio.h>
#include <stdlib.h>

#define JUMP(body) __attribute__((musttail)) return (body)(process)

typedef struct Process Process;
typedef void Body(Process *);

typedef struct {
    Body *body;
    size_t resume;
    long long x, y;
} Frame;

struct Process {
    long long x, y;
    Body *next;
    Frame *top, *block, *end;
    size_t handler; // In bytes from the start of the block; 0 for none.
    size_t reductions;
    const char *name; // Null once the process has ended.
};

static Body call, grow, enter, leave, throw, crash, finish, sum, count, dive, guard;
static void describe(const char *format, const Frame *frame);

// ---- The runtime ----

static void call(Process *process) {
    Frame *frame = process->top + 1;
    if (__builtin_expect(frame == process->end, 0)) JUMP(grow);
    process->top = frame;
    JUMP(enter);
}

static void grow(Process *process) {
    size_t used = process->end - process->block;
    Frame *block = realloc(process->block, 2 * used * sizeof(Frame));
    if (!block) abort();
    process->top = block + used - 1;
    process->block = block;
    process->end = block + 2 * used;
    JUMP(call);
}

static void enter(Process *process) {
    Body *body = process->next;
    *process->top = (Frame){body, 0, process->x, process->y};
    if (__builtin_expect(process->reductions == 0, 0)) return;
    process->reductions--;
    JUMP(body);
}

static void leave(Process *process) {
    Frame *frame = --process->top;
    JUMP(frame->body);
}

static void throw(Process *process) {
    if (__builtin_expect(process->handler == 0, 0)) JUMP(crash);
    Frame *frame = (Frame *)((char *)process->block + process->handler);
    process->top = frame;
    process->handler = frame->y;
    frame->resume = 2;
    JUMP(frame->body);
}

static void crash(Process *process) {
    printf("%s: uncaught %lld\n", process->name, process->x);
    int left = 8;
    for (Frame *frame = process->top; frame != process->block && left; frame--, left--)
        describe("    in %s(%lld)\n", frame);
    process->name = NULL;
}

static void finish(Process *process) {
    printf("%s: %lld\n", process->name, process->x);
    process->name = NULL;
}

// ---- The program ----

static void sum(Process *process) {
    Frame *frame = process->top;
    long long n = frame->x;
    switch (frame->resume) {
    default:
        if (n == 0) {
            process->x = 0;
            JUMP(leave);
        }
        frame->resume = 1;
        process->x = n - 1;
        process->next = sum;
        JUMP(call);
    case 1:
        process->x += n;
        JUMP(leave);
    }
}

static void count(Process *process) {
    long long n = process->top->x, calls = process->top->y;
    if (n == 0) {
        process->x = calls;
        JUMP(leave);
    }
    process->x = n - 1;
    process->y = calls + 1;
    process->next = count;
    JUMP(enter);
}

static void dive(Process *process) {
    Frame *frame = process->top;
    switch (frame->resume) {
    default: {
        long long n = frame->x, depth = frame->y;
        if (n == 0) {
            process->x = depth;
            JUMP(throw);
        }
        frame->resume = 1;
        process->x = n - 1;
        process->y = depth + 1;
        process->next = dive;
        JUMP(call);
    }
    case 1:
        process->x += 1;
        JUMP(leave);
    }
}

static void guard(Process *process) {
    Frame *frame = process->top;
    switch (frame->resume) {
    default:
        frame->y = process->handler;
        process->handler = (char *)frame - (char *)process->block;
        frame->resume = 1;
        process->x = frame->x;
        process->y = 0;
        process->next = dive;
        JUMP(call);
    case 1:
        process->handler = frame->y;
        JUMP(leave);
    case 2:
        printf("caught a throw from depth %lld\n", process->x);
        process->x = 0;
        JUMP(leave);
    }
}

static void describe(const char *format, const Frame *frame) {
    static const struct {
        Body *body;
        const char *name;
    } names[] = {{sum, "sum"}, {count, "count"}, {dive, "dive"}, {guard, "guard"}};
    size_t row = 0;
    while (names[row].body != frame->body) row++;
    printf(format, names[row].name, frame->x);
}

// ---- The scheduler ----

static void spawn(Process *process, const char *name, Body *body, long long x) {
    Frame *block = realloc(NULL, 2 * sizeof(Frame));
    if (!block) abort();
    block->body = finish;
    *process = (Process){.x = x, .next = body, .top = block + 1, .block = block, .end = block + 2, .name = name};
}

static int slice(Process *process) {
    if (!process->name) return 0;
    process->reductions = 4000;
    enter(process);
    if (process->name) return 1;
    free(process->block);
    return 0;
}

static void run(const char *name, Body *body, long long x) {
    Process process;
    spawn(&process, name, body, x);
    while (slice(&process)) {}
}

static int turn(Process *process) {
    int is_paused = slice(process);
    if (is_paused) describe("paused at %s(%lld)\n", process->top);
    return is_paused;
}

void show(long long divisor) {
    run("deep sum", sum, 1000000 / divisor);
    run("tail calls", count, 10000000 / divisor);
    run("guarded", guard, 100000 / divisor);
    run("reckless", dive, 20);
    Process first, second;
    spawn(&first, "first", sum, 10000);
    spawn(&second, "second", count, 15000);
    for (int either = 1; either;) {
        either = turn(&first);
        either |= turn(&second);
    }
}

int main(void) {
    show(1);
    return 0;
}
