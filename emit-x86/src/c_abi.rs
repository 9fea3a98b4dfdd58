//! How C passes aggregates on each system.

use std::iter::repeat_n;

use springtail_codegen::{CAbi, Passing, Purpose, Rep, ResultAddress, Shortage};
use springtail_ir::{AggregateKind, CType, DataModel, WordSize};

const MODEL_64: DataModel = DataModel::natural(WordSize::Bits64);
const MODEL_WIN32: DataModel = DataModel::natural(WordSize::Bits32);

pub const SYSTEM_V_64: CAbi = CAbi {
    model: MODEL_64,
    classify: system_v_64,
    shortage: Shortage::LeaveRegisters,
    result_address: ResultAddress::First,
    variadic_floats_are_integers: false,
    aligns_stack: true,
    has_stdcall: false,
};

pub const SYSTEM_V_32: CAbi = CAbi {
    model: DataModel { word: WordSize::Bits32, aligns_to_eight: false },
    classify: |_, _| Passing::Memory,
    result_address: ResultAddress::FirstAndPopped,
    ..SYSTEM_V_64
};

pub const WIN64: CAbi = CAbi { classify: win64, ..SYSTEM_V_64 };

pub const WIN32_MSVC: CAbi = CAbi {
    model: MODEL_WIN32,
    classify: win32_msvc,
    result_address: ResultAddress::First,
    aligns_stack: false,
    has_stdcall: true,
    ..SYSTEM_V_32
};

pub const WIN32_GNU: CAbi = CAbi { classify: win32_gnu, ..WIN32_MSVC };

/// Up to 16 bytes go in registers, eight to each: a float register if all in them are floats.
fn system_v_64(ty: &CType, _: Purpose) -> Passing {
    let size = ty.size(MODEL_64);
    if size > 16 {
        return Passing::Memory;
    }
    let mut has_integer = [false; 2];
    ty.for_each_scalar(MODEL_64, |offset, scalar| {
        has_integer[offset as usize / 8] |= !scalar.value_type().is_float();
    });
    Passing::pieces((0..size).step_by(8).zip(has_integer).map(|piece| match piece {
        (_, true) => Rep::I64,
        (offset, false) if size - offset == 4 => Rep::F32,
        _ => Rep::F64,
    }))
}

/// What has the size of an integer goes as one, whatever its fields.
fn win64(ty: &CType, _: Purpose) -> Passing {
    if has_size_of_integer(ty, MODEL_64) { Passing::pieces([Rep::I64]) } else { Passing::Reference }
}

fn has_size_of_integer(ty: &CType, model: DataModel) -> bool {
    matches!(ty.size(model), 1 | 2 | 4 | 8)
}

/// A result is in eax and edx if it and its members, at every depth, have the sizes of integers.
fn win32_msvc(ty: &CType, purpose: Purpose) -> Passing {
    fn fits(ty: &CType) -> bool {
        has_size_of_integer(ty, MODEL_WIN32)
            && ty.as_aggregate().is_none_or(|aggregate| aggregate.members().iter().all(fits))
    }
    if purpose == Purpose::Result && fits(ty) {
        Passing::pieces(repeat_n(Rep::I32, ty.size(MODEL_WIN32).div_ceil(4) as usize))
    } else {
        Passing::Memory
    }
}

/// The same, but gcc returns a float with only structs and arrays around it as it does a bare one.
fn win32_gnu(ty: &CType, purpose: Purpose) -> Passing {
    let mut inner = ty;
    while let Some(aggregate) = inner.as_aggregate()
        && let (AggregateKind::Struct | AggregateKind::Array(1), [only]) =
            (aggregate.kind(), aggregate.members())
    {
        inner = only;
    }
    match inner.value_type() {
        float if float.is_float() && purpose == Purpose::Result => {
            Passing::pieces([Rep::of(float, WordSize::Bits32)])
        }
        _ => win32_msvc(ty, purpose),
    }
}
