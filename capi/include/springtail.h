/* Springtail's compiler: modules, the builder, objects and the JIT. docs/c-interface.md has the rules of this
 * interface, which springtail_runtime.h sums up, and docs/ir.md gives the meaning of the IR. Strings are UTF-8.
 */
#ifndef SPRINGTAIL_H
#define SPRINGTAIL_H

#include "springtail_runtime.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The library's, such as "0.1.0". */
const char *springtail_version(void);

/* Ids need no freeing, and are never 0. Each knows its kind and its owner, so a wrong one is an error. */
typedef uint64_t springtail_symbol, springtail_signature, springtail_type, springtail_file; /* of a module */
typedef uint64_t springtail_value, springtail_block, springtail_variable;                   /* of a builder */
/* A block, or one with arguments from springtail_build_edge. */
typedef uint64_t springtail_edge;

/* A size or offset in bytes, to which words can be added: SPRINGTAIL_WORDS(2) - 1. */
typedef int64_t springtail_size;
#define SPRINGTAIL_WORDS(count) ((springtail_size)(count) * 0x800000000)

/* Text or bytes, with a NUL after them that the size does not count. */
typedef struct springtail_buffer springtail_buffer;
const char *springtail_buffer_data(const springtail_buffer *buffer);
size_t springtail_buffer_size(const springtail_buffer *buffer);
void springtail_buffer_free(springtail_buffer *buffer);

/* ---- Options and targets (docs/embedding.md). NULL stands for the defaults. ---- */

typedef struct springtail_options springtail_options;

/* Those with no comment are 0 or 1. */
enum {
    SPRINGTAIL_OPTION_LEVEL = 201, /* 0, the default, or 2. */
    SPRINGTAIL_OPTION_THREADS,     /* 1, or 0 for one on each processor. */
    SPRINGTAIL_OPTION_TIMINGS,
    SPRINGTAIL_OPTION_DEBUG_INFO,
    SPRINGTAIL_OPTION_GDB,
    SPRINGTAIL_OPTION_PERF_MAP,
    SPRINGTAIL_OPTION_JIT_CAPACITY, /* In bytes, or 0 for the default. */
    SPRINGTAIL_OPTION_FUNCTION_SECTIONS,
    SPRINGTAIL_OPTION_INITIAL_EXEC,
    SPRINGTAIL_OPTION_FEW_REGISTERS,
    SPRINGTAIL_OPTION_VERIFY_PASSES,
    SPRINGTAIL_OPTION_CHECK_ALLOCATION
};

springtail_options *springtail_options_new(void);
void springtail_options_free(springtail_options *options);
bool springtail_options_set(springtail_options *options, int32_t option, int64_t value, springtail_error **error);
/* A triple, "host" or "native", and then any features: "x86_64-unknown-linux-gnu+bmi+avx". Until it is set, a JIT uses
 * "native", and all else "host", which has no optional instructions. */
bool springtail_options_set_target(springtail_options *options, const char *target, springtail_error **error);
/* The target of objects in that form, with its triple spelt out. */
springtail_buffer *springtail_options_target(const springtail_options *options);
/* Every triple, one a line. */
springtail_buffer *springtail_targets(void);

/* ---- Modules. Any thread may use one. ---- */

typedef struct springtail_module springtail_module;

springtail_module *springtail_module_new(void);
/* Reads and verifies the text form. More can then be declared and built. */
springtail_module *springtail_module_parse(const char *text, size_t length, const char *file, springtail_error **error);
/* The copy has ids of its own. */
springtail_module *springtail_module_clone(const springtail_module *module, springtail_error **error);
void springtail_module_free(springtail_module *module);

/* Compiling does this too. */
bool springtail_module_verify(const springtail_module *module, springtail_error **error);
springtail_file springtail_module_file(const springtail_module *module, const char *path, springtail_error **error);
bool springtail_module_set_counted_polls(const springtail_module *module, bool is_counted, springtail_error **error);
bool springtail_module_set_pinned_words(const springtail_module *module, uint32_t count, springtail_error **error);

