//! Springtail's object files and unwind tables.
