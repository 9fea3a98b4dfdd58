//! `springtail wast`: runs WebAssembly conformance scripts in the JIT.
//!
//! In guest mode a trap is an exception, whose code must be that of the reason that the script gives. In native
//! mode a trap ends the process, so an assertion that expects one is skipped and its call is never made. What
//! that call would have stored before trapping is then missing, so a later failure in the same instance
//! says that it may be the cause.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;
use std::{fmt, mem};

use springtail::guest::{self, Ending};
use springtail::ir::{Scalar, TrapCode, Type};
use springtail::{Jit, Options, Target, Timings};
use springtail_wasm::{Entries, ErrorKind, Mode};
use wast::core::{NanPattern, WastArgCore, WastRetCore};
use wast::parser;
use wast::token::Id;
use wast::{QuoteWat, Wast, WastArg, WastDirective, WastExecute, WastInvoke, WastRet};

use super::arguments::WasmMode;
use super::failure::{Failure, Status};
use super::faults::{self, Fault};
use super::source::{self, Source};
use super::{output, wat};

/// How many failures of one script are shown. The rest are only counted.
const MOST_SHOWN: usize = 20;

/// Scripts exhaust the stack on purpose, which a small one makes quick.
const STACK_LIMIT: u32 = 256 << 10;

/// How each of the specification's reasons for a trap starts, and ours for it.
const REASONS: &[(&str, TrapCode)] = &[
    ("unreachable", TrapCode::Unreachable),
    ("integer divide by zero", TrapCode::DivideByZero),
    ("integer overflow", TrapCode::Overflow),
    ("out of bounds", TrapCode::OutOfBounds),
    ("invalid conversion", TrapCode::BadConversion),
    ("undefined element", TrapCode::BadCall),
    ("uninitialized element", TrapCode::BadCall),
    ("indirect call", TrapCode::BadCall),
    ("call stack exhausted", TrapCode::StackOverflow),
];

/// Why a directive did not run to its end.
enum Problem {
    Trap(TrapCode),
    Other(String),
}

impl<T: Into<String>> From<T> for Problem {
    fn from(message: T) -> Problem {
        Problem::Other(message.into())
    }
}

impl Problem {
    fn of_call(error: springtail::Error) -> Problem {
        if let springtail::Error::Ended(Ending { outcome: guest::Outcome::Threw { code, .. }, .. }) = error
            && let Some(trap) = TrapCode::from_exception_code(code as i64)
        {
            return Problem::Trap(trap);
        }
        error.to_string().into()
    }

    fn message(self) -> String {
        match self {
            Problem::Trap(code) => format!("unexpected trap: {code}"),
            Problem::Other(message) => message,
        }
    }
}

enum Outcome {
    Passed,
    Skipped,
    /// A directive that asserts nothing has worked.
    Done,
}

#[derive(Default)]
struct Tally {
    passed: usize,
    failed: usize,
    skipped: usize,
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} passed, {} failed, {} skipped", self.passed, self.failed, self.skipped)
    }
}

