/* Each of the builder's functions makes what the text form would. */
#include "compiler.h"

static const springtail_type I32 = SPRINGTAIL_I32, I64 = SPRINGTAIL_I64, F64 = SPRINGTAIL_F64, WORD = SPRINGTAIL_WORD,
                             REF = SPRINGTAIL_REF;
static springtail_module *module;
static springtail_builder *b;

static springtail_symbol start(const char *name, springtail_signature signature) {
    springtail_symbol function = springtail_declare_function(module, name, SPRINGTAIL_LOCAL, signature, &error);
    b = springtail_builder_new(module, function, &error);
    return function;
}

static springtail_value name(const char *text, uint64_t value_or_block) {
    springtail_build_name(b, value_or_block, text);
    return value_or_block;
}

static void finish_as(const char *text) {
    CHECK(springtail_builder_finish(b, &error) && springtail_module_verify(module, &error));
    CHECK(has(springtail_module_print(module, &error), text));
}

static void test_native_operations(void) {
    springtail_symbol local = springtail_declare_thread_local(module, "local", SPRINGTAIL_IMPORT, &error);
    springtail_file file = springtail_module_file(module, "a.ml", &error);
    start("native", SIGNATURE(SPRINGTAIL_TAIL | SPRINGTAIL_NOGC, LIST(WORD, I32, REF), NONE));
    springtail_build_noinline(b);
    springtail_build_own_position(b, file, 1, 0);
    springtail_value p = name("p", springtail_build_param(b, 0)), x = name("x", springtail_build_param(b, 1));
    springtail_value r = name("r", springtail_build_param(b, 2)), zero = springtail_build_int(b, WORD, 0);
    springtail_value size = springtail_build_size(b, SPRINGTAIL_WORDS(2) - 1);
    springtail_value slot = springtail_build_slot(b, SPRINGTAIL_WORDS(4), 16, (uint32_t[]){2, 0}, 2, NONE);
    springtail_build_position(b, file, 2, 3);
    name("a", springtail_build_unary(b, SPRINGTAIL_BSWAP, x));
    springtail_build_position(b, 0, 0, 0);
    name("b", springtail_build_binary(b, SPRINGTAIL_ROTR, x, springtail_build_int(b, I32, -5)));
    name("c", springtail_build_binary(b, SPRINGTAIL_GE, springtail_build_float(b, SPRINGTAIL_F32, 1.5),
                                      springtail_build_bits(b, SPRINGTAIL_F32, 0x40000000)));
    name("f", springtail_build_result(b, name("d", springtail_build_binary(b, SPRINGTAIL_UMUL_OVERFLOW, p, size)), 1));
    CHECK(springtail_build_type_of(b, name("g", springtail_build_convert(b, SPRINGTAIL_UTOF, F64, x))) == F64);
    name("h", springtail_build_tag_bits(b, r, 7));
    name("i", springtail_build_select(b, x, p, slot));
    name("j", springtail_build_thread_address(b, local));
    name("k", springtail_build_load(b, I64, p, p, SPRINGTAIL_WORDS(-1) + 3,
                                    SPRINGTAIL_SCALE_WORD | SPRINGTAIL_AS_U32 | SPRINGTAIL_READONLY |
                                        SPRINGTAIL_SPECULATABLE | SPRINGTAIL_ALIAS(200)));
    springtail_build_store(b, x, r, p, -8, SPRINGTAIL_SCALE_4 | SPRINGTAIL_AS_I8 | SPRINGTAIL_TRAPPING);
    springtail_build_copy(b, p, size, r, zero, p);
    springtail_build_fill(b, r, p, x, size);
    name("l", springtail_build_atomic(b, SPRINGTAIL_ATOMIC_XOR, x, p, 4));
    springtail_value loaded = name("m", springtail_build_atomic_load(b, I32, p, 8));
    springtail_build_atomic_store(b, r, p, SPRINGTAIL_WORDS(1));
    name("n", springtail_build_atomic_cas(b, x, loaded, p, 12));
    springtail_build_fence(b);
    CHECK(!springtail_build_is_terminated(b));
    springtail_build_trap(b, SPRINGTAIL_USER_TRAP(9));
    CHECK(springtail_build_is_terminated(b));
    finish_as("noinline fn tail @native(%p: word, %x: i32, %r: ref) nogc at \"a.ml\":1 {\n"
              "    slot $0 4w align 16 refs 0, 2\n"
              "b0:\n"
              "    %a = bswap %x at \"a.ml\":2:3\n"
              "    %b = rotr %x, -5\n"
              "    %c = ge 1.5:f32, 2.0\n"
              "    %d, %f = umul_overflow %p, 2w - 1\n"
              "    %g: f64 = utof %x\n"
              "    %h = tagbits %r, 7\n"
              "    %i = select %x, %p, $0\n"
              "    %j = thread_address @local\n"
              "    %k: i64 = load.u32 [%p + %p*1w - 1w + 3] readonly speculatable alias 200\n"
              "    store.i8 [%r + %p*4 - 8], %x trapping\n"
              "    copy [%p + 2w - 1], [%r], %p\n"
              "    fill [%r + %p], %x, 2w - 1\n"
              "    %l = atomic_xor [%p + 4], %x\n"
              "    %m: i32 = atomic_load [%p + 8]\n"
              "    atomic_store [%p + 1w], %r\n"
              "    %n = atomic_cas [%p + 12], %x, %m\n"
              "    fence\n"
              "    trap 9\n");
}

