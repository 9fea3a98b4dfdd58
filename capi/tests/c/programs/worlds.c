/* The walker, the bundled scheduler and its heap. */
#include "check.h"

static uintptr_t results[2], return_address;
static springtail_world *world;
static springtail_remote *remote;
static springtail_process child;

static void add_two(springtail_ref *root, void *data) {
    (void)data;
    *root += 2;
}

static bool look_at_frame(springtail_frame *frame, void *left) {
    springtail_frame_visit_places(frame, note_place, NULL);
    springtail_frame_visit_roots(frame, add_two, NULL);
    return_address = springtail_frame_return_address(frame);
    CHECK(springtail_frame_size(frame) >= sizeof(uintptr_t));
    CHECK((uintptr_t)springtail_frame_pointer(frame) > (uintptr_t)left);
    return --*(int *)left > 0;
}

static uintptr_t walk(uintptr_t exit) {
    int frames = 5;
    springtail_walk((void *)exit, look_at_frame, &frames);
    CHECK(frames == 3 && noted("inner@a.ml:7 native@a.ml:6 "));
    springtail_walk_roots((void *)exit, add_two, NULL);
    return 0;
}

static bool stop_at_once(springtail_frame *frame, void *count) {
    (void)frame;
    ++*(int *)count;
    return false;
}

static uintptr_t walk_one(uintptr_t exit) {
    int frames = 0;
    springtail_walk((void *)exit, stop_at_once, &frames);
    CHECK(frames == 1);
    return 0;
}

static void test_walker(void) {
    uintptr_t start = (uintptr_t)entry[NATIVE], at = start;
    springtail_ref (*native)(springtail_ref) = (springtail_ref(*)(springtail_ref))start;
    intptr_t trap = 1;
    on_host = walk;
    CHECK(native(101) == 105);
    on_host = walk_one;
    CHECK(native(101) == 101);

    CHECK(springtail_locate(return_address - 1, &trap, note_place, NULL) == start);
    CHECK(trap == 0 && noted("native@a.ml:6 "));
    while (trap == 0) CHECK(springtail_locate(++at, &trap, NULL, NULL) == start);
    CHECK(trap == SPRINGTAIL_USER_TRAP(7) && springtail_find_table(at));
    CHECK(springtail_locate((uintptr_t)&at, &trap, note_place, NULL) == 0 && trap == 0 && noted(""));
}

static uintptr_t look_at_self(uintptr_t word) {
    uintptr_t *user = NULL;
    int roots = 0;
    CHECK(springtail_current_get(SPRINGTAIL_NAME, &error) == (int64_t)springtail_self());
    CHECK(springtail_current_get(SPRINGTAIL_STACK_LIMIT, &error) == 1 << 20);
    CHECK(springtail_current_get(SPRINGTAIL_REDUCTIONS, &error) == 77);
    CHECK(springtail_current_get(SPRINGTAIL_IS_PINNED, &error) == 0);
    FAILS(springtail_current_get(SPRINGTAIL_TIMEOUT, &error), MISUSE, "112 is no property");
    CHECK(springtail_current_backtrace(9, note_place, NULL, &error) && noted("ask_host@a.ml:3 "));
    CHECK(springtail_current_last_trace(note_place, NULL, &error) && noted("ask_host@a.ml:2 "));
    CHECK(springtail_current_visit_roots(count_root, &roots, &error) && roots == 1);
    CHECK(springtail_current_words(&user, NULL, &error) && user[0] == 500);
    user[0]++;
    return word;
}

static void set_word(uintptr_t *user, uintptr_t *pinned, springtail_interrupter *interrupter, void *word) {
    (void)pinned;
    user[0] = *(uintptr_t *)word;
    springtail_interrupter_free(interrupter);
}

