//! GDB's JIT interface: a list of symbol files, and a function that the debugger has a breakpoint on.
//!
//! The debugger looks for both by name, so every JIT in a program must share them. They are weak symbols
//! here: if another JIT defines them too, the program links, and both use one list.

use std::arch::global_asm;
use std::ptr::{self, NonNull};
use std::sync::{Mutex, PoisonError};

global_asm!(
    ".pushsection .data.__jit_debug_descriptor, \"aw\"",
    ".weak __jit_debug_descriptor",
    ".type __jit_debug_descriptor, STT_OBJECT",
    ".balign 8",
    // Version 1, no action and no entries.
    "__jit_debug_descriptor: .long 1, 0, 0, 0, 0, 0",
    ".size __jit_debug_descriptor, 24",
    ".popsection",
    ".pushsection .text.__jit_debug_register_code, \"ax\"",
    ".weak __jit_debug_register_code",
    ".type __jit_debug_register_code, STT_FUNC",
    ".balign 4",
    "__jit_debug_register_code: ret",
    ".size __jit_debug_register_code, . - __jit_debug_register_code",
    ".popsection",
);

unsafe extern "C" {
    static mut __jit_debug_descriptor: Descriptor;
    fn __jit_debug_register_code();
}

#[repr(C)]
struct Descriptor {
    version: u32,
    action: u32,
    relevant: *mut Entry,
    first: *mut Entry,
}

#[repr(C)]
struct Entry {
    next: *mut Entry,
    previous: *mut Entry,
    file: *const u8,
    size: u64,
}

#[derive(Clone, Copy)]
enum Action {
    Register = 1,
    Unregister = 2,
}

/// Adds an entry to the list or takes it off, and tells the debugger.
///
/// # Safety
///
/// The entry must be alive, and on the list if and only if it is to be taken off.
unsafe fn change(action: Action, entry: *mut Entry) {
    static LOCK: Mutex<()> = Mutex::new(());
    let _held = LOCK.lock().unwrap_or_else(PoisonError::into_inner);
    let descriptor = &raw mut __jit_debug_descriptor;
    // SAFETY: every entry on the list is alive, and the lock keeps our other threads away.
    unsafe {
        let Entry { next, previous, .. } = *entry;
        let (link, after, behind) = match action {
            Action::Register => {
                (*entry).next = (*descriptor).first;
                (entry, (*descriptor).first, entry)
            }
            Action::Unregister => (next, next, previous),
        };
        *(if previous.is_null() { &raw mut (*descriptor).first } else { &raw mut (*previous).next }) = link;
        if !after.is_null() {
            (*after).previous = behind;
        }
        ((*descriptor).action, (*descriptor).relevant) = (action as u32, entry);
        __jit_debug_register_code();
        ((*descriptor).action, (*descriptor).relevant) = (0, ptr::null_mut());
    }
}

/// A symbol file that a debugger knows of, or finds when it attaches, until this is dropped.
#[derive(Debug)]
pub struct SymbolFile {
    entry: NonNull<Entry>,
    _bytes: Vec<u8>,
}

// SAFETY: the entry is touched only under the lock.
unsafe impl Send for SymbolFile {}
// SAFETY: a shared reference gives no access at all.
unsafe impl Sync for SymbolFile {}

impl SymbolFile {
    /// Registers an ELF file that describes code in this process.
    pub fn register(bytes: Vec<u8>) -> SymbolFile {
        let (none, size) = (ptr::null_mut(), bytes.len() as u64);
        let entry = Box::leak(Box::new(Entry { next: none, previous: none, file: bytes.as_ptr(), size }));
        let entry = NonNull::from(entry);
        // SAFETY: it is new.
        unsafe { change(Action::Register, entry.as_ptr()) };
        SymbolFile { entry, _bytes: bytes }
    }
}

impl Drop for SymbolFile {
    fn drop(&mut self) {
        // SAFETY: the entry is on the list, and is the box that `register` made.
        unsafe {
            change(Action::Unregister, self.entry.as_ptr());
            drop(Box::from_raw(self.entry.as_ptr()));
        }
    }
}