/* docs/collectors.md. `functions` is indexed by role, and has 0 where there is none. */
enum {
    SPRINGTAIL_ROLE_RESERVE, SPRINGTAIL_ROLE_MAKE, SPRINGTAIL_ROLE_ALLOCATE, SPRINGTAIL_ROLE_STORE,
    SPRINGTAIL_ROLE_LOAD, SPRINGTAIL_ROLE_COPY
};
bool springtail_module_set_policy(const springtail_module *module, springtail_size header, springtail_size align,
                                  springtail_size fresh, const springtail_symbol *functions, size_t count,
                                  springtail_error **error);
bool springtail_module_use_bundled_policy(const springtail_module *module, springtail_error **error);
bool springtail_module_use_bundled_policy_with_tags(const springtail_module *module, uint32_t tags, springtail_error **error);

/* The text form, a graph for Graphviz, the machine code beside the IR, and an ELF or COFF object. `*timings` gets the
 * time of each phase as text, if the options ask for that. */
springtail_buffer *springtail_module_print(const springtail_module *module, springtail_error **error);
springtail_buffer *springtail_module_dot(const springtail_module *module, springtail_error **error);
springtail_buffer *springtail_module_disassemble(const springtail_module *module, const springtail_options *options,
                                                 springtail_error **error);
springtail_buffer *springtail_module_object(const springtail_module *module, const springtail_options *options,
                                            springtail_buffer **timings, springtail_error **error);

/* As springtail_jit_invoke, in the reference interpreter. Any trap comes back as an exception. */
bool springtail_module_interpret(const springtail_module *module, springtail_symbol function, const uint64_t *args,
                                 size_t arg_count, uint64_t *results, size_t result_count, springtail_error **error);

/* ---- Types and signatures (docs/calling-c.md) ---- */

/* The types of values, and the narrow integers of C signatures and fields. */
enum {
    SPRINGTAIL_I32 = 0x1, SPRINGTAIL_I64, SPRINGTAIL_F32, SPRINGTAIL_F64, SPRINGTAIL_WORD, SPRINGTAIL_REF,
    SPRINGTAIL_STACKPTR,
    SPRINGTAIL_I8 = 0x10, SPRINGTAIL_U8, SPRINGTAIL_I16, SPRINGTAIL_U16
};

springtail_type springtail_type_struct(const springtail_module *module, const springtail_type *fields, size_t count,
                                       springtail_error **error);
springtail_type springtail_type_union(const springtail_module *module, const springtail_type *fields, size_t count,
                                      springtail_error **error);
springtail_type springtail_type_array(const springtail_module *module, springtail_type element, uint32_t length,
                                      springtail_error **error);
/* Its size on the options' target. `offsets` has room for `count`, and gets that of each field. */
uint32_t springtail_type_layout(const springtail_module *module, springtail_type type,
                                const springtail_options *options, uint32_t *align, uint32_t *offsets, size_t count,
                                springtail_error **error);

/* A convention is one of the first four, with any of the marks: SPRINGTAIL_C | SPRINGTAIL_NOGC. */
enum {
    SPRINGTAIL_C = 0x20, SPRINGTAIL_STDCALL, SPRINGTAIL_TAIL, SPRINGTAIL_GUEST,
    SPRINGTAIL_NOGC = 0x100, SPRINGTAIL_PRESERVE_ALL = 0x200, SPRINGTAIL_NORETURN = 0x400, SPRINGTAIL_BLOCKING = 0x800
};

/* Equal signatures have equal ids. */
springtail_signature springtail_signature_of_types(const springtail_module *module, uint32_t convention,
                                                   const springtail_type *params, size_t param_count,
                                                   const springtail_type *results, size_t result_count,
                                                   springtail_error **error);
springtail_signature springtail_signature_of_function(const springtail_module *module, springtail_symbol function,
                                                      springtail_error **error);
/* `fixed`, and then `...`. List arguments in `more` only to pass a narrow integer, a struct or a union there. */
springtail_signature springtail_signature_variadic(const springtail_module *module, springtail_signature fixed,
                                                   const springtail_type *more, size_t count, springtail_error **error);
