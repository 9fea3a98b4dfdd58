/* Symbols, data, C types, policies, options, objects and the JIT. */
#include <stdarg.h>

#include "compiler.h"

typedef struct {
    int8_t tag;
    double number;
    union {
        int16_t halves[3];
        int32_t whole;
    } rest;
} Record;

static double weigh(int32_t scale, ...) {
    va_list more;
    va_start(more, scale);
    Record record = va_arg(more, Record);
    va_end(more);
    return scale * (record.tag + record.number + record.rest.halves[2]);
}

static void test_c_types(void) {
    springtail_module *module = springtail_module_new();
    springtail_type halves = springtail_type_array(module, SPRINGTAIL_I16, 3, &error);
    springtail_type rest = springtail_type_union(module, LIST(halves, SPRINGTAIL_I32), &error);
    springtail_type record = springtail_type_struct(module, LIST(SPRINGTAIL_I8, SPRINGTAIL_F64, rest), &error);
    uint32_t align, offsets[3];
    CHECK(springtail_type_layout(module, record, NULL, &align, offsets, 3, &error) == sizeof(Record));
    CHECK(align == offsetof(Record, number) && offsets[2] == offsetof(Record, rest));
    CHECK(springtail_type_array(module, SPRINGTAIL_I16, 3, &error) == halves);
    FAILS(springtail_type_layout(module, record, NULL, NULL, offsets, 2, &error), MISUSE, "room for 2 of the 3");
    FAILS(springtail_type_struct(module, LIST(SPRINGTAIL_REF), &error), IR, "a field cannot be a `ref`");

    springtail_signature fixed = SIGNATURE(SPRINGTAIL_C, LIST(SPRINGTAIL_I32), LIST(SPRINGTAIL_F64));
    springtail_signature variadic = springtail_signature_variadic(module, fixed, &record, 1, &error);
    springtail_signature own = SIGNATURE(SPRINGTAIL_C, LIST(record, SPRINGTAIL_I8), LIST(SPRINGTAIL_F64));
    springtail_symbol import = springtail_declare_function(module, "weigh", SPRINGTAIL_IMPORT, variadic, &error);
    springtail_symbol relay = springtail_declare_function(module, "relay", SPRINGTAIL_EXPORT, own, &error);
    CHECK(springtail_signature_of_function(module, relay, &error) == own);
    CHECK(springtail_signature_type(module, own, false, 0, &error) == SPRINGTAIL_WORD);
    CHECK(springtail_signature_type(module, own, true, 0, &error) == SPRINGTAIL_F64);
    CHECK(springtail_signature_type(module, own, true, 1, &error) == 0);
    springtail_builder *b = springtail_builder_new(module, relay, &error);
    springtail_value args[] = {springtail_build_param(b, 1), springtail_build_param(b, 0)};
    springtail_value result = springtail_build_call(b, import, args, 2);
    springtail_build_return(b, &result, 1);
    springtail_builder_finish(b, &error);

    /* The definition waits while its import is missing. */
    springtail_jit *jit = springtail_jit_new(module, NULL, &error);
    FAILS(springtail_jit_finalize(jit, &error), SYMBOL, "the import @weigh was not given an address");
    FAILS(springtail_jit_function(jit, relay, &error), SYMBOL, "@relay is not finalised yet");
    springtail_jit_bind_function(jit, "weigh", (springtail_code *)weigh, &error);
    CHECK(springtail_jit_finalize(jit, &error));
    Record value = {1, 0.5, {{0, 0, 20}}};
    CHECK(((double (*)(Record, int8_t))springtail_jit_function(jit, relay, &error))(value, -2) == -43);
    springtail_jit_free(jit);
    springtail_module_free(module);
}

