/* A scheduler in C, with the bundled heap and with a collector in C. */
#include "check.h"

static uintptr_t results[2];
static springtail_world *world;
static springtail_interrupter *interrupter;
static springtail_task *queue[8], *started, *discarded;
static size_t head, tail;

static void keep_interrupter(uintptr_t *user, uintptr_t *pinned, springtail_interrupter *given, void *data) {
    (void)pinned, (void)data;
    user[0] = 1000;
    interrupter = given;
}

static void halt_on_interrupt(void *status) {
    springtail_halt(*(int *)status);
}

static void note_task(springtail_task *task, int32_t event, void *data) {
    (void)data;
    *(event == SPRINGTAIL_TASK_STARTED ? &started : &discarded) = task;
}

static void enter(int32_t setting, int64_t value) {
    static int status = 130;
    springtail_config *config = springtail_config_new();
    springtail_config_set(config, SPRINGTAIL_QUANTUM, 0, &error);
    springtail_config_set(config, setting, value, &error);
    springtail_config_on_attach(config, keep_interrupter, NULL, &error);
    springtail_config_on_interrupt(config, halt_on_interrupt, &status, &error);
    world = springtail_world_for_tasks(config, note_task, NULL, &error);
    springtail_config_free(config);
    CHECK(springtail_attach(world, &error));
}

static void leave(void) {
    springtail_world_free(world);
    CHECK(springtail_detach(&error));
    springtail_interrupter_free(interrupter);
}

static springtail_task *task(int index, uintptr_t word) {
    return springtail_task_new(world, entry[index], word, 0, &error);
}

static int64_t get(springtail_task *of, int32_t property) {
    return springtail_task_get(of, property, &error);
}

/* Runs a task to its end, frees it, and gives its first result. */
static uintptr_t finish(springtail_task *one) {
    CHECK(springtail_resume(one, &error) == SPRINGTAIL_ENDED && springtail_task_result(one, results, &error));
    springtail_task_free(one);
    return results[0];
}

/* First in, first out, with a minor collection at each switch. */
static springtail_task *choose(springtail_task *stopped, int32_t stop, void *sum) {
    FAILS(springtail_resume(stopped, &error), MISUSE, "in the middle of running");
    CHECK(springtail_world_collect(world, false, &error));
    if (stop == SPRINGTAIL_ENDED) {
        CHECK(springtail_task_result(stopped, results, &error));
        *(uintptr_t *)sum = *(uintptr_t *)sum * 10 + results[0];
        springtail_task_free(stopped);
    } else {
        queue[tail++ % 8] = stopped;
    }
    return head == tail ? NULL : queue[head++ % 8];
}

static uintptr_t misuse_running(uintptr_t word) {
    springtail_task *self = springtail_task_find(world, springtail_self());
    FAILS(springtail_task_kill(self, &error), PROCESS, "is running");
    FAILS(springtail_detach(&error), MISUSE, "in the middle of running");
    springtail_charge(10);
    return word + (uintptr_t)get(self, SPRINGTAIL_USER_WORD);
}

static void count_code(uintptr_t address, void *count) {
    *(int *)count += springtail_locate(address, NULL, NULL, NULL) == (uintptr_t)entry[KEEP];
}

