//! What users have stored with a release must open in every later one.
//!
//! `tests/stored` has a folder for each release that added to the text form or changed a format. **Never edit or rebuild
//! what is in one.** Its objects came from `springtail build library.sir --target TRIPLE -o TRIPLE.o`, and `ir_files.rs`
//! runs its `operations.sir`.

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod linked;

use std::fs;
use std::path::PathBuf;

use springtail::Target;
use springtail_abi::context::{self, Field};
use springtail_abi::{FrameKind, FrameTable, INTERFACE, MAGIC};
use springtail_testkit::tools::Platform;

use crate::level::default_options;
use crate::program::project;

/// The folders, oldest first.
const RELEASES: [&str; 1] = ["0.1"];

/// The file of this name in each release's folder.
pub fn files(name: &str) -> [PathBuf; RELEASES.len()] {
    RELEASES.map(|release| project(&format!("tests/stored/{release}/{name}")))
}

fn objects(platform: Platform) -> [PathBuf; RELEASES.len()] {
    files(&format!("{}.o", platform.triple()))
}

fn table_in(object: &[u8]) -> FrameTable<'_> {
    let start = object.windows(MAGIC.len()).position(|bytes| bytes == MAGIC).unwrap();
    FrameTable::new(&object[start..]).expect("a stored table can be read")
}

#[test]
fn text_compiles() {
    let target: Target = "x86_64-unknown-linux-gnu".parse().unwrap();
    for path in ["forms.sir", "library.sir"].into_iter().flat_map(files) {
        let module = crate::ir_files::parse(&fs::read_to_string(&path).unwrap(), path.to_str().unwrap());
        springtail::write_object(&module, &target, default_options()).unwrap();
    }
}

#[test]
fn frame_tables_say_the_same() {
    for path in Platform::ALL.into_iter().flat_map(objects) {
        let object = fs::read(&path).unwrap();
        let table = table_in(&object);
        let function = |name| table.functions().find(|function| function.name == name).unwrap();
        let addresses = |name| function(name).address..=function(name).address + function(name).size as usize;
        assert_eq!(function("keep").kind, FrameKind::Native);
        assert_eq!(function("sum").kind, FrameKind::Guest { pinned: 2 });

        let calls = addresses("keep").filter_map(|address| table.safepoint_at(address));
        let calls: Vec<_> = calls.map(|it| (it.refs().len(), it.position().unwrap().to_string())).collect();
        assert_eq!(calls, [(1, "keep.ml:12:5".into())], "{path:?}");
        let traps = addresses("keep").filter_map(|address| table.trap_at(address));
        let traps: Vec<_> = traps.map(|it| (it.reason, it.position.unwrap().to_string())).collect();
        assert_eq!(traps, [(1, "keep.ml:13".into())], "{path:?}");
        // The recursive call keeps the box and the pointer to the total.
        let mut calls = addresses("sum").filter_map(|address| table.safepoint_at(address)?.guest());
        assert!(calls.any(|it| (it.refs().len(), it.stackptrs().len()) == (1, 1)), "{path:?}");
    }
}

/// If this fails, raise `INTERFACE`, give the new numbers here, and store objects in a new folder. Only a policy that
/// works with the old heap, and a heap that works with the old policy, may have a new checksum alone.
#[test]
fn the_layout_changes_only_with_the_interface_version() {
    use Field::*;
    let words = [PollLimit, StackLimit, Reductions, Pending, Handler, StackTop];
    let stubs = [Poll, Check, AfterCall, Call, BlockingCall, Throw, Rethrow];
    let fields = [&words[..], &stubs, &[NativeStack]].concat();
    let is_in_order = fields.iter().enumerate().all(|(index, &field)| field as usize == index);
    let areas = [context::PINNED, context::USER, context::OVERFLOW, context::OVERFLOW_BYTES];
    let stack = [context::RESERVE, context::SMALL_FRAME, context::UNCHECKED_FRAME];
    let marks = [context::SPOILED, context::WANTS_RUNTIME];
    let policy =
        include_str!("../../../ir/src/bundled.sir").lines().filter_map(|line| line.split(';').next());
    let policy = policy.flat_map(str::split_whitespace).flat_map(str::bytes);
    let checksum = policy.fold(0_u32, |sum, byte| sum.wrapping_mul(31).wrapping_add(byte.into()));
    assert_eq!(
        (INTERFACE, is_in_order, areas, stack, marks, checksum),
        (1, true, [14, 18, 36, 4096], [128, 64, 32], [usize::MAX, 1], 0x267bca05)
    );
    for [.., newest] in Platform::ALL.map(objects) {
        assert_eq!(table_in(&fs::read(newest).unwrap()).interface(), INTERFACE);
    }
}
