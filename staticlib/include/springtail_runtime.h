/* Springtail's runtime, for the C code that hosts generated code: errors, the stack walker, worlds and their heaps,
 * and a scheduler of your own. Both libraries have these functions. docs/c-interface.md has the rules that they share:
 *
 * - A function that can fail takes a `springtail_error **` last. It gives 0, NULL or false if it fails, and does
 *   nothing if the variable holds an error already.
 * - Each object that a function gives is yours, until you pass it to its `free`, in any order.
 * - A pointer for a result may be NULL. A callback must return: it cannot throw or `longjmp`.
 */
#ifndef SPRINGTAIL_RUNTIME_H
#define SPRINGTAIL_RUNTIME_H

#include <stdbool.h>
#include <stddef.h>

#include "springtail_guest.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef void springtail_callback(void *data);
/* A visitor of roots or words must call no function of Springtail's. */
typedef void springtail_root_visitor(springtail_ref *root, void *data);
typedef void springtail_words_visitor(uintptr_t *user, uintptr_t *pinned, void *data);
/* Places come innermost first. What is not known is NULL or 0, and the strings last for the call. */
typedef void springtail_place_visitor(const char *function, const char *file, uint32_t line, uint32_t column,
                                      void *data);

/* ---- Errors ---- */

typedef struct springtail_error springtail_error;

enum {
    SPRINGTAIL_ERROR_MISUSE = 1, /* A null pointer, a bad constant, bad UTF-8, a wrong id, or the wrong time. */
    SPRINGTAIL_ERROR_IR,         /* The IR is not valid, or passes a limit. */
    SPRINGTAIL_ERROR_TARGET,     /* A target, feature or option is not supported. */
    SPRINGTAIL_ERROR_SYMBOL,     /* A symbol is missing, has no address, or is in the wrong state. */
    SPRINGTAIL_ERROR_SYSTEM,     /* The system refused memory, a thread or a file. */
    SPRINGTAIL_ERROR_ENDED,      /* Code threw, halted or was killed. */
    SPRINGTAIL_ERROR_PROCESS,    /* A process is missing or in the wrong state, or all are waiting. */
    SPRINGTAIL_ERROR_INTERNAL,   /* A fault in Springtail. Only free the objects that were involved. */
    SPRINGTAIL_ERROR_USER,       /* From springtail_error_raise. */
    SPRINGTAIL_ERROR_LAZY        /* A function could not be compiled at its first call. */
};

/* 0 for NULL. */
int32_t springtail_error_kind(const springtail_error *error);
/* It lasts as long as the error. */
const char *springtail_error_message(const springtail_error *error);
/* The faulty instruction, each fault in some text, or the trace of an exception. */
void springtail_error_visit_places(const springtail_error *error, springtail_place_visitor *visit, void *data);
/* SPRINGTAIL_THREW with the code and value, SPRINGTAIL_HALTED with the status, SPRINGTAIL_KILLED, or else -1. */
int32_t springtail_error_outcome(const springtail_error *error, uintptr_t results[2]);
/* Fails with this message, for a callback to say why it has. */
bool springtail_error_raise(const char *message, springtail_error **error);
/* Frees the error, if there is one, and sets the variable to NULL. */
void springtail_error_clear(springtail_error **error);

/* ---- Native stacks (docs/frame-table.md) ---- */

/* The frame of a `c` or `tail` function that is in a safepoint call. It lasts for the visit. */
typedef struct springtail_frame springtail_frame;
/* It returns whether to go on. */
typedef bool springtail_frame_visitor(springtail_frame *frame, void *data);

/* Both go outwards from an `exitframe`, up to the first caller that is not at a safepoint. */
void springtail_walk_roots(const void *exit, springtail_root_visitor *visit, void *data);
void springtail_walk(const void *exit, springtail_frame_visitor *visit, void *data);

void springtail_frame_visit_roots(springtail_frame *frame, springtail_root_visitor *visit, void *data);
/* The function that makes the call, and then each that it was inlined into. */
void springtail_frame_visit_places(const springtail_frame *frame, springtail_place_visitor *visit, void *data);
uintptr_t springtail_frame_return_address(const springtail_frame *frame);
void *springtail_frame_pointer(const springtail_frame *frame);
size_t springtail_frame_size(const springtail_frame *frame);

/* The start of the generated function that has the byte at `address`, or 0. `*trap` gets the reason if a trap starts
 * there, or 0. `visit` may be NULL. These two take a lock, so they are for the handler of a trap in generated code, but
 * not for one that may interrupt any code. */
