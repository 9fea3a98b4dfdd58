/* Laziness, redefinition, guards and freeing. */
#include "compiler.h"

static springtail_module *module;
static springtail_jit *jit;

/* Defines a function of one word as adding `amount`. */
static void define_adder(springtail_module *in, springtail_symbol function, int amount, springtail_error **fault) {
    springtail_builder *b = springtail_builder_new(in, function, fault);
    springtail_value more = springtail_build_int(b, SPRINGTAIL_WORD, amount);
    springtail_build_return(b, LIST(springtail_build_binary(b, SPRINGTAIL_ADD, springtail_build_param(b, 0), more)));
    springtail_builder_finish(b, fault);
}

static springtail_symbol declare(const char *name, uint32_t convention) {
    const springtail_type word = SPRINGTAIL_WORD;
    springtail_signature signature = SIGNATURE(convention, &word, 1, &word, 1);
    return springtail_declare_function(module, name, SPRINGTAIL_LOCAL, signature, &error);
}

static void leave(void) {
    springtail_jit_free(jit);
    springtail_module_free(module);
}

/* It refuses the first time. */
static void build_lazily(springtail_module *lent, springtail_symbol function, void *calls, springtail_error **fault) {
    CHECK(function == named(module, "later"));
    if (++*(int *)calls == 1) springtail_error_raise("not yet", fault);
    define_adder(lent, function, 100, fault);
}

static void test_laziness(void) {
    int calls = 0;
    size_t size = 1;
    module = parse("fn c @soon(%x: word) -> word { ret %x }");
    jit = springtail_jit_new(module, NULL, &error);
    springtail_symbol soon = named(module, "soon"), later = declare("later", SPRINGTAIL_GUEST);
    springtail_jit_define_lazy(jit, later, build_lazily, &calls, &error);
    CHECK(springtail_jit_finalize_lazily(jit, &error) && !springtail_jit_code(jit, soon, &size, &error) && size == 0);
    CHECK(invoke(jit, soon, 3) == 3 && calls == 0);
    uintptr_t code = springtail_jit_code(jit, soon, &size, &error);
    CHECK(size > 0 && springtail_jit_function_at(jit, code + size - 1, &error) == soon);

    FAILS(invoke(jit, later, 1), ENDED, "compile");
    springtail_jit_check_lazy(jit, &error);
    springtail_error_visit_places(error, note_place, NULL);
    FAILS(0, LAZY, "not yet");
    CHECK(noted("later@:0 ") && springtail_jit_check_lazy(jit, &error));
    CHECK(invoke(jit, later, 1) == 101 && invoke(jit, later, 2) == 102 && calls == 2);
    leave();
}

/* As `eval` would, from under the code. */
static uintptr_t redefine(uintptr_t amount) {
    define_adder(module, named(module, "step"), (int)amount, &error);
    springtail_jit_finalize(jit, &error);
    CHECK(springtail_jit_invalidate(jit, named(module, "inlined"), &error));
    return 0;
}

static void free_itself(springtail_module *lent, springtail_symbol function, void *data, springtail_error **refusal) {
    (void)data;
    FAILS(springtail_jit_free_symbols(jit, &function, 1, &error), MISUSE, "cannot free it");
    define_adder(lent, function, 5, refusal);
}