static void test_data(void) {
    static int outside;
    springtail_module *module = parse("thread_local data @own = i32 41\n"
                                      "fn c @count(%step: i32) -> i32 {\n"
                                      "    %place = thread_address @own\n"
                                      "    %old: i32 = load [%place]\n"
                                      "    %new = add %old, %step\n"
                                      "    store [%place], %new\n"
                                      "    ret %new\n}");
    springtail_symbol import = springtail_declare_data(module, "old name", SPRINGTAIL_IMPORT, &error);
    springtail_symbol table = springtail_declare_data(module, "t\xc3\xa4" "ble", SPRINGTAIL_HIDDEN, &error);
    springtail_contents *contents = springtail_contents_new();
    springtail_contents_add_word(contents, -7, &error);
    springtail_contents_add_size(contents, SPRINGTAIL_WORDS(3) + 1, &error);
    springtail_contents_add_address(contents, import, 2, &error);
    springtail_contents_add_zeros(contents, SPRINGTAIL_WORDS(1), &error);
    springtail_contents_add_bytes(contents, "hi", 3, &error);
    FAILS(springtail_define_data(module, table, contents, 3, true, &error), IR, "not a power of two");
    springtail_define_data(module, table, contents, 256, true, &error);
    springtail_contents_free(contents);
    springtail_symbol_rename(module, import, "outside", &error);
    springtail_symbol_set_weak(module, import, &error);

    springtail_symbol own = springtail_symbol_after(module, 0, &error), count = named(module, "count");
    CHECK(springtail_symbol_after(module, own, &error) == count && !springtail_symbol_after(module, table, &error));
    CHECK(springtail_symbol_flags(module, own, &error) == (SPRINGTAIL_IS_DEFINED | SPRINGTAIL_IS_THREAD_LOCAL));
    CHECK(springtail_symbol_flags(module, count, &error) == (SPRINGTAIL_IS_DEFINED | SPRINGTAIL_IS_FUNCTION));
    CHECK(springtail_symbol_flags(module, import, &error) == SPRINGTAIL_IS_WEAK);
    CHECK(springtail_symbol_linkage(module, table, &error) == SPRINGTAIL_HIDDEN);
    CHECK(has(springtail_symbol_name(module, table, &error), "t\xc3\xa4" "ble"));

    springtail_jit *jit = springtail_jit_new(module, NULL, &error);
    springtail_jit_bind_data(jit, "outside", &outside, &error);
    springtail_jit_finalize(jit, &error);
    intptr_t *words = springtail_jit_address(jit, table, &error);
    CHECK(words && (uintptr_t)words % 256 == 0 && words[0] == -7 && words[1] == 3 * sizeof(void *) + 1);
    CHECK(words[2] == (intptr_t)&outside + 2 && words[3]++ == 0 && strcmp((char *)&words[4], "hi") == 0);
    CHECK(invoke(jit, count, 1) == 42 && *(int32_t *)springtail_jit_address(jit, own, &error) == 42);
    springtail_module_free(module);
    springtail_jit_free(jit);
}

static void test_policy(void) {
    springtail_module *module = parse("fn c @reserve(%context: word, %bytes: word) -> word { ret %context }\n"
                                      "fn c @make(%c: word, %at: word, %layout: word, %size: word) -> ref nogc {\n"
                                      "    store [%at], %layout\n"
                                      "    %object = toref %at\n"
                                      "    ret %object\n}");
    springtail_symbol roles[SPRINGTAIL_ROLE_COPY + 2] = {0};
    roles[SPRINGTAIL_ROLE_RESERVE] = named(module, "reserve");
    roles[SPRINGTAIL_ROLE_MAKE] = named(module, "make");
    FAILS(springtail_module_set_policy(module, 0, 8, 64, roles, 7, &error), MISUSE, "at most 6");
    springtail_module_set_policy(module, SPRINGTAIL_WORDS(2), 8, 64, roles, 6, &error);
    CHECK(has(springtail_module_print(module, &error),
              "policy header 2w, align 8, fresh 64, reserve @reserve, make @make"));

    springtail_signature signature = SIGNATURE(SPRINGTAIL_C, LIST(SPRINGTAIL_WORD), LIST(SPRINGTAIL_REF));
    springtail_symbol box = springtail_declare_function(module, "box", SPRINGTAIL_LOCAL, signature, &error);
    springtail_builder *b = springtail_builder_new(module, box, &error);
    springtail_value layout = springtail_build_int(b, SPRINGTAIL_WORD, 5);
    springtail_value field = springtail_build_int(b, SPRINGTAIL_WORD, 6);
    springtail_value size = springtail_build_size(b, SPRINGTAIL_WORDS(1));
    springtail_value object = springtail_build_alloc(b, springtail_build_param(b, 0), layout, size, &field, 1);
    springtail_build_return(b, &object, 1);
    springtail_builder_finish(b, &error);
    springtail_jit *jit = compile(module);
    uintptr_t room[4] = {0};
    CHECK((uintptr_t)invoke(jit, box, (uintptr_t)room) == (uintptr_t)room && room[0] == 5 && room[2] == 6);
    springtail_jit_free(jit);
    springtail_module_free(module);
}

