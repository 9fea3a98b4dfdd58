//! The program generator and helpers that Springtail's tests share.
