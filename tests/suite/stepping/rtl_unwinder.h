/* Stepping on 64-bit Windows, with the trap flag and a vectored exception handler. */

#include <windows.h>

enum { PUSHED = 8, TRAP_FLAG = 0x100 };

__asm__(".text\n.globl drive, driven\ndrive:\n"
        ".irp r, rbx,rbp,rsi,rdi,r12,r13,r14,r15\n push %\\r\n.endr\n sub $200, %rsp\n"
        "mov $0x5a03, %ebx; mov $0x5a05, %ebp; mov $0x5a06, %esi; mov $0x5a07, %edi\n"
        ".irp n, 12,13,14,15\n mov $0x5a00 + \\n, %r\\n\n.endr\n"
        ".irp n, 6,7,8,9,10,11,12,13,14,15\n movups %xmm\\n, (\\n - 4) * 16(%rsp)\n"
        " mov $0x5a40 + \\n, %eax; movd %eax, %xmm\\n; pshufd $0, %xmm\\n, %xmm\\n\n.endr\n"
        "pushfq; orl $0x100, (%rsp); popfq; call enter\ndriven:\n"
        ".irp n, 6,7,8,9,10,11,12,13,14,15\n movups (\\n - 4) * 16(%rsp), %xmm\\n\n.endr\n"
        "add $200, %rsp\n.irp r, r15,r14,r13,r12,rdi,rsi,rbp,rbx\n pop %\\r\n.endr\n ret\n");

/* Eight integer registers, then both halves of xmm6 to xmm15. */
static struct registers registers_of(const CONTEXT *c) {
    struct registers registers = {c->Rip, c->Rsp, {c->Rbx, c->Rbp, c->Rsi, c->Rdi, c->R12, c->R13, c->R14, c->R15}};
    memcpy(&registers.saved[8], &c->Xmm6, 10 * sizeof c->Xmm6);
    return registers;
}

static void unwind(CONTEXT *context) {
    DWORD64 base, frame;
    void *handler_data;
    RUNTIME_FUNCTION *entry = RtlLookupFunctionEntry(context->Rip, &base, NULL);
    if (entry) {
        RtlVirtualUnwind(UNW_FLAG_NHANDLER, base, context->Rip, entry, context, &handler_data, &frame, NULL);
    } else {
        context->Rip = *(DWORD64 *)context->Rsp;
        context->Rsp += 8;
    }
}

static LONG WINAPI on_step(EXCEPTION_POINTERS *exception) {
    CONTEXT *context = exception->ContextRecord;
    DWORD code = exception->ExceptionRecord->ExceptionCode;
    if (code != EXCEPTION_SINGLE_STEP) fail("the code or the unwinder raised %#x\n", code);
    if (context->Rip != (uintptr_t)driven) context->EFlags |= TRAP_FLAG;
    if (!covers(table, context->Rip)) return EXCEPTION_CONTINUE_EXECUTION;
    stopped_at = context->Rip;

    /* Windows has no red zone, but Wine spares 128 bytes below the stack pointer. */
    memset((char *)context->Rsp - 128, 0xda, 128);
    struct registers now = registers_of(context), callers[MOST_FRAMES];
    CONTEXT caller = *context;
    int count = 0;
    do {
        unwind(&caller);
        callers[count++] = registers_of(&caller);
    } while (covers(table, caller.Rip) && count < MOST_FRAMES);
    check_step(&now, callers, count, *(uintptr_t *)context->Rsp);
    return EXCEPTION_CONTINUE_EXECUTION;
}

static void start_stepping(void) { AddVectoredExceptionHandler(1, on_step); }
