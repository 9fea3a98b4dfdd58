//! The names that values and blocks are printed with.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use super::quote;
use crate::{Block, Function, Value};

/// The label of `block`: its name, or else `b` and its number. Unlike [`print`](super::print), this does not
/// tell apart the blocks that share a name.
pub fn block_label(function: &Function, block: Block) -> String {
    quote::label(&block_name(function, block))
}

fn block_name(function: &Function, block: Block) -> Cow<'_, str> {
    function.block_name(block).map_or_else(|| format!("b{}", block.index()).into(), Cow::Borrowed)
}

fn value_name(function: &Function, value: Value) -> Cow<'_, str> {
    function.value_name(value).map_or_else(|| value.index().to_string().into(), Cow::Borrowed)
}

/// The new names of the values and blocks whose own are taken, by index. The default renames nothing.
#[derive(Default)]
pub(super) struct Renames {
    values: HashMap<usize, String>,
    blocks: HashMap<usize, String>,
}

impl Renames {
    /// Makes every name in `function` unique.
    pub fn new(function: &Function) -> Renames {
        let values = (function.constants().len()..function.insts().len()).map(Value::new);
        let values = values.filter(|&value| function.ty(value).is_some());
        Renames {
            values: renames(values.map(|value| (value.index(), value_name(function, value))).collect()),
            blocks: renames(
                function.blocks().iter().map(|block| (block.index(), block_name(function, block))).collect(),
            ),
        }
    }

    pub fn value(&self, function: &Function, value: Value) -> String {
        match self.values.get(&value.index()) {
            Some(name) => quote::name('%', name),
            None => quote::name('%', &value_name(function, value)),
        }
    }

    pub fn block(&self, function: &Function, block: Block) -> String {
        self.blocks
            .get(&block.index())
            .map_or_else(|| block_label(function, block), |name| quote::label(name))
    }
}

/// The first to want a name keeps it. Each of the others adds its index, which keeps them apart from one
/// another, until the name is one that nobody wants.
fn renames(wanted: Vec<(usize, Cow<str>)>) -> HashMap<usize, String> {
    let mut taken = HashSet::new();
    let repeats: Vec<_> = wanted.iter().filter(|(_, name)| !taken.insert(&**name)).collect();
    let rename = |(index, name): &(usize, Cow<str>)| {
        let mut name = name.to_string();
        while taken.contains(&*name) {
            name = format!("{name}.{index}");
        }
        (*index, name)
    };
    repeats.into_iter().map(rename).collect()
}
