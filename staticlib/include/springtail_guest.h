/* The services of Springtail's guest runtime. docs/guest.md describes them.
 *
 * Guest code imports them, and C code that guest code has called may use them too. One that suspends, throws or
 * halts only asks: that takes effect when the C code returns to guest code. To call one where no process is
 * running ends the program, but for those under "From any C code".
 */
#ifndef SPRINGTAIL_GUEST_H
#define SPRINGTAIL_GUEST_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The address of a `fn guest(word, ref) -> word, ref`. C must never call one itself. */
typedef const void *springtail_entry;
/* The name of a process, which is never 0. A stale one throws SPRINGTAIL_BAD_PROCESS. */
typedef uintptr_t springtail_process;
typedef uintptr_t springtail_ref;
typedef struct springtail_remote springtail_remote;

/* How a process or a callback ended. */
enum { SPRINGTAIL_RETURNED, SPRINGTAIL_THREW, SPRINGTAIL_HALTED, SPRINGTAIL_KILLED };

/* The reasons for traps, which are the codes of their exceptions. */
enum {
    SPRINGTAIL_UNREACHABLE = -1,
    SPRINGTAIL_DIVIDE_BY_ZERO = -2,
    SPRINGTAIL_OVERFLOW = -3,
    SPRINGTAIL_OUT_OF_BOUNDS = -4,
    SPRINGTAIL_BAD_CONVERSION = -5,
    SPRINGTAIL_BAD_CALL = -6,
    SPRINGTAIL_STACK_OVERFLOW = -7,
    SPRINGTAIL_OUT_OF_MEMORY = -8,
    SPRINGTAIL_PINNED = -9,
    SPRINGTAIL_BAD_PROCESS = -10,
    SPRINGTAIL_COMPILE_FAILED = -11
};
#define SPRINGTAIL_USER_TRAP(number) (-65537 - (number))

/* Processes. A C function that calls springtail_park_for or springtail_join must return what that gives, since the
 * runtime puts the real answer in its place. */
springtail_process springtail_spawn(springtail_entry entry, uintptr_t word, springtail_ref value);
springtail_process springtail_self(void);
springtail_ref springtail_local(void);
void springtail_set_local(springtail_ref value);
void springtail_yield(void);
void springtail_park(void);
int32_t springtail_park_for(int64_t nanoseconds);
void springtail_wake(springtail_process process);
int32_t springtail_join(springtail_process process);
uintptr_t springtail_result(springtail_process process);
springtail_ref springtail_result_value(springtail_process process);
void springtail_release(springtail_process process);
void springtail_kill(springtail_process process);
springtail_process springtail_clone(springtail_process process);
void springtail_halt(intptr_t status);
void springtail_charge(uintptr_t reductions);
uintptr_t springtail_slices(springtail_process process);
void springtail_set_stack_limit(uintptr_t bytes);

/* Exceptions, and the trace of the last one, from its innermost frame. */
void springtail_throw(intptr_t code, springtail_ref value);
void springtail_set_trace_depth(uintptr_t frames);
uintptr_t springtail_trace_length(void);
const char *springtail_trace_function(uintptr_t index);
const char *springtail_trace_file(uintptr_t index);
uint32_t springtail_trace_line(uintptr_t index);
uint32_t springtail_trace_column(uintptr_t index);
void springtail_print_trace(void);

/* For any collector (docs/collectors.md). The C call that stops the world must start it again, and only that
 * thread may visit. Another thread may collect before the stop returns. */
enum { SPRINGTAIL_ALL_ROOTS, SPRINGTAIL_CHANGED_ROOTS, SPRINGTAIL_INSPECT_ROOTS };
void springtail_stop_world(void);
void springtail_start_world(void);
void springtail_visit_roots(int scope, void (*visit)(springtail_ref *root, void *data), void *data);
void springtail_visit_threads(void (*visit)(uintptr_t *user, uintptr_t *pinned, void *data), void *data);
void springtail_set_stress_hook(void (*collect)(void *data), void *data);

/* Only the bundled policy calls this, and it may change in any release. */
void springtail_heap_refill(uintptr_t bytes, uintptr_t tags);

/* The bundled heap (docs/heap.md). These may collect, and so leave stale any `ref` that is not a root. */
springtail_ref springtail_heap_allocate(uintptr_t layout, uintptr_t payload);
springtail_ref springtail_heap_allocate_fixed(uintptr_t layout, uintptr_t bytes);
springtail_ref springtail_heap_weak(uintptr_t layout, springtail_ref target);
springtail_ref springtail_heap_own(uintptr_t layout, springtail_process process);
void springtail_heap_collect(int32_t full);

/* These never do. C code that stores a `ref` in an object must call one of the first two. */
typedef uintptr_t springtail_handle;
void springtail_heap_remember(springtail_ref object, uintptr_t offset);
void springtail_heap_remember_range(springtail_ref object, uintptr_t offset, uintptr_t bytes);
void springtail_heap_add_finalizer(springtail_ref object, springtail_entry entry, uintptr_t word);
void springtail_heap_add_c_finalizer(springtail_ref object, void (*function)(uintptr_t word), uintptr_t word);
void springtail_heap_add_roots(springtail_ref *start, uintptr_t words);
void springtail_heap_remove_roots(springtail_ref *start);
springtail_handle springtail_heap_handle(springtail_ref value);
springtail_ref springtail_heap_handle_get(springtail_handle handle);
void springtail_heap_handle_set(springtail_handle handle, springtail_ref value);
void springtail_heap_handle_free(springtail_handle handle);
void springtail_heap_set_limit(uintptr_t bytes);
void springtail_heap_set_pointer_tags(uintptr_t mask);
uint64_t springtail_heap_statistic(int32_t number);
void springtail_heap_print_statistics(void);

/* From any C code. `results` may be NULL. */

/* Runs a function to its end, as a part of the running process if there is one, and says how it ended. */
int32_t springtail_call(springtail_entry entry, uintptr_t word, springtail_ref value, uintptr_t results[2]);

/* Runs a function as the first process of a new scheduler, and says how it ended; or prints why it could not, and
 * gives -1. `flags` is 0, or SPRINGTAIL_COUNTED_POLLS for no timer. */
enum { SPRINGTAIL_COUNTED_POLLS = 1 };
int32_t springtail_run(springtail_entry entry, uintptr_t word, springtail_ref value, uintptr_t results[2], int flags);

/* A handle on the calling thread's scheduler, or NULL, by which any thread can wake a process. While one is open,
 * processes that all wait are no deadlock. The wake gives 0 for a stale name. */
springtail_remote *springtail_remote_open(void);
int32_t springtail_remote_wake(const springtail_remote *remote, springtail_process process);
void springtail_remote_close(springtail_remote *remote);

#ifdef __cplusplus
}
#endif

#endif
