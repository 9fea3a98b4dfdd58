//! Where values are kept: variables, closures and literals. A local variable is one of the builder's, which makes the
//! SSA form.

use springtail::ir::{
    AccessFlags, Address, ConvertOp, DataItem, Error, FunctionBuilder, Offset, Symbol, Type, Value,
};

use super::function::Function;
use super::{arity, template};
use crate::read::Shape;
use crate::tree::{Expr, Form, Var};
use crate::value;

/// A `ref` to an object outside the heap, which no collection changes.
pub fn static_object(b: &mut FunctionBuilder, datum: impl Into<Symbol>, tag: Offset) -> Value {
    let (address, tag) = (b.address(datum), b.size(tag));
    let tagged = b.add(address, tag);
    b.convert(ConvertOp::MakeImmediate, Type::Ref, tagged)
}

impl Function<'_, '_> {
    pub fn hold(&mut self, var: Var, value: Value) {
        let local = *self.locals.entry(var).or_insert_with(|| self.b.variable(self.vars[var].ty()));
        let value = self.convert(value, self.vars[var].ty());
        self.b.set(local, value);
    }

    pub fn bind(&mut self, var: Var, mut value: Value) {
        if self.vars[var].has_cell() {
            let content = self.convert(value, Type::Ref);
            value = self.allocate(value::CELL, &[content]);
        }
        self.hold(var, value);
    }

    /// What this frame or its closure holds for a local variable: the value, or its cell.
    pub fn held(&mut self, var: Var) -> Value {
        if let Some(&local) = self.locals.get(&var) {
            return self.b.get(local);
        }
        let index = self.vars.procedure(self.own).free.iter().position(|&free| free == var);
        let closure = self.b.get(self.locals[&self.own]);
        self.field(Type::Ref, closure, value::closure(0), 1 + index.expect("the analysis has made it free"))
    }

    fn element(&mut self, (table, offset): (Symbol, Offset)) -> Address {
        Address::new(self.b.address(table)).offset(offset)
    }

    pub fn get(&mut self, var: Var) -> Value {
        if let Some(closure) = self.unit.symbols.code.get(&var).and_then(|code| code.closure) {
            static_object(&mut self.b, closure, value::closure(0).tag().into())
        } else if self.vars[var].is_global {
            let place = self.unit.global(var);
            let address = self.element(place);
            self.b.load(Type::Ref, address)
        } else {
            let held = self.held(var);
            if self.vars[var].has_cell() { self.field(Type::Ref, held, value::CELL, 0) } else { held }
        }
    }

    pub fn set(&mut self, var: Var, expr: &Expr) {
        let variable = &self.vars[var];
        let value = self.value(expr, if variable.is_global { Type::Ref } else { variable.ty() });
        if variable.is_global {
            let place = self.unit.global(var);
            let address = self.element(place).flags(AccessFlags::RELEASE);
            self.b.store(address, value);
        } else if variable.has_cell() {
            let cell = self.held(var);
            self.b.store_ref(None, Address::new(cell).offset(value::CELL.field(0)), value);
        } else {
            self.hold(var, value);
        }
    }

    pub fn literal(&mut self, shape: &Shape, ty: Type) -> Result<Value, Error> {
        let text = match *shape {
            Shape::Integer(integer) if ty != Type::Ref => return Ok(self.b.word(value::fixnum(integer))),
            Shape::Real(real) if ty != Type::Ref => return Ok(self.b.f64(real)),
            Shape::Boolean(truth) if ty != Type::Ref => return Ok(self.b.i32(truth.into())),
            Shape::String(ref text) => Some((text.clone(), true)),
            Shape::Symbol(ref name) => Some((name.clone(), false)),
            _ => None,
        };
        let (datum, offset) = match text.as_ref().and_then(|text| self.unit.texts.get(text)) {
            Some(&place) => place,
            None => match (template(self.b.module(), shape)?, shape) {
                (DataItem::Word(bits), _) => return Ok(self.immediate(bits)),
                (DataItem::Address(object, tag), Shape::Real(_) | Shape::String(_)) => (object, tag),
                (pointer, _) => self.unit.element(pointer),
            },
        };
        self.unit.texts.extend(text.map(|text| (text, (datum, offset))));
        if datum != self.unit.table.into() {
            return Ok(static_object(&mut self.b, datum, offset));
        }
        let address = self.element((datum, offset));
        Ok(self.b.load(Type::Ref, address))
    }

    /// Makes the closures of a group. One that holds a later one gets that afterwards.
    pub fn closures(&mut self, group: &[Var]) {
        let vars = self.vars;
        let is_made =
            |&var: &Var| vars.procedure(var).form == Form::Closure && !vars.procedure(var).free.is_empty();
        let (group, mut missing): (Vec<Var>, _) =
            (group.iter().copied().filter(is_made).collect(), Vec::new());
        for (position, &var) in group.iter().enumerate() {
            let mut fields = vec![self.b.address(self.unit.symbols.code[&var].entry)];
            for &free in &vars.procedure(var).free {
                let is_later = group[position..].contains(&free);
                missing.extend(is_later.then_some((var, fields.len(), free)));
                let held = if is_later { self.immediate(0) } else { self.held(free) };
                fields.push(self.convert(held, Type::Ref));
            }
            let closure = self.allocate(value::closure(arity(vars.procedure(var))), &fields);
            self.hold(var, closure);
        }
        for (var, index, free) in missing {
            let (closure, later) = (self.held(var), self.held(free));
            self.b.store_ref(None, Address::new(closure).offset(value::closure(0).field(index)), later);
        }
    }
}
