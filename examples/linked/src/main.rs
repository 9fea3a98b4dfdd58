//! Runs the `guest` function that `build.rs` has compiled.

use std::error::Error;

use springtail_runtime::guest::{Config, Outcome, Process, Scheduler};

unsafe extern "C" {
    /// Only its address is of use, since Rust cannot call a `guest` function.
    static sum: u8;
}

fn main() -> Result<(), Box<dyn Error>> {
    // SAFETY: it is a `fn guest(word, ref) -> word, ref`, and touches no memory.
    let first = unsafe { Process::new(&raw const sum, 50_000, 0) }?;
    let ending = Scheduler::new(Config::default()).run(first)?;
    let Outcome::Returned { word, .. } = ending.outcome else { return Err(ending.to_string().into()) };
    println!("{word}");
    Ok(())
}
