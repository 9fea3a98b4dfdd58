//! The options of a compiler, and its target.

use springtail::{OptLevel, Target, ThreadModel};
use springtail_guest::boundary::{Text, fit, need, switch, unknown};
use springtail_guest::error::Result;
use springtail_guest::{fallible, infallible};

use crate::errors;
use crate::output::{Buffer, buffer};

const OPTION_LEVEL: i32 = 201;
const OPTION_THREADS: i32 = 202;
const OPTION_TIMINGS: i32 = 203;
const OPTION_DEBUG_INFO: i32 = 204;
const OPTION_GDB: i32 = 205;
const OPTION_PERF_MAP: i32 = 206;
const OPTION_JIT_CAPACITY: i32 = 207;
const OPTION_FUNCTION_SECTIONS: i32 = 208;
const OPTION_INITIAL_EXEC: i32 = 209;
const OPTION_FEW_REGISTERS: i32 = 210;
const OPTION_VERIFY_PASSES: i32 = 211;
const OPTION_CHECK_ALLOCATION: i32 = 212;

#[derive(Clone, Copy, Default)]
pub struct Options {
    pub options: springtail::Options,
    pub target: Option<Target>,
}

pub fn or_default(options: Option<&Options>) -> Options {
    options.copied().unwrap_or_default()
}

impl Options {
    /// The target of all but a JIT.
    pub fn object_target(&self) -> Target {
        self.target.unwrap_or_else(Target::host)
    }
}

pub fn level(number: i64) -> Result<OptLevel> {
    match number {
        0 => Ok(OptLevel::O0),
        2 => Ok(OptLevel::O2),
        _ => Err(unknown("level: they are 0 and 2", number)),
    }
}

fn describe(target: Target) -> String {
    target.features().fold(target.to_string(), |text, feature| format!("{text}+{feature}"))
}

infallible! {
    fn springtail_options_new() -> Option<Box<Options>> {
        Some(Box::default())
    }

    fn springtail_options_free(options: Option<Box<Options>>) {
        drop(options);
    }

    fn springtail_targets() -> Option<Box<Buffer>> {
        buffer(Target::all().iter().map(|target| format!("{target}\n")).collect::<String>()).ok()?
    }

    fn springtail_options_target(options: Option<&Options>) -> Option<Box<Buffer>> {
        buffer(describe(or_default(options).object_target())).ok()?
    }
}

fallible! {
    fn springtail_options_set(options: Option<&mut Options>, option: i32, value: i64) {
        let options = &mut need(options, "options")?.options;
        match option {
            OPTION_LEVEL => options.level = level(value)?,
            OPTION_THREADS => options.threads = fit(value, "threads")?,
            OPTION_TIMINGS => options.timings = switch(value)?,
            OPTION_DEBUG_INFO => options.debug_info = switch(value)?,
            OPTION_GDB => options.gdb = switch(value)?,
            OPTION_PERF_MAP => options.perf_map = switch(value)?,
            OPTION_JIT_CAPACITY => options.jit_capacity = (value != 0).then_some(fit(value, "capacity")?),
            OPTION_FUNCTION_SECTIONS => options.function_sections = switch(value)?,
            OPTION_INITIAL_EXEC if switch(value)? => options.thread_model = ThreadModel::InitialExec,
            OPTION_INITIAL_EXEC => options.thread_model = ThreadModel::Dynamic,
            OPTION_FEW_REGISTERS => options.few_registers = switch(value)?,
            OPTION_VERIFY_PASSES => options.verify_passes = switch(value)?,
            OPTION_CHECK_ALLOCATION => options.check_allocation = switch(value)?,
            _ => return Err(unknown("option", option)),
        }
        Ok(())
    }

    fn springtail_options_set_target(options: Option<&mut Options>, target: Text) {
        let mut parts = target.get("target")?.split('+');
        let target = match parts.next().unwrap_or_default() {
            "host" => Ok(Target::host()),
            "native" => Ok(Target::native()),
            triple => triple.parse(),
        };
        let target = target.and_then(|target| parts.try_fold(target, Target::with_feature));
        need(options, "options")?.target = Some(target.map_err(errors::plain)?);
        Ok(())
    }
}
