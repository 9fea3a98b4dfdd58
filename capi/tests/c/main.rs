//! The tests of the C interface. They start compilers, so the Linux test program runs Windows' too: see [`platform`].
#![cfg(unix)]

mod headers;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, mem};

use springtail_guest::boundary::ErrorSlot;
use springtail_guest::error::Error;
use springtail_testkit::tools::{Machine, Platform, Toolchain, find, run};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
const STRICT: [&str; 4] = ["-Wall", "-Wextra", "-Werror", "-pedantic"];

/// This program's own, or the one that `SPRINGTAIL_C_TARGET` names, for which the libraries must have been built.
fn platform() -> Platform {
    let Ok(triple) = env::var("SPRINGTAIL_C_TARGET") else { return Platform::HOST };
    Platform::ALL
        .into_iter()
        .find(|platform| platform.triple() == triple)
        .expect("it is a triple that can run")
}

/// Where Cargo has put the libraries.
fn built() -> PathBuf {
    let own = env::current_exe().unwrap().parent().unwrap().to_owned();
    if platform() == Platform::HOST {
        own
    } else {
        own.join("../..").join(platform().triple()).join("debug/deps")
    }
}

/// A prefix that `capi/install` has filled.
struct Installed(Toolchain);

impl Installed {
    fn new() -> Option<Installed> {
        find("pkg-config")?;
        let toolchain = Toolchain::new(platform())?;
        // For tests, Cargo gives the runtime's library a name with a hash in it.
        let folder = toolchain.path("built");
        fs::create_dir(&folder).unwrap();
        let files: Vec<PathBuf> = fs::read_dir(built()).unwrap().map(|entry| entry.unwrap().path()).collect();
        let name = |file: &Path| file.file_name().unwrap().to_str().unwrap().to_owned();
        let link = |file: &Path, name: &str| std::os::unix::fs::symlink(file, folder.join(name)).unwrap();
        files
            .iter()
            .filter(|file| name(file).contains("springtail_c."))
            .for_each(|file| link(file, &name(file)));
        let runtimes = files.iter().filter(|file| name(file).starts_with("libspringtail_guest-"));
        let runtimes = runtimes.filter(|file| name(file).ends_with(".a"));
        link(
            runtimes.max_by_key(|file| file.metadata().unwrap().modified().unwrap()).unwrap(),
            "libspringtail_guest.a",
        );

        let mut install = Command::new(format!("{ROOT}/capi/install"));
        run(install.arg(toolchain.path("prefix")).arg(folder).env_remove("DESTDIR").env_remove("LIBDIR"));
        Some(Installed(toolchain))
    }

    fn pkg_config(&self, args: &[&str]) -> String {
        run(Command::new("pkg-config").args(args).env("PKG_CONFIG_PATH", self.0.path("prefix/lib/pkgconfig")))
    }

    /// Finishes a compiler's command with what pkg-config says of `package`, and gives the program.
    fn build(&self, compiler: &mut Command, package: &str) -> PathBuf {
        // Windows finds a DLL beside the program.
        fs::create_dir_all(self.0.path("prefix/bin")).unwrap();
        let program = self.0.program("prefix/bin/program");
        compiler.args(STRICT).args(self.pkg_config(&["--cflags", "--libs", package]).split_whitespace());
        compiler.args((!platform().is_windows()).then_some("-pthread"));
        // The libraries' debug information would take most of the time.
        run(compiler.arg("-Wl,--strip-debug").arg("-o").arg(&program));
        program
    }

    /// Runs a program, under valgrind if `is_watched` and the platform is the machine's own.
    fn run(&self, program: &Path, args: &[&str], is_watched: bool) -> String {
        let is_native = platform() == Machine::X86_64.into();
        let mut command = match (is_watched && is_native).then(|| find("valgrind")).flatten() {
            Some(valgrind) => {
                let mut command = Command::new(valgrind);
                command.args(["--quiet", "--smc-check=all", "--error-exitcode=99", "--leak-check=full"]);
                // What is still reachable is the process's own: its list of frame tables, and a loaded library.
                command.args(["--errors-for-leak-kinds=definite,indirect,possible", "--read-inline-info=no"]);
                command.arg(program);
                command
            }
            None => self.0.command(program),
        };
        run(command.args(args).env("LD_LIBRARY_PATH", self.0.path("prefix/lib")))
    }
}

