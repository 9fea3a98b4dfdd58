//! The tests of the whole product, as one program so that it links once.

mod arm64;
#[cfg(unix)]
mod c_abi;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod c_library_only;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod coff;
mod command_line;
mod encodings;
mod explicit_frames;
mod generated;
mod interpreter;
mod ir_files;
mod ir_limits;
mod machine_code;
mod operations;
mod platform;
mod program;
mod selection;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod stepping;
mod tail_arities;
mod tail_jumps;
mod variables;
mod verifier;
mod webassembly;
