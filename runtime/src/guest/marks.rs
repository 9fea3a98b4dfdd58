//! Marks: how a minor collection skips the depths of a stack that have not changed.
//!
//! A visit replaces a return address every few kilobytes with that of a trampoline, which jumps to the real one.
//! A return uses the mark up, and a throw leaves it behind, so a walk that meets a mark knows that no frame beyond
//! has run since. There is a trampoline for each *call site*, not for each mark, so moves, clones, throws and
//! unwinders need no record of where the marks are.
//!
//! A frame that has not run can still be written through a `stackptr`. Those are only passed down, and only stored
//! in the own frame, so code on the near side of a mark can never reach more than its live `stackptr`s did when
//! the mark was made, directly or through other frames. Those frames are *exposed*, and are visited every time.
//! Where too many would be, no mark is made.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::fiber::{Fiber, Root};
use super::frames::{Frame, Frames};
use super::stubs::{TRAMPOLINE_BYTES, TRAMPOLINES, trampolines};
use super::{Scope, WORD};

/// The return address of each trampoline, or 0 if it is free. One is written in a stopped world, whose restart
/// publishes it, and stays until its code is unloaded.
pub(super) static SITES: [AtomicUsize; TRAMPOLINES] = [const { AtomicUsize::new(0) }; _];

/// A site may have any trampoline of one bucket.
const BUCKET: usize = 8;
/// The most frames that a mark may expose.
const MOST_EXPOSED: usize = 32;

/// How many bytes of frames lie between marks.
#[derive(Clone, Copy, Debug)]
pub(super) struct Spacing {
    /// At a site that has a trampoline.
    known: usize,
    /// At one that must be given one. There are few, so they go to the sites of deep recursion.
    new: usize,
    /// How much of a bucket may be given away.
    bucket: usize,
}

impl Spacing {
    pub const USUAL: Spacing = Spacing { known: 4 << 10, new: 32 << 10, bucket: BUCKET };
    /// Marks in the smallest stacks, leaving trampolines for the other programs of this process.
    pub const STRESS: Spacing = Spacing { known: 48, new: 48, bucket: BUCKET / 2 };
}

/// A trampoline starts with padding, since unwinders look up the byte before a return address.
fn trampoline(index: usize) -> usize {
    trampolines as *const () as usize + index * TRAMPOLINE_BYTES + 4
}

/// The real return address, if this is a mark.
#[inline]
pub(super) fn unmark(return_address: usize) -> Option<usize> {
    let offset = return_address.wrapping_sub(trampolines as *const () as usize);
    (offset < TRAMPOLINES * TRAMPOLINE_BYTES).then(|| SITES[offset / TRAMPOLINE_BYTES].load(Relaxed))
}

/// The mark for a return address. If it has none, it may take one of the first `free` in its bucket.
fn mark(return_address: usize, free: usize) -> Option<usize> {
    let first = ((return_address as u32).wrapping_mul(0x9e37_79b9) >> 16) as usize * BUCKET % TRAMPOLINES;
    let has = |&index: &usize| SITES[index].load(Relaxed) == return_address;
    let take = |&index: &usize| SITES[index].compare_exchange(0, return_address, Relaxed, Relaxed).is_ok();
    (first..first + BUCKET).find(has).or_else(|| (first..first + free).find(take)).map(trampoline)
}

/// Frees the trampolines of code that is being unloaded.
pub(crate) fn forget_sites(is_unloaded: impl Fn(usize) -> bool) {
    for site in &SITES {
        if site.load(Relaxed).checked_sub(1).is_some_and(&is_unloaded) {
            site.store(0, Relaxed);
        }
    }
}

/// What the marks of one stack expose, the deepest mark first. A mark is named by its distance from the top of the
/// stack, and a frame by that of the return address into it. Some marks may have gone since the last visit.
#[derive(Clone, Debug, Default)]
pub(super) struct Exposures(Vec<(usize, Box<[usize]>)>);

/// Where the `stackptr`s of a walk lead.
#[derive(Default)]
struct Reach {
    /// The addresses beyond the frames so far that those point to.
    pending: BTreeSet<usize>,
    /// The frames that are pointed into, innermost first: from the return address into each to its base.
    targets: Vec<RangeInclusive<usize>>,
    /// Marks that wait for the end of the walk: the word, its new value, and what was pending there.
    waiting: Vec<(usize, usize, Vec<usize>)>,
}

/// From the return address into a frame to its base, which a pointer just past a slot may equal.
fn extent(frame: &Frame) -> RangeInclusive<usize> {
    frame.base - frame.safepoint.state.frame_size as usize - WORD..=frame.base
}

