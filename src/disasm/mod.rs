//! Listings: machine code beside the IR that it comes from, and all that the compiler records about it.
//!
//! The instructions are read back by decoders that share nothing with the emitters, so a listing shows what
//! a processor would see.

mod decode;

use std::fmt::{self, Write};

use springtail_codegen::{
    CompiledFunction, Relocation, RelocationKind, RelocationTarget, Safepoint, UnwindOp,
};
use springtail_ir::{Block, FuncId, Module, Op, Run, SourcePos, Value, text};

use crate::compile::Compilers;
use crate::{Arch, Error, Options, Target};
use decode::Decoder;

/// Verifies and compiles a module, and lists the machine code of each function.
///
/// Each stretch of code stands under the IR instruction that it comes from. A comment gives an
/// instruction's relocation, the roots of a call, the reason for a trap, and how unwinding changes after it.
/// Offsets are in hexadecimal, from the start of the function. The layout is for people, and may change.
///
/// ```
/// use springtail::{Options, Target, ir};
///
/// let source = "
///     import fn tail @next(i32) -> i32
///     export fn tail @step(%n: i32) -> i32 {
///     entry:
///         %more = add %n, 1
///         tailcall @next(%more)
///     }";
/// let module = ir::text::parse(source, "step.sir")?;
/// let listing = springtail::disassemble(&module, &Target::host(), Options::default())?;
/// assert!(listing.contains("%more = add %n, 1") && listing.contains("got(@next)"));
/// # Ok::<(), springtail::Error>(())
/// ```
pub fn disassemble(module: &Module, target: &Target, options: Options) -> Result<String, Error> {
    let options = Options { annotate: true, ..options };
    let functions = Compilers::new(*target, options).compile(module, module.defined())?;
    let list = |(id, compiled): &(FuncId, CompiledFunction)| {
        Listing { module, arch: target.arch(), id: *id, compiled }.to_string()
    };
    Ok(functions.iter().map(list).collect::<Vec<_>>().join("\n"))
}

/// [`disassemble`], for the code that a JIT makes rather than an object's. It differs in guards, which are
/// no-ops, and in how it finds thread-local data. This process must be able to run the target's code.
pub fn disassemble_for_jit(module: &Module, target: &Target, options: Options) -> Result<String, Error> {
    target.check_runs_here()?;
    disassemble(module, target, Options { is_jit: true, ..options })
}

struct Listing<'a> {
    module: &'a Module,
    arch: Arch,
    id: FuncId,
    compiled: &'a CompiledFunction,
}

impl fmt::Display for Listing<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Listing { module, compiled, .. } = *self;
        let function = module.function(self.id).expect("it was compiled");
        let (code, tables) = compiled.bytes.split_at(compiled.code_size as usize);
        let (conv, name) = (module.function_signature(self.id).conv.name(), module.name(self.id));
        writeln!(f, "fn {conv} @{name}  ; {} bytes of code, a frame of {}", code.len(), compiled.frame_size)?;

        let mut decoder = Decoder::new(self.arch);
        let (mut marks, mut relocations) = (&compiled.marks[..], &compiled.relocations[..]);
        let (mut traps, mut safepoints, mut steps) =
            (&compiled.traps[..], &compiled.safepoints[..], &compiled.unwind[..]);
        let mut guards = &compiled.guards[..];
        let (mut start, mut block): (u32, _) = (0, None);
        let mut is_listed = vec![false; function.insts().len()];
        marks.iter().for_each(|mark| is_listed[mark.inst.index()] = true);
        while (start as usize) < code.len() {
            for mark in take(&mut marks, |mark| mark.offset <= start) {
                self.write_ir(f, mark.inst, &mut block, &mut is_listed)?;
            }
            let next = relocations.first().map(|relocation| (relocation.offset, self.relocation(relocation)));
            let instruction =
                decoder.decode(code, start, next.as_ref().map(|(offset, name)| (*offset, &**name)));
            let end = start + instruction.length;

            let mut notes = Vec::new();
            let relocated = take(&mut relocations, |relocation| relocation.offset < end);
            notes
                .extend(relocated.iter().skip(instruction.names_symbol.into()).map(|it| self.relocation(it)));
            for trap in take(&mut traps, |trap| trap.offset < end) {
                notes.push(format!("trap: {}{}", trap.code, self.position(trap.position)));
            }
            for site in take(&mut guards, |site| site.offset < end) {
                notes.push(format!(
                    "jumps to {:x} once @{} is invalid",
                    site.target,
                    module.name(site.guard)
                ));
            }
            for safepoint in take(&mut safepoints, |safepoint| safepoint.offset <= end) {
                notes.push(self.roots(safepoint) + &self.position(safepoint.position));
            }
            notes.extend(take(&mut steps, |step| step.offset <= end).iter().map(|step| self.unwind(step.op)));

            let bytes = hexadecimal(&code[start as usize..end as usize]);
            let width = if self.arch == Arch::Arm64 { 8 } else { 20 };
            match notes.is_empty() {
                true => writeln!(f, "{start:12x}  {bytes:width$}  {}", instruction.text)?,
                false => writeln!(
                    f,
                    "{start:12x}  {bytes:width$}  {:32}  ; {}",
                    instruction.text,
                    notes.join("; ")
                )?,
            }
            start = end;
        }

        if !tables.is_empty() {
            writeln!(f, "; jump tables and constants")?;
        }
        for (offset, row) in (code.len()..).step_by(16).zip(tables.chunks(16)) {
            writeln!(f, "{offset:12x}  {}", row.chunks(4).map(hexadecimal).collect::<Vec<_>>().join(" "))?;
        }
        Ok(())
    }
}

