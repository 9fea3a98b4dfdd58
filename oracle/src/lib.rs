//! Runs programs as compiled code and in the interpreter, and compares the two. The tests, the fuzz targets and the
//! `campaign` program share it.

#[cfg_attr(unix, path = "fork.rs")]
#[cfg_attr(windows, path = "thread.rs")]
pub mod apart;
#[cfg(unix)]
pub mod campaign;
mod compare;
pub mod faults;
mod findings;
pub mod fuzz;
mod guest;
pub mod native;
mod ways;

pub use compare::{Failure, miscompilation, with_deep_stack};
pub use findings::Findings;
pub use guest::Harassment;
pub use ways::{Family, Way, options};
