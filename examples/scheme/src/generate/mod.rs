//! From the core language to IR. This file has the functions and data of a unit; `function.rs` writes a body, with
//! `storage.rs`, `call.rs` and `arithmetic.rs`.
//!
//! An object outside the heap must not point into it. So a unit's globals, symbols, and literal lists and vectors are
//! the elements of its *table*: a vector in data, whose words are roots. There a literal starts as a template, and
//! `%load` replaces that with a copy in the heap. Strings, flonums and closures with no free variables are just data.

mod arithmetic;
mod call;
mod function;
mod storage;

use std::rc::Rc;

use rustc_hash::FxHashMap;
use springtail::ir::{
    CallConv, Data, DataId, DataItem, Error, FileId, FuncId, Linkage, Module, Offset, Signature, Symbol, Type,
};

use crate::FAILURE;
use crate::read::Shape;
use crate::tree::{Form, Helpers, Procedure, Unit, Var, Variables};
use crate::value::{self, Layout};
use function::Function;

/// Where a procedure is.
#[derive(Clone, Copy)]
struct Code {
    /// What known calls go to.
    direct: FuncId,
    /// What its closure points to, if it has one.
    entry: FuncId,
    /// Its only closure, if that has no free variables.
    closure: Option<DataId>,
}

/// What later units need to know of earlier ones.
#[derive(Default)]
pub struct Symbols {
    code: FxHashMap<Var, Code>,
    globals: FxHashMap<Var, (Symbol, Offset)>,
}

/// A unit is run by two calls of the prelude's: `%load` with its table, and `%run` with its top level. Each is a
/// function, which ignores its closure, and a static object.
pub struct Start(pub [(FuncId, DataId, Layout); 2]);

struct Generator<'a> {
    vars: &'a Variables,
    symbols: &'a mut Symbols,
    helpers: Helpers,
    file: FileId,
    table: DataId,
    elements: Vec<DataItem>,
    /// Where each string and each symbol is.
    texts: FxHashMap<(Rc<str>, bool), (Symbol, Offset)>,
}

pub fn generate(
    module: &mut Module,
    symbols: &mut Symbols,
    vars: &Variables,
    unit: &Unit,
    file: &str,
) -> Result<Start, Error> {
    let (file, table) = (module.file(file), module.declare_data(&unique(module, "table"), Linkage::Local)?);
    let mut generator = Generator {
        vars,
        symbols,
        helpers: unit.helpers,
        file,
        table,
        elements: Vec::new(),
        texts: FxHashMap::default(),
    };
    for (var, _) in &unit.bodies {
        generator.declare(module, *var)?;
    }
    for (var, body) in &unit.bodies {
        let Code { direct, entry, .. } = generator.symbols.code[var];
        Function::new(module.build_function(direct)?, &mut generator, *var).body(body)?;
        if entry != direct {
            Function::new(module.build_function(entry)?, &mut generator, *var).unpack_arguments()?;
        }
    }
    let elements = generator.elements;
    module.define_data(
        table,
        Data::writable([header(value::VECTOR), length(elements.len())].into_iter().chain(elements)),
    )?;
    let [load, run] = [unit.helpers.load, unit.helpers.run].map(|var| symbols.code[&var].direct);
    let top = symbols.code[&unit.top].closure.expect("the top level has no free variables");
    Ok(Start([(load, table, value::VECTOR), (run, top, value::closure(0))]))
}

impl Start {
    /// Defines the `main` of a program.
    pub fn define_main(&self, module: &mut Module) -> Result<FuncId, Error> {
        let main = module.declare_function(
            "main",
            Linkage::Export,
            Signature::new(CallConv::Guest, &[], &[Type::I32]),
        )?;
        let mut b = module.build_function(main)?;
        let [_, has_failed] = self.0.map(|(procedure, datum, layout)| {
            let args = [b.constant(Type::Ref, 0), storage::static_object(&mut b, datum, layout.tag().into())];
            b.call(procedure, &args).to_vec()[0]
        });
        let (yes, failure, success) =
            (b.constant(Type::Ref, value::TRUE as u64), b.i32(FAILURE.into()), b.i32(0));
        let has_failed = b.eq(has_failed, yes);
        let status = b.select(has_failed, failure, success);
        b.ret(&[status]);
        b.finish().map(|()| main)
    }
}

/// A name that no other symbol has, in the module or in C.
fn unique(module: &Module, name: &str) -> String {
    format!("{}.{}", name.replace('\0', ""), module.symbols().len())
}

