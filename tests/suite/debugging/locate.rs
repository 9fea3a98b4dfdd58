//! From a code address to its function, position and trap.

use springtail::ir::TrapCode;
use springtail::{Jit, Location, Options};

use super::{steps, with_debug_info};

/// What each byte of `@list.map` belongs to.
fn locations(jit: &mut Jit) -> Vec<Location<'_>> {
    jit.finalize().unwrap();
    let start = jit.address(jit.module().lookup("list.map").unwrap()).unwrap() as usize;
    let found = (start..).map_while(|address| jit.locate(address).filter(|it| it.function == "list.map"));
    let found: Vec<_> = found.collect();
    for (offset, location) in found.iter().enumerate() {
        // SAFETY: the JIT is alive.
        let anywhere = unsafe { springtail::locate(start + offset) };
        assert_eq!((location.offset, anywhere), (offset, Some(*location)));
    }
    found
}

fn distinct_positions(locations: &[Location]) -> Vec<String> {
    let mut positions: Vec<_> = locations.iter().filter_map(|it| Some(it.position?.to_string())).collect();
    positions.dedup();
    positions
}

#[test]
fn with_debug_information_every_byte_has_its_position() {
    let mut jit = Jit::new(steps(), with_debug_info()).unwrap();
    let locations = locations(&mut jit);
    assert!(locations.iter().all(|location| location.position.is_some()));
    let expected = ["list.ml:10", "list.ml:11:3", "other.ml:70:9", "list.ml:12", "other.ml:70:9"];
    assert_eq!(distinct_positions(&locations), expected);
    assert_eq!(locations[1].to_string(), "@list.map+0x1 at list.ml:10");
}

#[test]
fn without_it_only_calls_and_traps_have_one() {
    let mut jit = Jit::new(steps(), Options::default()).unwrap();
    let locations = locations(&mut jit);
    assert_eq!(distinct_positions(&locations), ["list.ml:11:3", "other.ml:70:9"]);
    let mut traps: Vec<_> = locations.iter().filter(|it| it.position.is_some()).map(|it| it.trap).collect();
    traps.sort_by_key(|trap| trap.map(TrapCode::number));
    assert_eq!(traps, [None, Some(TrapCode::DivideByZero), Some(TrapCode::Overflow)]);
}

#[test]
fn other_addresses_belong_to_nothing() {
    let mut jit = Jit::new(steps(), with_debug_info()).unwrap();
    jit.finalize().unwrap();
    let datum = jit.address(jit.module().lookup("text").unwrap()).unwrap() as usize;
    for address in [0, usize::MAX, datum, steps as *const () as usize] {
        // SAFETY: there is no generated code there.
        assert_eq!((jit.locate(address), unsafe { springtail::locate(address) }), (None, None));
    }
}

#[test]
#[cfg(windows)]
fn gdb_and_perf_are_refused() {
    for (gdb, perf_map) in [(true, false), (false, true)] {
        let mut options = Options::default();
        (options.gdb, options.perf_map) = (gdb, perf_map);
        assert!(Jit::new(steps(), options).unwrap_err().to_string().ends_with("only on Linux"));
    }
}
