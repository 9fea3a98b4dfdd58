//! The C interface of Springtail's runtime. `include/springtail_guest.h` declares and describes its functions.
//!
//! **Its Rust items are internal, and may change in any release.** The headers are what is stable.
//!
//! Alone it is `libspringtail_guest.a`, for programs that need no compiler. The whole C interface takes it in, and
//! is written with the same [`boundary`]. The services that guest code imports are in the runtime itself.

pub mod boundary;
mod config;
pub mod error;
mod process;
mod remote;
mod task;
mod thread;
mod walk;
mod world;

pub use config::Config;
pub use world::World;
