//! Converts a function to CLIF, one operation to its best equivalent, with no optimisation.
//!
//! Where the two IRs differ in shape, Cranelift gets the one that costs it least. A constant is made once, in
//! the entry block, and its optimiser sinks it to its uses. A comparison stays an `i8` until something needs
//! the `i32`. Cranelift has only 64-bit targets here, so `word` is `i64`. `ref`s, guest code and C aggregates
//! are refused, since the programs that are compared have none.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::immediates::{Ieee32, Ieee64};
use cranelift_codegen::ir::{self as clif, AbiParam, InstBuilder, types};
use cranelift_codegen::isa::CallConv;
use cranelift_module::FuncOrDataId;
use springtail_ir::{
    self as ir, Block, Callee, FuncId, Function, List, Op, Signature, Symbol, Type, Value, WordSize,
};

use super::Cranelift;

pub const WORD: WordSize = WordSize::Bits64;

pub struct Converter<'a> {
    peer: &'a Cranelift<'a>,
    pub function: &'a Function,
    pub cursor: FuncCursor<'a>,
    pub values: Vec<Option<clif::Value>>,
    pub blocks: Vec<Option<clif::Block>>,
    /// How many edges enter each block.
    pub entries: Vec<u32>,
    slots: Vec<clif::StackSlot>,
    signatures: HashMap<clif::Signature, clif::SigRef>,
    callees: HashMap<(clif::ExternalName, clif::SigRef), clif::FuncRef>,
}

/// Where a call goes.
pub enum Destination {
    Direct(clif::FuncRef),
    Indirect(clif::SigRef, clif::Value),
}

pub fn function(peer: &Cranelift, id: FuncId, out: &mut clif::Function) -> Result<()> {
    let function = peer.module.function(id).expect("the function is defined");
    ensure!(function.insts().iter().all(|inst| inst.ty != Some(Type::Ref)), "`ref` is not converted");
    for inst in function.insts() {
        if let Op::Call(callee, _) | Op::TailCall(callee, _) = inst.op {
            check(peer.module.callee_signature(callee).context("a callee has no signature")?)?;
        }
    }
    out.signature = signature(peer.module.function_signature(id), peer.isa.default_call_conv());
    let mut slots = Vec::new();
    for slot in function.slots() {
        let (size, align) = (slot.size.resolve(WORD).try_into()?, slot.align.max(8).ilog2() as u8);
        let data = clif::StackSlotData::new(clif::StackSlotKind::ExplicitSlot, size, align);
        slots.push(out.create_sized_stack_slot(data));
    }
    let mut converter = Converter {
        peer,
        function,
        cursor: FuncCursor::new(out),
        values: vec![None; function.insts().len()],
        blocks: vec![None; function.blocks().len()],
        entries: vec![0; function.blocks().len()],
        slots,
        signatures: HashMap::new(),
        callees: HashMap::new(),
    };
    function.edges().iter().for_each(|edge| converter.entries[edge.to.index()] += 1);

    converter.enter(Block::ENTRY);
    for value in function.constants().iter() {
        converter.values[value.index()] = Some(converter.constant(value)?);
    }
    for block in reverse_postorder(function) {
        // A block that only traps is gone if every branch to it became a conditional trap.
        if converter.blocks[block.index()].is_some() {
            converter.enter(block);
            for value in function.body(block).iter() {
                match function.inst(value).op.is_terminator() {
                    true => converter.terminator(function.inst(value))?,
                    false => converter.operation(value)?,
                }
            }
        }
    }
    Ok(())
}

/// The reachable blocks, each after those that dominate it.
fn reverse_postorder(function: &Function) -> Vec<Block> {
    let (mut order, mut seen) = (Vec::new(), vec![false; function.blocks().len()]);
    let mut stack = vec![(Block::ENTRY, function.successors(Block::ENTRY).iter())];
    seen[Block::ENTRY.index()] = true;
    while let Some((block, edges)) = stack.last_mut() {
        match edges.next_back().map(|edge| function.edge(edge).to) {
            Some(next) if std::mem::replace(&mut seen[next.index()], true) => {}
            Some(next) => stack.push((next, function.successors(next).iter())),
            None => {
                order.push(*block);
                stack.pop();
            }
        }
    }
    order.reverse();
    order
}

pub fn ty(ty: Type) -> clif::Type {
    match ty {
        Type::I32 => types::I32,
        Type::I64 | Type::Word | Type::Ref | Type::StackPtr => types::I64,
        Type::F32 => types::F32,
        Type::F64 => types::F64,
        _ => unreachable!("every type is listed"),
    }
}

/// Refuses a signature that has no plain equivalent.
pub fn check(signature: &Signature) -> Result<()> {
    let is_native = matches!(signature.conv, ir::CallConv::C | ir::CallConv::Tail);
    ensure!(
        is_native && signature.c_types().is_none(),
        "only scalar `c` and `tail` signatures are converted"
    );
    Ok(())
}

/// A signature, where `c` is the platform's C convention.
pub fn signature(signature: &Signature, c: CallConv) -> clif::Signature {
    let list = |types: &[Type]| types.iter().map(|&it| AbiParam::new(ty(it))).collect();
    let call_conv = if signature.conv == ir::CallConv::Tail { CallConv::Tail } else { c };
    clif::Signature { params: list(&signature.params), returns: list(&signature.results), call_conv }
}

