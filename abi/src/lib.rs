//! What Springtail's generated code and its runtime agree on.
