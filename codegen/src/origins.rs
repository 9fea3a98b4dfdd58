//! Where each instruction comes from, through all the passes that have rewritten its function.

use std::borrow::Cow;

use springtail_ir::{Function, Value};

/// An instruction as the user wrote it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Origin {
    pub inst: Value,
}

#[derive(Clone, Debug, Default)]
pub struct Origins {
    /// Empty while the function is as the user wrote it.
    map: Vec<Origin>,
}

impl Origins {
    #[inline]
    pub fn of(&self, inst: Value) -> Origin {
        self.map.get(inst.index()).copied().unwrap_or(Origin { inst })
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