/* The type of the value that is a parameter or a result, or 0 past the last. */
springtail_type springtail_signature_type(const springtail_module *module, springtail_signature signature,
                                          bool is_result, size_t index, springtail_error **error);

/* ---- Symbols ---- */

enum { SPRINGTAIL_IMPORT = 0x31, SPRINGTAIL_LOCAL, SPRINGTAIL_HIDDEN, SPRINGTAIL_EXPORT };

/* Declaring a name again in the same way gives the same id. A guard that is no import is defined too. */
springtail_symbol springtail_declare_function(const springtail_module *module, const char *name, int32_t linkage,
                                              springtail_signature signature, springtail_error **error);
springtail_symbol springtail_declare_data(const springtail_module *module, const char *name, int32_t linkage,
                                          springtail_error **error);
springtail_symbol springtail_declare_thread_local(const springtail_module *module, const char *name, int32_t linkage,
                                                  springtail_error **error);
springtail_symbol springtail_declare_guard(const springtail_module *module, const char *name, int32_t linkage,
                                           springtail_error **error);

bool springtail_symbol_set_weak(const springtail_module *module, springtail_symbol symbol, springtail_error **error);
/* Once a JIT has finalised an open function, build it and finalise again to redefine it. */
bool springtail_symbol_set_open(const springtail_module *module, springtail_symbol function, springtail_error **error);
bool springtail_symbol_rename(const springtail_module *module, springtail_symbol symbol, const char *name,
                              springtail_error **error);

springtail_symbol springtail_symbol_named(const springtail_module *module, const char *name, springtail_error **error);
/* After 0 comes the first, and after the last comes 0. */
springtail_symbol springtail_symbol_after(const springtail_module *module, springtail_symbol symbol,
                                          springtail_error **error);
springtail_buffer *springtail_symbol_name(const springtail_module *module, springtail_symbol symbol,
                                          springtail_error **error);
int32_t springtail_symbol_linkage(const springtail_module *module, springtail_symbol symbol, springtail_error **error);
enum {
    SPRINGTAIL_IS_FUNCTION = 0x100, SPRINGTAIL_IS_DEFINED = 0x200, SPRINGTAIL_IS_WEAK = 0x400,
    SPRINGTAIL_IS_THREAD_LOCAL = 0x800, SPRINGTAIL_IS_OPEN = 0x1000
};
uint32_t springtail_symbol_flags(const springtail_module *module, springtail_symbol symbol, springtail_error **error);

/* ---- Data: pieces that lie end to end, with no padding ---- */

typedef struct springtail_contents springtail_contents;

springtail_contents *springtail_contents_new(void);
void springtail_contents_free(springtail_contents *contents);
bool springtail_contents_add_bytes(springtail_contents *contents, const void *bytes, size_t length,
                                   springtail_error **error);
bool springtail_contents_add_zeros(springtail_contents *contents, springtail_size size, springtail_error **error);
/* Each of these three adds one word. */
bool springtail_contents_add_word(springtail_contents *contents, int64_t word, springtail_error **error);
bool springtail_contents_add_size(springtail_contents *contents, springtail_size size, springtail_error **error);
bool springtail_contents_add_address(springtail_contents *contents, springtail_symbol symbol, springtail_size offset,
                                     springtail_error **error);

bool springtail_define_data(const springtail_module *module, springtail_symbol datum,
                            const springtail_contents *contents, uint32_t align, bool is_writable,
                            springtail_error **error);

/* ---- The builder. One thread uses it at a time, and a module can have any number. ---- */

typedef struct springtail_builder springtail_builder;

/* It starts in the entry block. */
springtail_builder *springtail_builder_new(const springtail_module *module, springtail_symbol function,
                                           springtail_error **error);
/* Defines the function, or reports the builder's first fault. It always frees the builder. The functions below need no
 * checking: after a fault, or with a null builder, they do nothing and give 0. */
bool springtail_builder_finish(springtail_builder *b, springtail_error **error);
/* Leaves the function undefined. */
void springtail_builder_free(springtail_builder *b);

