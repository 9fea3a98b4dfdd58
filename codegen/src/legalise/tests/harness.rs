//! Runs a module as it is and as it is split, both in the reference interpreter.

use std::ops::Range;

use springtail_ir::interp::{Host, Interpreter, Stop};
use springtail_ir::rewrite::{Rewriter, Scratch};
use springtail_ir::{
    ConvertOp, Error, FuncId, Function, Inst, Module, Op, Scalar, Signature, Symbol, TrapCode, Type, Value,
    WordSize, text,
};

use crate::legalise::Legaliser;

/// The addresses that programs are given. The stack lies below, and nothing above.
pub const HEAP: Range<u64> = 64..96;

#[derive(Clone, Debug, PartialEq)]
struct Memory(Vec<u8>);

impl Memory {
    fn bytes(&mut self, address: u64, size: u32) -> Result<&mut [u8], Error> {
        let range = address as usize..(address as usize).saturating_add(size as usize);
        self.0.get_mut(range).ok_or_else(|| Error::new(format!("the address {address:#x} is bad")))
    }
}

impl Host for Memory {
    fn symbol_address(&mut self, _: Symbol) -> Result<u64, Error> {
        Ok(HEAP.start)
    }

    fn function_at(&self, _: u64) -> Option<FuncId> {
        None
    }

    fn stack(&mut self) -> Range<u64> {
        8..HEAP.start
    }

    fn exit_frame(&mut self) -> Result<u64, Error> {
        Err(Error::new("there is no collector"))
    }

    fn is_accessible(&mut self, address: u64, size: u32, _: bool) -> bool {
        self.bytes(address, size).is_ok()
    }

    fn load(&mut self, address: u64, size: u32) -> Result<u64, Error> {
        Ok(self.bytes(address, size)?.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte)))
    }

    fn store(&mut self, address: u64, size: u32, bits: u64) -> Result<(), Error> {
        self.bytes(address, size)?.copy_from_slice(&bits.to_le_bytes()[..size as usize]);
        Ok(())
    }

    fn copy(&mut self, _: u64, _: u64, _: u64) -> Result<(), Error> {
        Err(Error::new("no test copies"))
    }

    fn fill(&mut self, _: u64, _: u8, _: u64) -> Result<(), Error> {
        Err(Error::new("no test fills"))
    }

    /// Every import lays its arguments end to end in the heap, as they would lie on a stack.
    fn call(
        &mut self,
        _: &mut Interpreter<'_>,
        _: &Signature,
        mut address: u64,
        args: &[Scalar],
        _: &mut Vec<Scalar>,
    ) -> Result<(), Stop> {
        for arg in args {
            let size = arg.ty().bytes(WordSize::Bits32);
            self.store(address, size, arg.bits())?;
            address += u64::from(size);
        }
        Ok(())
    }
}

pub fn parse(source: &str) -> Module {
    text::parse(source, "test.sir").unwrap_or_else(|errors| panic!("{errors:?} in\n{source}"))
}

/// Turns the `f64` atomics, which the verifier refuses, into `i64` atomics between bit casts.
fn with_integer_atomics(old: &Function) -> Function {
    let mut scratch = Scratch::default();
    let mut new = Rewriter::new(old, |_| None, &mut scratch);
    let cast = |to, x| Inst::new(Op::Convert(ConvertOp::Bitcast), Some(to), [x]);
    while let Some(value) = new.next_inst() {
        let Inst { op, ty, args } = *old.inst(value);
        if !matches!(op, Op::AtomicLoad(_) | Op::AtomicStore(_) | Op::AtomicCas(_)) {
            new.copy();
            continue;
        }
        let mut args = args.map(|arg| new.operand(arg));
        for arg in args[1..].iter_mut().filter(|arg| **arg != Value::NONE) {
            *arg = new.push(cast(Type::I64, *arg));
        }
        let found = new.push(Inst { op, ty: ty.and(Some(Type::I64)), args });
        if ty.is_some() {
            let found = new.push(cast(Type::F64, found));
            new.define(value, [found, Value::NONE]);
        }
    }
    new.finish().unwrap()
}

