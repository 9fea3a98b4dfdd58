//! Frames, which have one shape on every target. This is that of a `c` or `tail` function:
//!
//! ```text
//!            | stack arguments      |  a `tail` or `stdcall` function pops them
//!   16n ---> +----------------------+
//!            | return address       |
//!   fp ----> | caller's fp          |
//!            | saved registers      |
//!            | spill slots          |
//!            | the IR's stack slots |
//!            | outgoing arguments   |
//!   sp ----> +----------------------+  a multiple of 16, and fixed throughout the body
//! ```
//!
//! A `guest` function has no frame pointer. Its offsets count from its *base* instead, until
//! [`Frame::locate`] turns them into offsets from the stack pointer.
//!
//! ```text
//!   16n ---> +----------------------+
//!   base --> | return address       |
//!            | spill slots          |
//!            | the IR's stack slots |
//!            | handler's address    |  the handler record, if the function has handlers
//!            | outer handler        |
//!   sp ----> +----------------------+  a multiple of 16
//! ```

use springtail_abi::context::{OVERFLOW, OVERFLOW_BYTES};
use springtail_ir::{CallConv, Slot};

use crate::select::{Selection, SlotPlace};
use crate::{Machine, Place, RegClass, RegSet};

/// A laid-out frame.
#[derive(Clone, Debug, Default)]
pub struct Frame {
    /// Whether there is one. Without it, the function neither saves the frame pointer nor moves the stack
    /// pointer, and the other fields are zero.
    pub exists: bool,
    /// Whether the function is a `guest` one.
    pub is_guest: bool,
    /// The registers to save. An integer register takes a word, and a float register
    /// [`Machine::saved_float_bytes`].
    pub saved: RegSet,
    /// The bytes below the frame pointer that hold them.
    pub saved_bytes: u32,
    /// The bytes from the stack pointer up to the frame pointer.
    pub size: u32,
    /// The bytes of stack arguments that the function pops.
    pub popped_bytes: u32,
    /// The size of the stack arguments, if the prologue must align the stack: C may not have, and a slot or a
    /// callee relies on it.
    pub realigns_with: Option<u32>,
    slots: Vec<Place>,
    /// Where the context's overflow area starts.
    overflow: i32,
}

impl Frame {
    /// The greatest size of a frame, and of a function's stack arguments.
    pub const MAX_SIZE: u32 = 1 << 30;
    /// The most bytes of stack arguments that a function pops.
    pub const MAX_POPPED: u32 = u16::MAX as u32;

    /// Where a stack slot is.
    #[inline]
    pub fn slot(&self, slot: Slot) -> Place {
        self.slots[slot.index()]
    }

    /// The offset of one of the IR's slots from the frame pointer or the base.
    pub(crate) fn slot_offset(&self, slot: Slot) -> i32 {
        match self.slot(slot) {
            Place::Frame(offset) => offset,
            Place::Outgoing(offset) => offset - self.size as i32,
            Place::Reg(_) => unreachable!("a slot is in memory"),
        }
    }

    /// Where a place of the allocator's really is. A `guest` function reaches its frame from the stack
    /// pointer, and its outgoing arguments from the context, which is in the frame-pointer register.
    #[inline]
    pub(crate) fn locate(&self, place: Place) -> Place {
        match place {
            Place::Frame(offset) if self.is_guest => Place::Outgoing(offset + self.size as i32),
            Place::Outgoing(offset) if self.is_guest => Place::Frame(offset + self.overflow),
            _ => place,
        }
    }
}

/// Grows a frame downwards.
#[derive(Debug)]
pub(crate) struct FrameBuilder {
    /// The size of the return address and any saved frame pointer.
    link_bytes: u64,
    is_guest: bool,
    saved: RegSet,
    saved_bytes: u32,
    depth: u64,
    spare_slot: Option<i32>,
}

impl FrameBuilder {
    pub fn new(machine: &Machine, conv: CallConv, saved: RegSet) -> FrameBuilder {
        let word = machine.word.bytes();
        let bytes: u32 = saved
            .iter()
            .map(|reg| if reg.class() == RegClass::Int { word } else { machine.saved_float_bytes })
            .sum();
        let saved_bytes = bytes.next_multiple_of(machine.save_align);
        FrameBuilder {
            link_bytes: u64::from(if conv == CallConv::Guest { word } else { 2 * word }),
            is_guest: conv == CallConv::Guest,
            saved,
            saved_bytes,
            depth: saved_bytes.into(),
            spare_slot: None,
        }
    }

