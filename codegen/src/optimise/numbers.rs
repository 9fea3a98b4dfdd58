//! The table of value numbers.
//!
//! Most values are the newest operand of only one instruction. So the first such instruction is found from
//! that operand, with no hashing, and in a large function without missing the cache.

use rustc_hash::FxHashMap;
use springtail_ir::{Inst, Value};

use crate::refill;

/// A map from instructions to values.
#[derive(Debug, Default)]
pub struct Numbers {
    /// For each value, the place in `firsts` of the first instruction that has it as its newest operand.
    places: Vec<u32>,
    firsts: Vec<(Inst, Value)>,
    others: FxHashMap<Inst, Value>,
}

const NOWHERE: u32 = u32::MAX;

impl Numbers {
    /// `size` is about how many values are to come. Clearing a hash table takes as long as it is large.
    pub fn reset(&mut self, size: usize) {
        refill(&mut self.places, size, NOWHERE);
        self.firsts.clear();
        self.others.clear();
        self.others.shrink_to(8 * size.max(128));
    }

    /// The value of `inst`, which is `new` if it had none.
    #[inline]
    pub fn get_or_insert(&mut self, inst: Inst, new: Value) -> &mut Value {
        if let Some(newest) = inst.args.into_iter().filter_map(Value::present).max() {
            if newest.index() >= self.places.len() {
                self.places.resize(2 * newest.index() + 1, NOWHERE);
            }
            let place = &mut self.places[newest.index()];
            if *place == NOWHERE {
                *place = self.firsts.len() as u32;
                self.firsts.push((inst, new));
            }
            let (first, value) = &mut self.firsts[*place as usize];
            if *first == inst {
                return value;
            }
        }
        self.others.entry(inst).or_insert(new)
    }
}

#[cfg(test)]
mod tests {
    use springtail_ir::{BinaryOp, Op, Type};

    use super::*;

    #[test]
    fn it_answers_as_a_hash_table_does() {
        let mut numbers = Numbers::default();
        for size in [20, 0, 3] {
            numbers.reset(size);
            let mut plain = FxHashMap::default();
            for step in size..size + 2000 {
                let op = Op::Binary([BinaryOp::Add, BinaryOp::Sub][step % 2]);
                let args = [step * step % 13, step % 11].map(Value::new);
                let inst =
                    Inst::new(op, Some(Type::I32), if step % 7 == 0 { [Value::NONE; 2] } else { args });
                let new = Value::new(step);
                let (found, expected) = (numbers.get_or_insert(inst, new), plain.entry(inst).or_insert(new));
                assert_eq!(found, expected, "{inst:?}");
                if step % 5 == 0 {
                    (*found, *expected) = (new, new);
                }
            }
        }
    }
}
