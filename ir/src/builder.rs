//! The builder that front ends use. The methods named after single operations come from `ops.rs`, and those
//! for `guest` functions are in `guest_builder.rs`, and those that need a policy in `policy.rs`.

use crate::draft::Draft;
use crate::public::{AtomicOp, BinaryOp, Condition, ConvertOp, OverflowOp, UnaryOp};
use crate::{
    Address, Block, Callee, DataId, Error, FuncId, Function, Inst, Module, Offset, Op, Run, SigId, Slot,
    SlotData, SourcePos, Symbol, TrapCode, Type, Value, Variable,
};

/// A draft is used again if its function had at most this many instructions.
const MOST_KEPT: usize = 4000;

/// Writes the body of one function. [`Module::build_function`] makes one.
///
/// No method panics. A misuse is reported by [`finish`](FunctionBuilder::finish) or by the verifier. But a value,
/// block, slot or variable is a small number, so one from another function may be taken for one of this function's.
///
/// ```
/// # mod springtail { pub use springtail_ir as ir; }
/// use springtail::ir::{CallConv, Linkage, Module, Signature, Type};
///
/// let mut module = Module::new();
/// let signature = Signature::new(CallConv::C, &[Type::I32], &[Type::I32]);
/// let triangle = module.declare_function("triangle", Linkage::Export, signature)?;
///
/// let mut b = module.build_function(triangle)?;
/// let (n, sum) = (b.variable(Type::I32), b.variable(Type::I32));
/// let (test, step, done) = (b.block(&[]), b.block(&[]), b.block(&[]));
/// b.set(n, b.param(0));
/// b.jump(test, &[]);
///
/// b.switch_to(test);
/// let count = b.get(n);
/// b.branch(count, step, &[], done, &[]);
///
/// b.switch_to(step);
/// let (total, one) = (b.get(sum), b.i32(1));
/// let (total, count) = (b.add(total, count), b.sub(count, one));
/// b.set(sum, total);
/// b.set(n, count);
/// b.jump(test, &[]);
///
/// b.switch_to(done);
/// let total = b.get(sum);
/// b.ret(&[total]);
/// b.finish()?;
/// module.verify()?;
/// # Ok::<(), springtail_ir::Error>(())
/// ```
#[derive(Debug)]
pub struct FunctionBuilder<'m> {
    pub(crate) module: &'m mut Module,
    pub(crate) id: FuncId,
    pub(crate) draft: Box<Draft>,
    pub(crate) slot_address_type: Type,
    /// How many of the module's symbols had been freed when the body was last known to name none of them.
    pub(crate) frees: u64,
}

impl<'m> FunctionBuilder<'m> {
    /// The most instructions and values in one function. It is also the most blocks, edges, slots, variables,
    /// mentions of variables, and cases of one switch.
    pub const MAX_ENTITIES: usize = Function::MAX_ENTITIES;
    /// The most operands of a function's calls, returns and edges together, with those that variables become.
    pub const MAX_OPERANDS: usize = Function::MAX_OPERANDS;

    pub(crate) fn new(module: &'m mut Module, id: FuncId) -> Self {
        let mut draft = module.spare_draft.take().unwrap_or_else(|| Box::new(Draft::for_front_end()));
        let signature = module.function_signature(id);
        draft.start(&signature.params);
        let (slot_address_type, frees) = (signature.conv.slot_address_type(), module.frees);
        FunctionBuilder { module, id, draft, slot_address_type, frees }
    }

    /// Defines the function. Dropping the builder instead leaves it undefined.
    pub fn finish(mut self) -> Result<(), Error> {
        let body = self.draft.finish();
        // After a large function, the compiler has more use for the memory.
        let is_small = body.as_ref().is_ok_and(|body| body.insts().len() <= MOST_KEPT);
        self.module.spare_draft = is_small.then_some(self.draft);
        match body {
            Ok(body) => self.module.define_function(self.id, body),
            Err(error) if self.module.as_function(self.id.into()).is_none() => Err(error),
            Err(error) => Err(error.in_symbol(self.module.name(self.id))),
        }
    }

    /// The module, to declare or define more while this function is being written.
    pub fn module(&mut self) -> &mut Module {
        self.module
    }

