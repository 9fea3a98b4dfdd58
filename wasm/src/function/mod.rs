//! Validates and translates one function body, in one pass over its operators.
//!
//! The operand stack holds IR values, and locals are the builder's variables. Each operator is valid, so the
//! stack never runs dry and every index is good. Blocks start in source order, and the shared trap blocks
//! come last.

mod access;
mod control;
mod numeric;
mod visit;

use springtail_ir::{
    AccessFlags, Address, Block, FunctionBuilder, Module, Offset, Run, Scale, SigId, SourcePos, TrapCode,
    Type, Value, Variable,
};
use wasmparser::{FuncValidator, FunctionBody, Operator, ValidatorResources};

use crate::instance::{GLOBAL_CLASS, Instance};
use crate::sections::{constant, value_type};
use crate::{Error, memory};
use visit::Visitor;

struct Translator<'a> {
    b: FunctionBuilder<'a>,
    instance: &'a Instance,
    locals: Vec<Variable>,
    stack: Vec<Value>,
    frames: Vec<control::Frame>,
    /// In code that cannot be reached, how many constructs have opened since it began.
    skipped_depth: usize,
    /// The memory's base, if the function uses the memory.
    base: Value,
    /// By value index, the `i32` constants that the body has pushed.
    constants: Vec<Option<u32>>,
    trap_blocks: Vec<(TrapCode, Block)>,
    /// Where the operator at hand is.
    offset: u64,
}

/// Defines the function that `validator` is for.
pub fn translate(
    module: &mut Module,
    instance: &Instance,
    mut validator: FuncValidator<&ValidatorResources>,
    body: &FunctionBody,
) -> Result<(), Error> {
    let (index, start) = (validator.index() as usize, body.range().start);
    validator.read_locals(&mut body.get_binary_reader())?;
    let mut translator = Translator {
        b: module.build_function(instance.functions[index])?,
        instance,
        locals: Vec::new(),
        stack: Vec::new(),
        frames: vec![control::Frame::function(instance.sections.functions[index].type_index)],
        skipped_depth: 0,
        base: Value::NONE,
        constants: Vec::new(),
        trap_blocks: Vec::new(),
        offset: start,
    };
    translator.move_to(start);
    translator.declare_locals(index, body)?;
    if let Some(memory) = instance.memory
        && access::uses_memory(body)?
    {
        translator.base = memory.load_base(&mut translator.b);
    }
    let (mut operators, mut visitor) = (body.get_operators_reader()?, Visitor { validator, translator });
    while !operators.eof() {
        visitor.translator.move_to(operators.original_position());
        operators.visit_operator(&mut visitor)??;
    }
    operators.finish()?;
    let mut translator = visitor.translator;
    translator.move_to(start);
    let Translator { mut b, trap_blocks, .. } = translator;
    for (code, block) in trap_blocks {
        b.switch_to(block);
        instance.traps.raise(&mut b, code);
    }
    b.finish().map_err(|error| Error::limit(error, start))
}

