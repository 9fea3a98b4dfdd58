//! A policy for Cranelift's inliner, which does nothing unless its embedder supplies one.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use anyhow::Result;
use cranelift_codegen::inline::{Inline, InlineCommand};
use cranelift_codegen::ir as clif;
use cranelift_module::FuncOrDataId;
use springtail::ir::Symbol;

use super::{Cranelift, convert};

/// The most CLIF instructions in a function that is inlined, before its own callees are.
const SMALL: usize = 40;

/// The functions to inline at every direct call, by Cranelift's numbers.
pub struct Inliner(HashMap<u32, clif::Function>);

impl Inliner {
    /// Takes every small function that does not reach itself through others.
    pub fn new(peer: &Cranelift) -> Result<Inliner> {
        let mut small = Inliner(HashMap::new());
        for (id, _) in peer.module.functions() {
            let mut function = clif::Function::new();
            name_every_symbol(peer, &mut function);
            peer.convert(id, &mut function)?;
            if let FuncOrDataId::Func(theirs) = peer.symbols[Symbol::from(id).index()]
                && function.dfg.num_insts() <= SMALL
            {
                small.0.insert(theirs.as_u32(), function);
            }
        }
        let recursive: HashSet<_> = small.0.keys().copied().filter(|&id| small.reaches_itself(id)).collect();
        small.0.retain(|id, _| !recursive.contains(id));
        Ok(small)
    }

    fn reaches_itself(&self, start: u32) -> bool {
        let (mut reached, mut stack) = (HashSet::new(), vec![start]);
        while let Some(id) = stack.pop() {
            let Some(function) = self.0.get(&id) else { continue };
            let callees = function.dfg.ext_funcs.keys().filter_map(|callee| number(function, callee));
            stack.extend(callees.filter(|&callee| reached.insert(callee)));
        }
        reached.contains(&start)
    }
}

/// Gives each symbol the same index in every function, before it is converted. Cranelift's inliner copies
/// the index in a symbol's address from callee to caller unchanged.
pub fn name_every_symbol(peer: &Cranelift, function: &mut clif::Function) {
    for &symbol in &peer.symbols {
        function.declare_imported_user_function(convert::user_name(symbol));
    }
}

/// The number of a callee, unless it is in the C library.
fn number(caller: &clif::Function, callee: clif::FuncRef) -> Option<u32> {
    match caller.dfg.ext_funcs[callee].name {
        clif::ExternalName::User(name) => Some(caller.params.user_named_funcs()[name].index),
        _ => None,
    }
}

impl Inline for Inliner {
    fn inline(
        &mut self,
        caller: &clif::Function,
        _: clif::Inst,
        _: clif::Opcode,
        callee: clif::FuncRef,
        _: &[clif::Value],
    ) -> InlineCommand<'_> {
        match number(caller, callee).and_then(|id| self.0.get(&id)) {
            Some(body) => InlineCommand::Inline { callee: Cow::Borrowed(body), visit_callee: true },
            None => InlineCommand::KeepCall,
        }
    }
}
