//! Variables in a draft. It only notes where they are mentioned, for `ssa/` to work out their values.

use super::Draft;
use crate::{Block, Type, Value, Variable};

#[derive(Clone, Copy, Debug)]
pub(super) struct DraftVariable {
    pub ty: Type,
    /// The last block to mention the variable, and its value there.
    pub latest: Option<(Block, Value)>,
}

/// One `set`, or one `get` whose value the block at hand did not know.
#[derive(Clone, Copy, Debug)]
pub(super) struct Mention {
    pub variable: Variable,
    pub block: Block,
    pub value: Value,
    /// For a `set`, the next value that the draft made. For a `get`, [`Value::NONE`].
    pub set_before: Value,
}

impl Mention {
    #[inline]
    pub fn is_set(&self) -> bool {
        self.set_before != Value::NONE
    }
}

impl Draft {
    /// Declares a variable. It holds zero until it is set.
    pub fn variable(&mut self, ty: Type) -> Variable {
        if self.has_room(self.variables.len(), "variables") {
            self.variables.push(DraftVariable { ty, latest: None });
        }
        Variable::new(self.variables.len() - 1)
    }

    #[inline]
    fn mention(&mut self, mention: Mention) {
        if self.has_room(self.mentions.len(), "mentions of variables") {
            self.mentions.push(mention);
        }
    }

    /// Sets a variable at the end of the current block.
    pub fn set(&mut self, variable: Variable, value: Value) {
        let (block, ty) = (self.current_block(), self.ty(value));
        let Some(data) = self.variables.get_mut(variable.index()) else {
            return self.fail("a variable belongs to another function");
        };
        if Some(data.ty) != ty {
            let found = ty.map_or("something that is no value of this function", Type::name);
            let message = format!("variable {} is {}, but is set to {found}", variable.index(), data.ty);
            return self.fail(&message);
        }
        data.latest = Some((block, value));
        self.mention(Mention { variable, block, value, set_before: Value::new(self.insts.len()) });
        if self.is_terminated() {
            self.fail("a variable is set after the block's terminator");
        }
    }

    /// The value of a variable at the end of the current block.
    pub fn get(&mut self, variable: Variable) -> Value {
        let block = self.current_block();
        match self.variables.get(variable.index()).copied() {
            Some(DraftVariable { latest: Some((known_in, value)), .. }) if known_in == block => value,
            Some(DraftVariable { ty, .. }) => {
                let value = self.forward(ty);
                self.variables[variable.index()].latest = Some((block, value));
                self.mention(Mention { variable, block, value, set_before: Value::NONE });
                value
            }
            None => {
                self.fail("a variable belongs to another function");
                Value::INVALID
            }
        }
    }
}
