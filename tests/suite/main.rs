//! The tests of the whole product, as one program so that it links once.
//!
//! Under Wine no compiler or linker can be started. So on Windows a test that needs one is compiled out, and the
//! x86-64 Linux program builds and runs its Windows form (`Toolchain::each`). Tests that only decode are left out too.

#[cfg(unix)]
mod arm64;
#[cfg(unix)]
mod c_abi;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod c_library_only;
mod c_types;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod coff;
mod command_line;
#[cfg(unix)]
mod debugging;
#[cfg(unix)]
mod encodings;
mod explicit_frames;
mod generated;
mod guards;
mod guest_programs;
mod guest_runtime;
mod heap;
mod interpreter;
mod interpreter_guest;
mod ir_files;
mod ir_limits;
mod level;
mod live;
#[cfg(unix)]
mod machine_code;
mod operations;
mod optimiser;
mod platform;
mod policies;
mod program;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod refusals;
mod saved_text;
#[cfg(unix)]
mod selection;
mod sizes;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod stepping;
mod stored;
mod symbols;
mod tail_arities;
#[cfg(unix)]
mod tail_jumps;
#[cfg(unix)]
mod tutorial;
mod variables;
mod verifier;
mod webassembly;
