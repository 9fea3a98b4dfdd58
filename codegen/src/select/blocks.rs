//! Selects block copies and fills: a few accesses if the length is small and known, else a library call.
//!
//! A pointer derived from a `ref` exists here only between nodes with no safepoint among them.

use springtail_ir::{Access, BinaryOp, Inst, Narrow, Offset, Op, Type, Value};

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

    fn derive(&mut self, base: Value, offset: Value) -> Value {
        match self.number(offset) {
            Some(0) => base,
            _ => self.lower(Inst::new(Op::Binary(BinaryOp::Add), Some(Type::Word), [base, offset])),
        }
    }

    /// Accesses of one size that cover `length` bytes. The last may overlap the one before.
    fn pieces(&self, length: Value) -> Option<impl Iterator<Item = Access> + Clone + use<T>> {
        let word = self.word().bytes();
        let length = u32::try_from(self.number(length)?).ok().filter(|&n| n <= MOST_PIECES as u32 * word)?;
        let size = 1 << length.clamp(1, word).ilog2();
        let narrow =
            [Narrow::U8, Narrow::U16, Narrow::U32].into_iter().find(|n| n.bytes() == size && size < word);
        Some((0..length.div_ceil(size)).map(move |piece| {
            let offset = Offset::bytes((piece * size).min(length - size) as i32);
            Access { offset, narrow, ..Access::default() }
        }))
    }
}
