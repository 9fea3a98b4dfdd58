//! A stack and the place where it stands: saving and loading registers, finding roots, and moving.
//!
//! A move copies the frames and adds the same distance to every `stackptr` but null. Nothing else points into a
//! stack: handler records are chained by their offsets from the top, and a stack never moves during a native call,
//! since a callback gets a stack of its own.

use std::cell::Cell;
use std::collections::VecDeque;
use std::{mem, ptr};

use springtail_abi::GuestState;
use springtail_abi::context::{RESERVE, SMALL_FRAME};

use super::context::Context;
use super::frames::{Frame, Frames};
use super::marks::{Exposures, Spacing};
use super::stack::{CANARY_SIZE, FIRST_SIZE, NO_HANDLER, Stack};
use super::stubs::{FLOAT_RESULTS, RESULTS};
use super::{Outcome, Refusal, Scope, WORD, fatal};

#[derive(Debug)]
pub(super) struct Fiber {
    pub stack: Stack,
    /// The address of the innermost return address. While the fiber runs, the context has this and `handler`.
    pub sp: usize,
    pub handler: usize,
    pub point: Point,
    pub exposures: Option<Box<Exposures>>,
}

/// How a fiber goes on.
#[derive(Clone, Debug)]
pub(super) enum Point {
    /// It is running, or is in a native call.
    Running,
    Start {
        entry: usize,
        word: usize,
        value: usize,
    },
    /// With the registers in which C returns results, live or not.
    AfterCall {
        integers: [usize; 2],
        floats: [u64; FLOAT_RESULTS],
    },
    /// With the registers of two masks, and then the live part of the overflow area.
    Check {
        integers: u32,
        floats: u32,
        words: Box<[u64]>,
        is_after_call: bool,
    },
    Throw {
        code: isize,
        value: usize,
    },
    Ended(Outcome),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Root {
    Ref,
    StackPtr,
}

/// The numbers of the set bits, from the lowest.
fn bits(mut mask: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let bit = (mask != 0).then(|| mask.trailing_zeros() as usize)?;
        mask &= mask - 1;
        Some(bit)
    })
}

/// Loads what [`Fiber::save_registers`] saved.
pub(super) fn load_registers(context: &Context, integers: u32, floats: u32, words: &[u64]) {
    let mut words = words.iter();
    bits(integers).zip(&mut words).for_each(|(number, &word)| context.register(number).set(word as usize));
    let others = bits(floats).map(|number| &context.floats[number]).chain(&context.overflow);
    others.zip(words).for_each(|(cell, &word)| cell.set(word));
}

impl Fiber {
    #[inline]
    pub fn new(stack: Stack, point: Point) -> Fiber {
        Fiber { sp: stack.bottom(), handler: NO_HANDLER, stack, point, exposures: None }
    }

    /// Takes over from the context, once a stub has left guest code.
    #[inline]
    pub fn take_from(&mut self, context: &Context) {
        (self.sp, self.handler) = (context.guest_sp.get(), context.handler.get());
    }

    /// Ends it, and gives its stack.
    #[inline]
    pub fn end(&mut self, outcome: Outcome) -> Stack {
        mem::replace(self, Fiber::new(Stack::default(), Point::Ended(outcome))).stack
    }

    /// The result is good until the fiber moves or runs.
    pub fn frames(&self) -> Frames {
        // SAFETY: `sp` is kept up to date, and whoever made the process vouched for its code.
        unsafe { Frames::new(self.sp, self.stack.bottom()) }
    }

    /// The safepoint of the innermost frame, if there is a frame.
    pub fn innermost(&self) -> GuestState {
        match self.frames().next() {
            Some(frame) => frame.safepoint.state,
            None if self.sp == self.stack.bottom() => GuestState::default(),
            None => missing_table(),
        }
    }

    /// Keeps what the innermost `safepoint` says is live.
    pub fn save_registers(&mut self, context: &Context, safepoint: &GuestState, is_after_call: bool) {
        let (integers, floats) = (safepoint.live_registers, safepoint.live_float_registers);
        let overflow = &context.overflow[..safepoint.overflow_bytes.div_ceil(8) as usize];
        let mut words =
            Vec::with_capacity((integers.count_ones() + floats.count_ones()) as usize + overflow.len());
        words.extend(bits(integers).map(|number| context.register(number).get() as u64));
        words.extend(bits(floats).map(|number| &context.floats[number]).chain(overflow).map(Cell::get));
        self.point = Point::Check { integers, floats, words: words.into(), is_after_call };
    }

