//! Springtail.