/* The function, and the position of what follows: none, if the file is 0. */
void springtail_build_noinline(springtail_builder *b);
void springtail_build_nopoll(springtail_builder *b);
void springtail_build_own_position(springtail_builder *b, springtail_file file, uint32_t line, uint32_t column);
void springtail_build_position(springtail_builder *b, springtail_file file, uint32_t line, uint32_t column);
void springtail_build_name(springtail_builder *b, uint64_t value_or_block, const char *name);

/* Blocks. A handler takes a `word` and a `ref`, and must be given to a block before that has its terminator. */
springtail_block springtail_build_block(springtail_builder *b, const springtail_type *params, size_t count);
springtail_block springtail_build_handler_block(springtail_builder *b, bool is_traced);
void springtail_build_catch(springtail_builder *b, springtail_block block, springtail_block handler);
void springtail_build_cold(springtail_builder *b, springtail_block block);
void springtail_build_in(springtail_builder *b, springtail_block block);
springtail_block springtail_build_current_block(springtail_builder *b);
bool springtail_build_is_terminated(springtail_builder *b);
springtail_edge springtail_build_edge(springtail_builder *b, springtail_block block, const springtail_value *args,
                                      size_t count);

/* Values. An instruction gives its first result, or 0, and springtail_build_result finds the others from that. */
springtail_value springtail_build_param(springtail_builder *b, size_t index);
springtail_value springtail_build_block_param(springtail_builder *b, springtail_block block, size_t index);
springtail_value springtail_build_result(springtail_builder *b, springtail_value first, size_t index);
springtail_type springtail_build_type_of(springtail_builder *b, springtail_value value);

/* Variables, which start as zero. */
springtail_variable springtail_build_variable(springtail_builder *b, springtail_type type);
void springtail_build_set(springtail_builder *b, springtail_variable variable, springtail_value value);
springtail_value springtail_build_get(springtail_builder *b, springtail_variable variable);

/* Constants, which any block can use. A slot is known by its address. */
springtail_value springtail_build_int(springtail_builder *b, springtail_type type, int64_t value);
springtail_value springtail_build_float(springtail_builder *b, springtail_type type, double value);
springtail_value springtail_build_bits(springtail_builder *b, springtail_type type, uint64_t bits);
springtail_value springtail_build_size(springtail_builder *b, springtail_size size);
springtail_value springtail_build_address(springtail_builder *b, springtail_symbol symbol);
springtail_value springtail_build_exit_frame(springtail_builder *b);
springtail_value springtail_build_slot(springtail_builder *b, springtail_size size, uint32_t align,
                                       const uint32_t *refs, size_t ref_count, const uint32_t *stackptrs,
                                       size_t stackptr_count);

/* Operations have their names in the text form. */
enum {
    SPRINGTAIL_NEG = 0x100, SPRINGTAIL_NOT, SPRINGTAIL_CLZ, SPRINGTAIL_CTZ, SPRINGTAIL_POPCNT, SPRINGTAIL_BSWAP,
    SPRINGTAIL_SEXT8, SPRINGTAIL_SEXT16, SPRINGTAIL_ZEXT8, SPRINGTAIL_ZEXT16, SPRINGTAIL_ABS, SPRINGTAIL_SQRT,
    SPRINGTAIL_CEIL, SPRINGTAIL_FLOOR, SPRINGTAIL_TRUNC, SPRINGTAIL_NEAREST
};
springtail_value springtail_build_unary(springtail_builder *b, int32_t op, springtail_value x);

