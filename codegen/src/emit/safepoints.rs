//! Writes what the frame table says of each safepoint.

use springtail_abi::GuestState;
use springtail_ir::sort::sort;
use springtail_ir::{Slot, Value};

use super::{Code, Context, Label, Spans};
use crate::allocate::{Root, keep_register};
use crate::liveness::{MAX_LIVE_ROOTS, too_many_roots};
use crate::select::{Location, NextUse, Role};
use crate::{CompiledFunction, Frame, Machine, Safepoint};

/// What kind of safepoint a return address is. The numbers index the call sites, the nodes and the polls.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Site {
    Call(usize),
    /// The stack check of a `guest` function, before it has a frame. Its entry node has the parameters.
    Entry {
        node: usize,
    },
    /// Just after a native call from a `guest` function, whose node has the results.
    AfterCall {
        call: usize,
        node: usize,
    },
    Poll(usize),
    /// Only a trace is taken here.
    Throw,
}

/// The safepoints of a function, in the order of their addresses.
#[derive(Debug, Default)]
pub(super) struct Safepoints {
    /// Each one's return address and instruction.
    pub sites: Vec<(Label, Site, Value)>,
    /// The roots in the IR's stack slots.
    declared: Vec<Root>,
    /// The roots in the context's overflow area at the safepoint at hand.
    overflow: Vec<Root>,
    sorted: Vec<Root>,
}

impl Safepoints {
    pub fn write<S: Spans, Form>(
        &mut self,
        code: &Code<S>,
        machine: &Machine,
        context: &Context<Form>,
        out: &mut CompiledFunction,
    ) -> Result<(), String> {
        let (frame, allocation) = (&code.frame, context.allocation);
        let (word, least_frame) =
            (machine.word.bytes(), machine.guest.as_ref().map_or(0, |it| it.least_frame));
        self.find_declared(frame, word, context);
        out.safepoints.clear();
        out.roots.clear();
        let (mut previous, mut roots, mut stackptr_count) = (None, 0..0, 0);
        for index in 0..self.sites.len() {
            let (returned, site, inst) = self.sites[index];
            self.overflow.clear();
            let mut state = GuestState::default();
            let live = match site {
                Site::Call(call) => Some(allocation.roots(call)),
                Site::Entry { node } => {
                    state = GuestState { needed: frame.size + word, ..self.arriving(context, node) };
                    None
                }
                Site::AfterCall { call, node } => {
                    state = self.arriving(context, node);
                    Some(allocation.roots(call))
                }
                Site::Poll(poll) => {
                    let roots;
                    (roots, state) = allocation.poll(poll);
                    Some(roots)
                }
                Site::Throw => None,
            };
            // Many safepoints in a row may share one large set.
            let key = self.overflow.is_empty().then_some(live);
            let is_same = |(old, new): (Option<&[Root]>, Option<&[Root]>)| {
                old.zip(new).is_some_and(|(old, new)| std::ptr::eq(old, new)) || old == new
            };
            if !previous.zip(key).is_some_and(is_same) {
                previous = key;
                self.sorted.clone_from(&self.overflow);
                self.sorted.extend(live.into_iter().flat_map(|live| live.iter().chain(&self.declared)));
                sort(&mut self.sorted);
                stackptr_count = self.sorted.iter().filter(|root| root.is_stackptr).count() as u32;
                let start = out.roots.len() as u32;
                out.roots.extend(self.sorted.iter().map(|root| root.offset));
                roots = start..out.roots.len() as u32;
                if out.roots.len() > MAX_LIVE_ROOTS {
                    return Err(too_many_roots("safepoints"));
                }
            }
            let has_frame = frame.exists && !matches!(site, Site::Entry { .. });
            let frame_size = if has_frame { frame.size } else { least_frame };
            let (position, inlined) = match site {
                Site::Entry { .. } => (context.source.function.entry_position(), 0),
                _ => context.source.position(inst),
            };
            out.safepoints.push(Safepoint {
                offset: code.address(returned),
                roots: roots.clone(),
                guest: frame.is_guest.then_some(GuestState { stackptr_count, frame_size, ..state }),
                position,
                inlined,
            });
        }
        Ok(())
    }

    fn find_declared<Form>(&mut self, frame: &Frame, word: u32, context: &Context<Form>) {
        self.declared.clear();
        for (index, slot) in context.function.slots().iter().enumerate() {
            let start = frame.slot_offset(Slot::new(index));
            for (words, is_stackptr) in [(&slot.refs, false), (&slot.stackptrs, true)] {
                let offsets = words.iter().map(|&position| start + (position * word) as i32);
                self.declared.extend(offsets.map(|offset| Root { is_stackptr, offset }));
            }
        }
    }

    /// The parameters or results that a node has just received.
    fn arriving<Form>(&mut self, context: &Context<Form>, node: usize) -> GuestState {
        let (selection, mut state) = (&context.selected.selection, GuestState::default());
        for operand in
            selection.operands[selection.operands_of(node)].iter().filter(|it| it.role == Role::Def)
        {
            let info = selection.value(operand.value);
            match operand.location {
                Location::Reg(reg) if operand.next != NextUse::NEVER => keep_register(&mut state, reg, info),
                Location::Outgoing(offset) => {
                    state.overflow_bytes = state.overflow_bytes.max(offset + info.rep.bytes());
                    let root = Root { is_stackptr: info.is_stackptr, offset: offset as i32 + 1 };
                    self.overflow.extend(info.is_root.then_some(root));
                }
                _ => {}
            }
        }
        state
    }
}
