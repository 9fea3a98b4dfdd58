//! Where the arguments and results of a call go. Caller and callee both ask here, so they agree.

use springtail_ir::{CType, CallConv, Narrow, Signature, Value};

use crate::{CAbi, Machine, Passing, Pieces, Purpose, Reg, RegClass, Rep, ResultAddress, Shortage};

/// The room for each result that finds no register.
const RESULT_BYTES: u32 = 8;

/// The place of an argument or a result.
#[derive(Clone, Copy, Debug)]
pub(in crate::select) enum Spot {
    Reg(Reg),
    /// An offset among the stack arguments, or among the results that find no register.
    Memory(u32),
}

/// A value in its place.
#[derive(Clone, Copy, Debug)]
pub(in crate::select) struct Placed {
    pub value: Value,
    pub spot: Spot,
    /// For a value that arrives: the narrow integer that C delivers, with junk above it.
    pub narrow: Option<Narrow>,
}

impl Placed {
    #[inline]
    pub fn new(value: Value, spot: Spot) -> Placed {
        Placed { value, spot, narrow: None }
    }
}

/// How an aggregate argument travels, once the registers that are left have been counted.
#[derive(Clone, Copy, Debug)]
pub(super) enum Route {
    /// Each piece takes the [next](Places::next) place.
    Pieces(Pieces),
    /// It lies at this offset among the stack arguments.
    Stack(u32),
    /// The address of a copy takes the next place.
    Reference,
}

/// Hands out the places of arguments or results, in order.
pub(super) struct Places {
    registers: [&'static [Reg]; 2],
    is_positional: bool,
    unit: u32,
    /// Where the first place in memory is, and the next.
    start: u32,
    end: u32,
    /// Whether some value in memory takes more than one unit.
    pub has_wide: bool,
}

impl Places {
    #[inline]
    pub fn arguments(machine: &Machine, conv: CallConv) -> Places {
        let convention = machine.convention(conv);
        Places {
            registers: convention.arguments,
            is_positional: convention.is_positional,
            unit: machine.word.bytes(),
            start: convention.shadow_bytes,
            end: convention.shadow_bytes,
            has_wide: false,
        }
    }

    #[inline]
    pub fn results(machine: &Machine, conv: CallConv) -> Places {
        let registers = machine.convention(conv).results;
        Places { registers, is_positional: false, unit: RESULT_BYTES, start: 0, end: 0, has_wide: false }
    }

    #[inline]
    pub fn next(&mut self, rep: Rep) -> Spot {
        let class = rep.class() as usize;
        if self.is_positional {
            self.registers[1 - class].split_off_first();
        }
        match self.registers[class].split_off_first() {
            Some(&reg) => Spot::Reg(reg),
            None => Spot::Memory(self.reserve(rep.bytes())),
        }
    }

    fn reserve(&mut self, bytes: u32) -> u32 {
        let end = self.end.saturating_add(bytes.next_multiple_of(self.unit));
        self.has_wide |= bytes > self.unit;
        std::mem::replace(&mut self.end, end)
    }

    /// The place of the address to which an aggregate result goes. It is the first to be asked for.
    pub fn result_address(&mut self, abi: &CAbi, rep: Rep) -> Spot {
        match abi.result_address {
            ResultAddress::In(reg) => Spot::Reg(reg),
            ResultAddress::First | ResultAddress::FirstAndPopped => self.next(rep),
        }
    }

    pub fn route(&mut self, abi: &CAbi, aggregate: &CType, is_variadic: bool) -> Route {
        let purpose = if is_variadic { Purpose::VariadicArgument } else { Purpose::Argument };
        match (abi.classify)(aggregate, purpose) {
            Passing::Reference => return Route::Reference,
            Passing::Memory => {}
            Passing::Pieces(pieces) => {
                let wanted = |class| pieces.iter().filter(|piece| piece.1.class() == class).count();
                let short = RegClass::ALL
                    .into_iter()
                    .find(|&class| wanted(class) > self.registers[class as usize].len());
                match (short, abi.shortage) {
                    (None, _) => return Route::Pieces(pieces),
                    (_, Shortage::CloseOrSplit) if is_variadic => return Route::Pieces(pieces),
                    (_, Shortage::LeaveRegisters) => {}
                    (Some(class), _) => self.registers[class as usize] = &[],
                }
            }
        }
        Route::Stack(self.reserve(aggregate.size(abi.model)))
    }

    /// Whether anything has a place in memory.
    #[inline]
    pub fn uses_memory(&self) -> bool {
        self.end > self.start
    }

    /// The bytes of memory that a caller provides, as a multiple of 16.
    #[inline]
    pub fn bytes(&self) -> u32 {
        self.end.checked_next_multiple_of(16).unwrap_or(u32::MAX)
    }

    /// How many bytes of these arguments a callee pops.
    #[inline]
    pub fn popped_bytes(&self, machine: &Machine, signature: &Signature) -> u32 {
        let abi = &machine.c_abi;
        let is_in_memory = |result| !matches!((abi.classify)(result, Purpose::Result), Passing::Pieces(_));
        match signature.conv {
            CallConv::Tail => self.bytes(),
            CallConv::Stdcall if abi.has_stdcall => self.end,
            _ if abi.result_address == ResultAddress::FirstAndPopped
                && signature
                    .c_types()
                    .and_then(|types| types.aggregate_result())
                    .is_some_and(is_in_memory) =>
            {
                self.unit
            }
            _ => 0,
        }
    }
}