enum {
    SPRINGTAIL_ADD = 0x200, SPRINGTAIL_SUB, SPRINGTAIL_MUL, SPRINGTAIL_SMULH, SPRINGTAIL_UMULH, SPRINGTAIL_SDIV,
    SPRINGTAIL_UDIV, SPRINGTAIL_SREM, SPRINGTAIL_UREM, SPRINGTAIL_AND, SPRINGTAIL_OR, SPRINGTAIL_XOR, SPRINGTAIL_SHL,
    SPRINGTAIL_SSHR, SPRINGTAIL_USHR, SPRINGTAIL_ROTL, SPRINGTAIL_ROTR, SPRINGTAIL_DIV, SPRINGTAIL_MIN, SPRINGTAIL_MAX,
    SPRINGTAIL_COPYSIGN,
    /* The flag is result 1. */
    SPRINGTAIL_SADD_OVERFLOW = 0x300, SPRINGTAIL_UADD_OVERFLOW, SPRINGTAIL_SSUB_OVERFLOW, SPRINGTAIL_USUB_OVERFLOW,
    SPRINGTAIL_SMUL_OVERFLOW, SPRINGTAIL_UMUL_OVERFLOW,
    SPRINGTAIL_EQ = 0x400, SPRINGTAIL_NE, SPRINGTAIL_SLT, SPRINGTAIL_SLE, SPRINGTAIL_SGT, SPRINGTAIL_SGE,
    SPRINGTAIL_ULT, SPRINGTAIL_ULE, SPRINGTAIL_UGT, SPRINGTAIL_UGE, SPRINGTAIL_LT, SPRINGTAIL_LE, SPRINGTAIL_GT,
    SPRINGTAIL_GE
};
springtail_value springtail_build_binary(springtail_builder *b, int32_t op, springtail_value x, springtail_value y);

enum {
    SPRINGTAIL_SEXT = 0x500, SPRINGTAIL_ZEXT, SPRINGTAIL_WRAP, SPRINGTAIL_STOF, SPRINGTAIL_UTOF, SPRINGTAIL_FTOS,
    SPRINGTAIL_FTOU, SPRINGTAIL_PROMOTE, SPRINGTAIL_DEMOTE, SPRINGTAIL_BITCAST, SPRINGTAIL_TOREF, SPRINGTAIL_FROMREF,
    SPRINGTAIL_MAKEIMM, SPRINGTAIL_IMMBITS
};
springtail_value springtail_build_convert(springtail_builder *b, int32_t op, springtail_type to, springtail_value x);

springtail_value springtail_build_tag_bits(springtail_builder *b, springtail_value ref, uint32_t mask);
springtail_value springtail_build_select(springtail_builder *b, springtail_value condition, springtail_value if_nonzero,
                                         springtail_value if_zero);
springtail_value springtail_build_thread_address(springtail_builder *b, springtail_symbol datum);

/* Memory, at base + index * scale + offset. The index may be 0. An access is 0, or joins with `|` a scale, a narrow
 * width, marks and an alias class. */
enum {
    SPRINGTAIL_SCALE_2 = 0x1, SPRINGTAIL_SCALE_4 = 0x2, SPRINGTAIL_SCALE_8 = 0x4, SPRINGTAIL_SCALE_WORD = 0x8,
    SPRINGTAIL_AS_I8 = 0x10, SPRINGTAIL_AS_U8 = 0x20, SPRINGTAIL_AS_I16 = 0x40, SPRINGTAIL_AS_U16 = 0x80,
    SPRINGTAIL_AS_I32 = 0x100, SPRINGTAIL_AS_U32 = 0x200,
    SPRINGTAIL_TRAPPING = 0x1000, SPRINGTAIL_READONLY = 0x2000, SPRINGTAIL_SPECULATABLE = 0x4000,
    SPRINGTAIL_RELEASE = 0x8000
};
#define SPRINGTAIL_ALIAS(number) ((uint32_t)(number) << 24)
springtail_value springtail_build_load(springtail_builder *b, springtail_type type, springtail_value base,
                                       springtail_value index, springtail_size offset, uint32_t access);
void springtail_build_store(springtail_builder *b, springtail_value value, springtail_value base,
                            springtail_value index, springtail_size offset, uint32_t access);
void springtail_build_copy(springtail_builder *b, springtail_value to, springtail_value to_offset,
                           springtail_value from, springtail_value from_offset, springtail_value length);
void springtail_build_fill(springtail_builder *b, springtail_value to, springtail_value to_offset,
                           springtail_value byte, springtail_value length);