static void test_guest_operations(void) {
    springtail_module_use_bundled_policy(module, &error);
    CHECK(springtail_module_use_bundled_policy_with_tags(module, 0x55, &error));
    springtail_module_set_pinned_words(module, 2, &error);
    springtail_module_set_counted_polls(module, true, &error);
    springtail_symbol guard = springtail_declare_guard(module, "guard", SPRINGTAIL_LOCAL, &error);
    springtail_signature signature = SIGNATURE(SPRINGTAIL_GUEST, LIST(WORD, REF), NONE);
    start("guest", signature);
    springtail_build_nopoll(b);
    springtail_value w = name("w", springtail_build_param(b, 0)), r = name("r", springtail_build_param(b, 1));
    springtail_value size = springtail_build_size(b, SPRINGTAIL_WORDS(2));
    springtail_block body = name("body", springtail_build_block(b, NONE));
    springtail_block other = name("other", springtail_build_block(b, LIST(WORD)));
    springtail_block handler = name("handler", springtail_build_handler_block(b, true));
    springtail_build_catch(b, body, handler);
    springtail_build_cold(b, other);
    springtail_build_guard(b, guard, body, springtail_build_edge(b, other, &w, 1));

    springtail_build_in(b, body);
    CHECK(springtail_build_current_block(b) == body);
    springtail_value object = name("o", springtail_build_alloc(b, 0, w, size, LIST(r, w)));
    springtail_value field = name("f", springtail_build_load_ref(b, 0, r, w, 8, SPRINGTAIL_SCALE_8));
    springtail_build_store_ref(b, 0, field, object, 0, SPRINGTAIL_WORDS(1), 0);
    springtail_build_copy_refs(b, 0, object, size, r, w, size);
    name("s", springtail_build_stack_add(b, springtail_build_slot(b, 32, 8, NONE, (uint32_t[]){1}, 1), w));
    springtail_build_poll(b);
    springtail_build_context_store(b, name("u", springtail_build_context_load(b, false, 3)), true, 1);
    springtail_build_throw(b, w, object);

    springtail_build_in(b, handler);
    springtail_value code = name("code", springtail_build_block_param(b, handler, 0));
    springtail_build_rethrow(b, code, name("value", springtail_build_block_param(b, handler, 1)));
    springtail_build_in(b, other);
    springtail_value to = name("to", springtail_build_block_param(b, other, 0));
    springtail_build_tail_call_indirect(b, signature, to, LIST(w, r));
    finish_as("nopoll fn guest @guest(%w: word, %r: ref) {\n"
              "    slot $0 32 stackptrs 1\n"
              "b0:\n"
              "    guard @guard, body, other(%w)\n"
              "body catch handler:\n"
              "    %o = alloc %w, 2w, %r, %w\n"
              "    %f = load_ref [%r + %w*8 + 8]\n"
              "    store_ref [%o + 1w], %f\n"
              "    copy_refs [%o + 2w], [%r + %w], 2w\n"
              "    %s = stack_add $0, %w\n"
              "    poll\n"
              "    %u = context_load 3\n"
              "    pinned_store 1, %u\n"
              "    throw %w, %o\n"
              "traced handler(%code: word, %value: ref):\n"
              "    rethrow %code, %value\n"
              "cold other(%to: word):\n"
              "    tailcall %to(%w, %r) as guest(word, ref)\n");
    CHECK(has(springtail_module_print(module, &error), "polls counted\npinned 2\n"));
}

