//! Look-ups of thread-local data. An ELF linker rewrites these very instructions, to relax them.

use springtail_abi::{ThreadTables, ThreadWord};
use springtail_codegen::{RelocationKind, RelocationTarget, Rep, SymbolRef, ThreadAccess, ThreadField};
use springtail_ir::Symbol;

use super::{Code, Span, moves};
use crate::encode::{Transfer, with};
use crate::immediate::{self, Constant};
use crate::registers::{FAR, SCRATCH};

/// `mrs x0, tpidr_el0`
const READ_THREAD_POINTER: u32 = 0xd53b_d040;
/// Where a Windows thread's environment block, in x18, points to its array of thread-local blocks.
const BLOCKS: u32 = 0x58;

/// With a descriptor, `result` is x0.
pub fn thread_address(code: &mut Code, access: ThreadAccess, symbol: Symbol, result: u8) {
    use ThreadField::*;
    let target = RelocationTarget::Symbol(symbol);
    let relocated = |code: &mut Code, field, word| {
        code.relocate(RelocationKind::Thread(field), target, 0);
        code.push_u32(word);
    };
    match access {
        ThreadAccess::Descriptor => {
            relocated(code, DescriptorPage21, word!(adrp x0, 0));
            relocated(code, DescriptorLoad12, word!(ldr x16, [x0]));
            relocated(code, DescriptorAdd12, word!(add x0, x0, 0));
            relocated(code, DescriptorCall, word!(blr x16));
            add_thread_pointer(code, result);
        }
        ThreadAccess::InitialExec => {
            relocated(code, OffsetPage21, word!(adrp X(result), 0));
            relocated(code, OffsetLoad12, with(word!(ldr x0, [x0]), [result, result]));
            add_thread_pointer(code, result);
        }
        ThreadAccess::ImageIndex => {
            let index = SymbolRef { target: RelocationTarget::TlsIndex, through_got: false };
            moves::symbol_address(code, SCRATCH, index);
            asm!(code; ldr w16, [x16]; ldr x17, [x18, BLOCKS]; ldr x16, [x17, x16, lsl 3]);
            relocated(code, BlockHigh12, word!(add x16, x16, 0, lsl 12));
            relocated(code, BlockLow12, with(word!(add x0, x16, 0), [result]));
        }
        ThreadAccess::Tables(tables) => look_in_tables(code, tables, target, result),
    }
}

fn add_thread_pointer(code: &mut Code, result: u8) {
    code.push_u32(with(READ_THREAD_POINTER, [SCRATCH]));
    asm!(code; add X(result), X(result), x16);
}

fn look_in_tables(code: &mut Code, tables: ThreadTables, target: RelocationTarget, result: u8) {
    let follow = |code: &mut Code, offset: i64| {
        let load = immediate::reach(code, Transfer::load(Rep::I64, None), result, offset);
        code.push_u32(with(load, [result]));
    };
    let found = code.label();
    moves::symbol_address(code, SCRATCH, SymbolRef { target, through_got: true });
    if let Some(distance) = tables.distance {
        match distance {
            ThreadWord::Elf(offset) => {
                code.push_u32(with(READ_THREAD_POINTER, [result]));
                follow(code, offset.into());
            }
            ThreadWord::Windows { index, offset } => {
                asm!(code; ldr X(result), [x18, BLOCKS]);
                follow(code, 8 * i64::from(index));
                follow(code, offset.into());
            }
        }
        asm!(code; ldr X(result), [x16, X(result)]);
        code.span(Span::Branch(word!(cbnz X(result), 0)), found);
    }
    Constant::new(tables.first_use).emit(code, FAR);
    asm!(code; blr x17; mov X(result), x16);
    code.bind(found);
}