/// Runs the scripts, and prints a line for each kind of assertion and then the total.
pub fn run(paths: &[PathBuf], mode: WasmMode, options: Options) -> Result<u8, Failure> {
    let mode = match mode {
        WasmMode::Guest => Mode::Guest { stack_limit: STACK_LIMIT },
        WasmMode::Native => Mode::Native,
    };
    let mut tallies = BTreeMap::<&str, Tally>::new();
    let mut phases = Vec::new();
    for path in paths {
        let (name, bytes) = source::read(path)?;
        let source = Source::decode(name, bytes)?;
        let buffer = wat::tokens(&source)?;
        let Wast { directives } = parser::parse(&buffer).map_err(|error| wat::failure(&source, &error))?;
        let mut script = Script { mode, options, phases: &mut phases, latest: None, named: BTreeMap::new() };
        let mut failures = 0;
        for directive in directives {
            let (kind, at) = (kind(&directive), directive.span().offset());
            let describe = |fault: Fault| source.diagnostic(&format!("unexpected trap: {fault}"), at..at);
            match faults::watch(&describe, || script.perform(directive)) {
                Ok(Outcome::Done) => {}
                Ok(Outcome::Passed) => tallies.entry(kind).or_default().passed += 1,
                Ok(Outcome::Skipped) => tallies.entry(kind).or_default().skipped += 1,
                Err(problem) => {
                    tallies.entry(kind).or_default().failed += 1;
                    failures += 1;
                    if failures <= MOST_SHOWN {
                        output::report(source.diagnostic(&problem.message(), at..at));
                    }
                }
            }
        }
        if failures > MOST_SHOWN {
            output::report(format!("error: {} more failures in {}", failures - MOST_SHOWN, source.name));
        }
    }
    output::report_timings(phases);
    let mut total = Tally::default();
    for (kind, tally) in tallies {
        output::print(format!("{kind}: {tally}\n"))?;
        total.passed += tally.passed;
        total.failed += tally.failed;
        total.skipped += tally.skipped;
    }
    output::print(format!("{total}\n"))?;
    Ok(if total.failed == 0 { 0 } else { Status::BadInput as u8 })
}

fn kind(directive: &WastDirective) -> &'static str {
    match directive {
        WastDirective::AssertReturn { .. } => "assert_return",
        WastDirective::AssertTrap { .. } => "assert_trap",
        WastDirective::AssertExhaustion { .. } => "assert_exhaustion",
        WastDirective::AssertInvalid { .. } => "assert_invalid",
        WastDirective::AssertMalformed { .. } => "assert_malformed",
        _ => "other directives",
    }
}

/// A module that is compiled and instantiated.
struct Instance {
    jit: RefCell<Jit>,
    entries: Entries,
    has_skipped_call: Cell<bool>,
}

impl Drop for Instance {
    fn drop(&mut self) {
        // SAFETY: the instance was instantiated, and is never used again.
        let _ = unsafe { self.jit.get_mut().invoke(self.entries.release, &[]) };
    }
}

struct Script<'a> {
    mode: Mode,
    options: Options,
    /// The time of each phase, over all modules.
    phases: &'a mut Vec<(&'static str, Duration)>,
    latest: Option<Rc<Instance>>,
    named: BTreeMap<String, Rc<Instance>>,
}

