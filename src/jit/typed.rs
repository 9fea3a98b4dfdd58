//! The Rust types of `c` functions, so that a look-up can be checked against the signature.

use crate::ir::{CallConv, Signature, Type};

mod sealed {
    use crate::ir::{Signature, Type};

    pub trait Value {
        fn matches(ty: Type) -> bool;
    }

    pub trait Results {
        fn matches(types: &[Type]) -> bool;
    }

    pub trait Function {
        fn matches(signature: &Signature) -> bool;
    }
}

/// A Rust type for an IR value: `i32` or `u32`, `i64` or `u64`, `f32`, `f64`, and for a `word` or `ref`
/// `usize`, `isize` or a raw pointer.
pub trait CValue: sealed::Value {}

/// What a `c` function returns: a [`CValue`] or `()`.
pub trait CResult: sealed::Results {}

/// An `unsafe extern "C" fn` of up to sixteen [`CValue`]s. Use `"C-unwind"` if a panic or an exception may
/// pass through the function.
pub trait CFunction: sealed::Function + Copy {}

macro_rules! values {
    ($($(<$pointee:ident>)? ($rust:ty) => $types:pat,)*) => {$(
        impl$(<$pointee>)? CValue for $rust {}
        impl$(<$pointee>)? sealed::Value for $rust {
            fn matches(ty: Type) -> bool {
                matches!(ty, $types)
            }
        }
    )*};
}

values! {
    (i32) => Type::I32,
    (u32) => Type::I32,
    (i64) => Type::I64,
    (u64) => Type::I64,
    (f32) => Type::F32,
    (f64) => Type::F64,
    (isize) => Type::Word | Type::Ref,
    (usize) => Type::Word | Type::Ref,
    <T> (*const T) => Type::Word | Type::Ref,
    <T> (*mut T) => Type::Word | Type::Ref,
}

impl CResult for () {}
impl sealed::Results for () {
    fn matches(types: &[Type]) -> bool {
        types.is_empty()
    }
}

impl<T: CValue> CResult for T {}
impl<T: CValue> sealed::Results for T {
    fn matches(types: &[Type]) -> bool {
        matches!(*types, [ty] if <T as sealed::Value>::matches(ty))
    }
}

fn signature_matches<R: CResult>(signature: &Signature, params: &[fn(Type) -> bool]) -> bool {
    signature.conv == CallConv::C
        && !signature.variadic
        && R::matches(&signature.results)
        && params.len() == signature.params.len()
        && params.iter().zip(&signature.params).all(|(matches, &ty)| matches(ty))
}

macro_rules! functions {
    (@with $abi:literal $($param:ident)*) => {
        impl<R: CResult, $($param: CValue),*> CFunction for unsafe extern $abi fn($($param),*) -> R {}
        impl<R: CResult, $($param: CValue),*> sealed::Function for unsafe extern $abi fn($($param),*) -> R {
            fn matches(signature: &Signature) -> bool {
                signature_matches::<R>(signature, &[$(<$param as sealed::Value>::matches),*])
            }
        }
    };
    ($($first:ident $($rest:ident)*)?) => {
        functions!(@with "C" $($first $($rest)*)?);
        functions!(@with "C-unwind" $($first $($rest)*)?);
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
