//! Runs the files in `tests/ir`, in the interpreter and in each mode of the JIT.
//!
//! A file gives its expectations in comments:
//!
//! ```text
//! ; run @divide(7, 2) -> 3, 1
//! ; run @divide(7, 0) -> trap divide_by_zero
//! ; run32 @size() -> 4
//! ```
//!
//! `run32` and `run64` hold for one word size. The values are literals of the text form, and an expected NaN
//! matches any NaN. A trap must come from a line that ends in `; traps`. No run may depend on another's stores.
//! A `guest` function runs as a first process, and its trap is an exception that nothing catches.
//!
//! Compiled code runs in a process of its own, since catching its traps takes a signal handler.

use std::path::Path;
use std::sync::Mutex;
use std::sync::mpsc::{Sender, channel};
use std::{env, fs, process, ptr, thread};

use springtail::guest::{self, Ending};
use springtail::{Error, Jit, OptLevel};
use springtail_ir::interp::Stop;
use springtail_ir::{Block, FuncId, Function, Module, Op, Scalar, TrapCode, Type, WordSize, text};
use springtail_oracle::faults::{self, Fault};
pub use springtail_oracle::options;
use springtail_testkit::tools::Platform;

/// How a call ends.
#[derive(Debug, PartialEq)]
enum Outcome {
    Results(Vec<Scalar>),
    Trap(TrapCode),
    Failure(String),
}

struct Run {
    line: usize,
    function: FuncId,
    args: Vec<Scalar>,
    expected: Outcome,
}

struct File {
    name: String,
    source: String,
    module: Module,
    runs: Vec<Run>,
}

#[track_caller]
pub fn parse(source: &str, name: &str) -> Module {
    match text::parse(source, name) {
        Ok(module) => module,
        Err(errors) => panic!("{errors}"),
    }
}

#[track_caller]
pub fn compile(module: Module, level: OptLevel, few_registers: bool) -> Jit {
    let mut jit = Jit::new(module, options(level, few_registers)).unwrap();
    jit.finalize().unwrap();
    jit
}

/// Each level, with and without `few_registers`.
pub const MODES: [(OptLevel, bool); 4] =
    [(OptLevel::O0, false), (OptLevel::O0, true), (OptLevel::O2, false), (OptLevel::O2, true)];

/// Gives `read` the one function of `source`, and its first operation.
fn read_snippet<T>(source: &str, place: &str, read: impl Fn(&Function, Op) -> T) -> T {
    let module = parse(source, place);
    let (_, function) = module.functions().next().unwrap();
    read(function, function.inst(function.body(Block::ENTRY).get(0).unwrap()).op)
}

fn scalars(literals: &str, types: &[Type], place: &str) -> Vec<Scalar> {
    let names: Vec<_> = types.iter().map(|ty| ty.name()).collect();
    let arrow = if types.is_empty() { "" } else { "->" };
    let source = format!("fn tail @f() {arrow} {} {{ ret {literals} }}", names.join(", "));
    read_snippet(&source, place, |function, ret| {
        let scalar = |(&value, &ty)| match (function.inst(value).op, ty) {
            (Op::Const(bits), Type::Word | Type::Ref) => Scalar::new(ty, bits as isize as u64),
            (Op::Const(bits), _) => Scalar::new(ty, bits),
            (Op::Size(size), _) => Scalar::word(size.resolve(WordSize::HOST)),
            _ => panic!("{place}: a value is not a literal"),
        };
        function.list(ret.list()).iter().zip(types).map(scalar).collect()
    })
}

/// `scalar`, or the one NaN that stands for all.
pub fn any_nan(scalar: Scalar) -> Scalar {
    match scalar.ty() {
        Type::F32 if f32::from_bits(scalar.bits() as u32).is_nan() => f32::NAN.into(),
        Type::F64 if f64::from_bits(scalar.bits()).is_nan() => f64::NAN.into(),
        _ => scalar,
    }
}