static void test_redefinition(void) {
    module = parse("import fn c @host(word) -> word\n"
                   "writable data @inlined = i32 0\n"
                   "fn c @caller(%amount: word) -> word {\n"
                   "    %wanted = ne %amount, 0\n"
                   "    br %wanted, change, use\n"
                   "change:\n    call @host(%amount)\n    jump use\n"
                   "use:\n    guard @inlined, fast, slow\n"
                   "fast:\n    ret 1\n"
                   "slow:\n    %result = call @step(0)\n    ret %result\n}\n"
                   "fn c @step(%x: word) -> word { ret 1 }");
    springtail_symbol step = named(module, "step"), caller = named(module, "caller"), guard = named(module, "inlined");
    CHECK(springtail_symbol_set_open(module, step, &error));
    CHECK(springtail_symbol_flags(module, step, &error) & SPRINGTAIL_IS_OPEN);
    jit = compile(module);
    on_host = redefine;
    uintptr_t (*stable)(uintptr_t) = (uintptr_t(*)(uintptr_t))springtail_jit_function(jit, step, &error);
    uintptr_t first = springtail_jit_code(jit, step, NULL, &error);
    CHECK(invoke(jit, caller, 0) == 1 && springtail_jit_guard_holds(jit, guard, &error));
    CHECK(invoke(jit, caller, 7) == 7 && !springtail_jit_guard_holds(jit, guard, &error) && stable(1) == 8);
    CHECK(springtail_jit_recompile(jit, step, 2, &error) && stable(2) == 9);
    CHECK(springtail_jit_replaced(jit, &error) == 2);
    CHECK(springtail_jit_free_replaced(jit, &first, 1, &error) == 1);
    CHECK(springtail_jit_free_replaced(jit, NONE, &error) == 1);

    /* A freed id stays stale, though its place is used again. */
    FAILS(springtail_jit_free_symbols(jit, &step, 1, &error), SYMBOL, "@caller");
    CHECK(springtail_jit_free_symbols(jit, LIST(step, caller), &error));
    springtail_symbol last = springtail_symbol_after(module, named(module, "host"), &error);
    CHECK(last == guard && !springtail_symbol_after(module, last, &error));
    springtail_symbol again = declare("step", SPRINGTAIL_C), another = declare("another", SPRINGTAIL_C);
    define_adder(module, again, 30, &error);
    CHECK(springtail_jit_finalize(jit, &error) && invoke(jit, again, 1) == 31 && again != step && another != step);
    FAILS(invoke(jit, step, 1), MISUSE, "has been freed");
    FAILS(invoke(jit, caller, 1), MISUSE, "has been freed");

    /* An unfinished body must not come to call what takes its callee's place. */
    springtail_builder *b = springtail_builder_new(module, another, &error);
    springtail_value argument = springtail_build_param(b, 0);
    springtail_build_return(b, LIST(springtail_build_call(b, again, &argument, 1)));
    CHECK(springtail_jit_free_symbols(jit, &again, 1, &error));
    springtail_symbol successor = declare("successor", SPRINGTAIL_C);
    FAILS(springtail_builder_finish(b, &error), MISUSE, "@another uses a symbol that has been freed");

    CHECK(springtail_jit_define_lazy(jit, successor, free_itself, NULL, &error));
    CHECK(springtail_jit_finalize(jit, &error) && invoke(jit, successor, 1) == 6);
    leave();
}

static void reclaim(springtail_stopped *stopped, void *freed) {
    *(size_t *)freed = springtail_jit_reclaim(jit, stopped, &error);
}

static void test_reclaiming(void) {
    uintptr_t results[2];
    size_t freed = 9;
    module = parse("import fn c @springtail_park()\n"
                   "open fn guest @wait(%x: word) -> word {\n call @springtail_park()\n ret 5\n}\n"
                   "fn guest @start(%x: word, %v: ref) -> word, ref {\n %y = call @wait(%x)\n ret %y, 0\n}");
    jit = compile(module);
    springtail_world *world = springtail_world_for_tasks(NULL, NULL, NULL, &error);
    springtail_entry start = springtail_jit_address(jit, named(module, "start"), &error);
    springtail_task *task = springtail_task_new(world, start, 0, 0, &error);
    CHECK(springtail_attach(world, &error));
    while (springtail_resume(task, &error) == SPRINGTAIL_PREEMPTED) continue;
    define_adder(module, named(module, "wait"), 1, &error);
    CHECK(springtail_jit_finalize(jit, &error) && springtail_world_stop(world, reclaim, &freed, &error) && freed == 0);
    while (springtail_resume(task, &error) == SPRINGTAIL_PREEMPTED) continue;
    CHECK(springtail_task_result(task, results, &error) && results[0] == 5);
    CHECK(springtail_world_stop(world, reclaim, &freed, &error) && freed == 1 && springtail_detach(&error));

    define_adder(module, named(module, "wait"), 2, &error);
    CHECK(springtail_jit_finalize(jit, &error) && springtail_jit_replaced(jit, &error) == 1);
    CHECK(springtail_jit_reclaim_in(jit, world, &error) && springtail_world_collect(world, true, &error));
    CHECK(springtail_jit_replaced(jit, &error) == 0);
    springtail_task_free(task);
    springtail_world_free(world);
    leave();
}

void test_live(void) {
    test_laziness();
    test_redefinition();
    test_reclaiming();
}
