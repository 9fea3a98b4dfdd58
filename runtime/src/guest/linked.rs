//! Checking that linked objects suit this runtime, and each other.

use std::sync::atomic::{AtomicBool, Ordering};

use springtail_abi::{FrameKind, FrameTable, INTERFACE};

use super::Error;
use crate::os::LinkedTables;
use crate::tables;

/// The name of the first `guest` function in a table, and how many words it pins.
fn first_guest(table: FrameTable<'_>) -> Option<(String, u8)> {
    table.functions().find_map(|function| match function.kind {
        FrameKind::Guest { pinned } => Some((function.name.to_owned(), pinned)),
        FrameKind::Native => None,
    })
}

/// Refuses `guest` code that expects another context, other stubs or another heap. Native code expects none.
pub(super) fn check_interface(table: FrameTable<'_>) -> Result<(), Error> {
    let interface = table.interface();
    let Some((name, _)) = (interface != INTERFACE).then(|| first_guest(table)).flatten() else {
        return Ok(());
    };
    Err(Error::OtherRelease(format!(
        "@{name} was compiled for version {interface} of the runtime's interface, but this runtime has version \
         {INTERFACE}; build the object and the runtime with one release of Springtail"
    )))
}

/// Shows `check` each table of the loaded objects, up to the first that it or this runtime refuses.
fn check_each(mut check: impl FnMut(FrameTable<'_>) -> Result<(), Error>) -> Result<(), Error> {
    let mut result = Ok(());
    LinkedTables::visit_all(|table| {
        if result.is_ok() {
            // SAFETY: its object stays loaded during the visit.
            let table = unsafe { tables::open(&table) }.map_err(|it| Error::OtherRelease(it.to_string()));
            result = table.and_then(|table| check_interface(table).and_then(|()| check(table)));
        }
    });
    result
}

/// Checks the loaded objects, unless they have passed before: a thread may attach for each callback, and listing
/// the modules is slow on Windows.
pub(super) fn check_once() -> Result<(), Error> {
    static HAVE_PASSED: AtomicBool = AtomicBool::new(false);
    if !HAVE_PASSED.load(Ordering::Relaxed) {
        check_each(|_| Ok(()))?;
        HAVE_PASSED.store(true, Ordering::Relaxed);
    }
    Ok(())
}

/// Checks the loaded objects as one program. Code that pins fewer words would overwrite the registers of the others.
pub(super) fn check_program() -> Result<(), Error> {
    let mut first = None;
    check_each(|table| {
        let Some(guest) = first_guest(table) else { return Ok(()) };
        let first = first.get_or_insert_with(|| guest.clone());
        if first.1 == guest.1 { Ok(()) } else { Err(Error::PinnedWords([first.clone(), guest])) }
    })
}