impl Outcome {
    fn results(results: Vec<Scalar>) -> Outcome {
        Outcome::Results(results.into_iter().map(any_nan).collect())
    }
}

impl File {
    fn all() -> Vec<File> {
        let folder = crate::program::project("tests/ir");
        let mut files: Vec<_> =
            fs::read_dir(folder).unwrap().map(|entry| File::read(&entry.unwrap().path())).collect();
        assert!(!files.is_empty());
        files.extend(crate::stored::files("operations.sir").map(|path| File::read(&path)));
        files
    }

    fn read(path: &Path) -> File {
        let name = path.strip_prefix(crate::program::project("")).unwrap().display().to_string();
        let source = fs::read_to_string(path).unwrap();
        let module = parse(&source, &name);
        let mut runs = Vec::new();
        for (line, text) in (1..).zip(source.lines()) {
            let Some(directive) = text.strip_prefix("; run") else { continue };
            let place = format!("{name}:{line}");
            let (call, expected) = directive.split_once(" -> ").unwrap_or((directive, ""));
            let parts = call
                .split_once(" @")
                .and_then(|(bits, call)| Some((bits, call.strip_suffix(')')?.split_once('(')?)));
            let Some((bits @ ("" | "32" | "64"), (function, args))) = parts else {
                panic!("{place}: bad `run`")
            };
            let function =
                module.lookup_function(function).unwrap_or_else(|| panic!("{place}: no such function"));
            let signature = module.function_signature(function);
            let expected = if expected.starts_with("trap ") {
                read_snippet(&format!("fn c @f() {{ {expected} }}"), &place, |_, op| match op {
                    Op::Trap(code) => Outcome::Trap(code),
                    _ => unreachable!(),
                })
            } else {
                Outcome::results(scalars(expected, &signature.results, &place))
            };
            if bits.is_empty() || bits == usize::BITS.to_string() {
                runs.push(Run { line, function, args: scalars(args, &signature.params, &place), expected });
            }
        }
        assert!(!runs.is_empty(), "{name} runs nothing");
        File { name, source, module, runs }
    }

    fn trap(&self, code: TrapCode, line: Option<u32>) -> Outcome {
        match line.and_then(|line| self.source.lines().nth(line as usize - 1)) {
            Some(text) if text.ends_with("; traps") => Outcome::Trap(code),
            _ => Outcome::Failure(format!("{code} at line {line:?}")),
        }
    }

    /// Describes each run that does not end as it should.
    fn failures(&self, mode: &str, mut call: impl FnMut(&Run) -> Outcome) -> String {
        let failure = |run: &Run| {
            let found = match call(run) {
                outcome if outcome == run.expected => return None,
                Outcome::Results(results) => {
                    results.iter().map(Scalar::to_string).collect::<Vec<_>>().join(", ")
                }
                other => format!("{other:?}"),
            };
            let text = self.source.lines().nth(run.line - 1)?;
            Some(format!("{}:{}: {text}\n    {mode} gave {found}\n", self.name, run.line))
        };
        self.runs.iter().filter_map(failure).collect()
    }

    fn interpret(&self, module: &Module, run: &Run) -> Outcome {
        // SAFETY: the files touch only their own memory, but for accesses that are marked `trapping`.
        match unsafe { springtail::interpret(module, run.function, &run.args) } {
            Ok(results) => Outcome::results(results),
            Err(Stop::Trap(code, error)) => self.trap(code, error.position().map(|position| position.line)),
            Err(Stop::Threw(code, error)) => {
                self.thrown(code, error.position().map(|position| position.line))
            }
            Err(other) => Outcome::Failure(other.to_string()),
        }
    }

    fn thrown(&self, code: i64, line: Option<u32>) -> Outcome {
        let other = || Outcome::Failure(format!("exception {code} at line {line:?}"));
        TrapCode::from_exception_code(code).map_or_else(other, |code| self.trap(code, line))
    }

