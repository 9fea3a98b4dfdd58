//! The operations that a policy expands. Each runs the policy's functions as calls, with no short cut: every
//! `alloc` asks for its own room, and every `store_ref` has its barrier.
//!
//! Only `reserve` and `allocate` can collect, throw or be suspended, so only they get a frame in the usual way.
//! The other functions run to their end at once.

use super::arithmetic::Width;
use super::guest::Event;
use super::{Frame, Host, Interpreter, Stop};
use crate::{Error, HeapOp, Op, Policy, Role, Type, Value};

/// The largest payload that `reserve` is given.
const MOST_RESERVED: u64 = i32::MAX as u64;

impl<'m> Interpreter<'m> {
    fn policy(&self) -> &'m Policy {
        self.module.policy().expect("the verifier has asked for one")
    }

    /// The context and the list of the instruction at hand.
    fn heap_operands(&self, host: &mut impl Host, frame: &Frame) -> Result<Vec<u64>, Error> {
        let inst = frame.function.inst(frame.at);
        let context = inst.args[0].present().map_or(Ok(0), |context| self.get(host, frame, context));
        let list = frame.function.list(inst.op.list()).iter().map(|&value| self.get(host, frame, value));
        std::iter::once(context).chain(list).collect()
    }

    /// The function that finds room for an `alloc`. What is not sure to be fresh goes to `allocate`.
    fn room_finder(&self, frame: &Frame, payload: u64) -> Role {
        let size = frame.function.list(frame.function.inst(frame.at).op.list())[1];
        let is_fresh =
            frame.function.is_constant(size) && self.policy().fresh_size(payload, self.word).is_some();
        if is_fresh || self.policy().function(Role::Allocate).is_none() {
            Role::Reserve
        } else {
            Role::Allocate
        }
    }

    /// Starts the `alloc` at hand, by making `frame` that of the function which finds room.
    pub(super) fn begin_alloc(
        &mut self,
        host: &mut impl Host,
        frame: &mut Frame<'m>,
    ) -> Result<Option<Event>, Stop> {
        let (policy, operands) = (self.policy(), self.heap_operands(host, frame)?);
        let (context, payload) = (operands[0], operands[2]);
        let fields: u64 = field_types(frame).map(|ty| u64::from(ty.bytes(self.word))).sum();
        if payload < fields {
            return Err(
                Error::new(format!("the fields take {fields} bytes, but the size is {payload}")).into()
            );
        }
        let role = self.room_finder(frame, payload);
        self.passing.clear();
        if role == Role::Allocate {
            self.passing.extend(&operands[..3]);
        } else if payload <= MOST_RESERVED {
            let [header, align] = [policy.header, policy.align].map(|size| size.resolve(self.word) as u64);
            self.passing.extend([context, (header + payload).next_multiple_of(align)]);
        } else {
            return Err(Error::new(format!("a policy with no `allocate` cannot give {payload} bytes")).into());
        }
        let id = policy.function(role).expect("the role is filled");
        self.suspended.push(*frame);
        self.start(host, frame, id, self.module.function(id).expect("a policy's functions are defined"))
    }

    /// Fills the room whose finder's results are passing, and leaves the object passing. The operands are read
    /// afresh, since they may have moved.
    pub(super) fn end_alloc(&mut self, host: &mut impl Host, frame: &Frame<'m>) -> Result<(), Stop> {
        let (found, operands) = (self.passing.clone(), self.heap_operands(host, frame)?);
        let (context, layout, payload) = (operands[0], operands[1], operands[2]);
        let (is_raw, mut offset) = (self.room_finder(frame, payload) == Role::Reserve, 0);
        let start = if is_raw { self.policy().header.resolve(self.word) as u64 } else { found[1] };
        for (ty, &bits) in field_types(frame).zip(&operands[3..]) {
            if is_raw || ty != Type::Ref {
                host.store(self.sum([found[0], start, offset]), ty.bytes(self.word), bits)?;
            } else {
                self.store_ref(host, frame, [context, found[0], start, offset, bits])?;
            }
            offset += u64::from(ty.bytes(self.word));
        }
        if is_raw && offset < payload {
            host.fill(self.sum([found[0], start, offset]), 0, payload - offset)?;
        }
        if !is_raw || !self.run_role(host, frame, Role::Make, &[context, found[0], layout, payload])? {
            self.passing.clear();
            self.passing.push(found[0]);
        }
        Ok(())
    }

    /// Runs the `store_ref`, `load_ref` or `copy_refs` at hand, and gives its result.
    pub(super) fn access_heap(
        &mut self,
        host: &mut impl Host,
        frame: &Frame<'m>,
        op: HeapOp,
    ) -> Result<Option<u64>, Stop> {
        let mut args = self.heap_operands(host, frame)?;
        if let HeapOp::Store(scale) | HeapOp::Load(scale) = op {
            args[2] = self.sum([args[2] << scale.shift(self.word)]);
        }
        match (op, &args[..]) {
            (HeapOp::Store(_), &[context, object, index, offset, value]) => {
                self.store_ref(host, frame, [context, object, index, offset, value])?;
            }
            (HeapOp::Load(_), &[_, object, index, offset]) => {
                return Ok(Some(match self.run_role(host, frame, Role::Load, &args)? {
                    true => self.passing[0],
                    false => host.load(self.sum([object, index, offset]), self.word.bytes())?,
                }));
            }
            (HeapOp::Copy, &[_, to, to_offset, from, from_offset, length]) => {
                if !self.run_role(host, frame, Role::Copy, &args)? && length != 0 {
                    host.copy(self.sum([to, to_offset]), self.sum([from, from_offset]), length)?;
                }
            }
            _ => unreachable!("the verifier has counted the operands"),
        }
        Ok(None)
    }

    fn store_ref(&mut self, host: &mut impl Host, frame: &Frame<'m>, args: [u64; 5]) -> Result<(), Stop> {
        let [_, object, index, offset, value] = args;
        if !self.run_role(host, frame, Role::Store, &args)? {
            host.store(self.sum([object, index, offset]), self.word.bytes(), value)?;
        }
        Ok(())
    }

    /// Runs the function that has `role`, if there is one, and leaves its results passing.
    fn run_role(
        &mut self,
        host: &mut impl Host,
        frame: &Frame<'m>,
        role: Role,
        args: &[u64],
    ) -> Result<bool, Stop> {
        let Some(id) = self.policy().function(role) else { return Ok(false) };
        self.passing.clear();
        self.passing.extend(args);
        self.suspended.push(*frame);
        let entered =
            self.enter(host, id, self.module.function(id).expect("a policy's functions are defined"))?;
        let Event::Returned = self.execute(host, entered, self.suspended.len())? else {
            return Err(Stop::Exhausted(Error::new("the interpreter's stack is full")));
        };
        self.suspended.pop();
        Ok(true)
    }

    fn sum<const N: usize>(&self, terms: [u64; N]) -> u64 {
        Width::of(Type::Word, self.word).wrap(terms.into_iter().fold(0, u64::wrapping_add))
    }
}

fn field_types<'f>(frame: &Frame<'f>) -> impl Iterator<Item = Type> + use<'f> {
    let function = frame.function;
    let fields: &[Value] = &function.list(function.inst(frame.at).op.list())[2..];
    fields.iter().filter_map(|&field| function.ty(field))
}

impl Frame<'_> {
    pub(super) fn is_at_alloc(&self) -> bool {
        matches!(self.function.inst(self.at).op, Op::Heap(HeapOp::Alloc, _))
    }
}
