//! Clocks and the heap gauge.
//!
//! Times are processor time, not the time on the wall, so that other work on the machine disturbs them less.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::mem::MaybeUninit;
use std::time::Duration;

use anyhow::Result;

/// What one compiler made of one module.
#[derive(Clone, Copy, Debug, Default)]
pub struct Compilation {
    /// Getting each function ready: verifying it for Springtail, converting it for Cranelift.
    pub preparing: Duration,
    /// From IR to finished bytes.
    pub compiling: Duration,
    /// The bytes of instructions, jump tables and constants, without padding between functions.
    pub code_size: usize,
}

/// Measures this thread's processor time.
pub struct Stopwatch(Duration);

impl Stopwatch {
    pub fn start() -> Stopwatch {
        let mut time = MaybeUninit::uninit();
        // SAFETY: the pointer is to a `timespec`, which a successful call fills in.
        let time = unsafe {
            assert_eq!(libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, time.as_mut_ptr()), 0);
            time.assume_init()
        };
        Stopwatch(Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
    }

    /// The time since the start or the last lap.
    pub fn lap(&mut self) -> Duration {
        let before = std::mem::replace(self, Stopwatch::start());
        self.0 - before.0
    }
}

/// The most bytes by which the heap grows while `work` runs.
pub fn peak_heap(work: impl FnOnce() -> Result<()>) -> Result<usize> {
    GAUGE.set(Some((0, 0)));
    let outcome = work();
    let (_, peak) = GAUGE.take().expect("measurements do not nest");
    outcome.map(|()| peak as usize)
}

thread_local! {
    /// The heap's growth and its peak. It is off while anything is timed.
    static GAUGE: Cell<Option<(isize, isize)>> = const { Cell::new(None) };
}

fn record(change: isize) {
    if let Some((growth, peak)) = GAUGE.get() {
        GAUGE.set(Some((growth + change, peak.max(growth + change))));
    }
}

struct Gauged;

#[global_allocator]
static ALLOCATOR: Gauged = Gauged;

// SAFETY: every request goes to the system's allocator unchanged, and `record` does not allocate.
unsafe impl GlobalAlloc for Gauged {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        record(layout.size() as isize);
        // SAFETY: the caller keeps the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        record(layout.size() as isize);
        // SAFETY: the caller keeps the same contract.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        record(size as isize - layout.size() as isize);
        // SAFETY: the caller keeps the same contract.
        unsafe { System.realloc(block, layout, size) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        record(-(layout.size() as isize));
        // SAFETY: the caller keeps the same contract.
        unsafe { System.dealloc(block, layout) }
    }
}