    /// Forbids inlining the function.
    pub fn set_noinline(&mut self) {
        self.draft.set_noinline();
    }

    /// Says where the source defines the function. A debugger shows that for its prologue.
    pub fn set_own_position(&mut self, position: SourcePos) {
        self.draft.set_own_position(Some(position));
    }

    /// Gives the instructions that follow this source position.
    pub fn set_position(&mut self, position: Option<SourcePos>) {
        self.draft.set_position(position);
    }

    /// Names a value, for printing and for errors.
    pub fn name_value(&mut self, value: Value, name: &str) {
        self.draft.name_value(value, name);
    }

    /// Names a block, for printing and for errors.
    pub fn name_block(&mut self, block: Block, name: &str) {
        self.draft.name_block(block, name);
    }

    /// The type of `value`, if it is one of this function's.
    pub fn ty(&self, value: Value) -> Option<Type> {
        self.draft.ty(value)
    }

    /// The function's parameter at `position`. If it has none there, using the result is an error.
    pub fn param(&self, position: usize) -> Value {
        self.block_param(Block::ENTRY, position)
    }

    /// Makes a block with these parameters.
    pub fn block(&mut self, params: &[Type]) -> Block {
        self.draft.block(params)
    }

    /// The parameters of `block`.
    pub fn block_params(&self, block: Block) -> Run<Value> {
        self.draft.params(block)
    }

    /// The parameter of `block` at `position`. If it has none there, using the result is an error.
    pub fn block_param(&self, block: Block, position: usize) -> Value {
        self.draft.params(block).get(position).unwrap_or(Value::INVALID)
    }

    /// Marks `block` as rarely run, so that it goes out of line and takes the spills.
    pub fn set_cold(&mut self, block: Block) {
        self.draft.set_cold(block);
    }

    /// Makes instructions go to the end of `block`. Code is laid out in the order in which blocks first
    /// come here, as far as the graph allows.
    pub fn switch_to(&mut self, block: Block) {
        self.draft.switch_to(block);
    }

    /// The block that instructions go to.
    pub fn current_block(&self) -> Block {
        self.draft.current_block()
    }

    /// Whether the current block has its terminator.
    pub fn is_terminated(&self) -> bool {
        self.draft.is_terminated()
    }

    /// Declares a variable. It holds zero until it is set.
    pub fn variable(&mut self, ty: Type) -> Variable {
        self.draft.variable(ty)
    }

    /// Sets a variable.
    pub fn set(&mut self, variable: Variable, value: Value) {
        self.draft.set(variable, value);
    }

    /// The present value of a variable.
    pub fn get(&mut self, variable: Variable) -> Value {
        self.draft.get(variable)
    }

    /// A constant of any type, from its bits. A `ref` constant must be one that the collector never
    /// changes, such as null.
    pub fn constant(&mut self, ty: Type, bits: u64) -> Value {
        self.draft.constant(Op::Const(bits), ty)
    }

    /// An `i32` constant.
    pub fn i32(&mut self, value: i32) -> Value {
        self.constant(Type::I32, value as u64)
    }

    /// An `i64` constant.
    pub fn i64(&mut self, value: i64) -> Value {
        self.constant(Type::I64, value as u64)
    }

    /// An `f32` constant.
    pub fn f32(&mut self, value: f32) -> Value {
        self.constant(Type::F32, value.to_bits().into())
    }

    /// An `f64` constant.
    pub fn f64(&mut self, value: f64) -> Value {
        self.constant(Type::F64, value.to_bits())
    }

    /// A `word` constant. A 32-bit target takes its low half.
    pub fn word(&mut self, value: i64) -> Value {
        self.constant(Type::Word, value as u64)
    }

    /// A `word` constant that may count words.
    pub fn size(&mut self, size: Offset) -> Value {
        self.draft.constant(Op::Size(size), Type::Word)
    }

    /// The address of a function or datum, as a `word`.
    pub fn address(&mut self, symbol: impl Into<Symbol>) -> Value {
        self.draft.constant(Op::SymbolAddress(symbol.into()), Type::Word)
    }