impl Script<'_> {
    fn perform(&mut self, directive: WastDirective) -> Result<Outcome, Problem> {
        match directive {
            WastDirective::Module(module) => self.instantiate(module).map(|()| Outcome::Done),
            WastDirective::Invoke(call) => self.invoke(&call).map(|_| Outcome::Done),
            WastDirective::AssertReturn { exec: WastExecute::Invoke(call), results, .. } => {
                self.assert_return(&call, &results).map(|()| Outcome::Passed)
            }
            WastDirective::AssertTrap { exec, message, .. } => self.assert_trap(exec, message),
            WastDirective::AssertExhaustion { call, message, .. } => {
                self.assert_trap(WastExecute::Invoke(call), message)
            }
            WastDirective::AssertInvalid { mut module, message, .. } => {
                self.assert_refused(&module.encode().map_err(|error| error.message())?, message)
            }
            WastDirective::AssertMalformed { mut module, message, .. } => match module.encode() {
                Ok(binary) => self.assert_refused(&binary, message),
                Err(_) => Ok(Outcome::Passed),
            },
            _ => Err("this directive is not supported".into()),
        }
    }

    fn instantiate(&mut self, module: QuoteWat) -> Result<(), Problem> {
        // If this module fails, what follows must not run against an earlier one.
        let name = module.name().map(|name| name.name());
        self.latest = None;
        name.and_then(|name| self.named.remove(name));

        let instance = Rc::new(self.new_instance(module)?);
        self.named.extend(name.map(|name| (name.to_owned(), instance.clone())));
        self.latest = Some(instance);
        Ok(())
    }

    fn new_instance(&mut self, mut module: QuoteWat) -> Result<Instance, Problem> {
        let binary = module.encode().map_err(|error| error.message())?;
        let translation = self.translate(&binary).map_err(|error| error.to_string())?;
        let mut jit = Jit::new(translation.module, self.options).map_err(|error| error.to_string())?;
        jit.finalize().map_err(|error| error.to_string())?;
        self.add_timings(&jit.timings());
        let instantiate = translation.entries.instantiate;
        let mut instance =
            Instance { jit: jit.into(), entries: translation.entries, has_skipped_call: false.into() };
        // SAFETY: translated WebAssembly keeps to its own memory, and with no arguments reads no `argv`.
        let result = unsafe { instance.jit.get_mut().invoke(instantiate, &[0.into(), Scalar::word(0)]) };
        match result.map_err(Problem::of_call) {
            Ok(_) => Ok(instance),
            Err(trap @ Problem::Trap(_)) => Err(trap),
            Err(problem) => {
                // It may not have started, and then there is no memory to release.
                mem::forget(instance);
                Err(problem)
            }
        }
    }

    fn add_timings(&mut self, timings: &Timings) {
        for (phase, time) in timings.iter() {
            match self.phases.iter_mut().find(|entry| entry.0 == phase) {
                Some(entry) => entry.1 += time,
                None => self.phases.push((phase, time)),
            }
        }
    }

    fn instance(&self, name: Option<Id>) -> Result<&Instance, String> {
        let instance = name.map_or(self.latest.as_ref(), |name| self.named.get(name.name()));
        Ok(instance.ok_or("there is no module to call")?)
    }

    fn invoke(&self, call: &WastInvoke) -> Result<Vec<Scalar>, Problem> {
        let instance = self.instance(call.module)?;
        let function = instance.entries.exports.get(call.name);
        let &function = function.ok_or_else(|| format!("no function is exported as {:?}", call.name))?;
        let args: Vec<Scalar> = call.args.iter().map(argument).collect::<Result<_, _>>()?;
        // SAFETY: translated WebAssembly keeps to its own memory, and the JIT checks the arguments' types.
        unsafe { instance.jit.borrow_mut().invoke(function, &args) }.map_err(Problem::of_call)
    }

    fn assert_trap(&mut self, exec: WastExecute, reason: &str) -> Result<Outcome, Problem> {
        if self.mode == Mode::Native {
            if let WastExecute::Invoke(call) = exec {
                self.instance(call.module)?.has_skipped_call.set(true);
            }
            return Ok(Outcome::Skipped);
        }
        let result = match exec {
            WastExecute::Invoke(call) => self.invoke(&call).map(drop),
            WastExecute::Wat(module) => self.new_instance(QuoteWat::Wat(module)).map(drop),
            WastExecute::Get { .. } => Ok(()),
        };
        let found = match result {
            Ok(()) => "no trap".into(),
            Err(Problem::Trap(code)) => {
                if REASONS.iter().any(|&(start, ours)| ours == code && reason.starts_with(start)) {
                    return Ok(Outcome::Passed);
                }
                format!("the trap \"{code}\"")
            }
            Err(problem) => return Err(problem),
        };
        Err(format!("expected the trap {reason:?}, found {found}").into())
    }

    fn assert_return(&self, call: &WastInvoke, expected: &[WastRet]) -> Result<(), Problem> {
        let found = self.invoke(call)?;
        let expected: Vec<Pattern> = expected.iter().map(Pattern::new).collect::<Result<_, _>>()?;
        if found.len() == expected.len()
            && found.iter().zip(&expected).all(|(&value, pattern)| pattern.matches(value))
        {
            return Ok(());
        }
        let list = |items: Vec<String>| items.join(", ");
        let found = list(found.iter().map(|&value| Pattern::Exactly(value).to_string()).collect());
        let expected = list(expected.iter().map(Pattern::to_string).collect());
        let doubt = if self.instance(call.module)?.has_skipped_call.get() {
            "; a skipped call came earlier"
        } else {
            ""
        };
        Err(format!("expected [{expected}], found [{found}]{doubt}").into())
    }

    fn translate(&self, binary: &[u8]) -> Result<springtail_wasm::Translation, springtail_wasm::Error> {
        let mut options = springtail_wasm::Options::from(Target::host());
        options.mode = self.mode;
        springtail_wasm::translate(binary, options)
    }

    /// Passes if a module is refused as invalid. One that needs what is not supported proves nothing.
    fn assert_refused(&self, binary: &[u8], reason: &str) -> Result<Outcome, Problem> {
        match self.translate(binary) {
            Ok(_) => Err(format!("the module was accepted, but should be refused for {reason:?}").into()),
            Err(error) if error.kind == ErrorKind::Invalid => Ok(Outcome::Passed),
            Err(_) => Ok(Outcome::Skipped),
        }
    }
}

