//! The context of an attached thread: what guest code knows of it, and then what the stubs keep there.

use std::cell::Cell;
use std::mem::offset_of;
use std::sync::atomic::{AtomicUsize, Ordering};

use springtail_abi::context::{self as abi, Field, OVERFLOW_BYTES, PINNED_WORDS, SPOILED, USER_WORDS};

use super::stubs::{self, Routine};
use super::{WORD, marks, slow};

/// A request that the running process stop at its next poll.
pub(super) const PREEMPT: usize = 1;
/// A request that the interrupt hook run at the next poll.
pub(super) const RUN_HOOK: usize = 2;
/// A request that the thread wait at its next safepoint. Whoever stops the world makes it, and withdraws it.
pub(super) const STOP: usize = 4;
/// A request, never withdrawn, that the world's stress hook run at every safepoint.
pub(super) const STRESS: usize = 8;

#[repr(C, align(64))]
pub(super) struct Context {
    poll_limit: AtomicUsize,
    stack_limit: Cell<usize>,
    pub reductions: Cell<isize>,
    pub pending: Cell<usize>,
    pub handler: Cell<usize>,
    pub stack_top: Cell<usize>,
    stubs: [Routine; 7],
    pub native_stack: Cell<usize>,
    pub pinned: [Cell<usize>; PINNED_WORDS],
    pub user: [Cell<usize>; USER_WORDS],
    padding: [usize; abi::OVERFLOW - abi::USER - USER_WORDS],
    pub overflow: [Cell<u64>; OVERFLOW_BYTES / 8],

    /// Where the return address of the stub in progress lies on the guest stack.
    pub guest_sp: Cell<usize>,
    /// The function that a new stack starts in.
    pub entry: Cell<usize>,
    /// Whether the process's trace is that of the last exception.
    pub has_trace: Cell<bool>,
    /// The thread's `State`.
    pub state: Cell<*const ()>,
    pub slow_paths: slow::Paths,
    /// [`PREEMPT`], [`RUN_HOOK`], [`STOP`] and [`STRESS`].
    pub requests: AtomicUsize,
    /// Not 0 if the world may stop without this thread: see `world.rs`.
    pub is_outside: AtomicUsize,
    /// Where marked return addresses lead.
    pub sites: &'static [AtomicUsize; stubs::TRAMPOLINES],
    /// How many slices the thread has begun.
    pub slices: AtomicUsize,
    /// By number. Read them through [`Context::register`].
    pub registers: [Cell<usize>; 32],
    pub floats: [Cell<u64>; 32],
}

// SAFETY: other threads touch nothing but its atomics, unless they have stopped its world.
unsafe impl Send for Context {}
// SAFETY: the same.
unsafe impl Sync for Context {}

const _: () = {
    assert!(offset_of!(Context, poll_limit) == Field::PollLimit as usize * WORD);
    assert!(offset_of!(Context, stack_limit) == Field::StackLimit as usize * WORD);
    assert!(offset_of!(Context, reductions) == Field::Reductions as usize * WORD);
    assert!(offset_of!(Context, pending) == Field::Pending as usize * WORD);
    assert!(offset_of!(Context, handler) == Field::Handler as usize * WORD);
    assert!(offset_of!(Context, stack_top) == Field::StackTop as usize * WORD);
    assert!(offset_of!(Context, native_stack) == Field::NativeStack as usize * WORD);
    assert!(offset_of!(Context, pinned) == abi::PINNED * WORD);
    assert!(offset_of!(Context, user) == abi::USER * WORD);
    assert!(offset_of!(Context, overflow) == abi::OVERFLOW * WORD);
};

impl Context {
    pub fn new() -> Context {
        let mut table = [stubs::poll as Routine; 7];
        for (field, stub) in [
            (Field::Check, stubs::check as Routine),
            (Field::AfterCall, stubs::after_call),
            (Field::Call, stubs::call),
            (Field::BlockingCall, stubs::blocking_call),
            (Field::Throw, stubs::throw),
            (Field::Rethrow, stubs::rethrow),
        ] {
            table[field as usize - offset_of!(Context, stubs) / WORD] = stub;
        }
        Context {
            poll_limit: AtomicUsize::new(SPOILED),
            stack_limit: Cell::new(SPOILED),
            reductions: Cell::new(0),
            pending: Cell::new(0),
            handler: Cell::new(0),
            stack_top: Cell::new(0),
            stubs: table,
            native_stack: Cell::new(0),
            pinned: Default::default(),
            user: Default::default(),
            padding: Default::default(),
            overflow: [const { Cell::new(0) }; _],
            guest_sp: Cell::new(0),
            entry: Cell::new(0),
            has_trace: Cell::new(false),
            state: Cell::new(std::ptr::null()),
            slow_paths: slow::PATHS,
            requests: AtomicUsize::new(0),
            is_outside: AtomicUsize::new(0),
            sites: &marks::SITES,
            slices: AtomicUsize::new(0),
            registers: Default::default(),
            floats: Default::default(),
        }
    }

    /// Where the stubs keep an integer register. One that can be pinned is always kept in its pinned word,
    /// so no stub needs to know how many are: only a register that is not pinned is ever listed as live.
    #[inline]
    pub fn register(&self, number: usize) -> &Cell<usize> {
        let pinned = stubs::FIRST_PINNED.and_then(|first| self.pinned.get(number.wrapping_sub(first)));
        pinned.unwrap_or(&self.registers[number])
    }

    /// Sets both limits. An interrupter sets its request and then spoils the limit, and this stores the limit
    /// and then reads the requests, so one of the two leaves the limit spoiled.
    #[inline]
    pub fn set_limits(&self, limit: usize) {
        self.stack_limit.set(limit);
        self.poll_limit.store(limit, Ordering::SeqCst);
        if self.requests.load(Ordering::SeqCst) != 0 {
            self.spoil();
        }
    }

    /// Makes the next poll fail.
    pub fn spoil(&self) {
        self.poll_limit.store(SPOILED, Ordering::SeqCst);
    }

    /// Any thread may call this.
    pub fn request(&self, request: usize) {
        self.requests.fetch_or(request, Ordering::SeqCst);
        self.spoil();
    }

    /// Whether any of the `requests` stands.
    #[inline]
    pub fn has_request(&self, requests: usize) -> bool {
        self.requests.load(Ordering::SeqCst) & requests != 0
    }

    /// Withdraws those of the `requests` that were made, and gives them.
    #[inline]
    pub fn take_requests(&self, requests: usize) -> usize {
        match self.requests.load(Ordering::Relaxed) & requests {
            0 => 0,
            _ => self.requests.fetch_and(!requests, Ordering::SeqCst) & requests,
        }
    }
}