uintptr_t springtail_locate(uintptr_t address, intptr_t *trap, springtail_place_visitor *visit, void *data);
const void *springtail_find_table(uintptr_t address);

/* ---- Guards ---- */

/* Takes the address of a guard. Any thread may call it, but no signal handler. Generated code may import it. */
void springtail_invalidate(const void *guard);

/* ---- Settings (docs/guest.md, docs/heap.md). NULL stands for the defaults. ---- */

typedef struct springtail_config springtail_config;
typedef struct springtail_interrupter springtail_interrupter;

/* SPRINGTAIL_STACK_LIMIT and SPRINGTAIL_TRACE_DEPTH are settings too, for the processes that C makes. */
enum {
    SPRINGTAIL_THREADS = 1,       /* Of the bundled scheduler: 1, or 0 for one on each processor. */
    SPRINGTAIL_QUANTUM,           /* The timer's period in nanoseconds: 10 ms, or 0 for no timer. */
    SPRINGTAIL_SLICE,             /* The reductions in a slice: 4,000. */
    SPRINGTAIL_STRESS_STACK,      /* 1 moves the stack at every check. */
    SPRINGTAIL_STRESS_GC,         /* 1 collects at every safepoint. */
    SPRINGTAIL_EXITS_AFTER,       /* 1 lets a run return without waiting for its threads or freeing its processes. */
    SPRINGTAIL_HEAP_LIMIT,        /* In bytes. */
    SPRINGTAIL_HEAP_NURSERY,      /* In bytes. */
    SPRINGTAIL_HEAP_POINTER_TAGS, /* Bit N says that tag N is a pointer's. */
    SPRINGTAIL_HEAP_VERIFY        /* 1 checks the heap around each collection. */
};

/* It gets the 16 user words and the four pinned words, which last until the thread detaches, and an interrupter to
 * keep or free. */
typedef void springtail_attach_hook(uintptr_t *user, uintptr_t *pinned, springtail_interrupter *interrupter,
                                    void *data);

springtail_config *springtail_config_new(void);
/* What a linked program runs with, as SPRINGTAIL_THREADS and the other environment variables say. */
springtail_config *springtail_config_from_environment(springtail_error **error);
void springtail_config_free(springtail_config *config);
bool springtail_config_set(springtail_config *config, int32_t setting, int64_t value, springtail_error **error);
/* Runs on each thread before it runs a process. */
bool springtail_config_on_attach(springtail_config *config, springtail_attach_hook *hook, void *data,
                                 springtail_error **error);
/* Runs at a poll after an interrupt, as if the process had called it. So it may throw, halt, yield or visit roots. */
bool springtail_config_on_interrupt(springtail_config *config, springtail_callback *hook, void *data,
                                    springtail_error **error);

/* Any thread or signal handler may use the first two. The first runs the hook, under a scheduler of your own; the
 * bundled one has springtail_remote_interrupt. The second ends the slice. */
void springtail_interrupt(const springtail_interrupter *interrupter);
void springtail_preempt(const springtail_interrupter *interrupter);
void springtail_interrupter_free(springtail_interrupter *interrupter);

/* ---- Processes ---- */

enum {
    /* Of any process. */
    SPRINGTAIL_NAME = 101,
    SPRINGTAIL_SLICES,
    SPRINGTAIL_STACK_SIZE,
    SPRINGTAIL_STACK_LIMIT,
    SPRINGTAIL_TRACE_DEPTH,
    /* Of one that is not running: its stack's lowest address, and whether three quarters of that are idle. */
    SPRINGTAIL_STACK_START,
    SPRINGTAIL_IS_OVERSIZED,
    /* Of the running one. */
    SPRINGTAIL_IS_PINNED,
    SPRINGTAIL_REDUCTIONS,
    /* Of a task. */
    SPRINGTAIL_USER_WORD,    /* Yours. It starts as 0. */
    SPRINGTAIL_IS_SUSPENDED, /* Set 1 while it will not run unless it is named, so that only its owner keeps it. */
    SPRINGTAIL_TIMEOUT,      /* How many nanoseconds it has parked for, or -1. */
    SPRINGTAIL_AWAITED,      /* The process that it is joining, or 0. */
    SPRINGTAIL_ANSWER        /* Set what its `park_for` or `join` is to give. */
};

