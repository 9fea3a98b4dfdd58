//! Springtail's arm64 target.