enum {
    SPRINGTAIL_ATOMIC_ADD = 0x600, SPRINGTAIL_ATOMIC_SUB, SPRINGTAIL_ATOMIC_AND, SPRINGTAIL_ATOMIC_OR,
    SPRINGTAIL_ATOMIC_XOR, SPRINGTAIL_ATOMIC_SWAP
};
springtail_value springtail_build_atomic(springtail_builder *b, int32_t op, springtail_value value,
                                         springtail_value base, springtail_size offset);
springtail_value springtail_build_atomic_load(springtail_builder *b, springtail_type type, springtail_value base,
                                              springtail_size offset);
void springtail_build_atomic_store(springtail_builder *b, springtail_value value, springtail_value base,
                                   springtail_size offset);
springtail_value springtail_build_atomic_cas(springtail_builder *b, springtail_value expected, springtail_value value,
                                             springtail_value base, springtail_size offset);
void springtail_build_fence(springtail_builder *b);

/* The policy's operations (docs/collectors.md). In guest code the context is 0. An access has only a scale. */
springtail_value springtail_build_alloc(springtail_builder *b, springtail_value context, springtail_value layout,
                                        springtail_value payload, const springtail_value *fields, size_t count);
springtail_value springtail_build_load_ref(springtail_builder *b, springtail_value context, springtail_value base,
                                           springtail_value index, springtail_size offset, uint32_t access);
void springtail_build_store_ref(springtail_builder *b, springtail_value context, springtail_value value,
                                springtail_value base, springtail_value index, springtail_size offset, uint32_t access);
void springtail_build_copy_refs(springtail_builder *b, springtail_value context, springtail_value to,
                                springtail_value to_offset, springtail_value from, springtail_value from_offset,
                                springtail_value length);

/* Only in guest code (docs/guest-ir.md). */
springtail_value springtail_build_stack_add(springtail_builder *b, springtail_value base, springtail_value bytes);
void springtail_build_poll(springtail_builder *b);
springtail_value springtail_build_context_load(springtail_builder *b, bool is_pinned, uint32_t index);
void springtail_build_context_store(springtail_builder *b, springtail_value value, bool is_pinned, uint32_t index);

springtail_value springtail_build_call(springtail_builder *b, springtail_symbol function, const springtail_value *args,
                                       size_t count);
springtail_value springtail_build_call_indirect(springtail_builder *b, springtail_signature signature,
                                                springtail_value address, const springtail_value *args, size_t count);

/* Terminators. The reason for a trap is the code of its exception, from springtail_guest.h. */
void springtail_build_tail_call(springtail_builder *b, springtail_symbol function, const springtail_value *args,
                                size_t count);
void springtail_build_tail_call_indirect(springtail_builder *b, springtail_signature signature,
                                         springtail_value address, const springtail_value *args, size_t count);
void springtail_build_jump(springtail_builder *b, springtail_edge target);
void springtail_build_branch(springtail_builder *b, springtail_value condition, springtail_edge if_nonzero,
                             springtail_edge if_zero);
void springtail_build_switch(springtail_builder *b, springtail_value operand, springtail_edge otherwise,
                             const int64_t *keys, const springtail_edge *targets, size_t count);
void springtail_build_guard(springtail_builder *b, springtail_symbol guard, springtail_edge holds,
                            springtail_edge invalid);
void springtail_build_return(springtail_builder *b, const springtail_value *results, size_t count);
void springtail_build_trap(springtail_builder *b, int32_t reason);
void springtail_build_throw(springtail_builder *b, springtail_value code, springtail_value value);
void springtail_build_rethrow(springtail_builder *b, springtail_value code, springtail_value value);

/* ---- The JIT (docs/embedding.md). Any thread may use one, also from under its code. ---- */

typedef struct springtail_jit springtail_jit;
/* Cast it to the function's real type. */
typedef void springtail_code(void);

/* Go on using the module's handle and ids, and finalise again. Freeing the JIT frees its code and data, so nothing may
 * be using them, and leaves the module's handle fit only to be freed. */
springtail_jit *springtail_jit_new(const springtail_module *module, const springtail_options *options,
                                   springtail_error **error);
void springtail_jit_free(springtail_jit *jit);

