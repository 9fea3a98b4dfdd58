/* Stepping on Linux. x86 steps with the trap flag. qemu-user has no `ptrace`, so on arm64 every instruction but
 * the one about to run is a breakpoint. */

#include <signal.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unwind.h>

/* `saved` has the DWARF numbers of the callee-saved registers, and `saved_in` reads one by its place there. */
#if defined __x86_64__
static const int saved[] = {3, 6, 12, 13, 14, 15};
enum { RED_ZONE = 128, PUSHED = 8 };
#define PC(context) (context)->gregs[REG_RIP]
#define SP(context) (context)->gregs[REG_RSP]
#define LINK(context) *(uintptr_t *)SP(context)
static uintptr_t saved_in(const mcontext_t *context, size_t n) {
    return context->gregs[(int[]){REG_RBX, REG_RBP, REG_R12, REG_R13, REG_R14, REG_R15}[n]];
}
__asm__(".text\n.globl drive, driven\ndrive:\n"
        "push %rbx; push %rbp; push %r12; push %r13; push %r14; push %r15; push %rax\n"
        "mov $0x5a03, %ebx; mov $0x5a06, %ebp; mov $0x5a0c, %r12d\n"
        "mov $0x5a0d, %r13d; mov $0x5a0e, %r14d; mov $0x5a0f, %r15d\n"
        "pushf; orl $0x100, (%rsp); popf; call enter\n"
        "driven: pushf; andl $~0x100, (%rsp); popf\n"
        "pop %rcx; pop %r15; pop %r14; pop %r13; pop %r12; pop %rbp; pop %rbx; ret\n");
#elif defined __i386__
static const int saved[] = {3, 5, 6, 7};
enum { RED_ZONE = 0, PUSHED = 4 };
#define PC(context) (context)->gregs[REG_EIP]
#define SP(context) (context)->gregs[REG_ESP]
#define LINK(context) *(uintptr_t *)SP(context)
static uintptr_t saved_in(const mcontext_t *context, size_t n) {
    return context->gregs[(int[]){REG_EBX, REG_EBP, REG_ESI, REG_EDI}[n]];
}
__asm__(".text\n.globl drive, driven\ndrive:\n"
        "mov 4(%esp), %eax\n"
        "push %ebx; push %ebp; push %esi; push %edi; push %eax; push %eax; push %eax\n"
        "mov $0x5a03, %ebx; mov $0x5a05, %ebp; mov $0x5a06, %esi; mov $0x5a07, %edi\n"
        "pushf; orl $0x100, (%esp); popf; call enter\n"
        "driven: pushf; andl $~0x100, (%esp); popf\n"
        "add $12, %esp; pop %edi; pop %esi; pop %ebp; pop %ebx; ret\n");
#elif defined __aarch64__
static const int saved[] = {19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 72, 73, 74, 75, 76, 77, 78, 79};
enum { RED_ZONE = 0, PUSHED = 0 };
#define PC(context) (context)->pc
#define SP(context) (context)->sp
#define LINK(context) (context)->regs[30]
static uintptr_t saved_in(const mcontext_t *context, size_t n) {
    const struct fpsimd_context *floats = (const void *)context->__reserved;
    if (floats->head.magic != FPSIMD_MAGIC) abort();
    return saved[n] < 64 ? context->regs[saved[n]] : (uintptr_t)floats->vregs[saved[n] - 64];
}
__asm__(".text\n.balign 4\n.globl drive, driven\ndrive:\n"
        "sub sp, sp, 160; str x30, [sp, 88]\n"
        ".irp n, 19,20,21,22,23,24,25,26,27,28,29\n str x\\n, [sp, (\\n - 19) * 8]; mov x\\n, 0x5a00 + \\n\n.endr\n"
        ".irp n, 8,9,10,11,12,13,14,15\n str d\\n, [sp, (\\n + 4) * 8]; mov x2, 0x5a40 + \\n; fmov d\\n, x2\n.endr\n"
        "bl enter\ndriven:\n"
        ".irp n, 19,20,21,22,23,24,25,26,27,28,29,30\n ldr x\\n, [sp, (\\n - 19) * 8]\n.endr\n"
        ".irp n, 8,9,10,11,12,13,14,15\n ldr d\\n, [sp, (\\n + 4) * 8]\n.endr\n"
        "add sp, sp, 160; ret\n");
