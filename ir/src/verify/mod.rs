//! The verifier: all that the compiler and the interpreter take on trust is checked here.
//!
//! A [`Function`] is already sound in shape: whatever it mentions exists, every operand has a type, and
//! each block ends in its only terminator. This adds the types, dominance (`dominance.rs`), the rules of
//! each operation (`inst.rs`), of `guest` code (`guest.rs`) and of policies (`heap.rs`), and the references into
//! the module. In a block that cannot be reached, everything is checked but dominance.
//!
//! It is one pass over the instructions, and allocates only to grow its scratch memory or report an error.

pub(crate) mod dominance;
mod guest;
mod heap;
mod inst;

use crate::{
    Block, CallConv, Error, FuncId, Function, Linkage, Module, Offset, Signature, SlotData, Type, Value,
    WordSize, text,
};
use dominance::Dominance;
pub(crate) use heap::check_policy;
use inst::{Checker, joined};

/// Returns an error with a formatted cause, and keeps the formatting off the usual path.
macro_rules! refuse {
    ($($message:tt)*) => {
        return Err($crate::verify::out_of_line(move || Error::new(format!($($message)*))))
    };
}
use refuse;

#[cold]
#[inline(never)]
fn out_of_line(make: impl FnOnce() -> Error) -> Error {
    make()
}

/// The most errors that one run reports. Each may cost a pass over a line of text, so this keeps the time linear.
pub(crate) const MAX_ERRORS: usize = 100;

const WORD_SIZES: [WordSize; 2] = [WordSize::Bits32, WordSize::Bits64];

/// A function that the verifier has accepted. The compiler takes nothing else.
#[derive(Clone, Copy, Debug)]
pub struct Verified<'m> {
    module: &'m Module,
    id: FuncId,
    function: &'m Function,
}

impl<'m> Verified<'m> {
    /// The module that the function belongs to.
    pub fn module(self) -> &'m Module {
        self.module
    }

    /// The function's id.
    pub fn id(self) -> FuncId {
        self.id
    }

    /// The function's body.
    pub fn function(self) -> &'m Function {
        self.function
    }
}

/// Checks functions, reusing its memory from one to the next.
#[derive(Debug, Default)]
pub struct Verifier {
    dominance: Dominance,
    frame_pointers: guest::FramePointers,
    is_resolved: bool,
}

impl Verifier {
    /// Checks the body of the function `id`.
    pub fn verify<'m>(&mut self, module: &'m Module, id: FuncId) -> Result<Verified<'m>, Error> {
        signature_of(module, id)?;
        let undefined = || Error::new("the function is not defined").in_symbol(module.name(id));
        self.verify_body(module, id, module.function(id).ok_or_else(undefined)?)
    }

    /// Checks the output of a pass, in which sizes may have become numbers for one word size.
    pub fn verify_output(&mut self, module: &Module, id: FuncId, function: &Function) -> Result<(), Error> {
        self.is_resolved = true;
        let verified = self.verify_body(module, id, function);
        self.is_resolved = false;
        verified.map(drop)
    }

    /// Checks `function` as a body for `id`.
    pub fn verify_body<'m>(
        &mut self,
        module: &'m Module,
        id: FuncId,
        function: &'m Function,
    ) -> Result<Verified<'m>, Error> {
        self.check(module, id, function, 1).pop().map_or(Ok(Verified { module, id, function }), Err)
    }

    /// What is wrong with `function` as a body for `id`: an error for each faulty instruction.
    pub(crate) fn errors(&mut self, module: &Module, id: FuncId, function: &Function) -> Vec<Error> {
        self.check(module, id, function, MAX_ERRORS + 1)
    }

    /// Gives the first `most` errors.
    fn check(&mut self, module: &Module, id: FuncId, function: &Function, most: usize) -> Vec<Error> {
        let signature = match signature_of(module, id) {
            Ok(signature) => signature,
            Err(error) => return vec![error],
        };
        let mut errors = match check_outline(module, id, signature, function) {
            Ok(()) => self.check_instructions(module, signature, function, most),
            Err(error) => vec![error],
        };
        if errors.is_empty() && signature.conv == CallConv::Guest {
            errors.extend(self.frame_pointers.check(module, function).err());
        }
        errors.into_iter().map(|error| error.in_symbol(module.name(id))).collect()
    }

    fn check_instructions(
        &mut self,
        module: &Module,
        signature: &Signature,
        function: &Function,
        most: usize,
    ) -> Vec<Error> {
        let mut errors = Vec::new();
        self.dominance.compute(function);
        let (dominance, block, at) = (&self.dominance, Block::ENTRY, Value::new(0));
        let is_resolved = self.is_resolved;
        let mut checker =
            Checker { module, function, signature, dominance, is_resolved, block, block_start: at, at };
        let blocks = function.blocks().iter().map(|block| (block, function.body(block)));
        for (block, values) in [(Block::ENTRY, function.constants())].into_iter().chain(blocks) {
            checker.block = block;
            checker.block_start = Value::new(function.params(block).range().start);
            let mut index = values.range().start;
            while index < values.range().end {
                checker.at = Value::new(index);
                index += match checker.check() {
                    Ok(extra_results) => 1 + extra_results,
                    Err(error) => {
                        errors.push(located(error, module, function, checker.at));
                        if errors.len() == most {
                            return errors;
                        }
                        function.results(checker.at).len().max(1)
                    }
                };
            }
        }
        errors
    }
}