/* Give an import its address. The runtime's services and the process's dynamic symbols need none. */
bool springtail_jit_bind_function(const springtail_jit *jit, const char *name, springtail_code *function,
                                  springtail_error **error);
bool springtail_jit_bind_data(const springtail_jit *jit, const char *name, const void *address,
                              springtail_error **error);

/* Compiles all that has been defined since the last time, or none of it. SPRINGTAIL_ERROR_IR discards those
 * definitions. After any other error they still wait. */
bool springtail_jit_finalize(const springtail_jit *jit, springtail_error **error);
bool springtail_jit_discard_pending(const springtail_jit *jit, springtail_error **error);
springtail_buffer *springtail_jit_timings(const springtail_jit *jit, springtail_error **error);

/* A `c` or `stdcall` function; and any symbol, such as a datum or a springtail_entry. */
springtail_code *springtail_jit_function(const springtail_jit *jit, springtail_symbol function,
                                         springtail_error **error);
void *springtail_jit_address(const springtail_jit *jit, springtail_symbol symbol, springtail_error **error);

/* Calls a function of any convention with the bits of its arguments. A `guest` one runs in a new world, which has the
 * config, or as a callback if this thread is running a process. */
bool springtail_jit_invoke(const springtail_jit *jit, springtail_symbol function, const uint64_t *args,
                           size_t arg_count, uint64_t *results, size_t result_count, springtail_error **error);
bool springtail_jit_set_config(const springtail_jit *jit, const springtail_config *config, springtail_error **error);

/* ---- Live code (docs/live-code.md) ---- */

/* As springtail_jit_finalize, but each function is compiled at its first call. */
bool springtail_jit_finalize_lazily(const springtail_jit *jit, springtail_error **error);
/* It builds `function`, on the thread of the first call, or leaves an error. It may declare and define more, but runs
 * no generated code. Other threads wait for the JIT meanwhile. The handle is only lent. */
typedef void springtail_lazy_builder(springtail_module *module, springtail_symbol function, void *data,
                                     springtail_error **error);
/* Like any definition, it takes effect when it is finalised. */
bool springtail_jit_define_lazy(const springtail_jit *jit, springtail_symbol function, springtail_lazy_builder *build,
                                void *data, springtail_error **error);
/* Fails with the causes, if first calls have failed since the last check. */
bool springtail_jit_check_lazy(const springtail_jit *jit, springtail_error **error);

/* Of an open function, at once. */
bool springtail_jit_recompile(const springtail_jit *jit, springtail_symbol function, int32_t level,
                              springtail_error **error);
bool springtail_jit_invalidate(const springtail_jit *jit, springtail_symbol guard, springtail_error **error);
bool springtail_jit_guard_holds(const springtail_jit *jit, springtail_symbol guard, springtail_error **error);

/* How many replaced bodies are left. The next two free some, and say how many: the `guest` ones that no stack of the
 * only world that runs them holds, or those of any convention that have none of these addresses. */
size_t springtail_jit_replaced(const springtail_jit *jit, springtail_error **error);
size_t springtail_jit_reclaim(const springtail_jit *jit, const springtail_stopped *stopped, springtail_error **error);
size_t springtail_jit_free_replaced(const springtail_jit *jit, const uintptr_t *held, size_t count,
                                    springtail_error **error);
/* From now on, reclaims by itself when that world collects. No other may run the replaced `guest` functions. */
bool springtail_jit_reclaim_in(const springtail_jit *jit, const springtail_world *world, springtail_error **error);
/* Frees functions and data that nothing will use again, with their names. Their ids go stale. */
bool springtail_jit_free_symbols(const springtail_jit *jit, const springtail_symbol *symbols, size_t count,
                                 springtail_error **error);

/* Whose body, present or replaced, has this address; and where the present body is. Each is 0 if there is none. */
springtail_symbol springtail_jit_function_at(const springtail_jit *jit, uintptr_t address, springtail_error **error);
uintptr_t springtail_jit_code(const springtail_jit *jit, springtail_symbol function, size_t *size,
                              springtail_error **error);

#ifdef __cplusplus
}
#endif

#endif
