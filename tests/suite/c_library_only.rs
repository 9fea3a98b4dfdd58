//! A program of `c` and `tail` functions needs nothing but the C library: no runtime of ours, and none of the
//! helpers that a C compiler brings for long division, conversions and stack probes.

use object::{Object, ObjectSymbol};
use springtail::ir::{Module, text};
use springtail::{Target, write_object};
use springtail_testkit::tools::{Platform, Toolchain, run};

use crate::level::default_options;

fn module() -> Module {
    let source = r#"
        import fn c @printf(word, ...) -> i32
        import fn c @exit(i32) noreturn
        data @format = "%d %d %d %g\n\0"
        writable data @inputs = i64 1000000000000007, 1000000007, f64 1.5e19, word 300

        export fn c @main() -> i32 {
            slot $large 200000
            %length: word = load [@inputs + 24]
            fill [$large], 1, %length
            copy [$large + 100000], [$large], %length
            %one: i32 = load.u8 [$large + 100299]
            %x: i64 = load [@inputs]
            %y: i64 = atomic_load [@inputs + 8]
            %big: f64 = load [@inputs + 16]
            %quotient, %remainder, %float = call @start(%x, %y, %big)
            call @printf(@format, %one, %quotient, %remainder, %float)
            call @exit(0)
            trap unreachable
        }

        noinline fn tail @start(%x: i64, %y: i64, %big: f64) -> i32, i32, f64 {
            %unsigned: i64 = ftou %big
            tailcall @divide(%x, %y, %unsigned, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13)
        }

        noinline fn tail @divide(%x: i64, %y: i64, %z: i64, i32, i32, i32, i32, i32, i32, i32, i32, i32,
                                 i32) -> i32, i32, f64 {
            %quotient = sdiv %x, %y
            %remainder = urem %x, %y
            %float: f64 = utof %z
            %third = div %float, 6e18
            %rounded = floor %third
            %q: i32 = wrap %quotient
            %r: i32 = wrap %remainder
            ret %q, %r, %rounded
        }"#;
    text::parse(source, "plain.sir").unwrap()
}

#[test]
fn an_object_names_only_its_imports_and_two_functions_of_the_c_library() {
    for target in Target::all() {
        let bytes = write_object(&module(), &target, default_options()).unwrap();
        let file = object::File::parse(&bytes[..]).unwrap();
        let undefined = file.symbols().filter(|symbol| symbol.is_undefined());
        let mut names: Vec<_> =
            undefined.map(|symbol| symbol.name().unwrap().trim_start_matches('_')).collect();
        // The linker defines this itself.
        names.retain(|&name| name != "GLOBAL_OFFSET_TABLE_");
        names.sort_unstable();
        assert_eq!(names, ["exit", "memmove", "memset", "printf"], "{target}");
    }
}

#[test]
fn it_links_without_the_compilers_libraries_and_runs() {
    for toolchain in Platform::ALL.into_iter().filter_map(Toolchain::new) {
        let platform = toolchain.platform();
        let object = write_object(&module(), &platform.triple().parse().unwrap(), default_options()).unwrap();
        let libraries: &[&str] = match platform {
            Platform::WIN64 => &["-nostdlib", "-Wl,-e,main", "-lmsvcrt"],
            Platform::WIN32 => &["-nostdlib", "-Wl,-e,_main", "-lmsvcrt"],
            _ => &["-nodefaultlibs", "-lc"],
        };
        let (object, program) = (toolchain.write("plain.o", object), toolchain.program("plain"));
        run(toolchain.c().arg(object).args(libraries).args(["-Wl,--fatal-warnings", "-o"]).arg(&program));
        assert_eq!(toolchain.run(&program), "1 999999 993000014 2\n", "{platform}");
    }
}