impl Translator<'_> {
    fn move_to(&mut self, offset: u64) {
        self.offset = offset;
        if let Some(file) = self.instance.file {
            self.b.set_position(Some(SourcePos { file, line: 1, column: offset as u32 }));
        }
    }

    fn declare_locals(&mut self, index: usize, body: &FunctionBody) -> Result<(), Error> {
        for (position, &ty) in self.instance.sections.function_type(index).params().iter().enumerate() {
            let variable = self.b.variable(value_type(ty));
            self.b.set(variable, self.b.param(position));
            self.locals.push(variable);
        }
        for group in body.get_locals_reader()? {
            let (count, ty) = group?;
            self.locals.extend((0..count).map(|_| self.b.variable(value_type(ty))));
        }
        Ok(())
    }

    fn pop(&mut self) -> Value {
        self.stack.pop().expect("a valid body has its operands")
    }

    /// The top `N` operands, deepest first.
    fn pop_many<const N: usize>(&mut self) -> [Value; N] {
        let mut operands = std::array::from_fn(|_| self.pop());
        operands.reverse();
        operands
    }

    /// Goes on only if `condition` holds, and else traps.
    fn require(&mut self, condition: Value, code: TrapCode) {
        let trap = match self.trap_blocks.iter().find(|entry| entry.0 == code) {
            Some(&(_, block)) => block,
            None => {
                let block = self.b.block(&[]);
                self.trap_blocks.push((code, block));
                block
            }
        };
        let next = self.b.block(&[]);
        self.b.branch(condition, next, &[], trap, &[]);
        self.b.switch_to(next);
    }

    /// The commonest operators come first, where the visitor of each has only its own arm.
    #[inline(always)]
    fn step(&mut self, operator: &Operator) -> Result<(), Error> {
        match *operator {
            _ if self.b.is_terminated() => self.skip(operator),
            Operator::LocalGet { local_index } => {
                self.stack.push(self.b.get(self.locals[local_index as usize]))
            }
            Operator::LocalSet { local_index } | Operator::LocalTee { local_index } => {
                let value = self.pop();
                self.b.set(self.locals[local_index as usize], value);
                if let Operator::LocalTee { .. } = operator {
                    self.stack.push(value);
                }
            }
            _ => {
                if let Some((ty, bits)) = constant(operator) {
                    self.push_constant(ty, bits);
                } else if let Some(access) = access::classify(operator) {
                    self.access(access);
                } else if let Some(numeric) = numeric::classify(operator) {
                    self.numeric(numeric);
                } else {
                    return self.operator(operator);
                }
            }
        }
        Ok(())
    }

    fn operator(&mut self, operator: &Operator) -> Result<(), Error> {
        let instance = self.instance;
        match *operator {
            Operator::Nop => {}
            Operator::Unreachable => instance.traps.raise(&mut self.b, TrapCode::Unreachable),
            Operator::Block { blockty } => self.open_block(blockty),
            Operator::Loop { blockty } => self.open_loop(blockty),
            Operator::If { blockty } => self.open_if(blockty),
            Operator::Else => self.open_else(),
            Operator::End => self.close(),
            Operator::Br { relative_depth } => self.jump(relative_depth),
            Operator::BrIf { relative_depth } => self.branch(relative_depth),
            Operator::BrTable { ref targets } => self.switch(targets)?,
            Operator::Return => self.jump(self.frames.len() as u32 - 1),

            Operator::Call { function_index } => {
                let first =
                    self.first_argument(instance.sections.functions[function_index as usize].type_index);
                let results = self.b.call(instance.functions[function_index as usize], &self.stack[first..]);
                self.replace_from(first, results);
            }
            Operator::ReturnCall { function_index } => {
                let first =
                    self.first_argument(instance.sections.functions[function_index as usize].type_index);
                self.b.tail_call(instance.functions[function_index as usize], &self.stack[first..]);
            }
            Operator::CallIndirect { type_index, table_index } => {
                let (signature, address) = self.look_up(table_index as usize, type_index as usize)?;
                let first = self.first_argument(type_index as usize);
                let results = self.b.call_indirect(signature, address, &self.stack[first..]);
                self.replace_from(first, results);
            }
            Operator::ReturnCallIndirect { type_index, table_index } => {
                let (signature, address) = self.look_up(table_index as usize, type_index as usize)?;
                let first = self.first_argument(type_index as usize);
                self.b.tail_call_indirect(signature, address, &self.stack[first..]);
            }

            Operator::Drop => _ = self.pop(),
            Operator::Select | Operator::TypedSelect { .. } => {
                let [if_nonzero, if_zero, condition] = self.pop_many();
                self.stack.push(self.b.select(condition, if_nonzero, if_zero));
            }
            Operator::GlobalGet { global_index } => {
                let global = &instance.sections.globals[global_index as usize];
                match self.global_address(global_index) {
                    Some(address) => self.stack.push(self.b.load(global.ty, address)),
                    None => self.push_constant(global.ty, global.bits),
                }
            }
            Operator::GlobalSet { global_index } => {
                let address = self.global_address(global_index).expect("a valid body sets no constant");
                let value = self.pop();
                self.b.store(address, value);
            }

            Operator::MemorySize { .. } => self.stack.push(memory::page_count(&mut self.b, self.base)),
            Operator::MemoryGrow { .. } => {
                let first = self.stack.len() - 1;
                let results = self.b.call(self.memory().grow, &self.stack[first..]);
                self.replace_from(first, results);
            }
            Operator::MemoryCopy { .. } => self.copy(),
            Operator::MemoryFill { .. } => self.fill(),

            _ => {
                let message = format!("the instruction `{}` is not supported", text_name(operator));
                return Err(Error::unsupported(message, self.offset));
            }
        }
        Ok(())
    }

    fn push_constant(&mut self, ty: Type, bits: u64) {
        let value = self.b.constant(ty, bits);
        if ty == Type::I32 {
            self.constants.resize(self.constants.len().max(value.index() + 1), None);
            self.constants[value.index()] = Some(bits as u32);
        }
        self.stack.push(value);
    }

    fn global_address(&mut self, index: u32) -> Option<Address> {
        let datum = self.instance.globals[index as usize]?;
        Some(Address::new(self.b.address(datum)).alias(GLOBAL_CLASS))
    }

    /// Where on the stack the arguments of a call of this type start.
    fn first_argument(&self, type_index: usize) -> usize {
        self.stack.len() - self.instance.sections.types[type_index].params().len()
    }

    /// Replaces the operands from `first` up.
    fn replace_from(&mut self, first: usize, values: Run<Value>) {
        self.stack.truncate(first);
        self.stack.extend(values.iter());
    }

    /// Pops an index, checks it and the type of the table's entry there, and gives that entry's code.
    fn look_up(&mut self, table: usize, type_index: usize) -> Result<(SigId, Value), Error> {
        let instance = self.instance;
        let signature =
            self.b.module().intern_signature(instance.signature(&instance.sections.types[type_index]));
        let signature = signature.map_err(|error| Error::limit(error, self.offset))?;
        let size = instance.sections.tables[table].size as i32;

        let (index, limit) = (self.pop(), self.b.i32(size));
        let is_inside = self.b.ult(index, limit);
        self.require(is_inside, TrapCode::BadCall);

        let index = memory::to_word(&mut self.b, index);
        let table = Address::new(self.b.address(instance.tables[table])).flags(AccessFlags::READONLY);
        let found = self.b.load(Type::I32, table.index(index, Scale::Four).offset(Offset::words(size)));
        let expected = self.b.i32(instance.type_numbers[type_index]);
        let matches = self.b.eq(found, expected);
        self.require(matches, TrapCode::BadCall);
        Ok((signature, self.b.load(Type::Word, table.index(index, Scale::Word))))
    }
}

/// The text format's name for a table or segment instruction: `TableGet { .. }` is `table.get`.
fn text_name(operator: &Operator) -> String {
    let mut name = String::new();
    for letter in format!("{operator:?}").chars().take_while(char::is_ascii_alphanumeric) {
        if letter.is_ascii_uppercase() && !name.is_empty() {
            name.push('.');
        }
        name.push(letter.to_ascii_lowercase());
    }
    name
}