/// The host's reference number `number`. Null is 0.
fn external(number: u32) -> Scalar {
    Scalar::new(Type::I32, u64::from(number) + 1)
}

fn argument(argument: &WastArg) -> Result<Scalar, String> {
    Ok(match *argument {
        WastArg::Core(WastArgCore::I32(value)) => value.into(),
        WastArg::Core(WastArgCore::I64(value)) => value.into(),
        WastArg::Core(WastArgCore::F32(value)) => Scalar::new(Type::F32, value.bits.into()),
        WastArg::Core(WastArgCore::F64(value)) => Scalar::new(Type::F64, value.bits),
        WastArg::Core(WastArgCore::RefNull(_)) => 0.into(),
        WastArg::Core(WastArgCore::RefExtern(number)) => external(number),
        _ => return Err("an argument's type is not supported".into()),
    })
}

/// What a result should be.
enum Pattern {
    Exactly(Scalar),
    /// A quiet NaN of either sign. A canonical one has no other bit of its payload set.
    Nan {
        ty: Type,
        is_canonical: bool,
    },
}

impl Pattern {
    fn new(result: &WastRet) -> Result<Pattern, String> {
        fn float<T>(ty: Type, pattern: &NanPattern<T>, bits: impl Fn(&T) -> u64) -> Pattern {
            match pattern {
                NanPattern::Value(value) => Pattern::Exactly(Scalar::new(ty, bits(value))),
                NanPattern::CanonicalNan => Pattern::Nan { ty, is_canonical: true },
                NanPattern::ArithmeticNan => Pattern::Nan { ty, is_canonical: false },
            }
        }
        Ok(match result {
            &WastRet::Core(WastRetCore::I32(value)) => Pattern::Exactly(value.into()),
            &WastRet::Core(WastRetCore::I64(value)) => Pattern::Exactly(value.into()),
            WastRet::Core(WastRetCore::F32(pattern)) => float(Type::F32, pattern, |value| value.bits.into()),
            WastRet::Core(WastRetCore::F64(pattern)) => float(Type::F64, pattern, |value| value.bits),
            WastRet::Core(WastRetCore::RefNull(_)) => Pattern::Exactly(0.into()),
            &WastRet::Core(WastRetCore::RefExtern(Some(number))) => Pattern::Exactly(external(number)),
            _ => return Err("this kind of result is not supported".into()),
        })
    }

    fn matches(&self, value: Scalar) -> bool {
        match *self {
            Pattern::Exactly(expected) => value == expected,
            Pattern::Nan { ty, is_canonical } => {
                let (sign, quiet) =
                    if ty == Type::F32 { (1 << 31, 0x7fc0_0000) } else { (1 << 63, 0x7ff8 << 48) };
                value.ty() == ty && value.bits() & if is_canonical { !sign } else { quiet } == quiet
            }
        }
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Pattern::Exactly(value) if value.ty().is_float() => {
                write!(f, "{} {value} ({:#x})", value.ty(), value.bits())
            }
            Pattern::Exactly(value) => write!(f, "{} {value}", value.ty()),
            Pattern::Nan { ty, is_canonical: true } => write!(f, "{ty} nan:canonical"),
            Pattern::Nan { ty, is_canonical: false } => write!(f, "{ty} nan:arithmetic"),
        }
    }
}
