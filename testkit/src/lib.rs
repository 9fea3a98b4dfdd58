//! The program generator and helpers that Springtail's tests share.

pub mod tools;
