//! What a JIT does for `guest` functions. `no_guest.rs` has the same items for a build without them.

use springtail_abi::FrameKind;

use super::Jit;
use crate::Error;
use crate::guest::{self, Config, Current, Outcome, Process, Scheduler, World};
use crate::ir::{self, CallConv, FuncId, Module, Symbol};

fn is_guest(module: &Module, symbol: Symbol) -> bool {
    module
        .as_function(symbol)
        .is_some_and(|(_, signature)| module.signature(signature).conv == CallConv::Guest)
}

impl Jit {
    /// Takes the module's number of pinned words, which cannot change once a `guest` function is linked.
    pub(super) fn follow_pinned_words(&mut self) -> Result<(), Error> {
        let (old, new) = (self.pinned_words, self.module.pinned_words());
        if old != new {
            let is_linked =
                |&symbol: &Symbol| is_guest(&self.module, symbol) && self.bindings.address(symbol).is_some();
            if let Some(symbol) = self.module.symbols().iter().find(is_linked) {
                let message =
                    format!("it was linked with `pinned {old}`, so the module cannot change to {new}");
                return Err(ir::Error::new(message).in_symbol(self.module.name(symbol)).into());
            }
            self.pinned_words = new;
            (self.trampolines, self.stubs) = Default::default();
        }
        Ok(())
    }

    /// What runs the function, if it is a `guest` one.
    pub(super) fn runner(&self, id: FuncId) -> Option<Runner> {
        is_guest(&self.module, id.into()).then(|| {
            let mut config = self.guest_config.clone();
            config.quantum.take_if(|_| self.module.has_counted_polls());
            Runner(config)
        })
    }
}

/// The address of the service called `name`.
pub(super) fn service(name: &str) -> Option<*const u8> {
    guest::services::address(name)
}

/// Lets this thread's world stop while it waits.
pub(super) fn idle(wait: impl FnOnce()) {
    World::idle(wait)
}

/// Checks that this build can run the definition of `symbol`.
pub(super) fn check_definition(_: &Module, _: Symbol) -> Result<(), Error> {
    Ok(())
}

/// Checks that the import `symbol`, if it is a `guest` function, pins as many words as its `user` in `module`.
pub(super) fn check_import(module: &Module, symbol: Symbol, address: usize, user: &str) -> Result<(), Error> {
    if !is_guest(module, symbol) {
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

/// How to schedule a call.
pub(super) struct Runner(Config);

impl Runner {
    /// Runs `entry(word, null)` as the first process of a scheduler, or as a callback if a process is running.
    ///
    /// # Safety
    ///
    /// As for [`Process::new`].
    pub(super) unsafe fn run(self, entry: usize, word: usize) -> Result<(), Error> {
        let ending = if Current::with(|_| ()).is_some() {
            // SAFETY: the caller vouches for the function.
            unsafe { guest::call(entry as *const u8, word, 0) }
        } else {
            // SAFETY: the same.
            let main = unsafe { Process::new(entry as *const u8, word, 0) }
                .map_err(|_| guest::Error::OutOfMemory)?;
            Scheduler::new(self.0).run(main)?
        };
        if let Outcome::Returned { .. } = ending.outcome { Ok(()) } else { Err(Error::Ended(ending)) }
    }
}