    /// Where a register of the innermost frame is saved, if it is.
    fn saved_register(&mut self, number: usize) -> Option<*mut usize> {
        match &mut self.point {
            Point::AfterCall { integers, .. } => {
                Some(&raw mut integers[RESULTS.iter().position(|&result| result == number)?])
            }
            Point::Check { integers, words, .. } if *integers >> number & 1 == 1 => {
                Some((&raw mut words[(*integers & ((1 << number) - 1)).count_ones() as usize]).cast())
            }
            _ => None,
        }
    }

    /// Where a word of the overflow area is saved, if it is.
    fn saved_overflow(&mut self, offset: usize) -> Option<*mut usize> {
        let Point::Check { integers, floats, words, .. } = &mut self.point else { return None };
        let first = (integers.count_ones() + floats.count_ones()) as usize;
        Some(ptr::from_mut(words.get_mut(first + offset / 8)?).wrapping_byte_add(offset % 8).cast())
    }

    /// Replaces the first integer result of the native call that has just returned, if one has.
    pub fn set_result(&mut self, result: usize) {
        if let Point::Check { is_after_call: false, .. } = self.point {
            return;
        }
        if let Some(register) = self.saved_register(RESULTS[0]) {
            // SAFETY: it points into `self.point`.
            unsafe { *register = result };
        }
    }

    /// Visits the roots of one kind in a frame, and in the registers and overflow area if it is the innermost.
    #[inline(always)]
    pub fn visit_frame(&mut self, frame: &Frame, kind: Root, mut visit: impl FnMut(&mut usize)) {
        // SAFETY: the table lists aligned words of frames and of what is saved, and `self` is borrowed mutably.
        let mut visit = |root: Option<*mut usize>| root.map_or((), |root| visit(unsafe { &mut *root }));
        let (safepoint, is_ref) = (&frame.safepoint, kind == Root::Ref);
        let registers =
            if is_ref { safepoint.state.ref_registers } else { safepoint.state.stackptr_registers };
        bits(registers).for_each(|number| visit(self.saved_register(number)));
        let at = |offset: i32| match offset & 1 {
            0 => visit(Some(frame.base.wrapping_add_signed(offset as isize) as *mut usize)),
            _ => visit(self.saved_overflow(offset as usize - 1)),
        };
        if is_ref { safepoint.refs().for_each(at) } else { safepoint.stackptrs().for_each(at) }
    }

    /// Gives the number of frames that it visited.
    pub fn visit_refs(
        &mut self,
        scope: Scope,
        spacing: Spacing,
        visit: &mut impl FnMut(&mut usize),
    ) -> usize {
        let Some(frames) = self.visit_frames(scope, spacing, visit) else {
            fatal(
                "the roots of a process were asked for during a `nogc` call, or its code has been unloaded",
            );
        };
        match &mut self.point {
            Point::Start { value, .. } | Point::Throw { value, .. } => visit(value),
            Point::Ended(outcome) => outcome.visit_ref(visit),
            Point::Running | Point::AfterCall { .. } | Point::Check { .. } => {}
        }
        frames
    }

    /// The bytes from the innermost return address up to the top.
    #[inline]
    pub fn used(&self) -> usize {
        self.stack.top().wrapping_sub(self.sp)
    }

    /// The size of a stack on which the innermost frame, built or about to be, lies above the limit.
    fn required(&self, safepoint: &GuestState) -> usize {
        let frame = (safepoint.needed.saturating_sub(safepoint.frame_size)) as usize;
        (self.used() - WORD)
            .saturating_add(frame)
            .saturating_add(RESERVE)
            .min(usize::MAX / 2)
            .next_multiple_of(16)
    }

