//! What a JIT does for `guest` functions.

use springtail_abi::FrameKind;

use crate::Error;
use crate::guest::{self, Config, Current, Outcome, Process, Scheduler};
use crate::ir::{CallConv, Module, Symbol};

/// Checks that the import `symbol`, if it is a `guest` function, pins as many words as its `user` in `module`.
pub(super) fn check_import(module: &Module, symbol: Symbol, address: usize, user: &str) -> Result<(), Error> {
    if module.as_function(symbol).is_none_or(|(id, _)| module.function_signature(id).conv != CallConv::Guest)
    {
        return Ok(());
    }
    // SAFETY: the JIT is about to link to that code, so it has to stay loaded.
    let function =
        unsafe { springtail_runtime::find_table(address) }.and_then(|table| table.function_at(address));
    match function.map(|function| function.kind) {
        Some(FrameKind::Guest { pinned }) if pinned != module.pinned_words() => {
            let functions = [(user.into(), module.pinned_words()), (module.name(symbol).into(), pinned)];
            Err(guest::Error::PinnedWords(functions).into())
        }
        _ => Ok(()),
    }
}

/// Runs `entry(word, null)` as the first process of a scheduler, or as a callback if a process is running.
///
/// # Safety
///
/// As for [`Process::new`].
pub(super) unsafe fn run(entry: usize, word: usize, module: &Module, config: &Config) -> Result<(), Error> {
    let ending = if Current::with(|_| ()).is_some() {
        // SAFETY: the caller vouches for the function.
        unsafe { guest::call(entry as *const u8, word, 0) }
    } else {
        let mut config = config.clone();
        config.quantum.take_if(|_| module.has_counted_polls());
        // SAFETY: the same.
        let main =
            unsafe { Process::new(entry as *const u8, word, 0) }.map_err(|_| guest::Error::OutOfMemory)?;
        Scheduler::new(config).run(main)?
    };
    if let Outcome::Returned { .. } = ending.outcome { Ok(()) } else { Err(Error::Ended(ending)) }
}
