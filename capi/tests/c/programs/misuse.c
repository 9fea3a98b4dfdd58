/* A mistake gives an error that names it, and harms nothing. */
#include "compiler.h"

static springtail_module *module;
static springtail_symbol f, datum;
static springtail_builder *b;
static springtail_value x;

static void start(void) {
    b = springtail_builder_new(module, f, &error);
    x = springtail_build_param(b, 0);
}

/* The builder gives 0 from the fault on, and reports it at the end. */
#define SPOILS(step, text) \
    (start(), (void)(step), CHECK(!springtail_build_param(b, 0)), \
     FAILS(springtail_builder_finish(b, &error), MISUSE, text))

static void test_builders(springtail_symbol foreign) {
    start();
    springtail_value stale = x;
    springtail_block stale_block = springtail_build_current_block(b);
    springtail_builder_free(b);

    SPOILS(springtail_build_unary(b, SPRINGTAIL_NEG, stale),
           "springtail_build_unary: the value is another builder's, in @f");
    SPOILS(springtail_build_jump(b, stale_block), "the block is another builder's");
    SPOILS(springtail_build_jump(b, x), "the block that was given is the id of some value");
    SPOILS(springtail_build_unary(b, SPRINGTAIL_NEG, 0), "0x0 is no value");
    SPOILS(springtail_build_unary(b, SPRINGTAIL_ADD, x), "512 is no unary operation");
    SPOILS(springtail_build_binary(b, SPRINGTAIL_COPYSIGN + 1000, x, x), "is no binary operation");
    SPOILS(springtail_build_binary(b, INT32_MIN, x, x), "is no binary operation");
    SPOILS(springtail_build_convert(b, SPRINGTAIL_SEXT, SPRINGTAIL_I8, x), "16 is no type of a value");
    SPOILS(springtail_build_param(b, 1), "no parameter 1 among 1");
    SPOILS(springtail_build_result(b, x, 1), "no result 1 among 1");
    SPOILS(springtail_build_int(b, SPRINGTAIL_I32, 0x100000000), "out of range");
    SPOILS(springtail_build_int(b, SPRINGTAIL_F64, 1), "f64 is no integer");
    SPOILS(springtail_build_float(b, SPRINGTAIL_I64, 1), "i64 is no float");
    SPOILS(springtail_build_size(b, 0x80000000), "2147483648 bytes do not fit");
    SPOILS(springtail_build_tag_bits(b, x, 256), "out of range");
    SPOILS(springtail_build_load(b, SPRINGTAIL_I32, x, x, 0, SPRINGTAIL_SCALE_2 | SPRINGTAIL_SCALE_4), "two scales");
    SPOILS(springtail_build_load(b, SPRINGTAIL_I32, x, 0, 0, SPRINGTAIL_AS_I8 | SPRINGTAIL_AS_U8), "two widths");
    SPOILS(springtail_build_load(b, SPRINGTAIL_I32, x, 0, 0, SPRINGTAIL_SCALE_2), "no index");
    SPOILS(springtail_build_load(b, SPRINGTAIL_I32, x, 0, 0, 1 << 23), "unknown mark");
    SPOILS(springtail_build_trap(b, 1), "1 is no reason");
    SPOILS(springtail_build_return(b, NULL, 1), "NULL");
    SPOILS(springtail_build_return(b, &x, SIZE_MAX), "there cannot be");
    SPOILS(springtail_build_call(b, datum, NONE), "@d is data, not a function");
    SPOILS(springtail_build_call(b, foreign, NONE), "the symbol is another module's");
    SPOILS(springtail_build_address(b, f + 1000), "the symbol is another module's");
    SPOILS(springtail_build_position(b, f, 1, 1), "the file that was given is the id of some symbol");
    SPOILS(springtail_build_name(b, x, "\xff"), "the name is not UTF-8, at byte 0");

    /* What only the IR can tell comes at the end, or when it is verified. */
    start();
    FAILS(springtail_builder_finish(b, &error), IR, "in @f");
    start();
    springtail_build_return(b, LIST(x + 1000));
    FAILS(springtail_builder_finish(b, &error), IR, "in @f");
    start();
    springtail_build_position(b, springtail_module_file(module, "b.ml", &error), 4, 0);
    springtail_build_return(b, LIST(springtail_build_unary(b, SPRINGTAIL_SQRT, x)));
    CHECK(springtail_builder_finish(b, &error));
    springtail_module_verify(module, &error);
    springtail_error_visit_places(error, note_place, NULL);
    FAILS(0, IR, "sqrt");
    CHECK(noted("f@b.ml:4 "));
}

