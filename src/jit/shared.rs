//! A JIT that threads share, with each other and with its own running code.

use std::collections::BTreeMap;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, TryLockError, Weak};
#[cfg(feature = "guest")]
use std::time::Instant;
use std::{fmt, ptr};

use super::Jit;
use super::lazy::Stubs;
#[cfg(feature = "guest")]
use crate::guest::World;
use crate::ir::{FuncId, Scalar};
use crate::{Cause, Error};

/// A [`Jit`] behind a lock. That lets it have lazy functions, and lets any thread, or a host function that its code
/// has called, define more. A clone is another handle on the same JIT, which is dropped with the last.
///
/// A lazy function's first call takes the lock. So do not hold it while running such code, or while waiting for a
/// thread that may: to [reclaim](Jit::reclaim), stop the world first and then lock.
///
/// ```
/// use springtail::ir::{CallConv, Linkage, Module, Signature, Type};
/// use springtail::{Jit, Options, SharedJit};
///
/// let shared = SharedJit::new(Jit::new(Module::new(), Options::default())?);
/// let mut jit = shared.lock()?;
/// let signature = Signature::new(CallConv::C, &[], &[Type::I32]);
/// let answer = jit.module_mut().declare_function("answer", Linkage::Local, signature)?;
/// jit.define_lazy(answer, |jit, id| {
///     let mut b = jit.module_mut().build_function(id)?;
///     let result = b.i32(42);
///     b.ret(&[result]);
///     Ok(b.finish()?)
/// })?;
/// jit.finalize()?;
/// assert_eq!(jit.code(answer), None);
/// drop(jit);
///
/// // SAFETY: the function touches no memory.
/// assert_eq!(unsafe { shared.invoke(answer, &[]) }?, [42.into()]);
/// assert!(shared.lock()?.code(answer).is_some());
/// # Ok::<(), springtail::Error>(())
/// ```
#[derive(Clone)]
pub struct SharedJit(Arc<Home>);

pub(super) struct Home {
    jit: Mutex<Jit>,
    /// The thread that holds the lock, or 0. No other thread stores the same, so it needs no ordering.
    holder: AtomicUsize,
    failures: Mutex<Failures>,
}

/// By the function's entry: how many failures came before its latest, and that one.
#[derive(Default)]
struct Failures {
    count: u64,
    latest: BTreeMap<usize, (u64, Error)>,
}

/// The lock of a [`SharedJit`], through which it is a [`Jit`].
#[derive(Debug)]
pub struct JitGuard<'a> {
    jit: MutexGuard<'a, Jit>,
    holder: &'a AtomicUsize,
}

fn this_thread() -> usize {
    thread_local! {
        static MARK: u8 = const { 0 };
    }
    MARK.with(|mark| ptr::from_ref(mark).addr())
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Home {
    /// If it `may_idle`, the thread's world can stop while it waits.
    fn lock(&self, may_idle: bool) -> Result<JitGuard<'_>, Error> {
        if self.holder.load(Ordering::Relaxed) == this_thread() {
            return Err(Error::Locked);
        }
        let jit = loop {
            match self.jit.try_lock() {
                Ok(jit) => break jit,
                // A panic of the holder's leaves at worst some definitions that are not finalised.
                Err(TryLockError::Poisoned(error)) => {
                    self.jit.clear_poison();
                    break error.into_inner();
                }
                // Coming back waits for any stop to end, and the stopper may want the lock.
                Err(TryLockError::WouldBlock) if may_idle => super::guest::idle(|| drop(lock(&self.jit))),
                Err(TryLockError::WouldBlock) => break lock(&self.jit),
            }
        };
        self.holder.store(this_thread(), Ordering::Relaxed);
        Ok(JitGuard { jit, holder: &self.holder })
    }

    fn keep_failure(&self, entry: usize, cause: Cause) {
        // SAFETY: this thread is running that function's stub.
        let function = unsafe { crate::locate(entry) }.map_or("", |location| location.function).into();
        let Failures { count, latest } = &mut *lock(&self.failures);
        *count += 1;
        latest.insert(entry, (*count, Error::Lazy { function, cause }));
    }
}

