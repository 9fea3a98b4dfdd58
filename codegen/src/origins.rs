//! Where each instruction comes from, through all the passes that have rewritten its function.

use std::borrow::Cow;

use springtail_ir::{Block, FuncId, Function, Module, SourcePos, Value};

use crate::InlinedCall;

/// An instruction as the user wrote it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Origin {
    /// 0 for the function being compiled, or else one more than an index into [`Origins::inlined`].
    pub inlined: u32,
    pub inst: Value,
}

impl Origin {
    /// That of a constant or a parameter.
    pub const NONE: Origin = Origin::entry(0);

    /// The entry of the function being compiled, or of an inlined one, before its first instruction.
    pub const fn entry(inlined: u32) -> Origin {
        Origin { inlined, inst: Value::NONE }
    }
}

/// A call whose callee's body was copied in.
#[derive(Clone, Copy, Debug)]
pub struct Inlined {
    pub callee: FuncId,
    pub call: Origin,
    /// Whether the callee has taken the place of the whole frame.
    pub is_tail: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Origins {
    /// Empty while the function is as the user wrote it.
    map: Vec<Origin>,
    pub inlined: Vec<Inlined>,
}

impl Origins {
    pub fn new(map: Vec<Origin>, inlined: Vec<Inlined>) -> Origins {
        Origins { map, inlined }
    }

    #[inline]
    pub fn of(&self, inst: Value) -> Origin {
        self.map.get(inst.index()).copied().unwrap_or(Origin { inlined: 0, inst })
    }

    /// Goes on with the function that a pass has made, if it has. `source` gives the old instruction for each
    /// new one.
    pub fn follow(
        &mut self,
        function: &mut Cow<Function>,
        new: Option<Function>,
        source: impl Fn(Value) -> Value,
    ) {
        if let Some(new) = new {
            self.map = (0..new.insts().len()).map(|inst| self.of(source(Value::new(inst)))).collect();
            *function = Cow::Owned(new);
        }
    }
}

/// The function as the user wrote it, and the way back to it.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub module: &'a Module,
    pub function: &'a Function,
    pub origins: &'a Origins,
}

impl Source<'_> {
    fn call(&self, origin: Origin) -> Option<&Inlined> {
        self.origins.inlined.get((origin.inlined as usize).checked_sub(1)?)
    }

    fn position_of(&self, origin: Origin) -> Option<SourcePos> {
        let function =
            self.call(origin).map_or(Some(self.function), |call| self.module.function(call.callee))?;
        origin.inst.present().map_or_else(|| function.entry_position(), |inst| function.position(inst))
    }

    /// The position of an instruction, and the inlined call that it is in.
    pub fn position(&self, inst: Value) -> (Option<SourcePos>, u32) {
        let origin = self.origins.of(inst);
        (self.position_of(origin), origin.inlined)
    }

    /// The user's own instruction: for inlined code, the outermost call, and for the entry, the first.
    pub fn inst(&self, inst: Value) -> Value {
        let mut origin = self.origins.of(inst);
        while let Some(inlined) = self.call(origin) {
            origin = inlined.call;
        }
        origin.inst.present().unwrap_or(Value::new(self.function.body(Block::ENTRY).range().start))
    }

    pub fn inlined_calls(&self) -> impl Iterator<Item = InlinedCall> {
        self.origins.inlined.iter().map(|&Inlined { callee, call, is_tail }| InlinedCall {
            callee,
            position: self.position_of(call),
            inlined: call.inlined,
            is_tail,
        })
    }
}
