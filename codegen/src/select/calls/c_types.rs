//! Calls, entries and returns whose signature has C types.
//!
//! A narrow integer is extended to 32 bits as it leaves, which some C compilers rely on, and again as it
//! arrives, since others leave junk. An aggregate is an address in the IR. A caller reads its pieces or copies
//! it. A callee finds it among its stack arguments, or stores its pieces in a slot.

use springtail_ir::{Access, Block, CType, CTypes, Inst, Narrow, Op, Signature, Type, UnaryOp, Value};

use super::aggregates::{Bytes, CLOBBERED_BYTES, MOST_INLINE_BYTES};
use super::places::{Placed, Places, Route, Spot};
use crate::select::{Select, Selector, SlotPlace, SlotShape, usage};
use crate::{Passing, Pieces, Purpose, Rep, ResultAddress};

/// The alignment of a copy that is passed by reference.
const COPY_ALIGN: u32 = 16;

/// What a caller does for an aggregate once all its arguments have places.
#[derive(Clone, Copy, Debug)]
pub(super) enum Step {
    /// Copies it to this offset among the stack arguments.
    ToStack(Bytes, u32),
    /// Copies it to this offset in the call area, and passes the copy's address in the spot.
    ToCopy(Bytes, u32, Spot),
    /// Passes the piece that starts it in the spot.
    Piece(Bytes, Rep, Spot),
}

/// Where a function's own aggregate result is when it returns.
#[derive(Clone, Copy, Debug)]
pub(super) enum AggregateResult {
    /// In a slot, from which it goes to registers.
    Slot(Bytes, Pieces),
    /// At this address, which the caller gave.
    Memory(Value),
}

pub(super) fn extension(narrow: Narrow) -> UnaryOp {
    match narrow {
        Narrow::I8 => UnaryOp::Sext8,
        Narrow::U8 => UnaryOp::Zext8,
        Narrow::I16 => UnaryOp::Sext16,
        Narrow::U16 => UnaryOp::Zext16,
        Narrow::I32 | Narrow::U32 => unreachable!("a module refuses such a signature"),
    }
}