#endif

#ifdef __aarch64__
static uint32_t *original;

static void plant(uintptr_t address, int is_breakpoint) {
    *(uint32_t *)address = is_breakpoint ? 0xd4200000 : original[(address - code_of(table)) / 4];
    __builtin___clear_cache((char *)address, (char *)address + 4);
}

static void plant_all(void) {
    uintptr_t code = code_of(table), page = code & -(uintptr_t)sysconf(_SC_PAGESIZE);
    original = memcpy(malloc(table->code_size), (void *)code, table->code_size);
    if (mprotect((void *)page, code + table->code_size - page, PROT_READ | PROT_WRITE | PROT_EXEC)) abort();
    for (uintptr_t address = code; covers(table, address); address += 4)
        if (function_at(table, address)) plant(address, 1);
}

static void step_from(uintptr_t last, uintptr_t pc) {
    if (last) plant(last, 1);
    plant(pc, 0);
}
#else
static void plant_all(void) {}
static void step_from(uintptr_t last, uintptr_t pc) { (void)last, (void)pc; }
#endif

/* The count is -1 until the walk has left the signal handler. */
struct walk { int count; struct registers callers[MOST_FRAMES]; };

static _Unwind_Reason_Code note_frame(struct _Unwind_Context *context, void *data) {
    struct walk *walk = data;
    uintptr_t pc = _Unwind_GetIP(context);
    if (walk->count < 0) {
        if (pc == stopped_at) walk->count = 0;
        return _URC_NO_REASON;
    }
    struct registers *caller = &walk->callers[walk->count++];
    *caller = (struct registers){.pc = pc, .sp = _Unwind_GetCFA(context)};
    for (size_t n = 0; n < sizeof saved / sizeof *saved; n++) caller->saved[n] = _Unwind_GetGR(context, saved[n]);
    return pc == (uintptr_t)driven || walk->count == MOST_FRAMES ? _URC_END_OF_STACK : _URC_NO_REASON;
}

static void on_step(int signal, siginfo_t *info, void *data) {
    const mcontext_t *context = &((ucontext_t *)data)->uc_mcontext;
    struct registers now = {.pc = PC(context), .sp = SP(context)};
    (void)signal, (void)info;
    if (!covers(table, now.pc)) return;
    step_from(stopped_at, now.pc);
    stopped_at = now.pc;
    for (size_t n = 0; n < sizeof saved / sizeof *saved; n++) now.saved[n] = saved_in(context, n);

    /* A signal may overwrite anything below the stack pointer, so nothing may be kept there. */
    memset((char *)now.sp - RED_ZONE - 512, 0xda, 512);
    struct walk walk = {.count = -1};
    _Unwind_Backtrace(note_frame, &walk);
    check_step(&now, walk.callers, walk.count, LINK(context));
}

static void on_fault(int signal) { fail("the code or the unwinder got signal %d\n", signal); }

static void start_stepping(void) {
    static char handler_stack[1 << 18];
    sigaltstack(&(stack_t){.ss_sp = handler_stack, .ss_size = sizeof handler_stack}, NULL);
    sigaction(SIGTRAP, &(struct sigaction){.sa_sigaction = on_step, .sa_flags = SA_SIGINFO | SA_ONSTACK}, NULL);
    sigaction(SIGSEGV, &(struct sigaction){.sa_handler = on_fault, .sa_flags = SA_ONSTACK}, NULL);
    plant_all();
}
