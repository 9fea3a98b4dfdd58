//! The C functions that generated programs import, each as a signature and as a real function.
//!
//! What one does follows from its signature: see [`World::call`](super::World::call). Rust's compiler makes
//! the real functions, so they check the C convention independently.

use std::sync::OnceLock;

use springtail_ir::{CallConv, Scalar, Signature, Type};

/// A function that generated programs may import.
#[derive(Debug)]
pub struct Import {
    /// Its name.
    pub name: &'static str,
    /// The address of a C function that hands its arguments to the [native handler](set_native_handler).
    pub address: fn() -> *const u8,
    params: &'static [Type],
    results: &'static [Type],
    marks: fn(Signature) -> Signature,
}

impl Import {
    /// Its signature. Unless that is `nogc`, the first parameter is the caller's exit frame, or null
    /// from `guest` code.
    pub fn signature(&self) -> Signature {
        (self.marks)(Signature::new(CallConv::C, self.params, self.results))
    }

    pub(super) fn named(name: &str) -> Option<&'static Import> {
        IMPORTS.iter().find(|import| import.name == name)
    }
}

/// Gives the bits of the result of a call from compiled code.
type Handler = fn(&Import, &[Scalar]) -> u64;

static HANDLER: OnceLock<Handler> = OnceLock::new();

/// Says what the real functions do. Only the first call counts.
pub fn set_native_handler(handler: Handler) {
    HANDLER.get_or_init(|| handler);
}

/// A Rust type that stands for an IR type in a C signature.
trait Native {
    const TYPE: Type;
    fn from_bits(bits: u64) -> Self;
    fn into_bits(self) -> u64;
}

#[repr(transparent)]
struct Ref(isize);

/// An `i32` result with rubbish above it, which the 64-bit conventions allow.
#[repr(transparent)]
struct Dirty(u64);

macro_rules! natives {
    ($($native:ty: $ty:ident, $from:expr, $into:expr;)*) => {$(
        impl Native for $native {
            const TYPE: Type = Type::$ty;

            fn from_bits(bits: u64) -> Self {
                $from(bits as _)
            }

            fn into_bits(self) -> u64 {
                $into(self) as u64
            }
        }
    )*};
}

natives! {
    i32: I32, u32::cast_signed, i32::cast_unsigned;
    i64: I64, u64::cast_signed, i64::cast_unsigned;
    isize: Word, usize::cast_signed, |word| word;
    Ref: Ref, Ref, |Ref(bits)| bits;
    Dirty: I32, |bits: u64| Dirty(bits | 0xdead_beef << 32), |Dirty(bits)| bits;
    f32: F32, f32::from_bits, f32::to_bits;
    f64: F64, f64::from_bits, f64::to_bits;
}

macro_rules! imports {
    ($([$($mark:ident)*] $name:ident($($param:ident: $ty:ty),*) $(-> $result:ty)?;)*) => {
        /// All that generated programs import, but for the C library's `snprintf`.
        pub const IMPORTS: &[Import] = &[$(Import {
            name: stringify!($name),
            address: || $name as *const u8,
            params: &[$(<$ty>::TYPE),*],
            results: &[$(<$result>::TYPE)?],
            marks: |signature| signature$(.$mark())*,
        }),*];

        $(extern "C" fn $name($($param: $ty),*) $(-> $result)? {
            let import = Import::named(stringify!($name)).expect("it is in the table");
            let args = [$(Scalar::new(<$ty>::TYPE, $param.into_bits())),*];
            let _bits = HANDLER.get().expect("a native handler is set")(import, &args);
            $(<$result as Native>::from_bits(_bits))?
        })*
    };
}

imports! {
    [nogc] new_object() -> Ref;
    [nogc] digest(pointer: isize, length: isize) -> i32;
    [nogc noreturn] stop(a: i32, b: f64);
    [nogc] mix_nothing() -> f64;
    [nogc] mix_half(a: i32) -> Dirty;
    [nogc] mix_word(a: isize) -> isize;
    [nogc] note(a: f32, b: i64, c: Ref);
    [nogc preserve_all] mix_rarely(a: i32, b: f64) -> i64;
    [nogc preserve_all] note_rarely(a: isize);
    [nogc] mix_integers(a: i32, b: i64, c: isize, d: i32, e: i64, f: i64, g: i32, h: i32, i: i32, j: i64, k: i32) -> i64;
    [nogc] mix_floats(a: f32, b: f64, c: f64, d: f32, e: f32, f: f64, g: f32, h: f64, i: f32, j: f32, k: f64) -> f32;
    [nogc] note_masked(pointer: isize, mask: isize);
    [nogc] throw_after(polls: i32);
    [] collect(exit: isize);
    [blocking] collect_blocked(exit: isize, a: i64, b: f32) -> f64;
    [] allocate(exit: isize, first: Ref, second: Ref) -> Ref;
    [preserve_all] collect_rarely(exit: isize) -> f32;
    [preserve_all] allocate_rarely(exit: isize, first: Ref, a: i64) -> Ref;
    [] collect_and_mix(
        exit: isize, a: f64, b: i32, c: f32, d: i64, e: Ref, f: f64, g: f32, h: isize, i: f64, j: i32,
        k: f32, l: i64, m: f64, n: Ref, o: f32, p: i32, q: f32, r: f64, s: Ref
    ) -> f64;
}