static void test_running(void) {
    uintptr_t word = 500;
    springtail_config *config = springtail_config_new();
    springtail_config_set(config, SPRINGTAIL_STACK_LIMIT, 1 << 20, &error);
    springtail_config_set(config, SPRINGTAIL_SLICE, 77, &error);
    springtail_config_set(config, SPRINGTAIL_QUANTUM, 0, &error);
    springtail_config_on_attach(config, set_word, &word, &error);
    FAILS(springtail_config_set(config, 99, 0, &error), MISUSE, "springtail_config_set: 99 is no setting");
    FAILS(springtail_config_set(config, SPRINGTAIL_THREADS, -1, &error), MISUSE, "-1 is out of range");
    FAILS(springtail_config_set(config, SPRINGTAIL_THREADS, 1025, &error), MISUSE, "at most 1024");
    FAILS(springtail_config_set(config, SPRINGTAIL_STRESS_GC, 2, &error), MISUSE, "neither 0 nor 1");
    FAILS(springtail_current_get(SPRINGTAIL_NAME, &error), PROCESS, "no process");

    on_host = look_at_self;
    world = springtail_world_new(config, &error);
    FAILS(springtail_world_run(world, NULL, 0, 0, results, &error), MISUSE, "the entry is NULL");
    FAILS(springtail_attach(world, &error), MISUSE, "springtail_world_for_tasks");
    CHECK(springtail_world_run(world, entry[ASK_HOST], 20, 9, results, &error) && results[0] == 521 && results[1] == 9);
    FAILS(springtail_world_run(world, entry[TWICE], 0, 0, NULL, &error), MISUSE, "run already");
    springtail_world_free(world);

    springtail_config_set(config, SPRINGTAIL_THREADS, 2, &error);
    world = springtail_world_new(config, &error);
    springtail_config_free(config);
    CHECK(!error);
    springtail_world_run(world, entry[FAIL], 42, 7, NULL, &error);
    springtail_error_visit_places(error, note_place, NULL);
    int32_t outcome = springtail_error_outcome(error, results);
    FAILS(0, ENDED, "uncaught exception: code 42\n  in @fail at a.ml:1");
    CHECK(outcome == SPRINGTAIL_THREW && results[0] == 42 && results[1] == 7 && noted("fail@a.ml:1 "));
    springtail_world_free(world);

    config = springtail_config_from_environment(&error);
    world = springtail_world_new(config, &error);
    springtail_config_free(config);
    FAILS(springtail_world_run(world, entry[KEEP], 0, 0, NULL, &error), PROCESS, "all processes are waiting");
    springtail_world_free(world);
}

static void throw_on_interrupt(void *data) {
    (void)data;
    springtail_throw(3, 0);
}

/* The children have run by now: one has ended, and the other has yielded. */
static uintptr_t use_remote(uintptr_t other) {
    springtail_world *same = springtail_current_world(&error);
    CHECK(springtail_remote_join(remote, other, results, &error) && results[0] == 8);
    CHECK(springtail_remote_release(remote, other, &error));
    FAILS(springtail_remote_kill(remote, other, &error), PROCESS, "no such process");
    FAILS(springtail_remote_get(remote, springtail_self(), SPRINGTAIL_SLICES, &error), PROCESS, "is running");
    CHECK(springtail_remote_get(remote, child, SPRINGTAIL_SLICES, &error) == 1);
    CHECK(springtail_remote_get(remote, child, SPRINGTAIL_TRACE_DEPTH, &error) == 3);

    springtail_process copy = springtail_remote_clone(remote, child, &error);
    CHECK(springtail_remote_backtrace(remote, copy, 5, note_place, NULL, &error) && noted("keep@a.ml:4 "));
    CHECK(springtail_remote_kill(remote, copy, &error));
    FAILS(springtail_remote_join(remote, copy, NULL, &error), ENDED, "killed");
    CHECK(springtail_world_collect(same, false, &error) && springtail_world_statistic(world, 0, &error) == 1);
    springtail_world_free(same);
    return 0;
}

static springtail_process doubler;

/* The first process of the world: it lets the others run, and is then called again. */
static uintptr_t spawn_children(uintptr_t word) {
    springtail_config *limits = springtail_config_new();
    springtail_config_set(limits, SPRINGTAIL_TRACE_DEPTH, 3, &error);
    doubler = springtail_remote_spawn(remote, NULL, entry[TWICE], 4, 0, &error);
    child = springtail_remote_spawn(remote, limits, entry[KEEP], 5, 0, &error);
    springtail_config_free(limits);
    on_host = use_remote;
    springtail_join(springtail_remote_spawn(remote, NULL, entry[ASK_HOST], doubler, 0, &error));
    return word;
}

static uintptr_t interrupt_self(uintptr_t word) {
    CHECK(springtail_remote_interrupt(remote, &error));
    CHECK(springtail_call(entry[SPIN], 0, 0, results) == SPRINGTAIL_THREW && results[0] == 3);
    return word;
}

static void run_with_remote(uintptr_t (*first)(uintptr_t)) {
    springtail_config *config = springtail_config_new();
    springtail_config_set(config, SPRINGTAIL_QUANTUM, 0, &error);
    springtail_config_set(config, SPRINGTAIL_HEAP_VERIFY, 1, &error);
    springtail_config_on_interrupt(config, throw_on_interrupt, NULL, &error);
    world = springtail_world_new(config, &error);
    remote = springtail_world_remote(world, &error);
    on_host = first;
    results[0] = 0;
    CHECK(springtail_world_run(world, entry[ASK_HOST], 0, 0, NULL, &error));
    springtail_world_free(world);
    springtail_remote_close(remote);
    springtail_config_free(config);
}

void test_worlds(void) {
    test_walker();
    test_running();
    run_with_remote(spawn_children);
    CHECK(results[0] == 8);
    run_with_remote(interrupt_self);
    CHECK(results[0] == 3);
}