fn guest(params: &[Type]) -> Signature {
    Signature::new(CallConv::Guest, params, &[Type::Ref])
}

fn arity(procedure: &Procedure) -> usize {
    if procedure.has_rest { value::BY_LIST } else { procedure.params.len().min(value::BY_LIST) }
}

/// Outside the heap a header needs only its type.
fn header(layout: Layout) -> DataItem {
    DataItem::Word(layout.0 & 0x7f00_0000)
}

fn length(count: usize) -> DataItem {
    DataItem::Word(value::fixnum(count as i64))
}

fn object(
    module: &mut Module,
    layout: Layout,
    fields: impl IntoIterator<Item = DataItem>,
) -> Result<DataId, Error> {
    let id = module.declare_data(&unique(module, "object"), Linkage::Local)?;
    module.define_data(id, Data::writable([header(layout)].into_iter().chain(fields))).map(|()| id)
}

/// A word that is, or points to, a literal outside the heap.
fn template(module: &mut Module, shape: &Shape) -> Result<DataItem, Error> {
    let pointer = |id: DataId, layout: Layout| DataItem::Address(id.into(), layout.tag().into());
    let (layout, fields) = match shape {
        Shape::Integer(integer) => return Ok(DataItem::Word(value::fixnum(*integer))),
        Shape::Boolean(truth) => return Ok(DataItem::Word(if *truth { value::TRUE } else { value::FALSE })),
        Shape::Character(c) => return Ok(DataItem::Word(value::character(*c))),
        Shape::List(items, tail) => {
            let end = tail
                .as_ref()
                .map_or(Ok(DataItem::Word(value::EMPTY_LIST)), |tail| template(module, &tail.shape))?;
            return items.iter().try_rfold(end, |rest, item| {
                let first = template(module, &item.shape)?;
                Ok(pointer(object(module, value::PAIR, [first, rest])?, value::PAIR))
            });
        }
        Shape::Real(real) => (value::FLONUM, vec![DataItem::Bytes(real.to_le_bytes().into())]),
        Shape::String(text) => {
            let bytes = text.chars().flat_map(|c| (value::character(c) as u32).to_le_bytes()).collect();
            (value::STRING, vec![length(text.chars().count()), DataItem::Bytes(bytes)])
        }
        Shape::Symbol(name) => (value::SYMBOL, vec![template(module, &Shape::String(name.clone()))?]),
        Shape::Vector(items) => {
            let elements = items.iter().map(|item| template(module, &item.shape));
            (value::VECTOR, [Ok(length(items.len()))].into_iter().chain(elements).collect::<Result<_, _>>()?)
        }
    };
    Ok(pointer(object(module, layout, fields)?, layout))
}

impl Generator<'_> {
    fn declare(&mut self, module: &mut Module, var: Var) -> Result<(), Error> {
        let (procedure, name) = (self.vars.procedure(var), &self.vars[var].name);
        let is_closure = procedure.form == Form::Closure;
        let params = procedure.params.iter().map(|&param| self.vars[param].kind.ty());
        let params: Vec<Type> = match is_closure {
            true => [Type::Ref].into_iter().chain(params).collect(),
            false => params.chain(procedure.free.iter().map(|&free| self.vars[free].ty())).collect(),
        };
        let direct = module.declare_function(&unique(module, name), Linkage::Local, guest(&params))?;
        let mut code = Code { direct, entry: direct, closure: None };
        if is_closure && arity(procedure) == value::BY_LIST {
            code.entry =
                module.declare_function(&unique(module, name), Linkage::Local, guest(&[Type::Ref; 2]))?;
        }
        if is_closure && procedure.free.is_empty() {
            let entry = DataItem::Address(code.entry.into(), Offset::ZERO);
            code.closure = Some(object(module, value::closure(arity(procedure)), [entry])?);
        }
        self.symbols.code.insert(var, code);
        Ok(())
    }

    /// Adds an element to the table, and gives its place.
    fn element(&mut self, first: DataItem) -> (Symbol, Offset) {
        self.elements.push(first);
        (self.table.into(), Offset::words(1 + self.elements.len() as i32))
    }

    fn global(&mut self, var: Var) -> (Symbol, Offset) {
        self.symbols.globals.get(&var).copied().unwrap_or_else(|| {
            let place = self.element(DataItem::Word(value::UNBOUND));
            *self.symbols.globals.entry(var).or_insert(place)
        })
    }
}