static void test_switching(void) {
    uintptr_t sum = 0;
    int roots = 0, frames = 0;
    enter(SPRINGTAIL_HEAP_VERIFY, 1);
    FAILS(springtail_attach(world, &error), MISUSE, "attached already");
    queue[tail++] = task(KEEP, 2);
    queue[tail++] = task(TWICE, 2);
    CHECK(springtail_resume_each(task(KEEP, 1), choose, &sum, &error) && sum == 412);

    springtail_task *one = task(KEEP, 6);
    CHECK(springtail_resume(one, &error) == SPRINGTAIL_YIELDED && springtail_resume(one, &error) == SPRINGTAIL_PARKED);
    CHECK(get(one, SPRINGTAIL_TIMEOUT) == -1 && get(one, SPRINGTAIL_SLICES) == 2 && get(one, SPRINGTAIL_STACK_START));
    CHECK(springtail_task_shrink(one, &error) && get(one, SPRINGTAIL_STACK_SIZE) > 0);
    CHECK(springtail_task_backtrace(one, 3, note_place, NULL, &error) && noted("keep@a.ml:5 "));
    CHECK(springtail_task_visit_roots(one, count_root, &roots, &error) && roots == 1);
    CHECK(springtail_task_visit_code(one, count_code, &frames, &error) && frames == 1);
    FAILS(springtail_task_result(one, results, &error), PROCESS, "has not ended");
    FAILS(springtail_task_set(one, SPRINGTAIL_ANSWER, 0, &error), PROCESS, "no answer");
    FAILS(springtail_task_set(one, SPRINGTAIL_SLICES, 0, &error), MISUSE, "can be set");
    springtail_task *copy = springtail_task_clone(one, &error), *thrower = springtail_task_clone(one, &error);
    FAILS(springtail_task_set(copy, SPRINGTAIL_NAME, get(one, SPRINGTAIL_NAME), &error), MISUSE, "another task's");
    CHECK(springtail_task_set(copy, SPRINGTAIL_NAME, 99, &error) && springtail_task_find(world, 99) == copy);
    CHECK(springtail_world_collect(world, false, &error) && finish(one) == 6 && finish(copy) == 6);
    CHECK(!springtail_task_find(world, 99));

    /* The result's box moves, and the handle follows it. */
    springtail_handle handle = springtail_world_handle(world, results[1], &error);
    CHECK(springtail_world_collect(world, true, &error));
    springtail_ref box = springtail_world_handle_get(world, handle, &error);
    CHECK(box != results[1] && ((uintptr_t *)box)[1] == 6 && springtail_world_handle_free(world, handle, &error));
    FAILS(springtail_world_handle_get(world, handle, &error), MISUSE, "no handle that is in use");
    FAILS(springtail_world_statistic(world, 99, &error), MISUSE, "no counter");

    CHECK(springtail_task_throw(thrower, 8, 0, &error) && springtail_resume(thrower, &error) == SPRINGTAIL_ENDED);
    FAILS(springtail_task_result(thrower, NULL, &error), ENDED, "code 8");
    springtail_task_free(thrower);

    one = task(WAIT, 77);
    CHECK(springtail_resume(one, &error) == SPRINGTAIL_PARKED && get(one, SPRINGTAIL_TIMEOUT) == 5000000000);
    springtail_task_set(one, SPRINGTAIL_ANSWER, 0, &error);
    CHECK(springtail_resume(one, &error) == SPRINGTAIL_JOINING && get(one, SPRINGTAIL_AWAITED) == 77);
    CHECK(springtail_task_set(one, SPRINGTAIL_ANSWER, SPRINGTAIL_KILLED, &error) && finish(one) == 30);

    on_host = misuse_running;
    one = task(ASK_HOST, 1);
    CHECK(springtail_task_set(one, SPRINGTAIL_USER_WORD, 20, &error) && springtail_set_slice(25, &error));
    CHECK(finish(one) == 1021 && springtail_reductions_left(&error) == 15);

    CHECK(finish(task(MORTAL, 21)) == 0 && !started && springtail_world_collect(world, true, &error));
    CHECK(started && finish(started) == 42);
    one = task(KEEP, 0);
    CHECK(finish(task(OWN, (uintptr_t)get(one, SPRINGTAIL_NAME))) == 0);
    CHECK(springtail_world_collect(world, true, &error) && !discarded);
    springtail_task_set(one, SPRINGTAIL_IS_SUSPENDED, 1, &error);
    CHECK(springtail_world_collect(world, true, &error) && discarded == one);
    FAILS(springtail_task_result(one, NULL, &error), ENDED, "killed");
    leave();

    FAILS(springtail_resume(one, &error), MISUSE, "not attached");
    enter(SPRINGTAIL_STRESS_STACK, 1);
    FAILS(springtail_resume(one, &error), MISUSE, "another world");
    springtail_task_free(one);
    leave();
}

static uintptr_t preempt_self(uintptr_t word) {
    springtail_preempt(interrupter);
    return word;
}

