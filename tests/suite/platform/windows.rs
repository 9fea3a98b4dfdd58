//! What is peculiar to a JIT on Windows: its views, its unwinders and where its imports come from.

use std::ops::Range;
use std::ptr;

use springtail::ir::Scalar;
use springtail::{Jit, Options};
use windows_sys::Win32::System::Memory::{
    MEM_COMMIT, MEM_MAPPED, MEMORY_BASIC_INFORMATION, PAGE_EXECUTE_READ, PAGE_EXECUTE_READWRITE,
    PAGE_READONLY, PAGE_READWRITE, VirtualQuery,
};

use super::jit::define_successor;
use super::memory::{EVERY_KIND, protection};
use super::{Library, address, call, finalized, in_own_process, parse};

/// The addresses and protection of each committed part of a view, as Linux would show them.
pub fn mappings() -> Vec<(Range<usize>, String, String)> {
    let (mut found, mut part, mut next) = (Vec::new(), MEMORY_BASIC_INFORMATION::default(), 0);
    // SAFETY: it only describes addresses.
    while unsafe { VirtualQuery(ptr::without_provenance(next), &mut part, size_of_val(&part)) } != 0 {
        let protection = match part.Protect {
            PAGE_READONLY => "r--",
            PAGE_READWRITE => "rw-",
            PAGE_EXECUTE_READ => "r-x",
            PAGE_EXECUTE_READWRITE => "rwx",
            _ => "???",
        };
        if (part.State, part.Type) == (MEM_COMMIT, MEM_MAPPED) {
            found.push((next..next + part.RegionSize, protection.into(), String::new()));
        }
        next += part.RegionSize;
    }
    found
}

/// Whether the unwinder has the function that starts at `code`.
fn can_unwind(code: *const u8) -> bool {
    cfg_select! {
        target_arch = "x86_64" => {
            use windows_sys::Win32::System::Diagnostics::Debug::RtlLookupFunctionEntry;
            let mut base = 0;
            // SAFETY: it only looks the address up, and gives null or an entry.
            let entry = unsafe { RtlLookupFunctionEntry(code as u64, &mut base, ptr::null_mut()).as_ref() };
            entry.is_some_and(|entry| base + u64::from(entry.BeginAddress) == code as u64)
        }
        _ => {
            unsafe extern "C" {
                fn _Unwind_FindEnclosingFunction(return_address: *const u8) -> *const u8;
            }
            // SAFETY: it only looks the address up.
            unsafe { _Unwind_FindEnclosingFunction(code.wrapping_add(1)) == code }
        }
    }
}

#[test]
fn dropping_a_jit_releases_everything() {
    in_own_process(|| {
        let views_before = mappings();
        // At `-O0` each function keeps its call. A leaf with no frame would need no entry in the unwinder's table.
        let mut jit = Jit::new(parse(EVERY_KIND), Options::default()).unwrap();
        let mut last = define_successor(&mut jit, "0", None);
        for i in 1..100 {
            last = define_successor(&mut jit, &i.to_string(), Some(last));
            jit.finalize().unwrap();
        }
        let functions: Vec<_> = (1..100).map(|i| address(&jit, &i.to_string())).collect();
        // SAFETY: it only looks the address up.
        let has_table =
            |code: *const u8| !unsafe { springtail::stack::springtail_find_table(code as usize) }.is_null();
        assert!(functions.iter().all(|&code| has_table(code) && can_unwind(code)));
        assert_eq!(protection(functions[0]).unwrap(), "r-x");

        drop(jit);
        assert!(!functions.iter().any(|&code| has_table(code) || can_unwind(code)));
        assert_eq!(mappings(), views_before);
    });
}

#[test]
fn imports_come_from_the_system_from_loaded_dlls_and_from_what_the_headers_would_supply() {
    let Some(library) = Library::named("relay") else { return };
    let source = r#"
        import fn stdcall @GetCurrentProcessId() -> i32
        import fn c @relay(word, ref) -> ref
        import fn c @snprintf(word, word, word, ...) -> i32
        import fn c @strcmp(word, word) -> i32
        import fn c @powf(f32, f32) -> f32
        import fn c @ldexpf(f32, i32) -> f32
        import fn c @llabs(i64) -> i64
        data @format = "%zu %.1e\0"
        data @expected = "7 2.5e+00\0"
        fn tail @f() -> i32, i32, f32, f32, i64 {
            slot $text 32
            %process = call @GetCurrentProcessId()
            call @snprintf($text, 32, @format, 7:word, 2.5:f64)
            %order = call @strcmp($text, @expected)
            %power = call @powf(2, 5)
            %scaled = call @ldexpf(1.5, 3)
            %size = call @llabs(-5000000000)
            ret %process, %order, %power, %scaled, %size
        }"#;
    let mut jit = finalized(parse(source), &[]);
    let process = Scalar::from(std::process::id() as i32);
    let expected = [process, 0.into(), 32.0_f32.into(), 12.0_f32.into(), 5_000_000_000_i64.into()];
    assert_eq!(call(&mut jit, "f", &[]), expected);
    assert_eq!(address(&jit, "relay"), library.address("relay"));
}