/// The name by which `cranelift_module` knows a symbol.
pub fn user_name(symbol: FuncOrDataId) -> clif::UserExternalName {
    match symbol {
        FuncOrDataId::Func(id) => clif::UserExternalName::new(0, id.as_u32()),
        FuncOrDataId::Data(id) => clif::UserExternalName::new(1, id.as_u32()),
    }
}

impl Converter<'_> {
    /// The value as it was made: an `i8` if it is a comparison or an overflow flag.
    pub fn condition(&self, value: Value) -> clif::Value {
        self.values[value.index()].expect("a definition dominates its uses")
    }

    /// The value in its own type.
    pub fn value(&mut self, value: Value) -> clif::Value {
        let made = self.condition(value);
        if self.type_of(made) == types::I8 { self.cursor.ins().uextend(types::I32, made) } else { made }
    }

    pub fn list(&mut self, list: List) -> Vec<clif::Value> {
        self.function.list(list).iter().map(|&value| self.value(value)).collect()
    }

    pub fn type_of(&self, value: clif::Value) -> clif::Type {
        self.cursor.func.dfg.value_type(value)
    }

    /// The CLIF block for `block`, which is made at its first mention.
    pub fn block(&mut self, block: Block) -> clif::Block {
        *self.blocks[block.index()].get_or_insert_with(|| {
            let made = self.cursor.func.dfg.make_block();
            for param in self.function.params(block).iter() {
                let ty = ty(self.function.ty(param).expect("a parameter has a type"));
                self.values[param.index()] = Some(self.cursor.func.dfg.append_block_param(made, ty));
            }
            made
        })
    }

    fn enter(&mut self, block: Block) {
        let made = self.block(block);
        let layout = &mut self.cursor.func.layout;
        if !layout.is_block_inserted(made) {
            layout.append_block(made);
            if self.function.is_cold(block) && block != Block::ENTRY {
                layout.set_cold(made);
            }
        }
        self.cursor.goto_bottom(made);
    }

    fn constant(&mut self, value: Value) -> Result<clif::Value> {
        let inst = self.function.inst(value);
        let ty = ty(inst.ty.expect("a constant has a type"));
        Ok(match inst.op {
            Op::Const(bits) if ty == types::F32 => self.cursor.ins().f32const(Ieee32::with_bits(bits as u32)),
            Op::Const(bits) if ty == types::F64 => self.cursor.ins().f64const(Ieee64::with_bits(bits)),
            Op::Const(bits) => self.cursor.ins().iconst(ty, bits as i64),
            Op::Size(size) => self.cursor.ins().iconst(ty, size.resolve(WORD)),
            Op::SlotAddress(slot) => self.cursor.ins().stack_addr(ty, self.slots[slot.index()], 0),
            Op::SymbolAddress(symbol) => {
                // The linker brings imports near as well, since the program is not position-independent.
                let (name, offset) = (self.name(symbol), 0.into());
                let data = clif::GlobalValueData::Symbol { name, offset, colocated: true, tls: false };
                let global = self.cursor.func.create_global_value(data);
                self.cursor.ins().symbol_value(ty, global)
            }
            op => bail!("{op:?} is not converted"),
        })
    }

    fn name(&mut self, symbol: Symbol) -> clif::ExternalName {
        let name = user_name(self.peer.symbols[symbol.index()]);
        clif::ExternalName::user(self.cursor.func.declare_imported_user_function(name))
    }

    /// Where a call with these arguments goes. Cranelift has no variadic calls, so one gets a signature of
    /// its own, which passes integers in the same way.
    pub fn destination(&mut self, callee: Callee, address: Value, args: &[clif::Value]) -> Destination {
        let ours = self.peer.module.callee_signature(callee).expect("the module is verified");
        let mut theirs = signature(ours, self.peer.isa.default_call_conv());
        for &arg in &args[ours.params.len()..] {
            assert!(self.type_of(arg).is_int(), "Cranelift cannot pass a float to a variadic function");
            theirs.params.push(AbiParam::new(self.type_of(arg)));
        }
        let signature = self.import_signature(theirs);
        match callee.function() {
            Some(id) => {
                let name = self.name(id.into());
                Destination::Direct(self.import_function(name, signature))
            }
            None => Destination::Indirect(signature, self.value(address)),
        }
    }

    /// Calls the C library and ignores the result.
    pub fn call_library(&mut self, callee: clif::LibCall, args: &[clif::Value]) {
        let mut signature = clif::Signature::new(self.peer.isa.default_call_conv());
        signature.params.extend(args.iter().map(|&arg| AbiParam::new(self.type_of(arg))));
        let signature = self.import_signature(signature);
        let callee = self.import_function(clif::ExternalName::LibCall(callee), signature);
        self.cursor.ins().call(callee, args);
    }

    fn import_signature(&mut self, signature: clif::Signature) -> clif::SigRef {
        *self
            .signatures
            .entry(signature)
            .or_insert_with_key(|key| self.cursor.func.import_signature(key.clone()))
    }

    fn import_function(&mut self, name: clif::ExternalName, signature: clif::SigRef) -> clif::FuncRef {
        *self.callees.entry((name.clone(), signature)).or_insert_with(|| {
            self.cursor.func.import_function(clif::ExtFuncData {
                name,
                signature,
                colocated: true,
                patchable: false,
            })
        })
    }
}