/* The process that has called this C code, or whose poll runs this hook. springtail_guest.h has more. */
int64_t springtail_current_get(int32_t property, springtail_error **error);
bool springtail_current_words(uintptr_t **user, uintptr_t **pinned, springtail_error **error);
bool springtail_current_backtrace(size_t depth, springtail_place_visitor *visit, void *data, springtail_error **error);
bool springtail_current_last_trace(springtail_place_visitor *visit, void *data, springtail_error **error);
bool springtail_current_visit_roots(springtail_root_visitor *visit, void *data, springtail_error **error);

/* ---- Worlds: the threads and processes that one collector serves. Any thread may use one. ---- */

typedef struct springtail_world springtail_world;

/* One with the bundled scheduler, and another handle on that of the running process. */
springtail_world *springtail_world_new(const springtail_config *config, springtail_error **error);
springtail_world *springtail_current_world(springtail_error **error);
void springtail_world_free(springtail_world *world);

/* Runs the scheduler, once, until `entry(word, value)` ends. The heap stays. Here and below, any end but a return is
 * SPRINGTAIL_ERROR_ENDED. */
bool springtail_world_run(const springtail_world *world, springtail_entry entry, uintptr_t word, springtail_ref value,
                          uintptr_t results[2], springtail_error **error);

/* As springtail_remote_open, before the run. The others do what the services of those names do, from any thread. */
springtail_remote *springtail_world_remote(const springtail_world *world, springtail_error **error);
springtail_process springtail_remote_spawn(const springtail_remote *remote, const springtail_config *limits,
                                           springtail_entry entry, uintptr_t word, springtail_ref value,
                                           springtail_error **error);
springtail_process springtail_remote_clone(const springtail_remote *remote, springtail_process process,
                                           springtail_error **error);
bool springtail_remote_kill(const springtail_remote *remote, springtail_process process, springtail_error **error);
bool springtail_remote_release(const springtail_remote *remote, springtail_process process, springtail_error **error);
/* It blocks the calling thread. */
bool springtail_remote_join(const springtail_remote *remote, springtail_process process, uintptr_t results[2],
                            springtail_error **error);
/* These two fail while the process is running. */
int64_t springtail_remote_get(const springtail_remote *remote, springtail_process process, int32_t property,
                              springtail_error **error);
bool springtail_remote_backtrace(const springtail_remote *remote, springtail_process process, size_t depth,
                                 springtail_place_visitor *visit, void *data, springtail_error **error);
/* Runs the interrupt hook once on each thread. */
bool springtail_remote_interrupt(const springtail_remote *remote, springtail_error **error);

/* The bundled heap, as the `springtail_heap` services but from any thread. Outside the world's own threads, a `ref` is
 * good only during springtail_world_hold, which keeps collections away, or while no process can run. */
bool springtail_world_hold(const springtail_world *world, springtail_callback *work, void *data,
                           springtail_error **error);
bool springtail_world_collect(const springtail_world *world, bool full, springtail_error **error);
uint64_t springtail_world_statistic(const springtail_world *world, int32_t number, springtail_error **error);
springtail_handle springtail_world_handle(const springtail_world *world, springtail_ref value,
                                          springtail_error **error);
springtail_ref springtail_world_handle_get(const springtail_world *world, springtail_handle handle,
                                           springtail_error **error);
bool springtail_world_handle_free(const springtail_world *world, springtail_handle handle, springtail_error **error);

/* ---- A collector of your own (docs/collectors.md) ---- */

/* Proof that a world is stopped. It lasts for the callback. */
typedef struct springtail_stopped springtail_stopped;
typedef void springtail_collector(springtail_stopped *stopped, void *data);
typedef bool springtail_filter(springtail_process process, void *data);
typedef void springtail_code_visitor(uintptr_t address, void *data);

/* From any thread. Another collection may run first. */
bool springtail_world_stop(const springtail_world *world, springtail_collector *collect, void *data,
                           springtail_error **error);
/* What SPRINGTAIL_STRESS_GC runs. */
bool springtail_world_on_stress(const springtail_world *world, springtail_callback *collect, void *data,
                                springtail_error **error);

/* `wants` may be NULL, or choose among the processes that are not running. Visit or discard the others yourself. */
bool springtail_stopped_visit_roots(springtail_stopped *stopped, int scope, springtail_filter *wants,
                                    springtail_root_visitor *visit, void *data, springtail_error **error);