impl Listing<'_> {
    /// Writes an instruction, after its block's label if that changes, and after the instructions just before
    /// it that have no code of their own, such as a comparison that was fused with it.
    fn write_ir(
        &self,
        f: &mut fmt::Formatter<'_>,
        inst: Value,
        block: &mut Option<Block>,
        is_listed: &mut [bool],
    ) -> fmt::Result {
        let function = self.module.function(self.id).expect("it was compiled");
        let print = |value| text::print_inst(self.module, function, value);
        let Some(home) = function.block_of(inst) else { return writeln!(f, "    {}", print(inst)) };
        if block.replace(home) != Some(home) {
            let params: Vec<_> = function.params(home).iter().map(print).collect();
            let params = if params.is_empty() { String::new() } else { format!("({})", params.join(", ")) };
            writeln!(f, "{}{params}:", text::block_label(function, home))?;
        }
        let body = function.body(home).range();
        // The code that only moves the parameters into place stands under the label.
        if !body.contains(&inst.index()) {
            return Ok(());
        }
        let first = (body.start..inst.index()).rev().take_while(|&index| !is_listed[index]).last();
        let folded = Run::<Value>::new(first.unwrap_or(inst.index())..inst.index());
        is_listed[folded.range()].fill(true);
        let folded = folded.iter().filter(|&value| function.inst(value).op != Op::Result);
        folded.chain([inst]).try_for_each(|value| writeln!(f, "    {}", print(value)))
    }

    /// What a relocated field refers to, such as `got(@printf)`.
    fn relocation(&self, relocation: &Relocation) -> String {
        use RelocationKind::*;
        use springtail_codegen::ThreadField::*;
        let name = match relocation.target {
            RelocationTarget::Symbol(symbol) => format!("@{}", self.module.name(symbol)),
            RelocationTarget::Library(function) => function.name().into(),
            RelocationTarget::Got => "got".into(),
            RelocationTarget::TlsIndex => "_tls_index".into(),
        };
        match relocation.kind {
            Branch32 | Branch26 | Relative32 | Absolute32 | GotBase32 => name,
            GotRelative32 | GotOffset32 | GotAbsolute32 => format!("got({name})"),
            Page21 => format!("page({name})"),
            PageOffset12 => format!("low12({name})"),
            GotPage21 => format!("page(got({name}))"),
            GotPageOffset12 => format!("low12(got({name}))"),
            Thread(Descriptor32 | DescriptorCall) => format!("tlsdesc({name})"),
            Thread(DescriptorPage21) => format!("page(tlsdesc({name}))"),
            Thread(DescriptorLoad12 | DescriptorAdd12) => format!("low12(tlsdesc({name}))"),
            Thread(Offset32) => format!("got(tpoff({name}))"),
            Thread(OffsetPage21) => format!("page(got(tpoff({name})))"),
            Thread(OffsetLoad12) => format!("low12(got(tpoff({name})))"),
            Thread(Block32) => format!("secrel({name})"),
            Thread(BlockHigh12) => format!("high12(secrel({name}))"),
            Thread(BlockLow12) => format!("low12(secrel({name}))"),
        }
    }

    fn roots(&self, safepoint: &Safepoint) -> String {
        let (offsets, guest) = (self.compiled.roots_of(safepoint), safepoint.guest.unwrap_or_default());
        let (refs, stackptrs) = offsets.split_at(offsets.len() - guest.stackptr_count as usize);
        let place = |&offset: &i32| match safepoint.guest {
            None => format!("[{}{offset:+}]", decode::frame_pointer(self.arch)),
            Some(_) if offset & 1 != 0 => format!("[overflow+{}]", offset - 1),
            Some(_) => format!("[sp{:+}]", offset + guest.frame_size as i32),
        };
        let list = |offsets: &[i32], mask: u32| {
            let registers = (0..32).filter(|number| mask >> number & 1 != 0);
            let registers = registers.map(|number| decode::integer_register(self.arch, number));
            registers.chain(offsets.iter().map(place)).collect::<Vec<_>>().join(" ")
        };
        let (refs, stackptrs) = (list(refs, guest.ref_registers), list(stackptrs, guest.stackptr_registers));
        let refs = if refs.is_empty() { "no roots".into() } else { format!("roots: {refs}") };
        if stackptrs.is_empty() { refs } else { format!("{refs}; stackptrs: {stackptrs}") }
    }

    fn position(&self, position: Option<SourcePos>) -> String {
        position.map_or(String::new(), |SourcePos { file, line, column }| {
            format!(" at {}:{line}:{column}", self.module.files()[file.index()])
        })
    }

    fn unwind(&self, op: UnwindOp) -> String {
        let name = |register| decode::dwarf_register(self.arch, register);
        match op {
            UnwindOp::Cfa { register, offset } => format!("cfa = {}{offset:+}", name(register)),
            UnwindOp::Saved { register, offset } => format!("{} at cfa{offset:+}", name(register)),
            UnwindOp::Restored(register) => format!("{} restored", name(register)),
            UnwindOp::Remember => "remember unwind state".into(),
            UnwindOp::Recall => "recall unwind state".into(),
        }
    }
}

