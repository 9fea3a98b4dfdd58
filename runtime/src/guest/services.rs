//! The C functions that guest code imports, and that host code which it calls may use too. `springtail_guest.h`
//! declares them.
//!
//! Those that name another process need the bundled scheduler, and throw `bad_process` under any other. To call one
//! where no process is running ends the program, but for [`springtail_call`] and the `springtail_remote` functions.

use std::ffi::c_char;
use std::io::Write;
use std::ptr;
use std::time::Duration;

use springtail_abi::{Position, Source};

use super::callback::call_then;
pub use super::collector::{
    springtail_set_stress_hook, springtail_start_world, springtail_stop_world, springtail_visit_roots,
    springtail_visit_threads,
};
#[doc(hidden)]
pub use super::program::springtail_main;
pub use super::program::springtail_run;
use super::scheduler::{Shared, Worker};
use super::trace::places;
use super::{Current, Limits, Name, Process, Refusal, Remote, fatal};

/// Declares some services, and `own_address`, which finds them by name.
macro_rules! services {
    ($($(#[$doc:meta])* fn $name:ident($($param:ident: $type:ty),*) $(-> $result:ty)? $body:block)*) => {
        $(
            $(#[$doc])*
            ///
            /// # Safety
            ///
            /// Functions, addresses and `ref`s among the arguments must be what the description says.
            #[unsafe(no_mangle)]
            pub unsafe extern "C" fn $name($($param: $type),*) $(-> $result)? $body
        )*

        pub(crate) fn own_address(name: &str) -> Option<*const u8> {
            match name {
                $(stringify!($name) => Some($name as *const u8),)*
                _ => None,
            }
        }
    };
}

pub(crate) use services;

/// The address of the service called `name`, those of [the heap](crate::heap::services) included.
#[doc(hidden)]
pub fn address(name: &str) -> Option<*const u8> {
    let run = (name == "springtail_run").then_some(springtail_run as *const u8);
    let lists = [own_address, super::collector::own_address, crate::heap::services::own_address];
    run.or_else(|| lists.iter().find_map(|address| address(name)))
}

#[inline]
pub(crate) fn current<T>(work: impl FnOnce(&Current) -> T) -> T {
    Current::with(work).unwrap_or_else(|| fatal("a service was called where no process is running"))
}

/// Uses the bundled scheduler, and throws what that refuses.
#[inline]
fn scheduled<T: Default>(work: impl FnOnce(&Current, &Shared) -> Result<T, Refusal>) -> T {
    current(|current| {
        let result = Worker::with(|worker| work(current, &worker.shared)).unwrap_or(Err(Refusal::BadProcess));
        result.unwrap_or_else(|refusal| {
            current.refuse(refusal);
            T::default()
        })
    })
}

/// Whether the bundled scheduler runs this thread, and has no process of this name.
pub(crate) fn is_stale(name: Name) -> bool {
    Worker::with(|worker| worker.shared.slices(name).is_err()) == Some(true)
}

/// # Safety
///
/// As for [`Current::park`].
unsafe fn park(timeout: Option<Duration>) {
    current(|current| {
        if current.is_pinned() || Worker::with(|worker| worker.shared.take_wake(current.name())) != Some(true)
        {
            // SAFETY: the caller vouches for the result.
            unsafe { current.park(timeout) };
        }
    });
}

fn result(name: Name) -> [usize; 2] {
    scheduled(|_, shared| Ok(shared.outcome(name)?.ok_or(Refusal::BadProcess)?.words()))
}

/// Shows `look` the frames of the last trace.
fn with_trace<T>(look: impl FnOnce(&mut dyn Iterator<Item = Source<'_>>) -> T) -> T {
    // SAFETY: whoever made the process vouched for its code.
    let show = |addresses: &[usize], depth| look(&mut unsafe { places(addresses.iter().copied(), depth) });
    current(|current| current.0.with_trace(show))
}

/// Shows `look` the position of one of those frames, if it has one.
fn with_position<T>(index: usize, look: impl FnOnce(Position<'_>) -> T) -> Option<T> {
    with_trace(|frames| frames.nth(index)?.position.map(look))
}

services! {
    /// Queues a new process that calls `entry(word, value)`, with the limits of this one.
    fn springtail_spawn(entry: *const u8, word: usize, value: usize) -> Name {
        scheduled(|current, shared| {
            // SAFETY: the caller vouches for the function.
            let mut process = unsafe { Process::new(entry, word, value) }?;
            process.set_limits(current.limits());
            shared.spawn(process)
        })
    }

    /// The name of this process.
    fn springtail_self() -> Name {
        current(Current::name)
    }

    /// The [local value](Current::local) of this process.
    fn springtail_local() -> usize {
        current(Current::local)
    }

    /// Changes that.
    fn springtail_set_local(value: usize) {
        // SAFETY: the caller vouches for the value.
        current(|current| unsafe { current.set_local(value) });
    }

    /// Goes to the back of the queue.
    fn springtail_yield() {
        current(Current::yield_now);
    }

    /// Waits to be woken. A wake that came first is kept, once.
    fn springtail_park() {
        // SAFETY: there is no timeout.
        unsafe { park(None) };
    }

    /// The same, but gives 0 if the time runs out, and otherwise 1. A host function that calls this must return
    /// what it gives.
    fn springtail_park_for(nanoseconds: i64) -> i32 {
        // SAFETY: the result is an `i32`.
        unsafe { park(Some(Duration::from_nanos(nanoseconds.max(0) as u64))) };
        1
    }

    /// Queues a parked process.
    fn springtail_wake(name: Name) {
        scheduled(|_, shared| shared.wake(name));
    }

    /// Waits for the end of a process, and gives its [status](super::Outcome::status). A host function that calls
    /// this must return what it gives.
    fn springtail_join(name: Name) -> i32 {
        current(|current| {
            match Worker::with(|worker| worker.shared.outcome(name)) {
                Some(Ok(Some(outcome))) => return outcome.status(),
                Some(Err(refusal)) => current.refuse(refusal),
                _ if name == current.name() => current.refuse(Refusal::BadProcess),
                // SAFETY: the result is an `i32`.
                _ => unsafe { current.join(name) },
            }
            0
        })
    }

    /// The first result, exception code or halt status of a process that has ended.
    fn springtail_result(name: Name) -> usize {
        result(name)[0]
    }

    /// The second result or the exception value of a process that has ended.
    fn springtail_result_value(name: Name) -> usize {
        result(name)[1]
    }

    /// Gives up a name, which goes stale once its process has ended.
    fn springtail_release(name: Name) {
        scheduled(|_, shared| shared.release(name));
    }

    /// Ends a process, and runs no handler. One that runs on another thread ends at its next poll.
    fn springtail_kill(name: Name) {
        if name == current(Current::name) { current(Current::kill) } else { scheduled(|_, shared| shared.kill(name)) }
    }

    /// Copies a process that is waiting or ready, in the same state.
    fn springtail_clone(name: Name) -> Name {
        scheduled(|current, shared| match current.is_pinned() && name == current.name() {
            true => Err(Refusal::Pinned),
            false => shared.clone_process(name),
        })
    }

    /// Ends this process, or the callback that it is in, and runs no handler.
    fn springtail_halt(status: isize) {
        current(|current| current.halt(status));
    }

    /// Throws.
    fn springtail_throw(code: isize, value: usize) {
        // SAFETY: the caller vouches for the value.
        current(|current| unsafe { current.throw(code, value) });
    }

    /// Takes reductions from this slice.
    fn springtail_charge(reductions: usize) {
        current(|current| current.charge(reductions));
    }

    /// How many times a process has been resumed.
    fn springtail_slices(name: Name) -> usize {
        if name == current(Current::name) { current(Current::slices) } else { scheduled(|_, shared| shared.slices(name)) }
    }

    /// Sets the most bytes that this process's stacks may grow to.
    fn springtail_set_stack_limit(bytes: usize) {
        current(|current| current.set_limits(Limits { stack_bytes: bytes, ..current.limits() }));
    }

    /// Sets the most frames in this process's traces.
    fn springtail_set_trace_depth(frames: usize) {
        current(|current| current.set_limits(Limits { trace_depth: frames, ..current.limits() }));
    }

    /// The number of frames in the last exception's trace.
    fn springtail_trace_length() -> usize {
        with_trace(|frames| frames.count())
    }

    /// The function of one of them, from the innermost, or null. The string lasts as long as the code.
    fn springtail_trace_function(index: usize) -> *const c_char {
        with_trace(|frames| frames.nth(index).map_or(ptr::null(), |source| source.function.as_ptr().cast()))
    }

    /// The file of one of them, or null. The string lasts as long as the code.
    fn springtail_trace_file(index: usize) -> *const c_char {
        with_position(index, |position| position.file.as_ptr().cast()).unwrap_or_default()
    }

    /// The line of one of them, or 0.
    fn springtail_trace_line(index: usize) -> u32 {
        with_position(index, |position| position.line).unwrap_or(0)
    }

    /// The column of one of them, or 0.
    fn springtail_trace_column(index: usize) -> u32 {
        with_position(index, |position| position.column).unwrap_or(0)
    }

    /// Prints that trace on standard error.
    fn springtail_print_trace() {
        let _ = std::io::stderr().write_all(current(Current::last_trace).to_string().as_bytes());
    }

    /// Runs `entry(word, value)` to its end, pinned, and gives its [status](super::Outcome::status). Its
    /// [two words](super::Outcome::words) go to `results`, unless that is null.
    fn springtail_call(entry: *const u8, word: usize, value: usize, results: Option<&mut [usize; 2]>) -> i32 {
        // SAFETY: the caller vouches for the function.
        let outcome = unsafe { call_then(entry, word, value, |_| ()) };
        results.into_iter().for_each(|results| *results = outcome.words());
        outcome.status()
    }

    /// A handle on this thread's scheduler, for any thread to use, or null if it has none.
    fn springtail_remote_open() -> Option<Box<Remote>> {
        Remote::current().map(Box::new)
    }

    /// As [`springtail_wake`], from any thread. It gives 0 if the name is stale, and otherwise 1.
    fn springtail_remote_wake(remote: &Remote, name: Name) -> i32 {
        remote.wake(name).is_ok().into()
    }

    /// Frees a handle, unless it is null.
    fn springtail_remote_close(remote: Option<Box<Remote>>) {
        drop(remote);
    }
}
