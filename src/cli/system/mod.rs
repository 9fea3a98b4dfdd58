//! What the command line does differently on each system: starting, catching faults, and naming files.

#[cfg(unix)]
mod linux;
#[cfg(unix)]
mod memory;
#[cfg(windows)]
mod windows;

#[cfg(unix)]
pub use linux::*;
#[cfg(windows)]
pub use windows::*;
