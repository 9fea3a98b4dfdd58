//! Walking generated frames on a native stack.
//!
//! A frame pointer points at the caller's frame pointer and the return address. An exit record has the
//! same shape, so each step of a walk reads one such pair:
//!
//! ```text
//!            exit record         frame of g          frame of f
//!          +-------------+     +-------------+     +-------------+
//!          | pc in g     |     | pc in f     |     | pc in C     |  no safepoint: the walk ends
//! start -> | frame of g  | --> | frame of f  | --> | anything    |
//!          +-------------+     | g's roots   |     | f's roots   |
//! ```

use std::marker::PhantomData;

use springtail_abi::{FrameTable, FunctionInfo, Position, SafepointInfo, Sources};

use crate::tables::Finder;

/// Where a walk starts: what the IR constant `exit_frame` points to.
#[derive(Debug)]
#[repr(C)]
pub struct ExitFrame {
    frame_pointer: *mut ExitFrame,
    return_address: usize,
}

/// The generated frames from `exit` outwards, up to the first caller that is not at a safepoint, such as
/// C code. A null `exit` has none. Where C has called back into generated code, walk from the exit record
/// of each call into C.
///
/// A walk takes locks, the dynamic loader's among them, so it is not for signal handlers. It aborts with a message
/// at a frame whose table is in the format of a later release.
///
/// # Safety
///
/// `exit` must be null, or the `exit_frame` of a function that is in a safepoint call, and stays in it for
/// all of `'a`. Nothing else may use the roots of those frames meanwhile, another walk included.
pub unsafe fn walk<'a>(exit: *const ExitFrame) -> Frames<'a> {
    Frames { record: exit, finder: Finder::default(), stack: PhantomData }
}

/// The iterator that [`walk`] gives.
#[derive(Debug)]
pub struct Frames<'a> {
    record: *const ExitFrame,
    finder: Finder,
    stack: PhantomData<&'a mut usize>,
}

impl<'a> Iterator for Frames<'a> {
    type Item = Frame<'a>;

    fn next(&mut self) -> Option<Frame<'a>> {
        // SAFETY: the record is the one given to `walk`, or lies at the frame pointer of a live frame.
        let &ExitFrame { frame_pointer, return_address } = unsafe { self.record.as_ref() }?;
        // A call may be the last instruction of its function, so the byte before identifies the code.
        // SAFETY: code that a live frame returns to is loaded.
        let table = unsafe { self.finder.find(return_address.wrapping_sub(1)) }?;
        let safepoint = table.safepoint_at(return_address)?;
        self.record = frame_pointer;
        Some(Frame { frame_pointer: frame_pointer.cast(), return_address, table, safepoint })
    }
}

/// The frame of a generated function that is in a safepoint call.
#[derive(Debug)]
pub struct Frame<'a> {
    frame_pointer: *mut u8,
    return_address: usize,
    table: FrameTable<'a>,
    safepoint: SafepointInfo<'a>,
}

impl<'a> Frame<'a> {
    /// The live `ref`s, each once. The function goes on with whatever is stored in them.
    pub fn roots(&mut self) -> impl ExactSizeIterator<Item = &mut usize> {
        let frame_pointer = self.frame_pointer;
        // SAFETY: the table lists distinct aligned words of this frame, and `walk` has the sole use of them.
        self.safepoint.refs().map(move |offset| unsafe { &mut *frame_pointer.offset(offset as isize).cast() })
    }

    /// The name of the function that makes the call in progress, which may have been inlined.
    pub fn function_name(&self) -> &'a str {
        self.sources().next().map_or(self.function().name, |source| source.function)
    }

    /// The source position of that call.
    pub fn position(&self) -> Option<Position<'a>> {
        self.safepoint.position()
    }

    /// What a backtrace shows for this frame: that function, then each that it was inlined into.
    pub fn sources(&self) -> Sources<'a> {
        self.table.sources_at(self.return_address - 1).expect("a safepoint lies in a function")
    }

    /// Where the call in progress returns to.
    pub fn return_address(&self) -> usize {
        self.return_address
    }

    /// The frame pointer.
    pub fn frame_pointer(&self) -> *mut u8 {
        self.frame_pointer
    }

    /// The size in bytes of the part of the frame below the frame pointer.
    pub fn frame_size(&self) -> usize {
        self.function().frame_size as usize
    }

    fn function(&self) -> FunctionInfo<'a> {
        self.table.function_at(self.return_address - 1).expect("a safepoint lies in a function")
    }
}