    fn copy_to(&self, stack: Stack) -> Fiber {
        let (used, distance) = (self.used(), stack.top().wrapping_sub(self.stack.top()));
        assert!(used <= stack.size(), "a guest stack has overflowed");
        let sp = stack.top() - used;
        // SAFETY: both stacks have that many bytes below their tops.
        unsafe { ptr::copy_nonoverlapping(self.sp as *const u8, sp as *mut u8, used) };
        let mut copy = Fiber {
            stack,
            sp,
            handler: self.handler,
            point: self.point.clone(),
            exposures: self.exposures.clone(),
        };
        let rebase = |root: &mut usize| *root = if *root == 0 { 0 } else { root.wrapping_add(distance) };
        let mut frames = copy.frames();
        frames.by_ref().for_each(|frame| copy.visit_frame(&frame, Root::StackPtr, rebase));
        if !frames.is_at_bottom() {
            missing_table();
        }
        copy
    }

    /// Makes room for the function whose entry is the innermost `safepoint`, on a stack of at most `most` bytes.
    pub fn grow(&mut self, safepoint: &GuestState, most: usize) -> Result<(), Refusal> {
        let (required, old) = (self.required(safepoint), self.stack.size());
        if safepoint.needed == 0 || required <= old {
            return Ok(());
        }
        let size = old.saturating_mul(2).max(size_for(required)).min(most & !15);
        if size < required {
            return Err(Refusal::StackOverflow);
        }
        if !self.stack.extend(size) {
            *self = self.copy_to(Stack::new(size, most).ok_or(Refusal::OutOfMemory)?);
        }
        Ok(())
    }

    /// Whether three quarters of the stack are idle.
    #[inline]
    pub fn is_oversized(&self) -> bool {
        self.stack.size() > FIRST_SIZE && self.used() + RESERVE <= self.stack.size() / 4
    }

    /// The least size that leaves as much room again as the frames take.
    fn fitting_size(&self) -> usize {
        size_for(self.required(&self.innermost()).saturating_add(self.used()))
    }

    /// Moves to a smaller stack, if there is one to be had.
    pub fn shrink(&mut self, most: usize) {
        let size = self.fitting_size();
        if let Some(stack) = (size < self.stack.size()).then(|| Stack::new(size, most)).flatten() {
            *self = self.copy_to(stack);
        }
    }

    pub fn try_clone(&self, most: usize) -> Option<Fiber> {
        if let Point::Ended(outcome) = self.point {
            return Some(Fiber::new(Stack::default(), Point::Ended(outcome)));
        }
        Some(self.copy_to(Stack::new(self.fitting_size().min(self.stack.size()), most)?))
    }
}

/// The first of the doubling sizes that holds `bytes`.
fn size_for(bytes: usize) -> usize {
    bytes.div_ceil(FIRST_SIZE).next_power_of_two().saturating_mul(FIRST_SIZE)
}

fn missing_table() -> ! {
    fatal("a guest frame has no frame table: its code has been unloaded, or its stack overwritten")
}

/// Moves stacks at every check, to show up a `stackptr` that no table lists and a frame that takes too much.
#[derive(Debug, Default)]
pub(super) struct Stress {
    /// Poisoned stacks, held for a while so that a stale address does not become good again.
    retired: VecDeque<Stack>,
    /// The top and size of the stack of the last move, unless its fiber has stopped running since.
    pub watched: Option<(usize, usize)>,
}

impl Stress {
    const RETIRED: usize = 8;

    /// In place of [`Fiber::grow`]: moves to a stack with just the room that code may count on, above a canary.
    pub fn move_stack(
        &mut self,
        fiber: &mut Fiber,
        safepoint: &GuestState,
        most: usize,
    ) -> Result<(), Refusal> {
        let is_watched = self.watched == Some((fiber.stack.top(), fiber.stack.size()));
        // SAFETY: a watched stack was poisoned below.
        if is_watched && !unsafe { fiber.stack.has_canary() } {
            fatal("guest code wrote below its stack");
        }
        let required = fiber.required(safepoint);
        if safepoint.needed != 0 && required > most {
            return Err(Refusal::StackOverflow);
        }
        let mut stack = Stack::new(required - SMALL_FRAME + CANARY_SIZE, 0).ok_or(Refusal::OutOfMemory)?;
        stack.poison();
        self.watched = Some((stack.top(), stack.size()));
        let mut old = mem::replace(fiber, fiber.copy_to(stack)).stack;
        old.poison();
        if self.retired.len() == Self::RETIRED {
            self.retired.pop_front();
        }
        self.retired.push_back(old);
        Ok(())
    }
}
