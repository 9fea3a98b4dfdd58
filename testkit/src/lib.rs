//! The program generator and helpers that Springtail's tests share.

pub mod programs;
pub mod random;
pub mod shapes;
pub mod signatures;
pub mod tools;
