//! Executables: an object, Springtail's runtime and the C library, through the system's linker.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use springtail::ir::Module;
use springtail::{System, Target};

use crate::{Failure, compile};

pub fn executable(
    module: &Module,
    target: &Target,
    output: &Path,
    runtime: Option<PathBuf>,
    linker: Option<PathBuf>,
) -> Result<(), Failure> {
    let (triple, is_host) = (target.to_string(), *target == Target::host());
    let (system, libraries): (_, &[_]) = match target.system() {
        System::Linux => ("linux-gnu", &["-lm", "-lpthread", "-ldl"]),
        System::WindowsGnu => ("w64-mingw32", &["-lntdll", "-luserenv", "-lws2_32", "-ldbghelp"]),
        _ => return Err(Failure::new(format!("Springtail's runtime is not built for {triple}"))),
    };
    let machine = triple.split('-').next().unwrap_or_default();
    let linker = linker
        .unwrap_or_else(|| if is_host { "cc".into() } else { format!("{machine}-{system}-gcc").into() });

    let runtime = runtime.map_or_else(|| usual_runtime((!is_host).then_some(&triple)), Ok)?;
    if !runtime.is_file() {
        let option = if is_host { String::new() } else { format!(" --target {triple}") };
        return Err(Failure::new(format!(
            "there is no {}: build it with `cargo build --release -p springtail-staticlib{option}`, or give --runtime",
            runtime.display()
        )));
    }

    let scratch = tempfile::tempdir()?;
    let object = scratch.path().join("program.o");
    fs::write(&object, springtail::write_object(module, target, compile::options())?)?;
    let mut command = Command::new(&linker);
    command.args([&object, &runtime]).arg("-Wl,--gc-sections").args(libraries).arg("-o").arg(output);
    match command.status() {
        Ok(status) if status.success() => Ok(()),
        Ok(status) => Err(Failure::new(format!("{} ended with {status}", linker.display()))),
        Err(cause) => Err(Failure::new(format!("cannot start the linker {}: {cause}", linker.display()))),
    }
}

/// Beside this program, or for another target in `target/TRIPLE/PROFILE`.
fn usual_runtime(triple: Option<&String>) -> Result<PathBuf, Failure> {
    let mut folder = env::current_exe()?;
    folder.pop();
    if let (Some(triple), Some(profile)) = (triple, folder.file_name()) {
        folder = folder.with_file_name(triple).join(profile);
    }
    Ok(folder.join("libspringtail_guest.a"))
}