impl<T: Select> Selector<'_, T> {
    fn word_rep(&self) -> Rep {
        Rep::of(Type::Word, self.word())
    }

    fn extended(&mut self, value: Value, narrow: Option<Narrow>) -> Value {
        let Some(narrow) = narrow else { return value };
        let Some(number) = self.number(value) else {
            return self.lower(Inst::new(Op::Unary(extension(narrow)), Some(Type::I32), [value]));
        };
        let unused = 64 - 8 * narrow.bytes();
        let top = number << unused;
        self.constant(
            Type::I32,
            if narrow.is_signed() { top >> unused } else { (top as u64 >> unused) as i64 },
        )
    }

    fn result_pieces(&self, aggregate: &CType) -> Option<Pieces> {
        match (self.machine.c_abi.classify)(aggregate, Purpose::Result) {
            Passing::Pieces(pieces) => Some(pieces),
            Passing::Memory | Passing::Reference => None,
        }
    }

    /// The aggregate at `address`. Several nodes may read that, so none may take in its definition.
    fn bytes_at(&mut self, address: Value, aggregate: &CType) -> Bytes {
        self.need(address);
        Bytes { base: address, offset: 0, size: aggregate.size(self.machine.c_abi.model) }
    }

    /// Places the arguments of a call and the pieces of its result, and adds the nodes that come before it.
    /// Gives the memory for those pieces.
    pub(super) fn pass_c_arguments(
        &mut self,
        places: &mut Places,
        signature: &Signature,
        types: &CTypes,
        mut args: &[Value],
    ) -> Option<Bytes> {
        let abi = &self.machine.c_abi;
        let mut next_argument = |selector: &Self| args.split_off_first().map(|&arg| selector.canonical(arg));
        let counted = "the verifier has counted the arguments";
        let mut destination = None;
        if let Some(aggregate) = types.aggregate_result() {
            let address = next_argument(self).expect(counted);
            if let Some(pieces) = self.result_pieces(aggregate) {
                let mut results = Places::results(self.machine, signature.conv);
                for (_, rep) in pieces.iter() {
                    let piece = Placed::new(self.fresh(rep.value_type()), results.next(rep));
                    self.state.calls.results.push(piece);
                }
                destination = Some(self.bytes_at(address, aggregate));
            } else {
                let spot = places.result_address(abi, self.word_rep());
                self.state.calls.arguments.push(Placed::new(address, spot));
            }
        } else if let Some(result) = self.state.calls.results.first_mut() {
            result.narrow = types.result.as_ref().and_then(CType::as_narrow);
        }

        let (mut steps, mut copied) = (std::mem::take(&mut self.state.calls.steps), 0_u32);
        for ty in &types.params {
            if ty.as_aggregate().is_none() {
                for _ in self.parts(ty.value_type()) {
                    let arg = next_argument(self).expect(counted);
                    let arg = self.extended(arg, ty.as_narrow());
                    self.pass_scalar(places, signature, arg);
                }
                continue;
            }
            let address = next_argument(self).expect(counted);
            let bytes = self.bytes_at(address, ty);
            match places.route(abi, ty, signature.variadic) {
                Route::Stack(offset) => steps.push(Step::ToStack(bytes, offset)),
                Route::Reference => {
                    steps.push(Step::ToCopy(bytes, copied, places.next(self.word_rep())));
                    copied = copied.saturating_add(bytes.size.next_multiple_of(COPY_ALIGN));
                }
                Route::Pieces(pieces) => steps.extend(
                    pieces
                        .iter()
                        .map(|(offset, rep)| Step::Piece(bytes.after(offset), rep, places.next(rep))),
                ),
            }
        }
        while let Some(arg) = next_argument(self) {
            self.pass_scalar(places, signature, arg);
        }
        self.take_steps(&steps, copied);
        steps.clear();
        self.state.calls.steps = steps;
        destination
    }

    /// A long copy is a call, which overwrites the first stack arguments and most registers. So those come
    /// first and leave out the start of each aggregate, then the short copies, and last the loads.
    fn take_steps(&mut self, steps: &[Step], copied: u32) {
        let copies = if copied > 0 { self.call_area(copied, COPY_ALIGN) } else { Value::NONE };
        let uses_stack = steps.iter().any(|step| matches!(step, Step::ToStack(..)));
        let stack = if uses_stack { self.outgoing_area() } else { Value::NONE };
        let moves = steps.iter().filter_map(|&step| match step {
            Step::ToStack(from, offset) => Some((Bytes { base: stack, offset, ..from }, from)),
            Step::ToCopy(from, offset, _) => Some((Bytes { base: copies, offset, ..from }, from)),
            Step::Piece(..) => None,
        });
        for (to, from) in moves.clone().filter(|(_, from)| from.size > MOST_INLINE_BYTES) {
            self.copy_by_call(to.after(CLOBBERED_BYTES), from.after(CLOBBERED_BYTES));
        }
        for (to, from) in moves {
            let size = if from.size > MOST_INLINE_BYTES { CLOBBERED_BYTES } else { from.size };
            self.copy_inline(to, Bytes { size, ..from });
        }
        for &step in steps {
            let placed = match step {
                Step::ToStack(..) => continue,
                Step::ToCopy(from, offset, spot) => {
                    Placed::new(self.address_of(Bytes { base: copies, offset, ..from }), spot)
                }
                Step::Piece(from, rep, spot) => Placed::new(self.load_piece(from, rep), spot),
            };
            self.state.calls.arguments.push(placed);
        }
    }

    /// Stores the pieces that a call has returned, if it has a `destination` for them.
    pub(super) fn store_c_result(&mut self, destination: Option<Bytes>) {
        let Some(mut rest) = destination else { return };
        for index in 0..self.state.calls.results.len() {
            let piece = self.state.calls.results[index].value;
            self.store_piece(rest, piece);
            rest = rest.after(self.rep(piece).bytes());
        }
    }

    pub(super) fn place_c_parameters(&mut self, places: &mut Places, types: &CTypes) {
        let abi = &self.machine.c_abi;
        let mut params = self.function.params(Block::ENTRY).iter();
        let mut next_param = || params.next().expect("the verifier has counted the parameters");
        if let Some(aggregate) = types.aggregate_result() {
            let param = next_param();
            self.own.aggregate_result = Some(if let Some(pieces) = self.result_pieces(aggregate) {
                AggregateResult::Slot(self.give_slot(param, aggregate, SlotPlace::Local), pieces)
            } else {
                let spot = places.result_address(abi, self.word_rep());
                self.state.calls.parameters.push(Placed::new(param, spot));
                AggregateResult::Memory(param)
            });
        }
        for ty in &types.params {
            match ty.as_aggregate().map(|_| places.route(abi, ty, false)) {
                None | Some(Route::Reference) => {
                    for rep in self.parts(ty.value_type()) {
                        let param =
                            Placed { value: next_param(), spot: places.next(rep), narrow: ty.as_narrow() };
                        self.state.calls.parameters.push(param);
                    }
                }
                Some(Route::Stack(offset)) => {
                    _ = self.give_slot(next_param(), ty, SlotPlace::Incoming(offset))
                }
                Some(Route::Pieces(pieces)) => {
                    let slot = self.give_slot(next_param(), ty, SlotPlace::Local).base;
                    for (offset, rep) in pieces.iter() {
                        let piece = self.fresh(rep.value_type());
                        self.state.calls.parameters.push(Placed::new(piece, places.next(rep)));
                        let store = Op::Store(Access::at(offset as i32));
                        self.state.calls.entry_stores.push(Inst::new(
                            store,
                            None,
                            [slot, Value::NONE, piece],
                        ));
                    }
                }
            }
        }
    }

    /// Turns `param` into a constant: the address of a new slot for `aggregate`, in whole words.
    fn give_slot(&mut self, param: Value, aggregate: &CType, place: SlotPlace) -> Bytes {
        let size = aggregate.size(self.machine.c_abi.model).next_multiple_of(self.word().bytes());
        let slot = self.add_slot(SlotShape { size: size.into(), align: 8, place });
        let address = Inst::new(Op::SlotAddress(slot), Some(Type::Word), []);
        self.state.insts[param.index()] = address;
        self.state.selection.values[param.index()] =
            usage::describe(address.ty, Block::ENTRY, self.word()).constant();
        Bytes { base: param, offset: 0, size }
    }

    /// Places what a function returns, whose result has the type `ty`.
    pub(super) fn pass_c_result(&mut self, places: &mut Places, ty: &CType, results: &[Value]) {
        match self.own.aggregate_result {
            None => {
                for &result in results {
                    let result = self.extended(self.canonical(result), ty.as_narrow());
                    self.pass(places, result);
                }
            }
            Some(AggregateResult::Slot(bytes, pieces)) => {
                for (offset, rep) in pieces.iter() {
                    let piece = self.load_piece(bytes.after(offset), rep);
                    self.pass(places, piece);
                }
            }
            Some(AggregateResult::Memory(address)) => {
                if !matches!(self.machine.c_abi.result_address, ResultAddress::In(_)) {
                    self.pass(places, address);
                }
            }
        }
    }
}
