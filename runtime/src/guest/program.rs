//! Starting the runtime from C.

use std::ffi::{c_char, c_int, c_void};
use std::io::Write;
use std::{env, ptr};

use springtail_abi::{MAIN_COUNTS_POLLS, MAIN_HAS_RESULT};

use super::{Config, Ending, Error, Outcome, Process, Scheduler, linked};
use crate::heap;

const BAD_USAGE: c_int = 2;
const STOPPED: c_int = 70;

unsafe extern "C" {
    fn fflush(stream: *mut c_void) -> c_int;
}

/// Prints a message after all that the program has printed, and gives the `status`.
fn report(message: impl std::fmt::Display, status: c_int) -> c_int {
    // SAFETY: null asks for every stream.
    unsafe { fflush(ptr::null_mut()) };
    let _ = std::io::stderr().write_all(format!("error: {message}\n").as_bytes());
    status
}

impl Config {
    /// What a linked program runs with: the defaults and the bundled heap, as changed by `SPRINGTAIL_THREADS`,
    /// `SPRINGTAIL_STRESS` and `SPRINGTAIL_HEAP_LIMIT`. The error says which of those makes no sense, and why.
    pub fn from_environment() -> Result<Config, String> {
        let variable = |name| {
            env::var_os(name)
                .filter(|value| !value.is_empty())
                .map(|value| value.to_string_lossy().into_owned())
        };
        let mut config = Config::default();
        if let Some(threads) = variable("SPRINGTAIL_THREADS") {
            let count = threads.parse().ok().filter(|&count| count <= Config::MAX_THREADS);
            let most = Config::MAX_THREADS;
            config.threads = count
                .ok_or(format!("SPRINGTAIL_THREADS is `{threads}`, and not a number from 0 to {most}"))?;
        }
        let heap = config.heap.insert(heap::Options::default());
        for mode in variable("SPRINGTAIL_STRESS").iter().flat_map(|modes| modes.split(',')) {
            match mode {
                "stack" => config.stress_stack = true,
                "gc" => config.stress_gc = true,
                "verify" => heap.verify = true,
                _ => {
                    return Err(format!(
                        "SPRINGTAIL_STRESS has `{mode}`, but the modes are `stack`, `gc` and `verify`"
                    ));
                }
            }
        }
        if let Some(limit) = variable("SPRINGTAIL_HEAP_LIMIT") {
            heap.limit = heap::parse_size(&limit)
                .map_err(|why| format!("SPRINGTAIL_HEAP_LIMIT is `{limit}`: {why}"))?;
        }
        Ok(config)
    }
}

/// Runs a first process, or reports why not and gives an exit status.
unsafe fn run(
    entry: *const u8,
    word: usize,
    value: usize,
    flags: c_int,
    exits_after: bool,
) -> Result<Ending, c_int> {
    let mut config = Config::from_environment().map_err(|message| report(message, BAD_USAGE))?;
    config.quantum.take_if(|_| flags & MAIN_COUNTS_POLLS != 0);
    let ending = linked::check_program().and_then(|()| {
        // SAFETY: the caller vouches for the function.
        let main = unsafe { Process::new(entry, word, value) }.map_err(|_| Error::OutOfMemory)?;
        Scheduler::new(Config { exits_after, ..config }).run(main)
    });
    ending.map_err(|error| report(error, STOPPED))
}

/// What the C `main` of an object with a `guest` main calls. It gives the exit status.
///
/// # Safety
///
/// `main` must be a `guest` function that takes nothing or `(i32, word)`, and that is sound to run.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn springtail_main(
    main: *const u8,
    argc: c_int,
    argv: *mut *mut c_char,
    flags: c_int,
) -> c_int {
    // SAFETY: these arguments go in the registers of a process's, and the process starts before anything can take
    // the second for a `ref`.
    match unsafe { run(main, argc as usize, argv as usize, flags, true) } {
        Err(status) => status,
        Ok(ending) => match ending.outcome {
            Outcome::Returned { word, .. } if flags & MAIN_HAS_RESULT != 0 => word as c_int,
            Outcome::Returned { .. } => 0,
            Outcome::Halted { status } => status as c_int,
            Outcome::Threw { .. } | Outcome::Killed => report(ending, STOPPED),
        },
    }
}

/// Runs `entry(word, value)` as the first process of a scheduler, and gives its [status](Outcome::status). Its
/// [two words](Outcome::words) go to `results`, unless that is null. If it cannot be run to its end, this prints why
/// and gives -1.
///
/// # Safety
///
/// As for [`Process::new`].
#[unsafe(no_mangle)]
pub unsafe extern "C" fn springtail_run(
    entry: *const u8,
    word: usize,
    value: usize,
    results: Option<&mut [usize; 2]>,
    flags: c_int,
) -> i32 {
    // SAFETY: the caller vouches for the function.
    let Ok(Ending { outcome, .. }) = (unsafe { run(entry, word, value, flags, false) }) else { return -1 };
    results.into_iter().for_each(|results| *results = outcome.words());
    outcome.status()
}