/// The module with each signature and each function split. It has no data.
fn split_module(module: &Module) -> Module {
    let (mut split, mut legaliser) = (Module::new(), Legaliser::default());
    // The positions need their file.
    split.file("test.sir");
    for symbol in module.symbols().iter() {
        let (id, signature) = module.as_function(symbol).unwrap();
        let mut signature = module.signature(signature).clone();
        for types in [&mut signature.params, &mut signature.results] {
            *types = types
                .iter()
                .flat_map(|&ty| if ty == Type::I64 { vec![Type::I32; 2] } else { vec![ty] })
                .collect();
        }
        assert_eq!(
            split.declare_function(module.name(id), module.declaration(id).linkage, signature),
            Ok(id)
        );
    }
    for (id, old) in module.functions() {
        let mut new = legaliser.run(old, WordSize::Bits32).unwrap().expect("the test has an i64");
        assert!(new.insts().iter().all(|inst| inst.ty != Some(Type::I64)));
        for value in new.blocks().iter().flat_map(|block| new.body(block).iter()) {
            assert_eq!(new.position(value), old.position(legaliser.origin(value)));
        }
        if old.insts().iter().any(|inst| {
            matches!(inst.op, Op::AtomicLoad(_) | Op::AtomicStore(_) | Op::AtomicRmw(..) | Op::AtomicCas(_))
        }) {
            new = with_integer_atomics(&new);
        }
        split.define_function(id, new).unwrap();
    }
    split
}

fn split_scalars(scalars: &[Scalar]) -> Vec<Scalar> {
    let halves = |scalar: &Scalar| match scalar.ty() {
        Type::I64 => vec![Scalar::new(Type::I32, scalar.bits()), Scalar::new(Type::I32, scalar.bits() >> 32)],
        _ => vec![*scalar],
    };
    scalars.iter().flat_map(halves).collect()
}

/// The results or the trap, and the heap afterwards.
fn run(
    interpreter: &mut Interpreter,
    id: FuncId,
    args: &[Scalar],
) -> (Result<Vec<Scalar>, TrapCode>, Vec<u8>) {
    let mut memory = Memory((0..HEAP.end as u8).map(|address| address.wrapping_mul(0x5b)).collect());
    interpreter.set_step_limit(100_000);
    let outcome = interpreter.call(&mut memory, id, args).map_err(|stop| match stop {
        Stop::Trap(code, _) => code,
        _ => panic!("{stop} for {args:?} in\n{}", text::print(interpreter.module())),
    });
    (outcome, memory.0.split_off(HEAP.start as usize))
}

/// Checks that splitting keeps the results, traps and stores of `@f`. An input is the bits of its arguments.
pub fn check<const N: usize>(source: &str, inputs: impl IntoIterator<Item = [u64; N]>) {
    let module = parse(source);
    let (split, id) = (split_module(&module), module.lookup_function("f").unwrap());
    let [mut before, mut after] = [&module, &split].map(|module| {
        Interpreter::new(module, WordSize::Bits32).unwrap_or_else(|error| panic!("{error} from\n{source}"))
    });
    for input in inputs {
        let params = module.function_signature(id).params.iter();
        let args: Vec<_> = params.zip(input).map(|(&ty, bits)| Scalar::new(ty, bits)).collect();
        let (outcome, heap) = run(&mut before, id, &args);
        assert_eq!(
            run(&mut after, id, &split_scalars(&args)),
            (outcome.map(|results| split_scalars(&results)), heap),
            "for {input:x?} in\n{source}\nwhich became\n{}",
            text::print(&split)
        );
    }
}

/// A fixed stream of numbers (SplitMix64).
pub struct Random(pub u64);

impl Random {
    pub fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ mixed >> 31
    }

    pub fn pick<T: Copy>(&mut self, items: &[T]) -> T {
        items[(self.bits() % items.len() as u64) as usize]
    }

    /// A number of any length and either sign.
    pub fn number(&mut self) -> u64 {
        (self.bits() >> (self.bits() % 64)) ^ self.pick(&[0, u64::MAX])
    }
}
