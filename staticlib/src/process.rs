//! The properties of a process, and the running one.

use springtail_runtime::guest::{Current, Limits, Process, Trace};

use crate::boundary::{Data, Output, fit, need, unknown};
use crate::config::addresses;
use crate::error::{ERROR_PROCESS, Error, Place, Result};
use crate::fallible;
use crate::walk::{PlaceVisitor, RootVisitor};

pub(crate) const NAME: i32 = 101;
const SLICES: i32 = 102;
const STACK_SIZE: i32 = 103;
const STACK_LIMIT: i32 = 104;
const TRACE_DEPTH: i32 = 105;
const STACK_START: i32 = 106;
const IS_OVERSIZED: i32 = 107;
const IS_PINNED: i32 = 108;
const REDUCTIONS: i32 = 109;
pub(crate) const USER_WORD: i32 = 110;
pub(crate) const IS_SUSPENDED: i32 = 111;
pub(crate) const TIMEOUT: i32 = 112;
pub(crate) const AWAITED: i32 = 113;
pub(crate) const ANSWER: i32 = 114;

/// The limits with one changed, if `property` is one of them.
pub(crate) fn set_limit(mut limits: Limits, property: i32, value: i64) -> Result<Option<Limits>> {
    match property {
        STACK_LIMIT => limits.stack_bytes = fit(value, "limit")?,
        TRACE_DEPTH => limits.trace_depth = fit(value, "depth")?,
        _ => return Ok(None),
    }
    Ok(Some(limits))
}

/// A property of a process that is not running.
pub(crate) fn get(process: &Process, property: i32) -> Result<i64> {
    Ok(match property {
        NAME => process.name().0,
        SLICES => process.slices(),
        STACK_SIZE => process.stack_size(),
        STACK_LIMIT => process.limits().stack_bytes,
        TRACE_DEPTH => process.limits().trace_depth,
        STACK_START => process.stack().start,
        IS_OVERSIZED => process.is_oversized().into(),
        _ => return Err(unknown("property that this process can give", property)),
    } as i64)
}

pub(crate) fn show_trace(trace: &Trace, visit: Option<PlaceVisitor>, data: Data) -> Result<()> {
    Place::show(&Place::of_trace(trace), need(visit, "visitor")?, data);
    Ok(())
}

pub(crate) fn is_running() -> Box<Error> {
    Error::new(ERROR_PROCESS, "the process is running")
}

pub(crate) fn current<T>(work: impl FnOnce(&Current) -> Result<T>) -> Result<T> {
    Current::with(work).unwrap_or_else(|| Err(Error::new(ERROR_PROCESS, "this thread is running no process")))
}

fallible! {
    fn springtail_current_get(property: i32) -> i64 {
        current(|current| {
            Ok(match property {
                NAME => current.name().0,
                SLICES => current.slices(),
                STACK_SIZE => current.stack_size(),
                STACK_LIMIT => current.limits().stack_bytes,
                TRACE_DEPTH => current.limits().trace_depth,
                IS_PINNED => current.is_pinned().into(),
                REDUCTIONS => return Ok(current.reductions() as i64),
                _ => return Err(unknown("property of the running process", property)),
            } as i64)
        })
    }

    fn springtail_current_words(user: Output<*mut usize>, pinned: Output<*mut usize>) {
        let words = current(|current| Ok(addresses(current.words())))?;
        user.write(&words[..1]);
        pinned.write(&words[1..]);
        Ok(())
    }

    fn springtail_current_backtrace(depth: usize, visit: Option<PlaceVisitor>, data: Data) {
        show_trace(&current(|current| Ok(current.backtrace(depth)))?, visit, data)
    }

    fn springtail_current_last_trace(visit: Option<PlaceVisitor>, data: Data) {
        show_trace(&current(|current| Ok(current.last_trace()))?, visit, data)
    }

    fn springtail_current_visit_roots(visit: Option<RootVisitor>, data: Data) {
        let visit = need(visit, "visitor")?;
        current(|current| {
            // SAFETY: C vouches for what it leaves in the roots.
            unsafe { current.visit_roots(|root| visit(root, data)) };
            Ok(())
        })
    }
}