    /// The offset from the frame pointer of a place among the stack arguments.
    pub fn incoming(&self, offset: u32) -> i32 {
        (self.link_bytes + u64::from(offset)) as i32
    }

    pub fn spill_slot(&mut self, bytes: u32) -> i32 {
        self.reserve(bytes.into(), bytes)
    }

    /// Eight bytes for setting a value aside during a parallel move.
    pub fn spare_slot(&mut self) -> i32 {
        let slot = self.spare_slot.unwrap_or_else(|| self.spill_slot(8));
        *self.spare_slot.insert(slot)
    }

    /// The offset is nonsense once the frame is too large, and then [`Self::finish`] fails.
    fn reserve(&mut self, bytes: u64, align: u32) -> i32 {
        self.depth = (self.link_bytes + self.depth + bytes).next_multiple_of(align.into()) - self.link_bytes;
        (self.depth as i32).wrapping_neg()
    }

    pub fn finish(
        mut self,
        machine: &Machine,
        selection: &Selection,
        frame: &mut Frame,
    ) -> Result<(), String> {
        frame.is_guest = self.is_guest;
        frame.overflow = (OVERFLOW as u32 * machine.word.bytes()) as i32;
        frame.slots.clear();
        frame.slots.extend(selection.slots.iter().map(|slot| match slot.place {
            SlotPlace::Local => Place::Frame(self.reserve(slot.size, slot.align)),
            SlotPlace::Incoming(offset) => Place::Frame(self.incoming(offset)),
            SlotPlace::Outgoing | SlotPlace::HandlerRecord => Place::Outgoing(0),
            SlotPlace::Context => Place::Frame(0),
        }));
        frame.exists = self.depth > 0 || selection.makes_calls;
        if self.is_guest {
            self.finish_guest(selection, frame)?;
        } else {
            let uses_stack = selection.incoming_bytes > 0 || selection.outgoing_bytes > 0;
            frame.exists |= uses_stack || !frame.slots.is_empty() || !machine.frameless_leaves;
            self.reserve(selection.outgoing_bytes.into(), 16);
        }
        let largest = self.depth.max(selection.incoming_bytes.into());
        if largest > Frame::MAX_SIZE.into() {
            return Err(format!("the frame takes {largest} bytes, and the limit is {}", Frame::MAX_SIZE));
        }
        let (popped, most) = (selection.popped_bytes, Frame::MAX_POPPED);
        if popped > most {
            return Err(format!("the function pops {popped} bytes of arguments, and the limit is {most}"));
        }
        (frame.saved, frame.saved_bytes, frame.size) = (self.saved, self.saved_bytes, self.depth as u32);
        frame.popped_bytes = popped;
        let needs_alignment = selection.makes_calls || !frame.slots.is_empty();
        frame.realigns_with =
            (selection.may_be_misaligned && needs_alignment).then_some(selection.incoming_bytes);
        for index in 0..frame.slots.len() {
            if !matches!(selection.slots[index].place, SlotPlace::Context | SlotPlace::HandlerRecord) {
                frame.slots[index] = frame.locate(frame.slots[index]);
            }
        }
        Ok(())
    }

    fn finish_guest(&mut self, selection: &Selection, frame: &mut Frame) -> Result<(), String> {
        let bytes = selection.outgoing_bytes;
        if bytes as usize > OVERFLOW_BYTES {
            return Err(format!(
                "a call has {bytes} bytes of stack arguments, and the limit in `guest` code is {OVERFLOW_BYTES}"
            ));
        }
        let has = |place: SlotPlace| selection.slots.iter().any(|slot| slot.place == place);
        let record_bytes = if has(SlotPlace::HandlerRecord) { 2 * self.link_bytes } else { 0 };
        frame.exists |= record_bytes > 0 || has(SlotPlace::Local);
        if frame.exists {
            self.reserve(record_bytes, 16);
        }
        Ok(())
    }
}
