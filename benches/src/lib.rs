//! What the two benchmark programs share. `docs/benchmarks.md` gives the method.

pub mod process;
pub mod rounds;
pub mod table;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

/// A path from the root of the project.
pub fn project_file(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(path)
}

/// The text of a file, named from the root of the project.
pub fn project_text(path: &str) -> Result<String> {
    fs::read_to_string(project_file(path)).with_context(|| format!("reading {path}"))
}
