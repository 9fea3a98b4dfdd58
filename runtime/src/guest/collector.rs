//! The services for a collector in C or in IR: [`World`] and [`Stopped`] as C functions.

use std::cell::RefCell;
use std::ffi::{c_int, c_void};

use super::services::{current, services};
use super::{Current, Scope, Stopped, World, fatal};

thread_local! {
    static STOPPED: RefCell<Option<Stopped>> = const { RefCell::new(None) };
}

/// The world of the running process.
#[inline]
pub(crate) fn world_of(current: &Current) -> &World {
    current.world().unwrap_or_else(|| {
        fatal("a collector was used on a thread that has joined no world: use a scheduler")
    })
}

fn stopped(work: impl FnOnce(&mut Stopped)) {
    let mut stopped =
        STOPPED.take().unwrap_or_else(|| fatal("this thread has not stopped the world, or is in a visit"));
    work(&mut stopped);
    STOPPED.set(Some(stopped));
}

services! {
    /// [Stops](World::stop) the world of the running process. The same native call must start it again.
    fn springtail_stop_world() {
        STOPPED.set(Some(current(|current| world_of(current).stop())));
    }

    /// Lets the other threads go on.
    fn springtail_start_world() {
        stopped(|_| ());
        STOPPED.take();
    }

    /// [Visits the roots](Stopped::visit_roots) of the stopped world. `scope` is 0 for all, 1 for those that may have
    /// changed since the last visit, and 2 for all without counting as a visit.
    fn springtail_visit_roots(scope: c_int, visit: unsafe extern "C" fn(*mut usize, *mut c_void), data: *mut c_void) {
        let scope = [Scope::All, Scope::Changed, Scope::Inspect].get(scope as usize).copied();
        let scope = scope.unwrap_or_else(|| fatal("the scope of `springtail_visit_roots` must be 0, 1 or 2"));
        // SAFETY: the caller vouches for the function.
        stopped(|world| _ = unsafe { world.visit_roots(scope, |root| visit(root, data)) });
    }

    /// Gives `visit` the 16 user words and the four pinned words of each thread of the stopped world.
    fn springtail_visit_threads(visit: unsafe extern "C" fn(*mut usize, *mut usize, *mut c_void), data: *mut c_void) {
        stopped(|world| {
            for words in world.threads() {
                // SAFETY: the caller vouches for the function, and the words are cells.
                unsafe { visit(words.user.as_ptr() as *mut usize, words.pinned.as_ptr() as *mut usize, data) };
            }
        });
    }

    /// Sets [what runs at every safepoint](World::set_stress_hook) if the collector is under stress.
    fn springtail_set_stress_hook(collect: unsafe extern "C" fn(*mut c_void), data: *mut c_void) {
        let data = data as usize;
        // SAFETY: the caller vouches for the function.
        current(|current| world_of(current).set_stress_hook(move |_| unsafe { collect(data as *mut c_void) }));
    }
}
