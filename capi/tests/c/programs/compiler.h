/* What the tests of the compiler share. */
#include <springtail.h>

#include "check.h"

#define SIGNATURE(...) springtail_signature_of_types(module, __VA_ARGS__, &error)

springtail_module *parse(const char *text);
springtail_symbol named(springtail_module *module, const char *name);
/* A JIT that has finalised the module. */
springtail_jit *compile(springtail_module *module);
/* Invokes a function of one argument and one result. */
uint64_t invoke(springtail_jit *jit, springtail_symbol function, uint64_t argument);
/* Whether the buffer has this text in it. It is freed. */
bool has(springtail_buffer *buffer, const char *text);

void test_builder(void), test_modules(void), test_misuse(void), test_live(void);
