//! A section for each function and datum, and what `--gc-sections` leaves of them.

use std::fs;

use object::{Object, ObjectSection, ObjectSymbol};
use springtail::{Options, write_object};
use springtail_testkit::tools::{Linker, Machine, Toolchain, run};

use super::{object, parse};
use crate::program::project;

/// Code and data that refer to each other, with safepoints and a trap, and that nothing else needs.
const DEAD: &str = r#"
    import fn c @dead_import(ref)
    data @dead_table = "dead bytes", @dead_first
    writable data @dead_zeros = zero 64
    hidden fn tail @dead_first(%r: ref) {
        call @dead_import(%r)
        tailcall @dead_second(%r)
    }
    fn tail @dead_second(%r: ref) {
        store [@dead_zeros], @dead_table
        call @dead_first(%r)
        trap 7
    }
"#;

/// `@outer(callback)` calls through `@inner`, and stores to a datum whose name a linker might misread.
const LIVE: &str = "
    writable data @rel.ro = i32 1
    fn tail @inner(%callback: word) {
        store [@rel.ro], 2:i32
        call %callback() as c()
        ret
    }
    export fn c @outer(%callback: word) {
        call @inner(%callback)
        ret
    }
";

/// Names the frames that libgcc unwinds, by their frame tables, before the example collector's program runs.
const BACKTRACE: &str = r#"
    #include "collector.c"
    #include <unwind.h>
    void outer(void (*)(void));
    static _Unwind_Reason_Code name(struct _Unwind_Context *context, void *unused) {
        uintptr_t call = _Unwind_GetIP(context) - 1;
        const struct table *table = find_linked_table(call);
        if (table) printf("%s ", string_at(table, function_at(table, call)->name));
        return _URC_NO_REASON;
    }
    static void callback(void) { _Unwind_Backtrace(name, NULL); puts("unwound"); }
    __attribute__((constructor)) static void start(void) { outer(callback); }
"#;

fn split() -> Options {
    let mut options = Options::default();
    options.function_sections = true;
    options
}

fn example(name: &str) -> String {
    fs::read_to_string(project("examples/collector").join(name)).unwrap()
}

#[test]
fn what_is_unused_goes_and_the_rest_keeps_its_tables() {
    let expected = format!("inner outer unwound\n{}", example("expected.txt"));
    for toolchain in Machine::ALL.into_iter().filter_map(Toolchain::new) {
        let (c, program) = (toolchain.path("c.o"), toolchain.path("program"));
        let source = toolchain.write("c.c", BACKTRACE);
        run(toolchain
            .c()
            .args(["-w", "-funwind-tables", "-c", "-I"])
            .arg(project("examples/collector"))
            .arg(source)
            .arg("-o")
            .arg(&c));
        let objects = [
            c,
            object(&toolchain, "lists.o", &format!("{DEAD}{}{LIVE}", example("lists.sir")), split()),
            object(&toolchain, "all-dead.o", &DEAD.replace("first", "third"), split()),
            object(&toolchain, "main.o", &example("main.sir"), Options::default()),
        ];
        for linker in Linker::ALL {
            let Some(argument) = toolchain.use_linker(linker) else { continue };
            let context = format!("{} {linker:?}", toolchain.platform());
            let flags = "-Wl,--gc-sections,--fatal-warnings,-z,text,-z,now";
            run(toolchain.c().arg(argument).arg(flags).args(&objects).arg("-o").arg(&program));
            assert_eq!(toolchain.run(&program), expected, "{context}");

            let bytes = fs::read(&program).unwrap();
            let file = object::File::parse(&bytes[..]).unwrap();
            let is_dead = |name: &[u8]| name.windows(4).any(|part| part == b"dead");
            assert!(
                !file.symbols().any(|it| it.is_definition() && is_dead(it.name_bytes().unwrap())),
                "{context}"
            );
            for section in
                [".springtail_frames", ".rodata", ".data.rel.ro"].map(|name| file.section_by_name(name))
            {
                assert!(section.is_none_or(|section| !is_dead(section.data().unwrap())), "{context}");
            }
        }
    }
}

#[test]
fn the_runtime_finds_each_function_of_a_sifted_library() {
    let Some(toolchain) = Toolchain::host() else { return };
    let mut options = split();
    options.debug_info = true;
    let last = "export fn c @last() {\ntrap 9 at \"last.ml\":3\n}";
    let (compiled, library) =
        (object(&toolchain, "a.o", &format!("{LIVE}{DEAD}{last}"), options), toolchain.path("a.so"));
    run(toolchain.c().args(["-shared", "-Wl,--gc-sections"]).arg(compiled).arg("-o").arg(&library));
    let path = std::ffi::CString::new(library.as_os_str().as_encoded_bytes()).unwrap();
    // SAFETY: the library runs nothing as it loads, and stays until the last use of its tables.
    unsafe {
        let handle = libc::dlopen(path.as_ptr(), libc::RTLD_NOW);
        assert!(!handle.is_null());
        let [outer, last] = [c"outer", c"last"]
            .map(|name| springtail::locate(libc::dlsym(handle, name.as_ptr()) as usize).unwrap());
        assert!(outer.to_string().starts_with("@outer+0x0 at printed.sir:"), "{outer}");
        assert_eq!(last.to_string(), "@last+0x0 at last.ml:3");
        assert_eq!(last.trap, Some(springtail::ir::TrapCode::User(9)));
        libc::dlclose(handle);
    }
}

#[test]
fn coff_refuses() {
    let error = write_object(&parse(LIVE), &"x86_64-pc-windows-gnu".parse().unwrap(), split()).unwrap_err();
    assert_eq!(
        error.to_string(),
        "only ELF can have a section for each function, and x86_64-pc-windows-gnu has COFF"
    );
}