/// For the headers where they lie.
fn includes() -> [String; 2] {
    ["capi", "staticlib"].map(|folder| format!("-I{ROOT}/{folder}/include"))
}

fn program(name: &str) -> String {
    format!("{ROOT}/capi/tests/c/programs/{name}")
}

#[test]
fn the_example_builds_as_c99_and_as_cxx_and_is_clean_under_valgrind() {
    let Some(installed) = Installed::new() else { return };
    assert_eq!(installed.pkg_config(&["--modversion", "springtail"]).trim(), env!("CARGO_PKG_VERSION"));
    let cases = [
        (false, "springtail"),
        (true, "springtail-static"),
        (true, "springtail"),
        (false, "springtail-static"),
    ];
    // The first two have each language and each library. On other hosts the next test covers C and the shared one.
    let cases = if platform() == Machine::X86_64.into() { &cases[..] } else { &cases[1..2] };
    for (index, &(is_cxx, package)) in cases.iter().enumerate() {
        let Some(mut compiler) = (if is_cxx { installed.0.cxx() } else { Some(installed.0.c()) }) else {
            return;
        };
        compiler.args(if is_cxx { ["-std=c++11", "-xc++"] } else { ["-std=c99", "-xc"] });
        let program = installed.build(compiler.arg(format!("{ROOT}/examples/c_interface/trees.c")), package);
        assert_eq!(
            installed.run(&program, &[], index < 2),
            "640 leaves, after 9 collections that found 27 roots\n"
        );
    }
}

#[test]
fn a_c_program_uses_the_whole_interface() {
    let Some(installed) = Installed::new() else { return };
    let sources = ["check", "main", "builder", "modules", "misuse", "live", "worlds", "tasks", "threads"];
    let mut compiler = installed.0.c();
    compiler.arg("-std=c99").args(sources.map(|name| program(&format!("{name}.c"))));
    let built = installed.build(&mut compiler, "springtail");
    let output = installed.run(&built, &[&program("runtime.sir"), env!("CARGO_PKG_VERSION")], false);
    assert_eq!(output, "builder\nmodules\nmisuse\nlive\nworlds\ntasks\nthreads\n");
}

#[test]
fn a_linked_program_has_the_runtime_without_the_compiler() {
    let Some(installed) = Installed::new() else { return };
    let module = springtail::ir::text::parse(include_str!("programs/runtime.sir"), "runtime.sir").unwrap();
    let object = springtail::write_object(&module, &platform().triple().parse().unwrap(), Default::default());
    let mut compiler = installed.0.c();
    compiler.arg("-std=c99").args(["check.c", "linked.c", "worlds.c", "tasks.c", "threads.c"].map(program));
    let built =
        installed.build(compiler.arg(installed.0.write("runtime.o", object.unwrap())), "springtail-guest");
    assert_eq!(installed.run(&built, &[], false), "worlds\ntasks\nthreads\n");
}

#[test]
fn the_manuals_c_compiles() {
    let Some(toolchain) = Toolchain::new(platform()) else { return };
    let context = "#include <springtail.h>\n#include <stdio.h>\n#include <string.h>\n\
        springtail_task *dequeue(void);\nvoid enqueue(springtail_task *), set_aside(springtail_task *);\n\
        void manual(const char *text, springtail_entry entry) {\n";
    let blocks = include_str!("../../../docs/c-interface.md").split("```c\n").skip(1);
    let code: String = blocks.map(|block| block.split("```").next().unwrap()).collect();
    let source = toolchain.write("manual.c", format!("{context}{code}}}\n"));
    run(toolchain.c().args(includes()).args(STRICT).args(["-std=c99", "-fsyntax-only"]).arg(source));
}

springtail_guest::fallible! {
    fn panics_with_an_error(number: i32) -> i32 {
        panic!("number {number}")
    }
}

springtail_guest::infallible! {
    fn panics_with_none(index: usize) -> i32 {
        [7][index]
    }
}

#[test]
fn a_panic_becomes_an_error() {
    let mut error: Option<Box<Error>> = None;
    // SAFETY: that is how C passes the address of its variable.
    let results = unsafe {
        let slot = mem::transmute::<*mut Option<Box<Error>>, ErrorSlot>(&mut error);
        [panics_with_an_error(5, slot), panics_with_none(1), panics_with_none(0)]
    };
    assert_eq!(results, [0, 0, 7]);
    assert_eq!(error.unwrap().to_string(), "panics_with_an_error: a fault in Springtail: number 5");
}
