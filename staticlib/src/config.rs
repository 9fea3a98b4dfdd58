//! The settings of a world, whichever scheduler it has.

use std::ffi::c_void;
use std::sync::Arc;
use std::time::Duration;

use springtail_runtime::guest::{self, Interrupter, Limits, Process, Thread, Words};

use crate::boundary::{Data, boxed, fit, need, switch, unknown};
use crate::error::{Result, misuse};
use crate::process::set_limit;
use crate::{fallible, infallible};

const THREADS: i32 = 1;
const QUANTUM: i32 = 2;
const SLICE: i32 = 3;
const STRESS_STACK: i32 = 4;
const STRESS_GC: i32 = 5;
const EXITS_AFTER: i32 = 6;
const HEAP_LIMIT: i32 = 7;
const HEAP_NURSERY: i32 = 8;
const HEAP_POINTER_TAGS: i32 = 9;
const HEAP_VERIFY: i32 = 10;

pub(crate) type Callback = extern "C" fn(Data);
type AttachHook = extern "C" fn(*mut usize, *mut usize, Box<Interrupter>, Data);

/// How a world runs.
#[derive(Clone, Default)]
pub struct Config {
    /// All but the limits.
    pub scheduler: guest::Config,
    /// Those of the processes that host code makes.
    pub limits: Limits,
}

/// A process that will call `entry(word, value)`.
pub(crate) fn new_process(
    entry: *const c_void,
    word: usize,
    value: usize,
    limits: Limits,
) -> Result<Process> {
    need((!entry.is_null()).then_some(()), "entry")?;
    // SAFETY: C vouches for the function and its arguments.
    let mut process = unsafe { Process::new(entry.cast(), word, value) }?;
    process.set_limits(limits);
    Ok(process)
}

/// The addresses of the user words and of the pinned ones. They are cells, so C may write them.
pub(crate) fn addresses(words: Words<'_>) -> [*mut usize; 2] {
    [words.user, words.pinned].map(|words| words.as_ptr() as *mut usize)
}

infallible! {
    fn springtail_config_new() -> Option<Box<Config>> {
        Some(Box::default())
    }

    fn springtail_config_free(config: Option<Box<Config>>) {
        drop(config);
    }
}

fallible! {
    fn springtail_config_from_environment() -> Option<Box<Config>> {
        boxed(Config { scheduler: guest::Config::from_environment().map_err(misuse)?, limits: Limits::default() })
    }

    fn springtail_config_set(config: Option<&mut Config>, setting: i32, value: i64) {
        let Config { scheduler, limits } = need(config, "config")?;
        let mut heap = scheduler.heap.unwrap_or_default();
        match setting {
            THREADS if value > guest::Config::MAX_THREADS as i64 => {
                return Err(misuse(format!("there are at most {} threads", guest::Config::MAX_THREADS)));
            }
            THREADS => scheduler.threads = fit(value, "threads")?,
            QUANTUM => scheduler.quantum = (value != 0).then_some(Duration::from_nanos(fit(value, "quantum")?)),
            SLICE => scheduler.slice = fit(value, "slice")?,
            STRESS_STACK => scheduler.stress_stack = switch(value)?,
            STRESS_GC => scheduler.stress_gc = switch(value)?,
            EXITS_AFTER => scheduler.exits_after = switch(value)?,
            HEAP_LIMIT => heap.limit = fit(value, "limit")?,
            HEAP_NURSERY => heap.nursery = fit(value, "nursery")?,
            HEAP_POINTER_TAGS => heap.pointer_tags = fit(value, "mask")?,
            HEAP_VERIFY => heap.verify = switch(value)?,
            _ => *limits = set_limit(*limits, setting, value)?.ok_or_else(|| unknown("setting", setting))?,
        }
        if (HEAP_LIMIT..=HEAP_VERIFY).contains(&setting) {
            scheduler.heap = Some(heap);
        }
        Ok(())
    }

    fn springtail_config_on_attach(config: Option<&mut Config>, hook: Option<AttachHook>, data: Data) {
        need(config, "config")?.scheduler.on_attach = hook.map(|hook| {
            Arc::new(move |thread: &Thread| {
                let [user, pinned] = addresses(thread.words());
                hook(user, pinned, Box::new(thread.interrupter()), data);
            }) as _
        });
        Ok(())
    }

    fn springtail_config_on_interrupt(config: Option<&mut Config>, hook: Option<Callback>, data: Data) {
        let hook = hook.map(|hook| Arc::new(move |_: &guest::Current| hook(data)) as _);
        need(config, "config")?.scheduler.interrupt_hook = hook;
        Ok(())
    }
}
