//! The body of one function.
//!
//! An expression is told where its value goes, so a test branches, a tail call jumps, and a flonum that is wanted as
//! an `f64` is never boxed.

use rustc_hash::FxHashMap;
use springtail::ir::{
    self, Address, Block, ConvertOp, DataId, Error, FuncId, FunctionBuilder, Linkage, Offset, SourcePos,
    Type, Value,
};

use super::Generator;
use crate::read::Shape;
use crate::tree::{Expr, Form, Kind, Op, Var, Variables};
use crate::value::{self, Layout};

/// Where a value goes.
#[derive(Clone, Copy)]
pub enum Goal {
    Return,
    /// To a block, as its parameter if it has one.
    Jump(Block),
    /// To the first block if it is true, and else to the second.
    Branch(Block, Block),
}

pub struct Function<'a, 'g> {
    pub b: FunctionBuilder<'a>,
    pub(super) unit: &'a mut Generator<'g>,
    pub vars: &'g Variables,
    /// The procedure that this is.
    pub own: Var,
    pub locals: FxHashMap<Var, ir::Variable>,
    pub loops: FxHashMap<Var, Block>,
    /// Like the builder, this keeps its first error for the end.
    error: Option<Error>,
}

fn throws(expr: &Expr) -> bool {
    matches!(expr.op, Op::Throw { .. })
        || matches!(expr.tails(), [tail] if !matches!(expr.op, Op::Or | Op::Catch(..)) && throws(tail))
}

impl<'a, 'g> Function<'a, 'g> {
    pub(super) fn new(b: FunctionBuilder<'a>, unit: &'a mut Generator<'g>, own: Var) -> Self {
        Function {
            b,
            vars: unit.vars,
            unit,
            own,
            locals: FxHashMap::default(),
            loops: FxHashMap::default(),
            error: None,
        }
    }

    pub fn body(mut self, body: &Expr) -> Result<(), Error> {
        let procedure = self.vars.procedure(self.own);
        let is_closure = procedure.form == Form::Closure;
        if is_closure {
            self.hold(self.own, self.b.param(0));
        }
        for (index, &var) in procedure.params.iter().enumerate() {
            self.bind(var, self.b.param(usize::from(is_closure) + index));
        }
        for (index, &var) in procedure.free.iter().enumerate().filter(|_| !is_closure) {
            self.hold(var, self.b.param(procedure.params.len() + index));
        }
        self.emit(body, Goal::Return);
        self.error.map_or_else(|| self.b.finish(), Err)
    }

    /// Gives what follows the position of `expr`.
    pub fn locate(&mut self, expr: &Expr) {
        self.b.set_position(expr.at.map(|at| SourcePos {
            file: self.unit.file,
            line: at.line,
            column: at.column,
        }));
    }

    pub fn immediate(&mut self, bits: i64) -> Value {
        self.b.constant(Type::Ref, bits as u64)
    }

    pub fn allocate(&mut self, layout: Layout, fields: &[Value]) -> Value {
        let is_flonum = layout.0 == value::FLONUM.0;
        let size = self.b.size(if is_flonum { Offset::bytes(8) } else { Offset::words(fields.len() as i32) });
        let layout = self.b.word(layout.0);
        self.b.alloc(None, layout, size, fields)
    }

    pub fn field(&mut self, ty: Type, object: Value, layout: Layout, index: usize) -> Value {
        self.b.load(ty, Address::new(object).offset(layout.field(index)))
    }

    pub fn has_tag(&mut self, object: Value, mask: u8, tag: i32) -> Value {
        let (bits, tag) = (self.b.tag_bits(object, mask), self.b.word(tag.into()));
        self.b.eq(bits, tag)
    }

    /// Whether a `ref` is a fixnum, or whether it is a flonum.
    pub fn is(&mut self, kind: Kind, object: Value) -> Value {
        if kind == Kind::Fixnum {
            self.has_tag(object, 3, 0)
        } else {
            self.has_tag(object, 7, value::FLONUM.tag())
        }
    }

    /// Goes on in a new block if `condition` holds, and else goes to `otherwise`.
    pub fn require(&mut self, condition: Value, otherwise: Block) {
        let next = self.b.block(&[]);
        self.b.branch(condition, next, &[], otherwise, &[]);
        self.b.switch_to(next);
    }

    pub fn cold_block(&mut self) -> Block {
        let block = self.b.block(&[]);
        self.b.set_cold(block);
        block
    }

