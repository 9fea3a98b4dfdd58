//! The Rust types of `c` functions, so that a look-up can be checked against the signature.

use crate::ir::{CType, CallConv, Signature, Type};

mod sealed {
    use crate::ir::{CType, Signature};

    pub trait Value {
        fn matches(ty: &CType) -> bool;
    }

    pub trait Results {
        fn matches(result: Option<&CType>) -> bool;
    }

    pub trait Function {
        fn matches(signature: &Signature) -> bool;
    }
}

/// A Rust type for an IR value: `i32` or `u32`, `i64` or `u64`, `f32`, `f64`, and for a `word` or `ref`
/// `usize`, `isize` or a raw pointer. A narrow integer is `i8`, `u8`, `i16` or `u16`. A struct or union has
/// none: call such a function through [`Jit::invoke`](crate::Jit::invoke), or cast its address.
pub trait CValue: sealed::Value {}

/// What a `c` function returns: a [`CValue`] or `()`.
pub trait CResult: sealed::Results {}

/// An `unsafe extern "C" fn` of up to sixteen [`CValue`]s. Use `"C-unwind"` if a panic or an exception may
/// pass through the function, and `"system"` or `"system-unwind"` for a `stdcall` function.
pub trait CFunction: sealed::Function + Copy {}

macro_rules! values {
    ($($(<$pointee:ident>)? ($rust:ty) => $types:pat,)*) => {$(
        impl$(<$pointee>)? CValue for $rust {}
        impl$(<$pointee>)? sealed::Value for $rust {
            fn matches(ty: &CType) -> bool {
                matches!(*ty, $types)
            }
        }
    )*};
}

values! {
    (i8) => CType::I8,
    (u8) => CType::U8,
    (i16) => CType::I16,
    (u16) => CType::U16,
    (i32) => CType::I32,
    (u32) => CType::I32,
    (i64) => CType::I64,
    (u64) => CType::I64,
    (f32) => CType::F32,
    (f64) => CType::F64,
    (isize) => CType::Value(Type::Word | Type::Ref),
    (usize) => CType::Value(Type::Word | Type::Ref),
    <T> (*const T) => CType::Value(Type::Word | Type::Ref),
    <T> (*mut T) => CType::Value(Type::Word | Type::Ref),
}

impl CResult for () {}
impl sealed::Results for () {
    fn matches(result: Option<&CType>) -> bool {
        result.is_none()
    }
}

impl<T: CValue> CResult for T {}
impl<T: CValue> sealed::Results for T {
    fn matches(result: Option<&CType>) -> bool {
        result.is_some_and(<T as sealed::Value>::matches)
    }
}

fn signature_matches<R: CResult>(
    signature: &Signature,
    conv: CallConv,
    params: &[fn(&CType) -> bool],
) -> bool {
    let types = signature.to_c_types();
    let stdcall_is_c = !cfg!(all(windows, target_arch = "x86"));
    (signature.conv == conv || signature.conv.is_c() && stdcall_is_c)
        && !signature.variadic
        && R::matches(types.result.as_ref())
        && params.len() == types.params.len()
        && params.iter().zip(&types.params).all(|(matches, ty)| matches(ty))
}

macro_rules! functions {
    (@with $abi:literal $conv:ident: $($param:ident)*) => {
        impl<R: CResult, $($param: CValue),*> CFunction for unsafe extern $abi fn($($param),*) -> R {}
        impl<R: CResult, $($param: CValue),*> sealed::Function for unsafe extern $abi fn($($param),*) -> R {
            fn matches(signature: &Signature) -> bool {
                signature_matches::<R>(signature, CallConv::$conv, &[$(<$param as sealed::Value>::matches),*])
            }
        }
    };
    ($($first:ident $($rest:ident)*)?) => {
        functions!(@with "C" C: $($first $($rest)*)?);
        functions!(@with "C-unwind" C: $($first $($rest)*)?);
        functions!(@with "system" Stdcall: $($first $($rest)*)?);
        functions!(@with "system-unwind" Stdcall: $($first $($rest)*)?);
        $(functions!($($rest)*);)?
    };
}

functions!(A B C D E F G H I J K L M N O P);

/// The function at `address` as an `F`, if that is how `signature` reads in Rust.
pub(super) fn cast<F: CFunction>(address: usize, signature: &Signature) -> Option<F> {
    // SAFETY: `F` is a pointer to an `unsafe` function, for which any address but null is a valid value.
    (address != 0 && F::matches(signature))
        .then(|| unsafe { std::mem::transmute_copy(&(address as *const u8)) })
}