fn signature_of(module: &Module, id: FuncId) -> Result<&Signature, Error> {
    match module.as_function(id.into()) {
        Some((_, signature)) => Ok(module.signature(signature)),
        None => refuse!("the function belongs to another module"),
    }
}

/// Checks all but the instructions.
fn check_outline(
    module: &Module,
    id: FuncId,
    signature: &Signature,
    function: &Function,
) -> Result<(), Error> {
    if module.declaration(id).linkage == Linkage::Import {
        refuse!("an import cannot have a body");
    }
    if function.blocks().is_empty() {
        refuse!("the function has no entry block");
    }
    let params = function.params(Block::ENTRY).iter().filter_map(|param| function.ty(param));
    if !params.clone().eq(signature.params.iter().copied()) {
        refuse!(
            "the entry block takes ({}), but the signature has ({})",
            joined(params),
            joined(&signature.params)
        );
    }
    for (index, slot) in function.slots().iter().enumerate() {
        if let Err(error) = check_slot(slot) {
            refuse!("in stack slot {index}, {}", error.message());
        }
    }
    if function.own_position.is_some_and(|position| position.file.index() >= module.files().len()) {
        refuse!("the source position's file belongs to another module");
    }
    guest::check_outline(signature, function)?;
    for &(value, position) in &function.positions {
        if position.is_some_and(|position| position.file.index() >= module.files().len()) {
            let error = Error::new("the source position's file belongs to another module");
            return Err(located(error, module, function, value));
        }
    }
    Ok(())
}

pub(crate) fn check_slot(slot: &SlotData) -> Result<(), Error> {
    if !slot.align.is_power_of_two() || slot.align > SlotData::MAX_ALIGN {
        refuse!("the alignment {} is not a power of two up to {}", slot.align, SlotData::MAX_ALIGN);
    }
    let roots = [(Type::Ref, &slot.refs), (Type::StackPtr, &slot.stackptrs)];
    for (ty, words) in roots {
        if !words.is_sorted_by(|earlier, later| earlier < later) {
            refuse!("the `{ty}` words are not in rising order");
        }
    }
    if let Some(both) = slot.stackptrs.iter().find(|word| slot.refs.binary_search(word).is_ok()) {
        refuse!("the word {both} cannot hold both a `ref` and a `stackptr`");
    }
    for word in WORD_SIZES {
        let (size, bytes) = (slot.size.resolve(word), i64::from(word.bytes()));
        if !(0..=i32::MAX.into()).contains(&size) {
            refuse!("the size is {size} bytes with {bytes}-byte words, but must be from 0 to {}", i32::MAX);
        }
        for (ty, words) in roots {
            if let Some(&last) = words.last()
                && (i64::from(last) + 1) * bytes > size
            {
                refuse!(
                    "the `{ty}` word {last} lies outside the {size} bytes that it has with {bytes}-byte words"
                );
            }
        }
    }
    Ok(())
}

#[inline]
fn check_offset(offset: Offset) -> Result<(), Error> {
    for word in WORD_SIZES {
        let bytes = offset.resolve(word);
        if i32::try_from(bytes).is_err() {
            refuse!(
                "the offset is {bytes} bytes with {}-byte words, which does not fit in an i32",
                word.bytes()
            );
        }
    }
    Ok(())
}

/// Places an error at an instruction. A position in another module's file is left out.
#[cold]
pub(crate) fn located(mut error: Error, module: &Module, function: &Function, value: Value) -> Error {
    if let Some(block) = function.block_of(value) {
        error = error.in_block(block, text::block_label(function, block));
    }
    let position = function.position(value).filter(|position| position.file.index() < module.files().len());
    error.at_inst(value, text::print_inst(module, function, value), position)
}

impl Module {
    /// Checks every function, and that every symbol but the imports is defined. It stops at the first error.
    pub fn verify(&self) -> Result<(), Error> {
        self.errors_by_symbol(1).next().map_or(Ok(()), Err)
    }

    /// Checks the same, and gives up to 100 errors: one for each faulty instruction or missing definition.
    pub fn errors(&self) -> Vec<Error> {
        self.errors_by_symbol(MAX_ERRORS).take(MAX_ERRORS).collect()
    }

    /// Finds up to `most` errors in each function, as they are asked for.
    fn errors_by_symbol(&self, most: usize) -> impl Iterator<Item = Error> {
        let mut verifier = Verifier::default();
        let in_bodies = self.functions().flat_map(move |(id, body)| verifier.check(self, id, body, most));
        let is_missing =
            |&symbol: &_| !self.is_defined(symbol) && self.declaration(symbol).linkage != Linkage::Import;
        in_bodies.chain(self.symbols().iter().filter(is_missing).map(|symbol| {
            Error::new("it is declared, but neither defined nor imported").in_symbol(self.name(symbol))
        }))
    }
}
