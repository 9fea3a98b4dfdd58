//! Walking the frames of a guest stack.
//!
//! There are no frame pointers. The safepoint of each return address gives the distance to the next one:
//!
//! ```text
//! | return address into g | g's frame | return address into f | f's frame | return address into `start` |
//! ^ a walk starts here                ^ g's base                          ^ f's base, the stack's bottom
//! ```

use std::cell::RefCell;

use springtail_abi::GuestSafepoint;

use super::marks::unmark;
use super::{WORD, fatal, linked, system};
use crate::tables::{self, Finder};

const CACHE_SIZE: usize = 256;

#[derive(Clone, Copy, Default)]
struct Entry {
    return_address: usize,
    safepoint: GuestSafepoint<'static>,
    /// The number of the last walk that may use it. Nothing tells of a library that is unloaded, so an entry for
    /// one serves a single walk.
    good_until: u64,
}

/// The safepoints that this thread has looked up lately.
struct Cache {
    /// Entries point into tables, so all are forgotten when a JIT withdraws one.
    withdrawals: usize,
    walks: u64,
    entries: Vec<Entry>,
}

thread_local! {
    static CACHE: RefCell<Cache> = const { RefCell::new(Cache { withdrawals: 0, walks: 0, entries: Vec::new() }) };
}

/// A frame that is in a call.
#[derive(Clone, Copy)]
pub(super) struct Frame {
    pub base: usize,
    pub return_address: usize,
    pub safepoint: GuestSafepoint<'static>,
}

/// The frames of one stack, innermost first. They end early at a call that is no safepoint.
pub(super) struct Frames {
    /// The address of the next return address.
    next: usize,
    bottom: usize,
    /// Deep recursion makes long runs of one return address.
    last: (usize, GuestSafepoint<'static>),
    has_checked_cache: bool,
    finder: Finder,
}

impl Frames {
    /// # Safety
    ///
    /// `start` must be the address of a return address on a stack with that `bottom`. The frames and their code must
    /// stay while this and its results are used.
    pub unsafe fn new(start: usize, bottom: usize) -> Frames {
        Frames {
            next: start,
            bottom,
            last: Default::default(),
            has_checked_cache: false,
            finder: Finder::default(),
        }
    }

    /// Whether every frame has been given.
    pub fn is_at_bottom(&self) -> bool {
        self.next == self.bottom
    }

    #[inline(never)]
    fn look_up(&mut self, return_address: usize) -> Option<()> {
        let Frames { finder, has_checked_cache, .. } = self;
        let mut find = || {
            // SAFETY: code that a live frame returns to is loaded.
            let table = unsafe { finder.find(return_address.wrapping_sub(1)) }?;
            // A library may have been loaded since the check at the start.
            linked::check_interface(table).unwrap_or_else(|error| fatal(&error.to_string()));
            table.safepoint_at(return_address)?.guest()
        };
        let cached = CACHE.try_with(|cache| {
            let mut cache = cache.borrow_mut();
            if !std::mem::replace(has_checked_cache, true) {
                let withdrawals = tables::withdrawals();
                if cache.entries.is_empty() || cache.withdrawals != withdrawals {
                    (cache.withdrawals, cache.entries) = (withdrawals, vec![Entry::default(); CACHE_SIZE]);
                }
                cache.walks += 1;
            }
            let walk = cache.walks;
            let entry = &mut cache.entries[(return_address ^ return_address >> 8) % CACHE_SIZE];
            if entry.return_address != return_address || entry.good_until < walk {
                let code = return_address.wrapping_sub(1);
                let lasts = system::is_in_this_module(code) || tables::registered_table(code).is_some();
                *entry = Entry {
                    return_address,
                    safepoint: find()?,
                    good_until: if lasts { u64::MAX } else { walk },
                };
            }
            Some(entry.safepoint)
        });
        self.last = (return_address, cached.unwrap_or_else(|_| find())?);
        Some(())
    }
}

impl Iterator for Frames {
    type Item = Frame;

    #[inline]
    fn next(&mut self) -> Option<Frame> {
        if self.next >= self.bottom {
            return None;
        }
        // SAFETY: the address is the one given to `new`, or the base of a frame.
        let mut return_address = unsafe { *(self.next as *const usize) };
        if return_address != self.last.0 {
            return_address = unmark(return_address).unwrap_or(return_address);
            self.look_up(return_address)?;
        }
        let safepoint = self.last.1;
        self.next += WORD + safepoint.state.frame_size as usize;
        Some(Frame { base: self.next, return_address, safepoint })
    }
}
