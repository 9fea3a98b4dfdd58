//! Compiled functions laid end to end, and their frame table.

use std::collections::HashMap;

use springtail_abi::{GUEST_MAIN, Position, PositionLink, TableBuilder};
use springtail_codegen::{CompiledFunction, System};
use springtail_ir::{Error, FuncId, Module, SourcePos};

use crate::Machine;

/// A compiled function and its place.
#[derive(Clone, Copy, Debug)]
pub struct Placed<'a> {
    /// The function.
    pub id: FuncId,
    /// Where it starts, in bytes from the start of the text.
    pub offset: u32,
    /// What the compiler made of it.
    pub code: &'a CompiledFunction,
}

/// A stretch of code, to be placed at a multiple of [`CompiledFunction::ALIGN`].
#[derive(Debug)]
pub struct Text<'a> {
    pub(crate) machine: Machine,
    pub(crate) system: System,
    pub(crate) module: &'a Module,
    functions: Vec<Placed<'a>>,
    size: u32,
    pub(crate) has_debug_info: bool,
}

impl<'a> Text<'a> {
    /// Lays the functions out in order, with `room_after` spare bytes behind each.
    pub fn new(
        machine: Machine,
        system: System,
        module: &'a Module,
        functions: &'a [(FuncId, CompiledFunction)],
        room_after: impl Fn(&CompiledFunction) -> u64,
    ) -> Result<Text<'a>, Error> {
        let mut text = Text {
            machine,
            system,
            module,
            functions: Vec::with_capacity(functions.len()),
            size: 0,
            has_debug_info: false,
        };
        for &(id, ref code) in functions {
            let offset = text.size.next_multiple_of(CompiledFunction::ALIGN);
            let end = u64::from(offset) + code.bytes.len() as u64 + room_after(code);
            if end > i32::MAX as u64 {
                return Err(Error::new("the code passes the limit of 2 GiB").in_symbol(module.name(id)));
            }
            text.size = end as u32;
            text.functions.push(Placed { id, offset, code });
        }
        Ok(text)
    }

    /// Chooses whether the frame table places every instruction in the source, and an object has DWARF.
    pub fn with_debug_info(self, has_debug_info: bool) -> Text<'a> {
        Text { has_debug_info, ..self }
    }

    /// One of the functions, as a text of its own.
    #[cfg(feature = "object")]
    pub(crate) fn only(&self, function: &Placed<'a>) -> Text<'a> {
        let (functions, size) = (vec![Placed { offset: 0, ..*function }], function.code.bytes.len() as u32);
        Text { functions, size, ..*self }
    }

    /// The module that the functions belong to.
    pub fn module(&self) -> &'a Module {
        self.module
    }

    /// The size in bytes.
    pub fn size(&self) -> u32 {
        self.size
    }

    /// The system that the code is for.
    pub fn system(&self) -> System {
        self.system
    }

    /// The functions, in rising order of offset.
    pub fn functions(&self) -> &[Placed<'a>] {
        &self.functions
    }

    /// The code before relocation, with instructions that trap in the gaps.
    pub fn bytes(&self) -> Vec<u8> {
        let filler = match self.machine {
            Machine::X86_64 | Machine::X86_32 => 0xcc, // int3
            Machine::Arm64 => 0,                       // udf #0
        };
        let mut bytes = Vec::with_capacity(self.size as usize);
        for function in &self.functions {
            bytes.resize(function.offset as usize, filler);
            bytes.extend_from_slice(&function.code.bytes);
        }
        bytes.resize(self.size as usize, filler);
        bytes
    }

    /// Where the source defines a function, or else the first place that its code names.
    pub(crate) fn position_of(&self, function: &Placed<'_>) -> Option<SourcePos> {
        let own = self.module.function(function.id).and_then(|body| body.own_position());
        own.or_else(|| function.code.marks.iter().find_map(|mark| mark.position))
    }

    /// Each offset in a function at which the source position or the inlined call changes, and that of its body
    /// even if they do not. The prologue has the function's position, and so has a first instruction with none.
    pub(crate) fn lines(&self, function: &Placed<'a>) -> impl Iterator<Item = (u32, Option<SourcePos>, u32)> {
        let (home, marks) = (self.position_of(function), &function.code.marks);
        let body = marks.first().map(|mark| (mark.offset, mark.position.or(home), mark.inlined));
        let prologue = body.is_none_or(|(offset, ..)| offset > 0).then_some((0, home, 0));
        let changes = marks
            .array_windows()
            .filter(|[old, new]| (old.position, old.inlined) != (new.position, new.inlined));
        prologue
            .into_iter()
            .chain(body)
            .chain(changes.map(|[_, new]| (new.offset, new.position, new.inlined)))
    }

    /// What traces call a function.
    fn name(&self, id: FuncId) -> &'a str {
        Some(self.module.name(id)).filter(|&name| name != GUEST_MAIN).unwrap_or("main")
    }

    /// Adds a position to the table, with the inlined calls that lead to it. They nest only a few deep.
    fn link(
        &self,
        table: &mut TableBuilder<'a>,
        code: &CompiledFunction,
        at: Option<SourcePos>,
        inlined: u32,
    ) -> PositionLink {
        let position = at.and_then(|SourcePos { file, line, column }| {
            Some(Position { file: self.module.files().get(file.index())?, line, column })
        });
        let Some(call) = inlined.checked_sub(1).map(|index| code.inlined[index as usize]) else {
            return table.position(position);
        };
        let outer = (!call.is_tail).then(|| self.link(table, code, call.position, call.inlined));
        table.inlined_position(position, self.name(call.callee), outer)
    }

    /// The frame table, with zero in its [`CODE_FIELD`](springtail_abi::CODE_FIELD).
    pub fn frame_table(&self) -> Result<Vec<u8>, Error> {
        let mut table = TableBuilder::default();
        for function @ &Placed { id, offset, code } in &self.functions {
            table.function(self.name(id), offset, code.code_size, code.frame_size, code.frame_kind);
            // Many safepoints may share one large set, which must not be read again for each.
            let mut sets = HashMap::new();
            for safepoint in &code.safepoints {
                let roots = sets.entry((&safepoint.roots, safepoint.guest));
                let roots =
                    *roots.or_insert_with(|| table.root_set(code.roots_of(safepoint), safepoint.guest));
                let position = self.link(&mut table, code, safepoint.position, safepoint.inlined);
                table.safepoint(offset + safepoint.offset, roots, position);
            }
            for trap in &code.traps {
                let position = self.link(&mut table, code, trap.position, trap.inlined);
                table.trap(offset + trap.offset, trap.code.number(), position);
            }
            if self.has_debug_info {
                for (start, position, inlined) in self.lines(function) {
                    let position = self.link(&mut table, code, position, inlined);
                    table.line(offset + start, position);
                }
            }
        }
        table.finish(self.size).ok_or_else(|| Error::new("the frame table passes the limit of 2 GiB"))
    }
}
