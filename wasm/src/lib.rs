//! WebAssembly to Springtail IR.