static void test_interrupts(void) {
    enter(SPRINGTAIL_QUANTUM, 1000000);
    springtail_task *spinner = task(SPIN, 0);
    CHECK(springtail_resume(spinner, &error) == SPRINGTAIL_PREEMPTED);
    springtail_interrupt(interrupter);
    while (springtail_resume(spinner, &error) == SPRINGTAIL_PREEMPTED) continue;
    springtail_task_result(spinner, NULL, &error);
    int32_t outcome = springtail_error_outcome(error, results);
    FAILS(0, ENDED, "halted with status 130");
    CHECK(outcome == SPRINGTAIL_HALTED && results[0] == 130);
    springtail_task_free(spinner);
    leave();

    enter(SPRINGTAIL_QUANTUM, 0);
    on_host = preempt_self;
    spinner = task(ASK_THEN_SPIN, 0);
    CHECK(springtail_resume(spinner, &error) == SPRINGTAIL_PREEMPTED);
    springtail_task_free(spinner);
    leave();
}

static void add_two(springtail_ref *root, void *data) {
    (void)data;
    *root += 2;
}

static bool is_first(springtail_process process, void *data) {
    (void)data;
    return process == 1;
}

static void sum_words(uintptr_t *user, uintptr_t *pinned, void *sum) {
    (void)pinned;
    *(uintptr_t *)sum += user[0];
}

static void count_any_code(uintptr_t address, void *count) {
    *(int *)count += address == (uintptr_t)entry[TWICE];
}

static void collect(springtail_stopped *stopped, void *data) {
    uintptr_t words = 0;
    int roots = 0, starts = 0;
    (void)data;
    FAILS(springtail_world_stop(world, collect, NULL, &error), MISUSE, "has stopped a world");
    FAILS(springtail_stopped_visit_roots(stopped, 3, NULL, add_two, NULL, &error), MISUSE, "3 is no scope");
    CHECK(springtail_stopped_visit_roots(stopped, SPRINGTAIL_INSPECT_ROOTS, NULL, count_root, &roots, &error));
    CHECK(roots == 3 && springtail_stopped_visit_code(stopped, count_any_code, &starts, &error) && starts == 3);
    springtail_stopped_visit_roots(stopped, SPRINGTAIL_CHANGED_ROOTS, is_first, add_two, NULL, &error);
    springtail_stopped_visit_process(stopped, SPRINGTAIL_ALL_ROOTS, 2, add_two, NULL, &error);
    springtail_stopped_visit_process(stopped, SPRINGTAIL_ALL_ROOTS, 2, add_two, NULL, &error);
    springtail_stopped_visit_roots(stopped, SPRINGTAIL_CHANGED_ROOTS, NULL, count_root, &roots, &error);
    CHECK(roots == 3 && springtail_stopped_visit_threads(stopped, sum_words, &words, &error) && words == 1000);
    FAILS(springtail_stopped_visit_process(stopped, 0, 9, add_two, NULL, &error), PROCESS, "no such process");
    FAILS(springtail_stopped_discard(stopped, 2, &error), PROCESS, "no such process");
    CHECK(springtail_stopped_is_suspended(stopped, 3, &error) && springtail_stopped_discard(stopped, 3, &error));
    CHECK(springtail_stopped_spawn(stopped, entry[TWICE], 50, 0, &error));
}

static void count_call(void *count) {
    ++*(int *)count;
}

static void collect_while_holding(void *count) {
    FAILS(springtail_world_collect(world, true, &error), MISUSE, "holds one");
    count_call(count);
}

static void test_own_collector(void) {
    springtail_task *tasks[3];
    int calls = 0;
    enter(SPRINGTAIL_STRESS_GC, 1);
    for (int i = 0; i < 3; i++) tasks[i] = springtail_task_new(world, entry[TWICE], 0, 101, &error);
    springtail_task_set(tasks[2], SPRINGTAIL_IS_SUSPENDED, 1, &error);
    CHECK(springtail_world_stop(world, collect, NULL, &error) && discarded == tasks[2] && finish(started) == 100);
    CHECK(finish(tasks[0]) == 0 && results[1] == 103 && finish(tasks[1]) == 0 && results[1] == 105);
    springtail_task_free(tasks[2]);

    springtail_idle(count_call, &calls);
    CHECK(springtail_world_hold(world, collect_while_holding, &calls, &error) && calls == 2);
    springtail_world_on_stress(world, count_call, &calls, &error);
    on_host = preempt_self;
    CHECK(finish(task(ASK_HOST, 1)) == 1001 && calls > 2);
    leave();
}

void test_tasks(void) {
    test_switching();
    test_interrupts();
    test_own_collector();
}
