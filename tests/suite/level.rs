//! The level of the tests that name none. With `SPRINGTAIL_OTHER_LEVEL` set, each takes the one that is not its default.

use springtail::{OptLevel, Options};

fn is_swapped() -> bool {
    std::env::var_os("SPRINGTAIL_OTHER_LEVEL").is_some_and(|value| !value.is_empty())
}

pub fn default_options() -> Options {
    let mut options = Options::default();
    if is_swapped() {
        options.level = OptLevel::O2;
    }
    options
}

/// The flag, if any, for these arguments of the `springtail` program. A later `-O` overrides it.
pub fn flag(args: &[&str]) -> Option<&'static str> {
    match *args.first().filter(|_| !args.contains(&"--interpret"))? {
        "run" | "wast" if is_swapped() => Some("-O2"),
        "build" if is_swapped() => Some("-O0"),
        _ => None,
    }
}