static void test_jits(void) {
    springtail_jit *jit = springtail_jit_new(module, NULL, &error);
    FAILS(springtail_jit_new(module, NULL, &error), MISUSE, "given to a JIT already");
    FAILS(springtail_jit_finalize(jit, &error), IR, "sqrt");
    for (int is_kept = 0; is_kept < 2; is_kept++) {
        start();
        springtail_build_return(b, &x, 1);
        springtail_builder_finish(b, &error);
        CHECK(is_kept ? springtail_jit_finalize(jit, &error) : springtail_jit_discard_pending(jit, &error));
    }
    CHECK(invoke(jit, f, 5) == 5);
    FAILS(springtail_builder_new(module, f, &error), IR, "already defined");
    FAILS(springtail_jit_invoke(jit, f, NONE, NONE, &error), MISUSE, "@f takes 1 and gives 1, but the call passes 0");
    FAILS(springtail_jit_invoke(jit, f, LIST(1), &x, 0, &error), MISUSE, "has room for 0");
    FAILS(springtail_jit_address(jit, datum, &error), SYMBOL, "@d is declared but not defined");
    FAILS(springtail_jit_bind_function(jit, "g", NULL, &error), MISUSE, "the address is NULL");

    /* A builder and the module's handle may outlast the JIT. */
    springtail_signature signature = springtail_signature_of_function(module, f, &error);
    f = springtail_declare_function(module, "g", SPRINGTAIL_LOCAL, signature, &error);
    start();
    springtail_jit_free(jit);
    FAILS(springtail_module_print(module, &error), MISUSE, "gone with its JIT");
    springtail_module_free(module);
    springtail_build_return(b, &x, 1);
    FAILS(springtail_builder_finish(b, &error), MISUSE, "gone with its JIT");
}

static void test_errors(void) {
    /* The first error stays, and stops all that follows. */
    bool did_more = !parse("fn c @f() {\n %x = add %y, 1\n ret\n}\ndata @d = @e") &&
                    springtail_declare_data(module, "late", SPRINGTAIL_LOCAL, &error);
    springtail_error_visit_places(error, note_place, NULL);
    FAILS(did_more, IR, "runtime.sir:2:11: unknown value `%y`");
    CHECK(noted("@runtime.sir:2 @runtime.sir:5 "));
    FAILS(named(module, "late"), SYMBOL, "there is no symbol @late");
    CHECK(!springtail_symbol_named(module, "late", NULL));
    FAILS(springtail_error_raise("my own", &error), USER, "my own");

    CHECK(springtail_error_kind(NULL) == 0 && springtail_error_outcome(NULL, NULL) == -1);
    CHECK(!springtail_build_exit_frame(NULL) && springtail_buffer_size(NULL) == 0 && !*springtail_buffer_data(NULL));
    springtail_error_clear(NULL), springtail_module_free(NULL), springtail_jit_free(NULL), springtail_task_free(NULL);
    FAILS(springtail_module_verify(NULL, &error), MISUSE, "springtail_module_verify: the module is NULL");
    FAILS(springtail_builder_finish(NULL, &error), MISUSE, "the builder is NULL");
    FAILS(springtail_jit_finalize(NULL, &error), MISUSE, "the JIT is NULL");
    FAILS(springtail_declare_data(module, NULL, SPRINGTAIL_LOCAL, &error), MISUSE, "the name is NULL");
    FAILS(springtail_declare_data(module, "e", SPRINGTAIL_C, &error), MISUSE, "32 is no linkage");
    FAILS(parse("; \xc3("), MISUSE, "the text is not UTF-8, at byte 2");
    FAILS(SIGNATURE(SPRINGTAIL_NOGC, NONE, NONE), MISUSE, "no calling convention");
    FAILS(SIGNATURE(SPRINGTAIL_TAIL, LIST(SPRINGTAIL_U8), NONE), IR, "only `c`");
    springtail_signature signature = springtail_signature_of_function(module, f, &error);
    FAILS(springtail_signature_variadic(module, signature + 1000, NONE, &error), MISUSE, "another module's");
}

void test_misuse(void) {
    springtail_module *other = parse("import fn c @f()");
    module = springtail_module_new();
    springtail_signature signature = SIGNATURE(SPRINGTAIL_C, LIST(SPRINGTAIL_WORD), LIST(SPRINGTAIL_WORD));
    f = springtail_declare_function(module, "f", SPRINGTAIL_LOCAL, signature, &error);
    datum = springtail_declare_data(module, "d", SPRINGTAIL_LOCAL, &error);
    test_errors();
    test_builders(named(other, "f"));
    test_jits();
    springtail_module_free(other);
}
