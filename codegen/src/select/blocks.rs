//! Selects block copies and fills: a few accesses if the length is small and known, else a library call.
//!
//! A pointer derived from a `ref` exists here only between nodes with no safepoint among them.

use springtail_ir::{Access, BinaryOp, Inst, Narrow, Op, Type, Value};

use super::{Select, Selector};
use crate::LibraryCall;

/// The most accesses that stand in for a call.
const MOST_PIECES: usize = 4;

impl<T: Select> Selector<'_, T> {
    pub(super) fn select_copy(&mut self, operands: &[Value]) {
        let [to, to_offset, from, from_offset, length] = std::array::from_fn(|i| self.canonical(operands[i]));
        let (to, from) = (self.derive(to, to_offset), self.derive(from, from_offset));
        let Some(pieces) = self.pieces(length) else {
            return self.call_library(LibraryCall::Memmove, [to, from, length]);
        };
        // Every load comes before any store, since the two ranges may overlap.
        let mut loaded = [Value::NONE; MOST_PIECES];
        for (value, access) in loaded.iter_mut().zip(pieces.clone()) {
            *value = self.lower(Inst::new(Op::Load(access), Some(Type::Word), [from]));
        }
        for (value, access) in loaded.into_iter().zip(pieces) {
            self.lower(Inst::new(Op::Store(access), None, [to, Value::NONE, value]));
        }
    }

    pub(super) fn select_fill(&mut self, operands: &[Value]) {
        let [to, offset, byte, length] = std::array::from_fn(|i| self.canonical(operands[i]));
        let to = self.derive(to, offset);
        let (Some(pieces), Some(byte)) = (self.pieces(length), self.number(byte)) else {
            return self.call_library(LibraryCall::Memset, [to, byte, length]);
        };
        let pattern = self.constant(Type::Word, i64::from_le_bytes([byte as u8; 8]));
        for access in pieces {
            self.lower(Inst::new(Op::Store(access), None, [to, Value::NONE, pattern]));
        }
    }

    pub(super) fn derive(&mut self, base: Value, offset: Value) -> Value {
        match self.number(offset) {
            Some(0) => base,
            _ => self.lower(Inst::new(Op::Binary(BinaryOp::Add), Some(Type::Word), [base, offset])),
        }
    }

    /// The accesses that stand in for a call, if `length` is small and known.
    fn pieces(&self, length: Value) -> Option<impl Iterator<Item = Access> + Clone + use<T>> {
        let word = self.word().bytes();
        let length = u32::try_from(self.number(length)?).ok().filter(|&n| n <= MOST_PIECES as u32 * word)?;
        let (size, offsets) = self.covering(length);
        let narrow = Narrow::unsigned(size).filter(|_| size < word);
        Some(offsets.map(move |offset| Access { narrow, ..Access::at(offset as i32) }))
    }

    /// The size and the offsets of accesses that cover `length` bytes. The last may overlap the one before.
    pub(super) fn covering(&self, length: u32) -> (u32, impl Iterator<Item = u32> + Clone + use<T>) {
        let size = 1 << length.clamp(1, self.word().bytes()).ilog2();
        (size, (0..length.div_ceil(size)).map(move |piece| (piece * size).min(length - size)))
    }
}