/// Splits off the front of a sorted list.
fn take<'a, T>(list: &mut &'a [T], is_due: impl Fn(&T) -> bool) -> &'a [T] {
    let due;
    (due, *list) = list.split_at(list.iter().take_while(|item| is_due(item)).count());
    due
}

fn hexadecimal(bytes: &[u8]) -> String {
    let mut digits = String::new();
    bytes.iter().for_each(|byte| write!(digits, "{byte:02x}").expect("a string takes any text"));
    digits
}

#[cfg(test)]
mod tests {
    use springtail_codegen::{SourceMark, TrapSite, UnwindStep};

    use super::*;
    use crate::ir::TrapCode;

    /// Lists code that was assembled by hand: a prologue, a call, an address, a branch and a trap.
    fn list(arch: Arch, code: &[&[u8]; 5], kinds: [(u32, RelocationKind); 2], unwind: UnwindOp) -> String {
        let source = "fn c @f() {\nentry:\n call @f()\n jump out\nout:\n trap overflow\n}";
        let module = text::parse(source, "f.sir").unwrap();
        let id = module.lookup_function("f").unwrap();
        let function = module.function(id).unwrap();
        let start = |count: usize| code[..count].concat().len() as u32;
        let mark = |(block, offset)| SourceMark {
            offset,
            inst: function.body(block).get(0).unwrap(),
            position: None,
            inlined: 0,
        };
        let target = RelocationTarget::Symbol(id.into());
        let compiled = CompiledFunction {
            bytes: [&code.concat()[..], &[1, 2, 3, 4, 5]].concat(),
            code_size: start(5),
            relocations: kinds.map(|(offset, kind)| Relocation { offset, kind, target, addend: 0 }).into(),
            unwind: vec![UnwindStep { offset: start(1), op: unwind }],
            frame_size: 16,
            frame_kind: Default::default(),
            safepoints: vec![Safepoint {
                offset: start(2),
                roots: 0..2,
                guest: None,
                position: None,
                inlined: 0,
            }],
            roots: vec![-16, -8],
            traps: vec![TrapSite { offset: start(4), code: TrapCode::Overflow, position: None, inlined: 0 }],
            guards: Vec::new(),
            inlined: Vec::new(),
            is_entry: false,
            marks: function.blocks().iter().zip([start(1), start(4)]).map(mark).collect(),
        };
        Listing { module: &module, arch, id, compiled: &compiled }.to_string()
    }

    #[test]
    fn each_record_stands_at_its_x86_instruction() {
        let code: [&[u8]; 5] =
            [&[0x55], &[0xe8, 0, 0, 0, 0], &[0x48, 0x8b, 5, 0, 0, 0, 0], &[0x75, 0xf2], &[15, 11]];
        let kinds = [(2, RelocationKind::Branch32), (9, RelocationKind::GotRelative32)];
        let expected = "\
fn c @f  ; 17 bytes of code, a frame of 16
           0  55                    push rbp                          ; rbp at cfa-16
entry:
    call @f()
           1  e800000000            call @f                           ; roots: [rbp-16] [rbp-8]
           6  488b0500000000        mov rax, [rip]                    ; got(@f)
           d  75f2                  jne short 1
out:
    trap overflow
           f  0f0b                  ud2                               ; trap: integer overflow
; jump tables and constants
          11  01020304 05
";
        assert_eq!(list(Arch::X86_64, &code, kinds, UnwindOp::Saved { register: 6, offset: -16 }), expected);
    }

    #[test]
    fn each_record_stands_at_its_arm64_instruction() {
        let words = [0xa9bf7bfd, 0x94000000, 0x90000000, 0xb5ffffc0, 0xffffffff].map(u32::to_le_bytes);
        let kinds = [(4, RelocationKind::Branch26), (8, RelocationKind::GotPage21)];
        let expected = "\
fn c @f  ; 20 bytes of code, a frame of 16
           0  fd7bbfa9  stp x29, x30, [sp, #-0x10]!       ; cfa = sp+16
entry:
    call @f()
           4  00000094  bl @f                             ; roots: [x29-16] [x29-8]
           8  00000090  adrp x0, page(got(@f))
           c  c0ffffb5  cbnz x0, 0x4
out:
    trap overflow
          10  ffffffff  (bad)                             ; trap: integer overflow
; jump tables and constants
          14  01020304 05
";
        let code = words.each_ref().map(|word| &word[..]);
        assert_eq!(list(Arch::Arm64, &code, kinds, UnwindOp::Cfa { register: 31, offset: 16 }), expected);
    }
}
