//! How a function is exported to C, and the arguments that only C can make.
//!
//! A caller promises that each pointer is null or is what the header says. The types here carry that promise, so
//! that the functions themselves are safe code.

use std::ffi::{CStr, c_char, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{slice, str};

use crate::error::{ERROR_INTERNAL, Error, Result, misuse};

/// Exports functions that can fail. Each gets one more parameter, for the error, and its body gives a [`Result`].
/// One that has no result gives C a `bool`.
#[macro_export]
macro_rules! fallible {
    ($(fn $name:ident($($param:ident: $type:ty),* $(,)?) $(-> $result:ty)? $body:block)*) => {
        $($crate::fallible!(@one $name($($param: $type),*) ($($result)?) $body);)*
    };
    (@one $name:ident $params:tt () $body:block) => {
        $crate::fallible!(@export $name $params bool, |()| true, $body);
    };
    (@one $name:ident $params:tt ($result:ty) $body:block) => {
        $crate::fallible!(@export $name $params $result, |result| result, $body);
    };
    (@export $name:ident($($param:ident: $type:ty),*) $result:ty, $convert:expr, $body:block) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($param: $type,)* error: $crate::boundary::ErrorSlot) -> $result {
            error.report(stringify!($name), move || $body).map($convert).unwrap_or_default()
        }
    };
}

/// Exports functions that report no error. After a panic they give 0.
#[macro_export]
macro_rules! infallible {
    ($(fn $name:ident($($param:ident: $type:ty),* $(,)?) $(-> $result:ty)? $body:block)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($param: $type),*) $(-> $result)? {
            ::std::panic::catch_unwind(::std::panic::AssertUnwindSafe(move || $body)).unwrap_or_default()
        }
    )*};
}

/// Does the `work` of the function called `name`, and turns a panic into an error.
pub fn catch<T>(name: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let result = catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("a panic");
        Err(Error::new(ERROR_INTERNAL, format!("a fault in Springtail: {text}")))
    });
    result.map_err(|error| error.in_function(name))
}

/// A `springtail_error **`. It is no reference, since a callback may use the same variable.
#[repr(transparent)]
pub struct ErrorSlot(*mut Option<Box<Error>>);

impl ErrorSlot {
    /// Does the `work` of the function called `name`, unless there is an error already. The first one stays.
    pub fn report<T>(self, name: &str, work: impl FnOnce() -> Result<T>) -> Option<T> {
        // SAFETY: C has passed null or a variable, and no reference to that is kept across the work.
        let slot = || unsafe { self.0.as_mut() };
        if matches!(slot(), Some(Some(_))) {
            return None;
        }
        catch(name, work).map_err(|error| slot().map(|slot| _ = slot.get_or_insert(error))).ok()
    }
}

/// Takes a lock. A panic under it has been reported as an error, so the poison would say nothing new.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// An argument that must not be null.
pub fn need<T>(argument: Option<T>, what: &str) -> Result<T> {
    argument.ok_or_else(|| misuse(format!("the {what} is NULL")))
}

/// The error for a number that is none of the header's constants of its kind.
pub fn unknown(what: &str, number: impl Into<i128>) -> Box<Error> {
    misuse(format!("{} is no {what}", number.into()))
}

/// A number that must fit a narrower type.
pub fn fit<T: TryFrom<i128>>(number: impl Into<i128>, what: &str) -> Result<T> {
    let number = number.into();
    T::try_from(number).map_err(|_| misuse(format!("{number} is out of range for the {what}")))
}

/// A setting that is off or on.
pub fn switch(value: i64) -> Result<bool> {
    [0, 1].contains(&value).then_some(value == 1).ok_or_else(|| misuse(format!("{value} is neither 0 nor 1")))
}

/// A new object for C.
pub fn boxed<T>(object: T) -> Result<Option<Box<T>>> {
    Ok(Some(Box::new(object)))
}

/// Bytes that must be UTF-8.
pub fn utf8<'a>(bytes: &'a [u8], what: &str) -> Result<&'a str> {
    str::from_utf8(bytes)
        .map_err(|fault| misuse(format!("the {what} is not UTF-8, at byte {}", fault.valid_up_to())))
}

/// A `const char *`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Text(*const c_char);

impl Text {
    /// The string.
    pub fn get(&self, what: &str) -> Result<&str> {
        // SAFETY: C has passed a string.
        utf8(need((!self.0.is_null()).then(|| unsafe { CStr::from_ptr(self.0) }), what)?.to_bytes(), what)
    }
}

/// A `const T *` that comes with a count.
#[repr(transparent)]
pub struct Array<T>(*const T);

impl<T> Array<T> {
    /// The elements, given the count that C has passed. With none, the pointer may be null.
    pub fn get(&self, count: usize, what: &str) -> Result<&[T]> {
        if count == 0 {
            Ok(&[])
        } else if self.0.is_null() || !self.0.is_aligned() {
            Err(misuse(format!("the array of {what} is NULL or misaligned, and its count is {count}")))
        } else if count > isize::MAX as usize / size_of::<T>() {
            Err(misuse(format!("there cannot be {count} {what}")))
        } else {
            // SAFETY: C has passed so many.
            Ok(unsafe { slice::from_raw_parts(self.0, count) })
        }
    }

    /// The same, for a `const char *` or a `const void *`.
    pub fn bytes(&self, length: usize) -> Result<&[u8]> {
        const { assert!(size_of::<T>() == 1) };
        // SAFETY: they are bytes.
        self.get(length, "bytes").map(|bytes| unsafe { slice::from_raw_parts(bytes.as_ptr().cast(), length) })
    }
}

/// A `T *` for results, which may be null.
#[repr(transparent)]
pub struct Output<T>(*mut T);

impl<T: Copy> Output<T> {
    /// Whether the pointer is not null.
    pub fn is_wanted(&self) -> bool {
        !self.0.is_null()
    }

    /// Writes as many elements as the header promises room for.
    pub fn write(&self, elements: &[T]) {
        if self.is_wanted() {
            // SAFETY: C has passed that much room, and none of it is Rust's.
            unsafe { self.0.copy_from_nonoverlapping(elements.as_ptr(), elements.len()) };
        }
    }

    /// Writes all the elements, where C has said that it has room for `count`.
    pub fn fill(&self, count: usize, elements: &[T], what: &str) -> Result<()> {
        if self.is_wanted() && count < elements.len() {
            return Err(misuse(format!("there is room for {count} of the {} {what}", elements.len())));
        }
        self.write(elements);
        Ok(())
    }
}

/// The `void *` that goes with a callback.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Data(*mut c_void);

// SAFETY: it is only handed back, and the header says on which threads.
unsafe impl Send for Data {}
// SAFETY: the same.
unsafe impl Sync for Data {}
