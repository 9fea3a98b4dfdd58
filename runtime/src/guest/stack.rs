//! The memory of a guest stack.
//!
//! ```text
//! | reserve | free | frames ... | return address into `start` | link, 16 bytes |
//!           ^ limit             ^ bottom                                       ^ top
//! ```
//!
//! The link is the address of the host frame, for unwinders. It also stands where the outermost handler's record
//! would be.
//!
//! A first stack comes from a pool, and a larger one from the allocator. From 1 MiB on, a stack lies at the end of
//! a far larger range of addresses and grows where it is, so that deep recursion pays for no copy and no walk.

use std::alloc::{self, Layout};

use springtail_abi::context::{RESERVE, WANTS_RUNTIME};

use super::WORD;
use super::pool::Pool;
use super::system::Pages;

/// The size that a stack starts at.
pub(super) const FIRST_SIZE: usize = 384;
const FIRST_MAPPED_SIZE: usize = 1 << 20;
/// How many times its size a mapped stack reserves.
const ROOM_TO_GROW: usize = if WORD == 8 { 1024 } else { 4 };

const LINK_SIZE: usize = 16;
/// The context's handler word where no frame has a handler.
pub(super) const NO_HANDLER: usize = LINK_SIZE.wrapping_neg() | WANTS_RUNTIME;

/// The bytes at the lowest address of a poisoned stack, which nothing may write.
pub(super) const CANARY_SIZE: usize = 32;
/// Eight of these are no address, and four are none that a 32-bit program usually has.
const POISON: u8 = 0xfb;

/// The default has no memory.
#[derive(Debug, Default)]
pub(super) struct Stack {
    top: usize,
    size: usize,
    home: Home,
}

#[derive(Debug, Default)]
enum Home {
    #[default]
    Nowhere,
    Pool,
    Heap,
    Mapped(Pages),
}

impl Stack {
    #[inline]
    pub fn first() -> Option<Stack> {
        Some(Stack { top: Pool::Stacks.allocate()?.get() + FIRST_SIZE, size: FIRST_SIZE, home: Home::Pool })
    }

    /// A stack of `size` bytes, a multiple of 16, that will never be extended past `most`.
    pub fn new(size: usize, most: usize) -> Option<Stack> {
        if size == FIRST_SIZE {
            return Stack::first();
        }
        if size < FIRST_MAPPED_SIZE {
            // SAFETY: no stack is asked for with no size.
            let start = unsafe { alloc::alloc(Layout::from_size_align(size, 16).ok()?) } as usize;
            return (start != 0).then(|| Stack { top: start + size, size, home: Home::Heap });
        }
        let roomy = size.saturating_mul(ROOM_TO_GROW).min(most).max(size);
        let pages = Pages::reserve(roomy).or_else(|| Pages::reserve(size))?;
        pages.commit_last(size).then(|| Stack { top: pages.end(), size, home: Home::Mapped(pages) })
    }

    /// Grows to `size` bytes without moving, if it can.
    pub fn extend(&mut self, size: usize) -> bool {
        let can =
            matches!(&self.home, Home::Mapped(pages) if size <= pages.size() && pages.commit_last(size));
        if can {
            self.size = size;
        }
        can
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.size
    }

    #[inline]
    pub fn top(&self) -> usize {
        self.top
    }

    /// The base of the outermost frame.
    #[inline]
    pub fn bottom(&self) -> usize {
        self.top.wrapping_sub(LINK_SIZE + WORD)
    }

    #[inline]
    pub fn limit(&self) -> usize {
        self.top - self.size + RESERVE
    }

    /// Tells unwinders where the host frame is. A stack with no memory has no frames to unwind.
    #[inline]
    pub fn link(&mut self, host_frame: usize) {
        if self.size != 0 {
            // SAFETY: the word is this stack's, and no frame's.
            unsafe { *((self.top - LINK_SIZE) as *mut usize) = host_frame };
        }
    }

    /// Fills it with bytes that make any use of it fail.
    pub fn poison(&mut self) {
        // SAFETY: the memory is this stack's.
        unsafe { ((self.top - self.size) as *mut u8).write_bytes(POISON, self.size) };
    }

    /// # Safety
    ///
    /// The stack must have been poisoned.
    pub unsafe fn has_canary(&self) -> bool {
        // SAFETY: the memory is this stack's, and has been written.
        unsafe { *((self.top - self.size) as *const [u8; CANARY_SIZE]) == [POISON; CANARY_SIZE] }
    }
}

impl Drop for Stack {
    #[inline]
    fn drop(&mut self) {
        let start = self.top - self.size;
        match self.home {
            Home::Nowhere | Home::Mapped(_) => {}
            // SAFETY: that is where it came from.
            Home::Pool => unsafe { Pool::Stacks.free(start) },
            // SAFETY: it was allocated with this layout.
            Home::Heap => unsafe {
                alloc::dealloc(start as *mut u8, Layout::from_size_align_unchecked(self.size, 16));
            },
        }
    }
}
