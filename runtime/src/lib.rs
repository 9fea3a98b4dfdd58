//! Springtail's runtime: executable memory and the stack walker.
