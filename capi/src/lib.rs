//! Springtail's C interface. `include/springtail.h` declares and describes its functions, and
//! `docs/c-interface.md` has the rules that they share.
//!
//! The half that needs no compiler is the crate `springtail_guest`, whose functions these libraries export too.

mod builder;
mod constants;
mod data;
mod errors;
mod id;
mod instructions;
mod jit;
mod live;
mod module;
mod options;
mod output;
mod symbols;
mod types;
