//! Blocks of one size, for the record and the first stack of each process.
//!
//! With a million processes, most of a spawn's time would go to page faults. So blocks are cut from chunks that
//! soon grow to huge pages. Each thread keeps a few blocks, and takes a lock only for a batch. A chunk goes back
//! to the system when it is empty, unless it is the only empty one.

use std::cell::RefCell;
use std::num::NonZeroUsize;
use std::sync::Mutex;

use super::process::Record;
use super::system::{HUGE_PAGE, PAGE, Pages};
use super::{lock, stack};

const BATCH: usize = 32;
const LARGEST_CHUNK: usize = 2 * HUGE_PAGE;

#[derive(Clone, Copy)]
pub(super) enum Pool {
    Records,
    Stacks,
}

/// The chunks of each pool, sorted by address.
static CHUNKS: [Mutex<Vec<Chunk>>; 2] = [const { Mutex::new(Vec::new()) }; 2];

thread_local! {
    static KEPT: [Kept; 2] = const { [Kept::new(Pool::Records), Kept::new(Pool::Stacks)] };
}

struct Chunk {
    pages: Pages,
    /// How many bytes at its start have ever been handed out.
    used: usize,
    /// The offsets of the blocks that have come back.
    free: Vec<u32>,
    live: usize,
}

/// The free blocks that a thread keeps.
struct Kept(Pool, RefCell<Vec<usize>>);

impl Kept {
    const fn new(pool: Pool) -> Kept {
        Kept(pool, RefCell::new(Vec::new()))
    }
}

impl Drop for Kept {
    fn drop(&mut self) {
        self.0.give_back(self.1.get_mut().drain(..));
    }
}

impl Pool {
    const fn block_size(self) -> usize {
        match self {
            Pool::Records => size_of::<Record>().next_multiple_of(16),
            Pool::Stacks => stack::FIRST_SIZE,
        }
    }

    /// The address of a block, a multiple of 16.
    #[inline]
    pub fn allocate(self) -> Option<NonZeroUsize> {
        let from_kept = KEPT.try_with(|kept| {
            let mut blocks = kept[self as usize].1.borrow_mut();
            if blocks.is_empty() {
                self.take(BATCH, &mut blocks);
            }
            blocks.pop()
        });
        let block = from_kept.unwrap_or_else(|_| {
            let mut blocks = Vec::new();
            self.take(1, &mut blocks);
            blocks.pop()
        });
        NonZeroUsize::new(block?)
    }

    /// # Safety
    ///
    /// The block must come from this pool, and not be used again.
    #[inline]
    pub unsafe fn free(self, block: usize) {
        let kept = KEPT.try_with(|kept| {
            let mut blocks = kept[self as usize].1.borrow_mut();
            if blocks.len() == 2 * BATCH {
                self.give_back(blocks.drain(..BATCH));
            }
            blocks.push(block);
        });
        if kept.is_err() {
            self.give_back([block].into_iter());
        }
    }

    /// Adds at most `count` blocks, the lowest last; none if the system refuses.
    #[cold]
    fn take(self, count: usize, blocks: &mut Vec<usize>) {
        let (size, mut chunks) = (self.block_size(), lock(&CHUNKS[self as usize]));
        let has_room = |chunk: &Chunk| !chunk.free.is_empty() || chunk.used + size <= chunk.pages.size();
        let index = chunks.iter().position(has_room).or_else(|| {
            let pages = Pages::new((PAGE << (2 * chunks.len().min(4))).min(LARGEST_CHUNK))?;
            let index = chunks.partition_point(|chunk| chunk.pages.start() < pages.start());
            chunks.insert(index, Chunk { pages, used: 0, free: Vec::new(), live: 0 });
            Some(index)
        });
        let Some(chunk) = index.map(|index| &mut chunks[index]) else { return };
        while blocks.len() < count && has_room(chunk) {
            let offset = chunk.free.pop().map_or(chunk.used, |offset| offset as usize);
            chunk.used = chunk.used.max(offset + size);
            chunk.live += 1;
            blocks.push(chunk.pages.start() + offset);
        }
        blocks.reverse();
    }

    #[cold]
    fn give_back(self, blocks: impl Iterator<Item = usize>) {
        let mut chunks = lock(&CHUNKS[self as usize]);
        let mut index = 0;
        for block in blocks {
            if !chunks
                .get(index)
                .is_some_and(|chunk| (chunk.pages.start()..chunk.pages.end()).contains(&block))
            {
                index = chunks.partition_point(|chunk| chunk.pages.end() <= block);
            }
            let chunk = &mut chunks[index];
            chunk.live -= 1;
            if chunk.live > 0 {
                chunk.free.push((block - chunk.pages.start()) as u32);
                continue;
            }
            (chunk.used, chunk.free) = (0, Vec::new());
            if chunks.iter().filter(|chunk| chunk.live == 0).count() > 1 {
                chunks.remove(index);
            }
        }
    }
}
