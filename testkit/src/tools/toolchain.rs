//! C and C++ compilers and linkers for a platform.

use std::ffi::OsString;
use std::fs;
#[cfg(unix)]
use std::os::unix::fs::symlink;
#[cfg(windows)]
use std::os::windows::fs::symlink_file as symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use super::{Machine, Platform, System, find, run};

/// A linker that the C compiler can drive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Linker {
    /// GNU ld.
    Gnu,
    /// LLVM's lld.
    Lld,
    /// mold.
    Mold,
}

impl Linker {
    /// Every linker.
    pub const ALL: [Linker; 3] = [Linker::Gnu, Linker::Lld, Linker::Mold];
}

/// The compilers for one platform, and a scratch folder that goes when this is dropped.
#[derive(Debug)]
pub struct Toolchain {
    platform: Platform,
    c: PathBuf,
    scratch: TempDir,
}

impl Toolchain {
    /// The tools for the platform that this test binary was built for.
    #[track_caller]
    pub fn host() -> Option<Toolchain> {
        Toolchain::new(Platform::HOST)
    }

    /// The tools for any platform.
    #[track_caller]
    pub fn new(platform: impl Into<Platform>) -> Option<Toolchain> {
        let platform = platform.into();
        if platform.is_windows() && !cfg!(windows) {
            find("wine")?;
        }
        let c = find(&driver(platform, "cc", "gcc"))?;
        Some(Toolchain { platform, c, scratch: TempDir::new().expect("a scratch folder can be made") })
    }

    /// The tools for each platform whose linked programs this test binary answers for: its own, and in the
    /// x86-64 Linux binary also Windows, since a program under Wine cannot start a compiler.
    pub fn each() -> impl Iterator<Item = Toolchain> {
        let windows = Platform::WINDOWS.into_iter().filter(|_| Platform::HOST == Machine::X86_64.into());
        [Platform::HOST].into_iter().chain(windows).filter_map(Toolchain::new)
    }

    /// What these tools build for.
    pub fn platform(&self) -> Platform {
        self.platform
    }

    /// The C compiler, which also links.
    pub fn c(&self) -> Command {
        Command::new(&self.c)
    }

    /// The C++ compiler.
    #[track_caller]
    pub fn cxx(&self) -> Option<Command> {
        find(&driver(self.platform, "c++", "g++")).map(Command::new)
    }

    /// clang, aimed at the same platform. Link its objects with [`Toolchain::c`].
    #[track_caller]
    pub fn clang(&self) -> Option<Command> {
        let mut command = Command::new(find("clang")?);
        command.arg(format!("--target={}", self.platform.gnu_triple()));
        Some(command)
    }

    /// The linkers that the C compiler can drive for this platform.
    pub fn linkers(&self) -> &'static [Linker] {
        if self.platform.is_windows() { &[Linker::Gnu, Linker::Lld] } else { &Linker::ALL }
    }

    /// The argument that makes the C or C++ compiler link with `linker`.
    #[track_caller]
    pub fn use_linker(&self, linker: Linker) -> Option<OsString> {
        let name = match linker {
            Linker::Gnu => return Some("-fuse-ld=bfd".into()),
            Linker::Lld => "ld.lld",
            Linker::Mold => "ld.mold",
        };
        if self.platform.is_windows() {
            // Debian's MinGW gcc has the path of GNU ld built in, and only a file of specs overrides that.
            let mut argument = OsString::from("-specs=");
            argument.push(self.write("linker.specs", format!("*linker:\n{}\n", find(name)?.display())));
            return Some(argument);
        }
        // A cross gcc does not search the PATH for what `-fuse-ld` names, but it takes an `ld` from `-B`.
        let (program, folder) = (find(name)?, self.path(name));
        if fs::create_dir(&folder).is_ok() {
            symlink(program, folder.join("ld")).expect("the scratch folder is writable");
        }
        let mut argument = OsString::from("-B");
        argument.push(folder);
        Some(argument)
    }

    /// The path of a file in the scratch folder.
    pub fn path(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    /// The path of a program in the scratch folder, with `.exe` for Windows.
    pub fn program(&self, name: &str) -> PathBuf {
        self.path(&format!("{name}{}", if self.platform.is_windows() { ".exe" } else { "" }))
    }

    /// Writes a file in the scratch folder, and gives its path.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::write(&path, contents).expect("the scratch folder is writable");
        path
    }

    /// A command that runs a program that these tools linked.
    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        self.platform.command(program)
    }

    /// Runs a program that must succeed, and gives the text that it printed. It must print some, because
    /// Wine reports success for a program that it cannot start.
    #[track_caller]
    pub fn run(&self, program: impl AsRef<Path>) -> String {
        let text = run(&mut self.command(&program));
        assert!(!text.is_empty(), "{} printed nothing on {}", program.as_ref().display(), self.platform);
        text
    }
}

/// The name of a compiler: the system's own, or Debian's cross compiler.
fn driver(platform: Platform, native: &str, cross: &str) -> String {
    if platform.system == System::Linux && platform.machine.is_native() {
        native.into()
    } else {
        format!("{}-{cross}{}", platform.gnu_triple(), std::env::consts::EXE_SUFFIX)
    }
}

// A program under Wine cannot start a compiler.
#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn each_compiler_and_linker_makes_a_program_for_the_platform() {
        for toolchain in Toolchain::each() {
            let source = "#include <stdio.h>\nint main(void) { printf(\"%d\\n\", (int)sizeof(void *)); }";
            let (source, program) = (toolchain.write("main.c", source), toolchain.program("main"));
            let object = toolchain.path("main.o");
            let expected = if toolchain.platform().machine == Machine::I686 { "4\n" } else { "8\n" };
            for &linker in toolchain.linkers() {
                let compiler = if linker == Linker::Lld { toolchain.clang() } else { Some(toolchain.c()) };
                let (Some(mut compiler), Some(argument)) = (compiler, toolchain.use_linker(linker)) else {
                    continue;
                };
                run(compiler.arg("-c").arg(&source).arg("-o").arg(&object));
                let log = run(toolchain.c().arg(argument).arg(&object).arg("-Wl,-v").arg("-o").arg(&program));
                assert!(log.contains(["GNU ld (", "LLD", "mold"][linker as usize]), "{linker:?} says {log}");
                if !program.exists() {
                    // Asked for its version, lld for MinGW does nothing else.
                    run(toolchain
                        .c()
                        .args(toolchain.use_linker(linker))
                        .arg(&object)
                        .arg("-o")
                        .arg(&program));
                }
                assert_eq!(toolchain.run(&program), expected);
                fs::remove_file(&program).unwrap();
            }
        }
    }
}
