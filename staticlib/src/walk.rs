//! The walker of native stacks, and the way from an address to the source.

use std::ffi::{c_char, c_void};

use springtail_runtime::find_table;
use springtail_runtime::stack::{ExitFrame, Frame, Source, walk};

use crate::boundary::{Data, Output};
use crate::infallible;

/// Takes a function, a file, a line and a column.
pub(crate) type PlaceVisitor = extern "C" fn(*const c_char, *const c_char, u32, u32, Data);
pub(crate) type RootVisitor = extern "C" fn(*mut usize, Data);
pub(crate) type CodeVisitor = extern "C" fn(usize, Data);
type FrameVisitor = extern "C" fn(&mut Frame<'_>, Data) -> bool;

/// Shows a place whose strings lie in a frame table, where a NUL follows each.
fn show(Source { function, position, .. }: Source<'_>, visit: PlaceVisitor, data: Data) {
    let (file, line, column) = position.map(|it| (it.file.as_ptr(), it.line, it.column)).unwrap_or_default();
    visit(function.as_ptr().cast(), file.cast(), line, column, data);
}

fn frames<'a>(exit: *const c_void) -> impl Iterator<Item = Frame<'a>> {
    // SAFETY: C vouches for the exit record.
    unsafe { walk(exit.cast::<ExitFrame>()) }
}

infallible! {
    fn springtail_walk(exit: *const c_void, visit: Option<FrameVisitor>, data: Data) {
        visit.inspect(|visit| _ = frames(exit).all(|mut frame| visit(&mut frame, data)));
    }

    fn springtail_walk_roots(exit: *const c_void, visit: Option<RootVisitor>, data: Data) {
        let Some(visit) = visit else { return };
        frames(exit).for_each(|mut frame| frame.roots().for_each(|root| visit(root, data)));
    }

    fn springtail_frame_visit_roots(frame: Option<&mut Frame<'_>>, visit: Option<RootVisitor>, data: Data) {
        let Some((frame, visit)) = frame.zip(visit) else { return };
        frame.roots().for_each(|root| visit(root, data));
    }

    fn springtail_frame_visit_places(frame: Option<&Frame<'_>>, visit: Option<PlaceVisitor>, data: Data) {
        let Some((frame, visit)) = frame.zip(visit) else { return };
        frame.sources().for_each(|source| show(source, visit, data));
    }

    fn springtail_frame_return_address(frame: Option<&Frame<'_>>) -> usize {
        frame.map_or(0, Frame::return_address)
    }

    fn springtail_frame_pointer(frame: Option<&Frame<'_>>) -> *mut c_void {
        frame.map(|frame| frame.frame_pointer().cast()).unwrap_or_default()
    }

    fn springtail_frame_size(frame: Option<&Frame<'_>>) -> usize {
        frame.map_or(0, Frame::frame_size)
    }

    fn springtail_locate(address: usize, trap: Output<isize>, visit: Option<PlaceVisitor>, data: Data) -> usize {
        // SAFETY: C vouches that any code there stays loaded.
        let table = unsafe { find_table(address) };
        trap.write(&[table.and_then(|table| table.trap_at(address)).map_or(0, |trap| !(trap.reason as isize))]);
        if let Some((sources, visit)) = table.and_then(|table| table.sources_at(address)).zip(visit) {
            sources.for_each(|source| show(source, visit, data));
        }
        table.and_then(|table| table.function_at(address)).map_or(0, |function| function.address)
    }
}
