//! The guest runtime as a static library, built for a platform when a test first asks for it.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use super::{Platform, Toolchain, run, skip};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

impl Toolchain {
    /// The runtime's library.
    #[track_caller]
    pub fn guest_library(&self) -> Option<&'static Path> {
        static LIBRARIES: [OnceLock<Option<PathBuf>>; Platform::ALL.len()] = [const { OnceLock::new() }; _];
        let platform = self.platform();
        let index = Platform::ALL.iter().position(|&each| each == platform).expect("its programs can be run");
        let library = LIBRARIES[index].get_or_init(|| build(platform)).as_deref();
        if library.is_none() {
            skip(&format!("Rust's standard library for {platform} is not installed"));
        }
        library
    }

    /// The arguments that give C the runtime's header and link with the runtime. They go after the objects.
    #[track_caller]
    pub fn guest_runtime(&self) -> Option<Vec<OsString>> {
        let library = self.guest_library()?;
        let system: &[&str] = match self.platform().is_windows() {
            true => &["-lntdll", "-luserenv", "-lws2_32", "-ldbghelp"],
            false => &["-lpthread", "-ldl", "-lm"],
        };
        let own = [format!("-I{ROOT}/staticlib/include").into(), library.into(), "-Wl,--gc-sections".into()];
        Some(own.into_iter().chain(system.iter().map(OsString::from)).collect())
    }
}

/// It has a target folder of its own, since it is optimised a little to spare the emulators.
fn build(platform: Platform) -> Option<PathBuf> {
    let triple = platform.triple();
    let standard = run(Command::new("rustc").args(["--print", "target-libdir", "--target", &triple]));
    if !Path::new(standard.trim()).is_dir() {
        // The script may have a toolchain that builds the standard library too.
        let library = run(Command::new(format!("{ROOT}/scripts/cross")).args(["runtime", &triple]));
        return library.lines().next().map(PathBuf::from);
    }
    let folder =
        env::var_os("CARGO_TARGET_DIR").map_or(Path::new(ROOT).join("target"), PathBuf::from).join("guest");
    let mut cargo = Command::new("cargo");
    cargo.args([
        "build",
        "--quiet",
        "--package",
        "springtail-staticlib",
        "--target",
        &triple,
        "--target-dir",
    ]);
    cargo
        .arg(&folder)
        .current_dir(ROOT)
        .env("CARGO_PROFILE_DEV_OPT_LEVEL", "1")
        .env("CARGO_PROFILE_DEV_DEBUG", "false");
    run(&mut cargo);
    Some(Path::new(ROOT).join(folder).join(triple).join("debug/libspringtail_guest.a"))
}
