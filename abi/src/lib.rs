//! What Springtail's generated code and its runtime agree on.
//!
//! **This crate is internal, and may change in any release.** Depend on `springtail`.
//!
//! A frame table describes a stretch of generated code: its functions, the roots at each safepoint, and
//! its traps. `docs/frame-table.md` specifies the format. [`TableBuilder`] writes it for the JIT and for
//! object files alike, and [`FrameTable`] reads it. The [`context`] is what `guest` code knows of its thread.

#![forbid(unsafe_code)]

pub mod context;
mod format;
mod read;
mod thread;
mod write;

pub use format::{
    CODE_FIELD, FrameKind, GUEST_MAIN, GuestState, HEADER_SIZE, IMAGE_SECTION, INTERFACE, MAGIC,
    MAIN_COUNTS_POLLS, MAIN_HAS_RESULT, NOTE_START, PREAMBLE_SIZE, VERSION,
};
pub use read::{
    FrameTable, FunctionInfo, GuestSafepoint, Position, Preamble, SafepointInfo, Source, Sources, TrapInfo,
};
pub use thread::{ThreadTables, ThreadWord};
pub use write::{PositionLink, RootSet, TableBuilder};

#[cfg(test)]
mod tests {
    use super::*;

    const PLACE: Position<'static> = Position { file: "a.ml", line: 7, column: 0 };

    /// Two functions with a gap between. The second ends in a call.
    fn example() -> Vec<u8> {
        let mut table = TableBuilder::default();
        table.function("f", 0, 20, 32, FrameKind::Native);
        let roots = table.root_set(&[-8, 16], None);
        let (place, nowhere) = (table.position(Some(PLACE)), table.position(None));
        table.safepoint(9, roots, place);
        let none = table.root_set(&[], None);
        table.safepoint(14, none, nowhere);
        let place = table.position(Some(PLACE));
        table.trap(18, 3, place);
        table.line(12, nowhere);
        let inlined = table.inlined_position(Some(Position { line: 9, ..PLACE }), "g", Some(place));
        table.line(16, inlined);
        table.function("four", 32, 8, 0, FrameKind::Native);
        let roots = table.root_set(&[-8, 16], None);
        table.safepoint(40, roots, nowhere);
        table.finish(40).unwrap()
    }

    /// The format is a promise to collectors in C, so a change here needs a new version.
    #[test]
    fn the_bytes_are_those_of_the_documentation_and_equal_records_are_shared() {
        let text = |bytes: &[u8; 4]| i32::from_le_bytes(*bytes);
        let expected: [&[i32]; 13] = [
            &[text(b"SPFT"), 1, 280, 0, 40, 2, 176, 3, 216, 1, 252, 2, 264, INTERFACE as i32],
            &[1, text(b"f\0\0\0")],                // 56
            &[2, 0, 0, 0, -8, 16],                 // 64
            &[4, text(b"a.ml"), 0],                // 88
            &[88, 7, 0, 0, 0],                     // 100
            &[0, 0, 0, 0],                         // 120
            &[1, text(b"g\0\0\0")],                // 136
            &[88, 9, 0, 136, 100],                 // 144
            &[4, text(b"four"), 0],                // 164
            &[0, 20, 56, 32, 0, 32, 8, 164, 0, 0], // 176
            &[9, 64, 100, 14, 120, 0, 40, 64, 0],  // 216
            &[18, 3, 100],                         // 252
            &[12, 0, 16, 144],                     // 264
        ];
        assert_eq!(example().as_chunks().0.iter().map(text).collect::<Vec<_>>(), expected.concat());
    }

    #[test]
    fn look_ups_are_exact() {
        let bytes = example();
        let table = FrameTable::new(&bytes).unwrap();
        let code = table.code().start;
        let name = |offset| table.function_at(code + offset).map(|function| function.name);
        assert_eq!(
            [0, 19, 20, 32, 39, 40].map(name),
            [Some("f"), Some("f"), None, Some("four"), Some("four"), None]
        );
        let roots = |offset| table.safepoint_at(code + offset).map(|safepoint| safepoint.refs().collect());
        assert_eq!([9, 10, 14, 40].map(roots), [Some(vec![-8, 16]), None, Some(vec![]), Some(vec![-8, 16])]);
        assert_eq!(table.trap_at(code + 18), Some(TrapInfo { reason: 3, position: Some(PLACE) }));
        assert_eq!((table.trap_at(code + 19), table.function_at(code - 1)), (None, None));
        let line = |offset| {
            table.sources_at(code + offset).and_then(|mut it| it.next()?.position).map_or(0, |it| it.line)
        };
        assert_eq!([7, 8, 12, 16, 18, 19, 20, 32].map(line), [0, 7, 0, 9, 7, 9, 0, 0]);
        let names =
            |offset| table.sources_at(code + offset).unwrap().map(|it| it.function).collect::<Vec<_>>();
        assert_eq!([8, 16, 32].map(names), [vec!["f"], vec!["g", "f"], vec!["four"]]);
    }

    #[test]
    fn a_guest_root_set_has_the_bytes_of_the_documentation() {
        let state = GuestState {
            stackptr_count: 1,
            ref_registers: 2,
            stackptr_registers: 4,
            frame_size: 24,
            needed: 40,
            live_registers: 7,
            live_float_registers: 9,
            overflow_bytes: 16,
        };
        let mut table = TableBuilder::default();
        table.function("g", 0, 8, 24, FrameKind::Guest { pinned: 2 });
        let roots = table.root_set(&[-16, 9, -24], Some(state));
        table.safepoint(5, roots, PositionLink::default());
        let bytes = table.finish(8).unwrap();
        let fields: Vec<i32> = bytes.as_chunks().0.iter().map(|&field| i32::from_le_bytes(field)).collect();
        assert_eq!(fields[16..], [2, 1, 2, 4, -16, 9, -24, 24, 40, 7, 9, 16, 0, 8, 56, 24, 3, 5, 64, 0]);

        let table = FrameTable::new(&bytes).unwrap();
        let code = table.code().start;
        assert_eq!(table.function_at(code).unwrap().kind, FrameKind::Guest { pinned: 2 });
        let guest = table.safepoint_at(code + 5).unwrap().guest().unwrap();
        assert_eq!(guest.state, state);
        assert_eq!((guest.refs().collect(), guest.stackptrs().collect()), (vec![-16, 9], vec![-24]));
    }

    #[test]
    fn another_version_and_a_cut_table_are_refused() {
        let mut bytes = example();
        assert!((0..bytes.len()).all(|length| FrameTable::new(&bytes[..length]).is_none()));
        bytes[4] = 2;
        assert!(FrameTable::new(&bytes).is_none());
        let Preamble { version, size, code, .. } = Preamble::new(bytes.first_chunk().unwrap()).unwrap();
        assert_eq!((version, size, code.len()), (2, bytes.len(), 40));
    }
}