impl Fiber {
    /// Visits the `ref`s in its frames, and gives the number of frames that it visited. `None` if the walk ended early.
    pub fn visit_frames(
        &mut self,
        scope: Scope,
        spacing: Spacing,
        visit: &mut impl FnMut(&mut usize),
    ) -> Option<usize> {
        let (mut frames, mut count) = (self.frames(), 0);
        if scope != Scope::Inspect {
            let (mut reach, mut last, mut found) = (Reach::default(), self.sp, None);
            while let Some(frame) = frames.next() {
                count += 1;
                self.visit_frame(&frame, Root::Ref, &mut *visit);
                let safepoint = &frame.safepoint;
                let stackptrs = safepoint.stackptrs().len() | safepoint.state.stackptr_registers as usize;
                if stackptrs | reach.pending.len() != 0 {
                    self.follow(&frame, &mut reach);
                }
                if frames.is_at_bottom() {
                    break;
                }
                // SAFETY: a frame's base holds its return address.
                let return_address = unsafe { &mut *(frame.base as *mut usize) };
                if unmark(*return_address).is_some() {
                    found = Some(frame.base);
                    break;
                }
                // The innermost function may have its return address in a register too.
                let gap = frame.base - last;
                if gap < spacing.known || count == 1 || reach.pending.len() > MOST_EXPOSED {
                    continue;
                }
                if let Some(mark) = mark(*return_address, if gap < spacing.new { 0 } else { spacing.bucket })
                {
                    last = frame.base;
                    if reach.pending.is_empty() {
                        *return_address = mark;
                    } else {
                        reach.waiting.push((frame.base, mark, reach.pending.iter().copied().collect()));
                    }
                }
            }
            let exposed = self.exposed_by(found)?;
            reach.targets.extend(exposed.iter().map(extent));
            self.make_waiting_marks(&reach);
            if scope == Scope::Changed && found.is_some() {
                exposed.iter().for_each(|frame| self.visit_frame(frame, Root::Ref, &mut *visit));
                return Some(count + exposed.len());
            }
        }
        for frame in &mut frames {
            count += 1;
            self.visit_frame(&frame, Root::Ref, &mut *visit);
        }
        frames.is_at_bottom().then_some(count)
    }

    /// Adds the next frame of a walk.
    fn follow(&mut self, frame: &Frame, reach: &mut Reach) {
        let before = reach.pending.len();
        while reach.pending.first().is_some_and(|&address| address <= frame.base) {
            reach.pending.pop_first();
        }
        reach.targets.extend((reach.pending.len() != before).then(|| extent(frame)));
        self.visit_frame(frame, Root::StackPtr, |&mut address| {
            if address > frame.base {
                reach.pending.insert(address);
            }
        });
    }

    /// The frame that the return address at this address leads into.
    fn frame_at(&self, address: usize) -> Option<Frame> {
        // SAFETY: the callers give the start of a frame that a walk has met, and which has not returned since.
        unsafe { Frames::new(address, self.stack.bottom()) }.next()
    }

    /// What the innermost mark exposes, innermost first. It forgets the marks that were nearer, which have gone.
    fn exposed_by(&mut self, mark: Option<usize>) -> Option<Vec<Frame>> {
        let top = self.stack.top();
        let depth = mark.map_or(0, |mark| top - mark);
        let Some(Exposures(exposures)) = self.exposures.as_deref_mut() else { return Some(Vec::new()) };
        exposures.truncate(exposures.partition_point(|exposure| exposure.0 <= depth));
        let own = exposures.last().filter(|exposure| exposure.0 == depth).map(|exposure| exposure.1.clone());
        own.into_iter().flatten().map(|frame| self.frame_at(top - frame)).collect()
    }

    fn make_waiting_marks(&mut self, reach: &Reach) {
        let top = self.stack.top();
        for (word, mark, pending) in reach.waiting.iter().rev() {
            let Some(frames) = self.reached(pending.clone(), &reach.targets) else { continue };
            let frames = frames.into_iter().map(|frame| top - frame).collect();
            self.exposures.get_or_insert_default().0.push((top - word, frames));
            // SAFETY: it is the base of a frame of this walk.
            unsafe { *(*word as *mut usize) = *mark };
        }
    }

    /// The starts of the frames that some addresses lead to, unless there are too many or one leads to no frame.
    fn reached(
        &mut self,
        mut work: Vec<usize>,
        targets: &[RangeInclusive<usize>],
    ) -> Option<BTreeSet<usize>> {
        let mut reached = BTreeSet::new();
        while let Some(address) = work.pop() {
            let target = targets.get(targets.partition_point(|target| *target.end() < address));
            let start = *target.filter(|target| *target.start() < address)?.start();
            if reached.insert(start) {
                let frame = self.frame_at(start).filter(|_| reached.len() <= MOST_EXPOSED)?;
                self.visit_frame(&frame, Root::StackPtr, |&mut next| {
                    work.extend((next > frame.base).then_some(next))
                });
            }
        }
        Some(reached)
    }
}