static void test_outputs(void) {
    springtail_module *original = parse("export fn c @f(%x: i32) -> i32 {\n %y = ctz %x\n %z = mul %y, 1\n ret %z\n}");
    springtail_module *module = springtail_module_clone(original, &error);
    springtail_options *options = springtail_options_new();
    springtail_module_free(original);
    CHECK(has(springtail_targets(), "\naarch64-pc-windows-msvc\n"));
    CHECK(has(springtail_module_dot(module, &error), "digraph"));
    FAILS(springtail_options_set_target(options, "vax", &error), TARGET, "`vax` is not supported");
    FAILS(springtail_options_set_target(options, "host+mmx", &error), TARGET, "no feature `mmx`");
    FAILS(springtail_options_set(options, SPRINGTAIL_OPTION_LEVEL, 1, &error), MISUSE, "1 is no level");
    FAILS(springtail_options_set(options, SPRINGTAIL_THREADS, 1, &error), MISUSE, "1 is no option");

    springtail_options_set_target(options, "x86_64-linux-gnu+bmi", &error);
    CHECK(has(springtail_options_target(options), "x86_64-unknown-linux-gnu+bmi"));
    CHECK(has(springtail_module_disassemble(module, options, &error), "tzcnt"));
    springtail_buffer *plain = springtail_module_object(module, options, NULL, &error), *timings;
    springtail_options_set(options, SPRINGTAIL_OPTION_DEBUG_INFO, 1, &error);
    springtail_options_set(options, SPRINGTAIL_OPTION_TIMINGS, 1, &error);
    springtail_options_set(options, SPRINGTAIL_OPTION_LEVEL, 2, &error);
    springtail_buffer *object = springtail_module_object(module, options, &timings, &error);
    CHECK(object && has(timings, "optimise") && springtail_buffer_size(object) > springtail_buffer_size(plain));
    CHECK(has(plain, "\177ELF") && has(object, "\177ELF"));

    /* No host runs this one, and the module outlasts the refusal. */
    springtail_options_set_target(options, "aarch64-pc-windows-msvc", &error);
    CHECK(has(springtail_module_object(module, options, NULL, &error), "\x64\xaa"));
    FAILS(springtail_jit_new(module, options, &error), TARGET, "cannot run in a process");
    springtail_options_set_target(options, "native", &error);
    springtail_jit *jit = springtail_jit_new(module, options, &error);
    springtail_options_free(options);
    CHECK(springtail_jit_finalize(jit, &error) && invoke(jit, named(module, "f"), 48) == 4);
    CHECK(has(springtail_jit_timings(jit, &error), "optimise"));
    springtail_jit_free(jit);
    springtail_module_free(module);
}

static void set_word(uintptr_t *user, uintptr_t *pinned, springtail_interrupter *interrupter, void *data) {
    (void)pinned, (void)data;
    user[0] = 84;
    springtail_interrupter_free(interrupter);
}

static void test_guest_invocation(void) {
    springtail_module *module = parse("fn guest @f(%x: word) -> word {\n"
                                      " %w = context_load 0\n %y = udiv %w, %x\n ret %y\n}");
    springtail_symbol f = named(module, "f");
    springtail_config *config = springtail_config_new();
    springtail_jit *jit = compile(module);
    springtail_config_on_attach(config, set_word, NULL, &error);
    CHECK(springtail_jit_set_config(jit, config, &error) && invoke(jit, f, 2) == 42);
    springtail_config_set(config, SPRINGTAIL_TRACE_DEPTH, 1, &error);
    FAILS(springtail_jit_set_config(jit, config, &error), MISUSE, "default stack limit");
    FAILS(springtail_jit_function(jit, f, &error), MISUSE, "C cannot call");
    for (int is_interpreted = 0; is_interpreted < 2; is_interpreted++) {
        uintptr_t words[2];
        is_interpreted ? springtail_module_interpret(module, f, LIST(0), NONE, &error) : invoke(jit, f, 0);
        int32_t outcome = springtail_error_outcome(error, words);
        FAILS(0, ENDED, "integer divide by zero");
        CHECK(outcome == SPRINGTAIL_THREW && (intptr_t)words[0] == SPRINGTAIL_DIVIDE_BY_ZERO);
    }
    springtail_config_free(config);
    springtail_jit_free(jit);
    springtail_module_free(module);
}

void test_modules(void) {
    test_c_types();
    test_data();
    test_policy();
    test_outputs();
    test_guest_invocation();
}
