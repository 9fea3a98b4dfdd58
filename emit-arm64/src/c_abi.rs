//! How C passes aggregates and variadic arguments on each system.

use std::iter::repeat_n;

use springtail_codegen::{CAbi, Passing, Pieces, Purpose, Reg, Rep, ResultAddress, Shortage};
use springtail_ir::{CType, DataModel, WordSize};

const MODEL: DataModel = DataModel::natural(WordSize::Bits64);

pub const AAPCS64: CAbi = CAbi {
    model: MODEL,
    classify: |ty, _| in_float_registers(ty).unwrap_or_else(|| in_integer_registers(ty)),
    shortage: Shortage::CloseRegisters,
    result_address: ResultAddress::In(Reg::int(8)),
    variadic_floats_are_integers: false,
    aligns_stack: true,
    has_stdcall: false,
};

/// A variadic callee stores x0 to x7 below its stack arguments, and reads them all as one array.
pub const WINDOWS: CAbi = CAbi {
    classify: |ty, purpose| match purpose {
        Purpose::VariadicArgument => in_integer_registers(ty),
        _ => (AAPCS64.classify)(ty, purpose),
    },
    shortage: Shortage::CloseOrSplit,
    variadic_floats_are_integers: true,
    ..AAPCS64
};

/// A homogeneous aggregate, of up to four floats of one type, has a register for each.
fn in_float_registers(ty: &CType) -> Option<Passing> {
    let size = ty.size(MODEL);
    [(CType::F32, Rep::F32), (CType::F64, Rep::F64)].into_iter().find_map(|(float, rep)| {
        let count = (size / rep.bytes()) as usize;
        (count <= Pieces::MOST && has_only(ty, &float)).then(|| Passing::pieces(repeat_n(rep, count)))
    })
}

fn has_only(ty: &CType, scalar: &CType) -> bool {
    match ty.as_aggregate() {
        Some(aggregate) => aggregate.members().iter().all(|member| has_only(member, scalar)),
        None => ty == scalar,
    }
}

fn in_integer_registers(ty: &CType) -> Passing {
    match ty.size(MODEL) {
        size @ ..=16 => Passing::pieces(repeat_n(Rep::I64, size.div_ceil(8) as usize)),
        _ => Passing::Reference,
    }
}