    /// The same value as another type, with no check. As an `i32`, it is whether it is true.
    pub fn convert(&mut self, value: Value, to: Type) -> Value {
        match (self.b.ty(value).unwrap_or(to), to) {
            (from, _) if from == to => value,
            (Type::Ref, Type::Word) => self.b.convert(ConvertOp::ImmediateBits, to, value),
            (Type::Ref, Type::F64) => self.field(to, value, value::FLONUM, 0),
            (Type::Ref, _) => {
                let no = self.immediate(value::FALSE);
                self.b.ne(value, no)
            }
            (_, Type::I32) => self.b.i32(1),
            (Type::Word, Type::Ref) => self.b.convert(ConvertOp::MakeImmediate, to, value),
            (Type::F64, Type::Ref) => self.allocate(value::FLONUM, &[value]),
            (_, Type::Ref) => {
                let [yes, no] = [value::TRUE, value::FALSE].map(|bits| self.immediate(bits));
                self.b.select(value, yes, no)
            }
            // A test of the value's kind has made this code unreachable.
            _ => self.b.constant(to, 0),
        }
    }

    /// Does all that comes before the last part of some scopes and sequences, and gives that part.
    fn enter<'e>(&mut self, mut expr: &'e Expr) -> &'e Expr {
        loop {
            self.locate(expr);
            match &expr.op {
                &Op::Let(var) => {
                    let value = self.value(&expr.args[0], self.vars[var].ty());
                    self.bind(var, value);
                }
                Op::Procedures(group) => self.closures(group),
                Op::Begin => {
                    for effect in &expr.args[..expr.args.len() - 1] {
                        let next = self.b.block(&[]);
                        self.emit(effect, Goal::Jump(next));
                        self.b.switch_to(next);
                    }
                }
                _ => return expr,
            }
            expr = &expr.tails()[0];
        }
    }

    /// The guard of a procedure of the REPL's, and the function that invalidates it.
    fn guard(&mut self, procedure: Var) -> (DataId, FuncId) {
        let guard = self.b.module().declare_guard(&format!("guard {}", procedure.0), Linkage::Local);
        guard.ok().zip(self.b.module().import_invalidate().ok()).expect("nothing else has these names")
    }

    /// Those of a primitive, as the types that it takes.
    fn arguments(&mut self, id: FuncId, call: &Expr) -> Vec<Value> {
        let types = self.b.module().function_signature(id).params.clone();
        let args = call.args.iter().zip(types).map(|(arg, ty)| self.value(arg, ty)).collect();
        self.locate(call);
        args
    }

    /// The value of an expression that has no branch of its own, as `ty` if that costs nothing.
    fn simple(&mut self, expr: &Expr, ty: Type) -> Option<Value> {
        Some(match expr.op {
            Op::Literal(ref shape) => self.literal(shape, ty).unwrap_or_else(|error| {
                self.error.get_or_insert(error);
                self.immediate(0)
            }),
            Op::Immediate(bits) => self.immediate(bits),
            Op::Get(var) => self.get(var),
            Op::Set(var) => {
                self.set(var, &expr.args[0]);
                self.immediate(value::UNSPECIFIED)
            }
            Op::Primitive(id, _) => {
                let args = self.arguments(id, expr);
                self.b.call(id, &args).get(0).unwrap_or_else(|| self.immediate(value::UNSPECIFIED))
            }
            Op::Retract(procedure) => {
                let (guard, invalidate) = self.guard(procedure);
                let address = self.b.address(guard);
                self.b.call(invalidate, &[address]);
                self.immediate(value::UNSPECIFIED)
            }
            Op::Is(kind) => {
                let known = expr.args[0].kind.get();
                let value = self.value(&expr.args[0], known.ty());
                if known.ty() == Type::Ref {
                    self.is(kind, value)
                } else {
                    self.b.i32((known == kind).into())
                }
            }
            _ => return None,
        })
    }

    pub fn value(&mut self, expr: &Expr, ty: Type) -> Value {
        let expr = self.enter(expr);
        if let Some(value) = self.simple(expr, ty) {
            return self.convert(value, ty);
        }
        let join = self.b.block(&[ty]);
        self.emit(expr, Goal::Jump(join));
        self.b.switch_to(join);
        self.b.block_param(join, 0)
    }

    /// The type that a goal takes, unless it drops the value.
    fn wanted(&self, goal: Goal) -> Option<Type> {
        match goal {
            Goal::Return => Some(Type::Ref),
            Goal::Jump(block) => self.b.ty(self.b.block_params(block).get(0)?),
            Goal::Branch(..) => Some(Type::I32),
        }
    }

    /// Ends the block by sending a value to its goal.
    pub fn deliver(&mut self, value: Value, goal: Goal) {
        let value = self.wanted(goal).map(|ty| self.convert(value, ty));
        match (goal, value) {
            (Goal::Branch(yes, no), Some(truth)) => self.b.branch(truth, yes, &[], no, &[]),
            (Goal::Jump(block), _) => self.b.jump(block, value.as_slice()),
            _ => self.b.ret(value.as_slice()),
        }
    }

    /// Ends the block, and any that it makes, by sending the value of `expr` to its goal.
    pub fn emit(&mut self, expr: &Expr, goal: Goal) {
        let expr = self.enter(expr);
        match (&expr.op, &expr.args[..], goal) {
            (&Op::Literal(Shape::Boolean(truth)), _, Goal::Branch(yes, no)) => {
                self.b.jump(if truth { yes } else { no }, &[])
            }
            (&Op::Holds(procedure), _, Goal::Branch(yes, no)) => {
                let (guard, _) = self.guard(procedure);
                self.b.guard(guard, yes, &[], no, &[]);
            }
            (Op::If, [test, arms @ ..], _) => {
                let blocks =
                    [0, 1].map(|arm| if throws(&arms[arm]) { self.cold_block() } else { self.b.block(&[]) });
                self.emit(test, Goal::Branch(blocks[0], blocks[1]));
                for (block, arm) in blocks.into_iter().zip(arms) {
                    self.b.switch_to(block);
                    self.emit(arm, goal);
                }
            }
            (Op::Or, [first, second], _) => {
                let next = self.b.block(&[]);
                if let Goal::Branch(yes, _) = goal {
                    self.emit(first, Goal::Branch(yes, next));
                } else {
                    let value = self.value(first, first.kind.get().ty());
                    let truth = self.convert(value, Type::I32);
                    self.require(truth, next);
                    self.deliver(value, goal);
                }
                self.b.switch_to(next);
                self.emit(second, goal);
            }
            (&Op::Loop(var), [scope, body], _) => {
                let params = &self.vars.procedure(var).params;
                let head =
                    self.b.block(&params.iter().map(|&param| self.vars[param].kind.ty()).collect::<Vec<_>>());
                self.loops.insert(var, head);
                self.emit(scope, goal);
                self.b.switch_to(head);
                params
                    .iter()
                    .zip(self.b.block_params(head).iter())
                    .for_each(|(&param, value)| self.bind(param, value));
                self.emit(body, goal);
            }
            (&Op::Throw { keeps_trace }, [thrown], _) => {
                let (code, thrown) = (self.b.word(0), self.value(thrown, Type::Ref));
                self.locate(expr);
                if keeps_trace { self.b.rethrow(code, thrown) } else { self.b.throw(code, thrown) }
            }
            (&Op::Catch(code, thrown), [call, handler], _) => {
                let (covered, returned, caught) =
                    (self.b.block(&[]), self.b.block(&[Type::Ref]), self.b.handler_block());
                self.b.set_handler(covered, caught);
                self.b.set_traced(caught);
                self.b.jump(covered, &[]);
                self.b.switch_to(covered);
                self.call(call, Goal::Jump(returned));
                self.b.switch_to(returned);
                self.deliver(self.b.block_param(returned, 0), goal);

                self.b.switch_to(caught);
                let shift = self.b.word(value::FIXNUM_SHIFT.into());
                let fixnum = self.b.shl(self.b.block_param(caught, 0), shift);
                self.bind(code, fixnum);
                self.bind(thrown, self.b.block_param(caught, 1));
                self.emit(handler, goal);
            }
            // This one calls back, and `apply` must do so as a tail call.
            (&Op::Primitive(id, _), _, Goal::Return) if self.b.module().name(id) == "%invoke" => {
                let args = self.arguments(id, expr);
                self.b.tail_call(id, &args);
            }
            (Op::Call, ..) => self.call(expr, goal),
            (Op::Arithmetic(..), ..) => self.arithmetic(expr, goal),
            _ => {
                let value =
                    self.simple(expr, self.wanted(goal).unwrap_or(Type::I32)).expect("all else is simple");
                self.deliver(value, goal);
            }
        }
    }
}
