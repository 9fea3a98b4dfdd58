/* Tests the whole library. The arguments are the path of runtime.sir, and the version. */
#include <stdio.h>

#include "compiler.h"

springtail_module *parse(const char *text) {
    return springtail_module_parse(text, strlen(text), "runtime.sir", &error);
}

springtail_symbol named(springtail_module *module, const char *name) {
    return springtail_symbol_named(module, name, &error);
}

springtail_jit *compile(springtail_module *module) {
    springtail_jit *jit = springtail_jit_new(module, NULL, &error);
    springtail_jit_bind_function(jit, "host", (springtail_code *)host, &error);
    CHECK(springtail_jit_finalize(jit, &error));
    return jit;
}

uint64_t invoke(springtail_jit *jit, springtail_symbol function, uint64_t argument) {
    uint64_t result = 0;
    springtail_jit_invoke(jit, function, &argument, 1, &result, 1, &error);
    return result;
}

bool has(springtail_buffer *buffer, const char *text) {
    bool is_there = strstr(springtail_buffer_data(buffer), text);
    if (!is_there) fputs(springtail_buffer_data(buffer), stderr);
    springtail_buffer_free(buffer);
    return is_there;
}

int main(int argc, char **argv) {
    static char text[10000];
    FILE *file = argc == 3 ? fopen(argv[1], "rb") : NULL;
    CHECK(file && fread(text, 1, sizeof text - 1, file) && fclose(file) == 0);
    CHECK(strcmp(springtail_version(), argv[2]) == 0);
    test_builder(), puts("builder");
    test_modules(), puts("modules");
    test_misuse(), puts("misuse");
    test_live(), puts("live");

    springtail_module *module = parse(text);
    springtail_jit *jit = compile(module);
    entry = springtail_jit_address(jit, named(module, "entries"), &error);
    springtail_module_free(module);
    test_worlds(), puts("worlds");
    test_tasks(), puts("tasks");
    test_threads(), puts("threads");
    springtail_jit_free(jit);
    return 0;
}
