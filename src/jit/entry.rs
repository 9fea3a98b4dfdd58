//! The entry of an open or lazy function, and patching the branches that lead to a body.
//!
//! An entry is the function's address for life. It is one jump, which at first goes to whatever follows it:
//!
//! ```text
//! x86:     | jmp body | padding |
//! arm64:   | b body | ldr x16, far | br x16 | padding | far: the address of a body that `b` cannot reach |
//! ```
//!
//! Each change is one aligned store that turns a branch into another of the same kind and size, after the new body
//! has been published. So a thread that is at the branch meanwhile goes to the start of one body or the other.

use springtail_codegen::CompiledFunction;

use super::image::Image;
use super::relocate::branch26;
use crate::Error;
use crate::ir::Symbol;

const IS_ARM64: bool = cfg!(target_arch = "aarch64");
const ARM64_ENTRY: [[u8; 4]; 6] = {
    let [b, load, jump] = [0x1400_0006_u32, 0x5800_0070, 0xd61f_0200];
    [b.to_le_bytes(), load.to_le_bytes(), jump.to_le_bytes(), [0; 4], [0; 4], [0; 4]]
};
const ENTRY: &[u8] =
    if IS_ARM64 { ARM64_ENTRY.as_flattened() } else { &[0xe9, 3, 0, 0, 0, 0xcc, 0xcc, 0xcc] };
/// Where the parts of the arm64 entry are.
const LOAD: usize = 4;
const FAR: usize = 16;

/// Puts an entry before some code that has no guard and no source position. Unwinding is the same throughout the
/// entry as at the code's first instruction.
pub(super) fn before(mut code: CompiledFunction) -> CompiledFunction {
    code.bytes.splice(..0, ENTRY.iter().copied());
    let offsets = (code.relocations.iter_mut().map(|it| &mut it.offset))
        .chain(code.unwind.iter_mut().map(|it| &mut it.offset))
        .chain(code.safepoints.iter_mut().map(|it| &mut it.offset))
        .chain(code.traps.iter_mut().map(|it| &mut it.offset))
        .chain([&mut code.code_size]);
    offsets.for_each(|offset| *offset += ENTRY.len() as u32);
    CompiledFunction { marks: Vec::new(), is_entry: true, ..code }
}

impl Image {
    /// Does what might fail when an entry is aimed.
    pub fn prepare_to_aim(&self, entry: usize) -> Result<(), Error> {
        // SAFETY: it changes nothing.
        Ok(unsafe { self.memory().chunk(entry).patch(entry, &[]) }?)
    }

    /// Makes an entry jump to `body`.
    ///
    /// # Safety
    ///
    /// `body` must be published code with the function's signature.
    pub unsafe fn aim(&self, entry: usize, body: usize) -> Result<(), Error> {
        // SAFETY: the caller vouches for the body. Nothing reads the far address until the branch leads there,
        // unless it held an earlier body's.
        unsafe {
            if !self.redirect(if IS_ARM64 { entry } else { entry + 1 }, body)? {
                self.memory().chunk(entry).patch(entry + FAR, &body.to_le_bytes())?;
                self.redirect(entry, entry + LOAD)?;
            }
        }
        Ok(())
    }

    /// Makes the direct calls of a function that was lazy skip its entry. Any that cannot still go through it.
    ///
    /// # Safety
    ///
    /// `body` must be the function's, published and for life.
    pub unsafe fn bypass_entry(&mut self, function: Symbol, body: usize) {
        for field in self.take_lazy_calls(function) {
            // SAFETY: the call was linked to the function, and the caller vouches for the body.
            let _ = unsafe { self.redirect(field, body) };
        }
    }

    pub fn take_lazy_calls(&mut self, callee: Symbol) -> Vec<usize> {
        self.lazy_calls.extract_if((callee, 0)..=(callee, usize::MAX), |_| true).map(|call| call.1).collect()
    }

    /// Changes the target of the branch whose relocated field is at `field`, if one store can.
    unsafe fn redirect(&self, field: usize, target: usize) -> Result<bool, Error> {
        let bits = match IS_ARM64 {
            // SAFETY: it is an instruction of ours.
            true => branch26(unsafe { (field as *const u32).read() }, target.wrapping_sub(field) as i64),
            false => (field % 8 <= 4).then_some(target.wrapping_sub(field + 4) as u32),
        };
        let Some(bits) = bits else { return Ok(false) };
        // SAFETY: only the target changes, for which the caller vouches.
        unsafe { self.memory().chunk(field).patch(field, &bits.to_le_bytes()) }?;
        Ok(true)
    }
}