    /// The address of the running thread's copy of a thread-local datum, as a `word`.
    pub fn thread_address(&mut self, datum: DataId) -> Value {
        self.draft.push(Inst::new(Op::ThreadAddress(datum.into()), Some(Type::Word), []))
    }

    /// Makes a stack slot.
    pub fn slot(&mut self, data: SlotData) -> Slot {
        self.draft.slot(data)
    }

    /// The address of a stack slot: a `stackptr` in a `guest` function, and else a `word`.
    pub fn slot_address(&mut self, slot: Slot) -> Value {
        self.draft.constant(Op::SlotAddress(slot), self.slot_address_type)
    }

    /// The address of this frame's exit record, as a `word`. Give it to a collector, which walks the stack
    /// from there during any safepoint call that this function makes.
    pub fn exit_frame(&mut self) -> Value {
        self.draft.constant(Op::ExitFrame, Type::Word)
    }

    /// An operation on one value.
    #[inline]
    pub fn unary(&mut self, op: impl Into<UnaryOp>, x: Value) -> Value {
        self.draft.push(Inst::new(Op::Unary(op.into().plain()), self.ty(x), [x]))
    }

    /// An operation on two values of one type.
    #[inline]
    pub fn binary(&mut self, op: impl Into<BinaryOp>, x: Value, y: Value) -> Value {
        self.draft.push(Inst::new(Op::Binary(op.into().plain()), self.ty(x), [x, y]))
    }

    /// Arithmetic that gives the wrapped result and an overflow flag. A branch on the flag straight
    /// afterwards tests the processor's own.
    pub fn overflow(&mut self, op: impl Into<OverflowOp>, x: Value, y: Value) -> (Value, Value) {
        let types = [self.ty(x).unwrap_or(Type::I32), Type::I32];
        let (result, _) =
            self.draft.push_with_results(Inst::new(Op::Overflow(op.into().plain()), None, [x, y]), &types);
        (result, Value::new(result.index() + 1))
    }

    /// A comparison, which gives an `i32` 0 or 1.
    #[inline]
    pub fn compare(&mut self, condition: impl Into<Condition>, x: Value, y: Value) -> Value {
        self.draft.push(Inst::new(Op::Compare(condition.into().plain()), Some(Type::I32), [x, y]))
    }

    /// Converts `x` to the type `to`.
    #[inline]
    pub fn convert(&mut self, op: impl Into<ConvertOp>, to: Type, x: Value) -> Value {
        self.draft.push(Inst::new(Op::Convert(op.into().plain()), Some(to), [x]))
    }

    /// The low bits of a `ref` under `mask`, as a `word`. The collector must keep those bits when it moves
    /// an object.
    pub fn tag_bits(&mut self, reference: Value, mask: u8) -> Value {
        self.draft.push(Inst::new(Op::TagBits(mask), Some(Type::Word), [reference]))
    }

    /// One of two values, by an `i32` condition.
    pub fn select(&mut self, condition: Value, if_nonzero: Value, if_zero: Value) -> Value {
        self.draft.push(Inst::new(Op::Select, self.ty(if_nonzero), [condition, if_nonzero, if_zero]))
    }

    /// Reads a value of type `ty`.
    #[inline]
    pub fn load(&mut self, ty: Type, address: impl Into<Address>) -> Value {
        let Address { base, index, access } = address.into();
        self.draft.push(Inst::new(Op::Load(access), Some(ty), [base, index]))
    }

    /// Writes `value`.
    #[inline]
    pub fn store(&mut self, address: impl Into<Address>, value: Value) {
        let Address { base, index, access } = address.into();
        self.draft.push(Inst::new(Op::Store(access), None, [base, index, value]));
    }

    /// Copies `length` bytes, which may overlap. Each place is a base and a `word` offset.
    pub fn copy(&mut self, to: (Value, Value), from: (Value, Value), length: Value) {
        let list = self.draft.list(&[to.0, to.1, from.0, from.1, length]);
        self.draft.push(Inst::new(Op::Copy(list), None, []));
    }

    /// Sets `length` bytes, at a base and a `word` offset, to the low byte of an `i32`.
    pub fn fill(&mut self, to: (Value, Value), byte: Value, length: Value) {
        let list = self.draft.list(&[to.0, to.1, byte, length]);
        self.draft.push(Inst::new(Op::Fill(list), None, []));
    }

