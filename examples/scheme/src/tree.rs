//! The core language, which the expander makes, the analysis annotates, and the generator turns into IR.

use std::cell::Cell;
use std::ops::{Index, IndexMut};
use std::rc::Rc;

use springtail::ir::{Condition, FuncId, Type};

use crate::read::{Position, Shape};

/// What is known of a value. Each kind has an IR type of its own, so a value is boxed only where it must be.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kind {
    /// There is no value: none has been seen yet, or control goes elsewhere.
    #[default]
    Never,
    Fixnum,
    Flonum,
    Boolean,
    Any,
}

impl Kind {
    pub fn join(self, other: Kind) -> Kind {
        match (self, other) {
            (Kind::Never, kind) | (kind, Kind::Never) => kind,
            _ if self == other => self,
            _ => Kind::Any,
        }
    }

    /// A fixnum keeps its tag as a `word`.
    pub fn ty(self) -> Type {
        match self {
            Kind::Fixnum => Type::Word,
            Kind::Flonum => Type::F64,
            Kind::Boolean => Type::I32,
            Kind::Never | Kind::Any => Type::Ref,
        }
    }

    pub fn of(ty: Type) -> Kind {
        [Kind::Fixnum, Kind::Flonum, Kind::Boolean]
            .into_iter()
            .find(|kind| kind.ty() == ty)
            .unwrap_or(Kind::Any)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    /// With the conditions for fixnums and for flonums.
    Compare(Condition, Condition),
}

#[derive(Debug)]
pub enum Op {
    Literal(Shape),
    /// One of the constants in `value.rs`.
    Immediate(i64),
    Get(Var),
    /// `[value]`
    Set(Var),
    /// `[value, scope]`
    Let(Var),
    /// `[scope]`. It makes the closures of some procedures, which may refer to each other.
    Procedures(Vec<Var>),
    /// `[scope, body]`, for a procedure that is called only from the tail positions of those two.
    Loop(Var),
    /// `[test, then, else]`
    If,
    /// `[first, second]`
    Or,
    /// `[effect..., value]`
    Begin,
    /// `[procedure, argument...]`
    Call,
    /// `[argument...]`, for a function of `primitives.sir` and the kind of its result.
    Primitive(FuncId, Kind),
    /// `[left, right]`, with the procedure that takes any operands.
    Arithmetic(Operator, Var),
    /// `[value]`: whether it is a fixnum, or whether it is a flonum.
    Is(Kind),
    /// In the REPL: whether the global that was defined as this procedure still holds it. It is only an `If`'s test.
    Holds(Var),
    /// Makes that false for good.
    Retract(Var),
    /// `[value]`
    Throw {
        keeps_trace: bool,
    },
    /// `[call, handler]`, with the variables for the exception's code and value.
    Catch(Var, Var),
}

#[derive(Debug)]
pub struct Expr {
    pub op: Op,
    pub args: Vec<Expr>,
    /// The prelude's code has none, unless it is inlined into a program's.
    pub at: Option<Position>,
    pub kind: Cell<Kind>,
}

impl Expr {
    /// The variable that a call's procedure is in, if it is in one.
    pub fn callee(&self) -> Option<Var> {
        if let (Op::Call, Some(&Expr { op: Op::Get(var), .. })) = (&self.op, self.args.first()) {
            Some(var)
        } else {
            None
        }
    }

    /// The parts whose value is that of the whole.
    pub fn tails(&self) -> &[Expr] {
        match self.op {
            Op::Procedures(_) | Op::Loop(_) => &self.args,
            Op::Let(_) | Op::If | Op::Or | Op::Catch(..) => &self.args[1..],
            Op::Begin => &self.args[self.args.len() - 1..],
            _ => &[],
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Var(pub usize);

#[derive(Debug, Default)]
pub struct Variable {
    pub name: Rc<str>,
    pub is_global: bool,
    /// Its definition is sure to have run before the code that is being expanded.
    pub is_ready: bool,
    /// It was used before that, so it starts with a mark that says that it is unbound.
    pub is_early: bool,
    pub is_assigned: bool,
    pub is_captured: bool,
    pub uses: usize,
    /// The procedure in whose frame it is bound.
    pub owner: Option<Var>,
    pub kind: Kind,
    /// What it always holds, if that is known.
    pub constant: Option<Shape>,
    pub procedure: Option<Procedure>,
}

impl Variable {
    /// Whether its value is in an object of its own, which procedures share.
    pub fn has_cell(&self) -> bool {
        self.is_assigned && self.is_captured
    }

    /// The type of what a frame holds for it.
    pub fn ty(&self) -> Type {
        if self.has_cell() { Type::Ref } else { self.kind.ty() }
    }
}

/// How a procedure is compiled, from the cheapest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Form {
    /// As a block of the function that it is in.
    Loop,
    /// Every call of it is known, so its free variables are further parameters.
    #[default]
    Lifted,
    /// It may be called from anywhere, with its closure and with arguments of any kind.
    Closure,
}

#[derive(Clone, Debug, Default)]
pub struct Procedure {
    /// With the rest parameter, if there is one.
    pub params: Vec<Var>,
    pub has_rest: bool,
    pub form: Form,
    pub free: Vec<Var>,
    pub result: Kind,
}

impl Procedure {
    pub fn required(&self) -> usize {
        self.params.len() - usize::from(self.has_rest)
    }

    pub fn accepts(&self, count: usize) -> bool {
        count == self.required() || self.has_rest && count > self.required()
    }
}

/// Every variable so far. Each `lambda` is the procedure of one.
#[derive(Debug, Default)]
pub struct Variables(pub Vec<Variable>);

impl Variables {
    pub fn procedure(&self, var: Var) -> &Procedure {
        self[var].procedure.as_ref().expect("it is a procedure")
    }

    pub fn procedure_mut(&mut self, var: Var) -> &mut Procedure {
        self[var].procedure.get_or_insert_default()
    }

    /// The procedure that a call can go straight to.
    pub fn known_callee(&self, call: &Expr) -> Option<Var> {
        call.callee()
            .filter(|&var| self[var].procedure.as_ref().is_some_and(|it| it.accepts(call.args.len() - 1)))
    }
}

impl Index<Var> for Variables {
    type Output = Variable;

    fn index(&self, var: Var) -> &Variable {
        &self.0[var.0]
    }
}

impl IndexMut<Var> for Variables {
    fn index_mut(&mut self, var: Var) -> &mut Variable {
        &mut self.0[var.0]
    }
}

/// What is compiled at once: a file, or one input of the REPL.
pub struct Unit {
    /// The procedure whose body is the top level.
    pub top: Var,
    /// The bodies of all its procedures, with those of the prelude that it is the first to reach.
    pub bodies: Vec<(Var, Expr)>,
    pub helpers: Helpers,
}

/// The procedures of the prelude that the compiler itself calls.
#[derive(Clone, Copy)]
pub struct Helpers {
    pub load: Var,
    pub run: Var,
    pub check_call: Var,
    pub check_count: Var,
}