/* Two bodies are in progress at once. `steps` counts Collatz steps with variables and a switch, and `divide` gives two
 * results through an indirect call and a tail call. */
static void test_running(void) {
    springtail_signature two = SIGNATURE(SPRINGTAIL_TAIL, LIST(I64), LIST(I64, I64));
    springtail_symbol steps = start("steps", SIGNATURE(SPRINGTAIL_C, LIST(I64), LIST(I64)));
    springtail_builder *outer = b;
    springtail_variable n = springtail_build_variable(b, I64), count = springtail_build_variable(b, I64);
    springtail_block loop = springtail_build_block(b, NONE), step = springtail_build_block(b, NONE);
    springtail_block next = springtail_build_block(b, LIST(I64)), done = springtail_build_block(b, NONE);
    springtail_value one = springtail_build_int(b, I64, 1), three = springtail_build_int(b, I64, 3);
    springtail_build_set(b, n, springtail_build_param(b, 0));
    springtail_build_jump(b, loop);
    springtail_build_in(b, loop);
    springtail_build_branch(b, springtail_build_binary(b, SPRINGTAIL_EQ, springtail_build_get(b, n), one), done, step);

    springtail_symbol divide = start("divide", two);
    springtail_value x = springtail_build_param(b, 0), divisor = springtail_build_int(b, I64, 2);
    springtail_value quotient = springtail_build_binary(b, SPRINGTAIL_UDIV, x, divisor);
    springtail_value remainder = springtail_build_binary(b, SPRINGTAIL_UREM, x, divisor);
    springtail_build_return(b, LIST(quotient, remainder));
    springtail_builder_finish(b, &error);
    springtail_symbol relay = start("relay", two);
    springtail_build_tail_call(b, divide, LIST(springtail_build_param(b, 0)));
    springtail_builder_finish(b, &error);

    b = outer;
    springtail_build_in(b, step);
    x = springtail_build_get(b, n);
    springtail_value half = springtail_build_call_indirect(b, two, springtail_build_address(b, relay), &x, 1);
    springtail_value tripled = springtail_build_binary(b, SPRINGTAIL_MUL, x, three);
    springtail_value odd = springtail_build_binary(b, SPRINGTAIL_ADD, tripled, one);
    springtail_build_switch(b, springtail_build_result(b, half, 1), done, (int64_t[]){1, 0},
                            LIST(springtail_build_edge(b, next, &odd, 1), springtail_build_edge(b, next, &half, 1)));
    springtail_build_in(b, next);
    springtail_build_set(b, n, springtail_build_block_param(b, next, 0));
    springtail_build_set(b, count, springtail_build_binary(b, SPRINGTAIL_ADD, springtail_build_get(b, count), one));
    springtail_build_jump(b, loop);
    springtail_build_in(b, done);
    springtail_build_return(b, LIST(springtail_build_get(b, count)));
    springtail_builder_finish(b, &error);

    uint64_t results[2];
    CHECK(springtail_module_interpret(module, steps, LIST(27), results, 1, &error) && results[0] == 111);
    springtail_jit *jit = compile(module);
    CHECK(((int64_t (*)(int64_t))springtail_jit_function(jit, steps, &error))(27) == 111);
    CHECK(springtail_jit_invoke(jit, relay, LIST(0x500000001), results, 2, &error));
    CHECK(results[0] == 0x280000000 && results[1] == 1);
    springtail_jit_free(jit);
}

void test_builder(void) {
    void (*tests[])(void) = {test_native_operations, test_guest_operations, test_running};
    for (size_t i = 0; i < 3; i++) {
        module = springtail_module_new();
        tests[i]();
        springtail_module_free(module);
    }
}