    /// Reads atomically from an aligned address.
    pub fn atomic_load(&mut self, ty: Type, base: Value, offset: impl Into<Offset>) -> Value {
        self.draft.push(Inst::new(Op::AtomicLoad(offset.into()), Some(ty), [base]))
    }

    /// Writes atomically to an aligned address.
    pub fn atomic_store(&mut self, base: Value, offset: impl Into<Offset>, value: Value) {
        self.draft.push(Inst::new(Op::AtomicStore(offset.into()), None, [base, value]));
    }

    /// Changes an aligned address atomically, and gives the old value.
    pub fn atomic_rmw(
        &mut self,
        op: impl Into<AtomicOp>,
        base: Value,
        offset: impl Into<Offset>,
        x: Value,
    ) -> Value {
        self.draft.push(Inst::new(Op::AtomicRmw(op.into().plain(), offset.into()), self.ty(x), [base, x]))
    }

    /// Stores `new` at an aligned address if it holds `expected`, atomically, and gives the old value.
    pub fn atomic_cas(
        &mut self,
        base: Value,
        offset: impl Into<Offset>,
        expected: Value,
        new: Value,
    ) -> Value {
        self.draft.push(Inst::new(Op::AtomicCas(offset.into()), self.ty(new), [base, expected, new]))
    }

    /// A sequentially consistent fence.
    pub fn fence(&mut self) {
        self.draft.push(Inst::new(Op::Fence, None, []));
    }

    /// Calls a function, and gives its results.
    pub fn call(&mut self, callee: FuncId, args: &[Value]) -> Run<Value> {
        self.any_call(Callee::direct(callee), Value::NONE, args)
    }

    /// Calls the function at `address`, and gives its results.
    pub fn call_indirect(&mut self, signature: SigId, address: Value, args: &[Value]) -> Run<Value> {
        self.any_call(Callee::indirect(signature), address, args)
    }

    fn any_call(&mut self, callee: Callee, address: Value, args: &[Value]) -> Run<Value> {
        let Some(signature) = self.module.callee_signature(callee) else {
            self.draft.fail("a callee or its signature belongs to another module");
            return Run::EMPTY;
        };
        let call = Inst::new(Op::Call(callee, self.draft.list(args)), None, [address]);
        self.draft.push_with_results(call, &signature.results).1
    }

    /// Ends the block by leaving the frame and jumping to a function.
    pub fn tail_call(&mut self, callee: FuncId, args: &[Value]) {
        let list = self.draft.list(args);
        self.draft.push(Inst::new(Op::TailCall(Callee::direct(callee), list), None, []));
    }

    /// Ends the block by leaving the frame and jumping to the function at `address`.
    pub fn tail_call_indirect(&mut self, signature: SigId, address: Value, args: &[Value]) {
        let list = self.draft.list(args);
        self.draft.push(Inst::new(Op::TailCall(Callee::indirect(signature), list), None, [address]));
    }

    /// Ends the block with a jump.
    pub fn jump(&mut self, target: Block, args: &[Value]) {
        self.draft.jump((target, args));
    }

    /// Ends the block with a branch to `then` if the `i32` condition is not zero, else to `otherwise`.
    pub fn branch(
        &mut self,
        condition: Value,
        then: Block,
        then_args: &[Value],
        otherwise: Block,
        otherwise_args: &[Value],
    ) {
        self.draft.branch(condition, (then, then_args), (otherwise, otherwise_args));
    }

    /// Ends the block with a switch on an integer. Each target is a block and its arguments.
    pub fn switch<'a>(
        &mut self,
        operand: Value,
        default: (Block, &[Value]),
        cases: impl IntoIterator<Item = (i64, (Block, &'a [Value]))>,
    ) {
        self.draft.switch(operand, default, cases);
    }

    /// Ends the block by returning.
    pub fn ret(&mut self, results: &[Value]) {
        let list = self.draft.list(results);
        self.draft.push(Inst::new(Op::Return(list), None, []));
    }

    /// Ends the block with a trap.
    pub fn trap(&mut self, code: TrapCode) {
        self.draft.push(Inst::new(Op::Trap(code), None, []));
    }
}