bool springtail_stopped_visit_process(springtail_stopped *stopped, int scope, springtail_process process,
                                      springtail_root_visitor *visit, void *data, springtail_error **error);
bool springtail_stopped_visit_threads(const springtail_stopped *stopped, springtail_words_visitor *visit, void *data,
                                      springtail_error **error);
/* The addresses in generated code that its processes hold. */
bool springtail_stopped_visit_code(const springtail_stopped *stopped, springtail_code_visitor *visit, void *data,
                                   springtail_error **error);
/* Only a process that will not run again unless something names it can be discarded. */
bool springtail_stopped_is_suspended(const springtail_stopped *stopped, springtail_process process,
                                     springtail_error **error);
bool springtail_stopped_discard(const springtail_stopped *stopped, springtail_process process,
                                springtail_error **error);
/* Starts a process that nobody waits for, such as a finaliser. */
bool springtail_stopped_spawn(const springtail_stopped *stopped, springtail_entry entry, uintptr_t word,
                              springtail_ref value, springtail_error **error);

/* ---- A scheduler of your own ---- */

/* A process that you schedule. Its world finds its roots. Any thread may use it, but little works while it runs. */
typedef struct springtail_task springtail_task;

/* A collector has made a task for you to run and free, or has killed a suspended one whose owner died. The world is
 * stopped during the hook, which should only take note. With no hook, finalisers never start. */
enum { SPRINGTAIL_TASK_STARTED = 1, SPRINGTAIL_TASK_DISCARDED };
typedef void springtail_task_hook(springtail_task *task, int32_t event, void *data);

springtail_world *springtail_world_for_tasks(const springtail_config *config, springtail_task_hook *hook, void *data,
                                             springtail_error **error);

/* Each gets a name that no other task of the world has. */
springtail_task *springtail_task_new(const springtail_world *world, springtail_entry entry, uintptr_t word,
                                     springtail_ref value, springtail_error **error);
springtail_task *springtail_task_clone(const springtail_task *task, springtail_error **error);
/* It runs no handler. */
void springtail_task_free(springtail_task *task);
/* The task that you have already, or NULL. */
springtail_task *springtail_task_find(const springtail_world *world, springtail_process name);

/* The name, the two limits, the user word, the suspension and the answer can be set. */
int64_t springtail_task_get(const springtail_task *task, int32_t property, springtail_error **error);
bool springtail_task_set(const springtail_task *task, int32_t property, int64_t value, springtail_error **error);
/* It throws when it is next resumed. */
bool springtail_task_throw(const springtail_task *task, intptr_t code, springtail_ref value, springtail_error **error);
bool springtail_task_kill(const springtail_task *task, springtail_error **error);
bool springtail_task_shrink(const springtail_task *task, springtail_error **error);
bool springtail_task_result(const springtail_task *task, uintptr_t results[2], springtail_error **error);
bool springtail_task_backtrace(const springtail_task *task, size_t depth, springtail_place_visitor *visit, void *data,
                               springtail_error **error);
bool springtail_task_visit_roots(const springtail_task *task, springtail_root_visitor *visit, void *data,
                                 springtail_error **error);
bool springtail_task_visit_code(const springtail_task *task, springtail_code_visitor *visit, void *data,
                                springtail_error **error);

/* The rest are about the calling thread. Once it is attached, its world stops only while it is at a safepoint or in
 * springtail_idle. So do all waiting in there, and touch no task or `ref` meanwhile. */
bool springtail_attach(const springtail_world *world, springtail_error **error);
bool springtail_detach(springtail_error **error);
void springtail_idle(springtail_callback *wait, void *data);

/* Why a task has stopped. */
enum { SPRINGTAIL_YIELDED = 1, SPRINGTAIL_PREEMPTED, SPRINGTAIL_PARKED, SPRINGTAIL_JOINING, SPRINGTAIL_ENDED };
int32_t springtail_resume(springtail_task *task, springtail_error **error);
/* This is quicker than a loop around that. `choose` takes each task that stops, and gives the next or NULL. */
typedef springtail_task *springtail_chooser(springtail_task *task, int32_t stop, void *data);
bool springtail_resume_each(springtail_task *first, springtail_chooser *choose, void *data, springtail_error **error);

/* Between resumes: the reductions that the next slices get, and those that the last one left. */
bool springtail_set_slice(size_t reductions, springtail_error **error);
intptr_t springtail_reductions_left(springtail_error **error);

#ifdef __cplusplus
}
#endif

#endif