    /// Runs compiled code on a new thread, which never goes on after a fault.
    fn invoke(&self, jit: &mut Jit, run: &Run) -> Outcome {
        let (sender, receiver) = channel();
        *REPORT.lock().unwrap() = Some(sender.clone());
        let (address, function, args) = (ptr::from_mut(jit) as usize, run.function, run.args.clone());
        let call = move || {
            faults::catch(on_fault);
            // SAFETY: as in `interpret`. The JIT's owner waits until this thread has finished with it.
            let results = unsafe { (*(address as *mut Jit)).invoke(function, &args) };
            sender.send(Ok(results))
        };
        thread::Builder::new().stack_size(5 << 20).spawn(call).unwrap();
        match receiver.recv().unwrap() {
            Ok(Ok(results)) => Outcome::results(results),
            Ok(Err(Error::Ended(Ending { outcome: guest::Outcome::Threw { code, .. }, trace, .. }))) => self
                .thrown(code as i64, trace.frames().first().and_then(|frame| Some(frame.position()?.line))),
            Ok(Err(error)) => Outcome::Failure(error.to_string()),
            Err(Fault { code, pc, .. }) => match jit.trap_at(pc) {
                Some(trap) => self.trap(trap.code, trap.position.map(|position| position.line)),
                None => {
                    Outcome::Failure(format!("fault {code:#x} at {pc:#x}, which is not in the trap table"))
                }
            },
        }
    }
}

/// What a call gave, unless it faulted.
type Report = Result<Result<Vec<Scalar>, Error>, Fault>;

/// Where the running call's end is awaited.
static REPORT: Mutex<Option<Sender<Report>>> = Mutex::new(None);

fn on_fault(fault: Fault) -> ! {
    // Generated code holds no lock, so its faults can be handled like any call.
    REPORT.lock().unwrap().take().unwrap().send(Err(fault)).unwrap();
    faults::abandon_thread()
}

const CHILD: &str = "SPRINGTAIL_TEST_CHILD";

/// What the parent passed, if this process is one that [`run_child`] started.
pub fn child_argument() -> Option<String> {
    env::var(CHILD).ok()
}

/// Runs the current test again, alone in a new process.
pub fn run_child(argument: &str) -> process::Output {
    let mut command = Platform::HOST.command(env::current_exe().unwrap());
    let output =
        command.args(["--exact", thread::current().name().unwrap()]).env(CHILD, argument).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("running 1 test"));
    output
}

#[test]
fn the_interpreter_gives_the_expected_results() {
    let check = |file: &File| file.failures("the interpreter", |run| file.interpret(&file.module, run));
    let failures: String = File::all().iter().map(check).collect();
    assert!(failures.is_empty(), "\n{failures}");
}

#[test]
fn the_jit_gives_the_expected_results() {
    if child_argument().is_none() {
        let output = run_child("");
        let log = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
        return assert!(output.status.success(), "{}\n{log}", output.status);
    }
    let mut failures = String::new();
    for file in File::all() {
        for (level, few_registers) in MODES {
            let mode = format!("{level:?}{}", if few_registers { " with few registers" } else { "" });
            println!("compiling {} at {mode}", file.name);
            let mut jit = compile(file.module.clone(), level, few_registers);
            failures += &file.failures(&mode, |run| file.invoke(&mut jit, run));
            if file.source.contains("fn guest") {
                jit.guest_config_mut().stress_stack = true;
                failures += &file.failures(&format!("{mode} under stress"), |run| file.invoke(&mut jit, run));
            }
        }
    }
    assert!(failures.is_empty(), "\n{failures}");
}

#[test]
fn the_files_keep_their_meaning_when_printed() {
    for mut file in File::all() {
        let printed = text::print(&file.module);
        let reread = parse(&printed, &file.name);
        assert_eq!(text::print(&reread), printed);
        // Printing drops the comments that say where traps belong.
        file.runs.retain(|run| matches!(run.expected, Outcome::Results(_)));
        let failures = file.failures("the printed text", |run| file.interpret(&reread, run));
        assert!(failures.is_empty(), "\n{failures}");
    }
}