/// What the stub of a lazy function calls, with its JIT's home and its own entry. It gives 0 after a failure. Only a
/// `guest` stub's call is a safepoint.
pub(super) unsafe extern "C" fn first_call<const IS_GUEST: bool>(home: *const Home, entry: usize) -> i32 {
    // SAFETY: the stub's JIT has this handle, and lives for as long as the stub runs.
    let Some(home) = ManuallyDrop::new(unsafe { Weak::from_raw(home) }).upgrade() else { return 0 };
    springtail_runtime::keeping_errno(|| {
        let result = home.lock(IS_GUEST).map_err(Cause::from).and_then(|mut jit| jit.compile_lazy(entry));
        result.map_err(|cause| home.keep_failure(entry, cause)).is_ok().into()
    })
}

impl SharedJit {
    /// Shares a JIT, with all that it has so far.
    pub fn new(mut jit: Jit) -> SharedJit {
        SharedJit(Arc::new_cyclic(|home| {
            // The stubs of a JIT that was taken out of another home still point there.
            std::mem::forget(jit.home.replace(home.clone()));
            jit.stubs = Stubs::default();
            Home { jit: Mutex::new(jit), holder: AtomicUsize::new(0), failures: Mutex::default() }
        }))
    }

    /// Waits for the lock. If this thread holds it already, as it does in a builder, that is [`Error::Locked`].
    pub fn lock(&self) -> Result<JitGuard<'_>, Error> {
        self.0.lock(false)
    }

    /// [`Jit::invoke`], with the lock released while the function runs.
    ///
    /// # Safety
    ///
    /// As for that.
    pub unsafe fn invoke(&self, id: FuncId, args: &[Scalar]) -> Result<Vec<Scalar>, Error> {
        let call = self.lock()?.prepare_call(id, args)?;
        // SAFETY: the caller vouches for the function.
        unsafe { call.run() }
    }

    /// From now on, [reclaims](Jit::reclaim) whenever `world` has stopped, as it does for a collection. It skips a stop
    /// at which the JIT is locked, and enough stops to take at most a twentieth of the time.
    ///
    /// # Safety
    ///
    /// While that world lasts, no process outside it may be in a `guest` function of this JIT that is replaced.
    #[cfg(feature = "guest")]
    pub unsafe fn reclaim_in(&self, world: &World) {
        let (home, mut due) = (Arc::downgrade(&self.0), Instant::now());
        world.add_stop_hook(home.as_ptr() as usize, move |stopped| {
            let start = Instant::now();
            if let Some(home) = home.upgrade().filter(|_| start >= due)
                && let Ok(mut jit) = home.jit.try_lock()
            {
                // SAFETY: the caller vouches for other worlds.
                unsafe { jit.reclaim(stopped) };
                due = start + 20 * start.elapsed();
            }
        });
    }

    /// Takes the reasons why lazy functions could not be compiled: an [`Error::Lazy`] for the latest failure of each,
    /// oldest first. Such a call throws [`CompileFailed`](crate::ir::TrapCode::CompileFailed) in `guest` code, and
    /// elsewhere traps with it. This does not need the lock, so the handler of that trap may call it.
    pub fn take_failures(&self) -> Vec<Error> {
        let mut failures = Vec::from_iter(std::mem::take(&mut lock(&self.0.failures).latest).into_values());
        failures.sort_by_key(|failure| failure.0);
        failures.into_iter().map(|failure| failure.1).collect()
    }
}

impl fmt::Debug for SharedJit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SharedJit").finish_non_exhaustive()
    }
}

impl Deref for JitGuard<'_> {
    type Target = Jit;

    fn deref(&self) -> &Jit {
        &self.jit
    }
}

impl DerefMut for JitGuard<'_> {
    fn deref_mut(&mut self) -> &mut Jit {
        &mut self.jit
    }
}

impl Drop for JitGuard<'_> {
    fn drop(&mut self) {
        self.holder.store(0, Ordering::Relaxed);
    }
}
