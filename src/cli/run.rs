//! `springtail run`: calls `main`, or a function of the user's choice, in the JIT or the interpreter.

use std::ffi::{CString, OsString};
use std::sync::Arc;
use std::{io, iter, ptr};

use springtail::guest::Outcome;
use springtail::ir::{self, FuncId, Linkage, Module, Scalar, SourcePos, Type, WordSize};
use springtail::stack::Position;
use springtail::{Jit, OptLevel, Options, SharedJit};
use springtail_ir::interp::Stop;
use springtail_wasm::{Bodies, Entries};

use super::arguments::{Run, Stress};
use super::failure::{Failure, Status};
use super::faults::{self, Fault};
use super::output;
use super::program::{Origin, Program, Reading};

/// Gives the exit status.
pub fn run(arguments: &Run) -> Result<u8, Failure> {
    let mut translating = springtail_wasm::Options::from(springtail::Target::host());
    translating.explicit_bounds = arguments.interpret;
    let reading = if arguments.lazy { Reading::Lazy } else { Reading::Whole };
    let mut program = Program::load_with(&arguments.input, translating, true, reading)?;
    let (function, args) = match &arguments.invoke {
        Some(name) => choose_named(&mut program, name, arguments)?,
        None => choose_main(&program, arguments)?,
    };

    let mut options = arguments.compiling.options(OptLevel::O0);
    (options.gdb, options.debug_info) = (arguments.debug_info, arguments.debug_info);
    options.perf_map = arguments.perf_map;
    let results = match arguments.interpret {
        true => interpret(program, function, &args, options, arguments.invoke.is_none()),
        false => compile_and_call(program, function, &args, options, arguments),
    };
    // SAFETY: null asks for every stream.
    let flush_error = (unsafe { libc::fflush(ptr::null_mut()) } != 0).then(io::Error::last_os_error);
    let results = results?;
    if let Some(error) = flush_error {
        return Err(Failure::io("write", "the program's output", error));
    }
    if arguments.invoke.is_none() {
        return Ok(results.first().map_or(0, |status| status.bits() as u8));
    }
    output::print(results.iter().map(|result| format!("{result}\n")).collect::<String>())?;
    Ok(0)
}

fn compile_and_call(
    program: Program,
    function: FuncId,
    args: &[Scalar],
    options: Options,
    arguments: &Run,
) -> Result<Vec<Scalar>, Failure> {
    let Program { module, bodies, origin, phases, .. } = program;
    let mut jit = Jit::new(module, options).map_err(|error| origin.failure(error))?;
    let config = jit.guest_config_mut();
    (config.threads, config.stress_stack) = (arguments.threads, arguments.stress.contains(&Stress::Stack));
    config.stress_gc = arguments.stress.contains(&Stress::Gc);
    let heap = config.heap.get_or_insert_default();
    heap.verify = arguments.stress.contains(&Stress::Verify);
    heap.limit = arguments.heap_limit.unwrap_or(heap.limit);
    config.exits_after = true;
    // The code stays to the end, for any thread or `atexit` handler that the program leaves behind.
    let jit = Box::leak(Box::new(SharedJit::new(jit)));
    finalize(jit, bodies, arguments.lazy).map_err(|error| origin.failure(error))?;
    let report_timings = |is_due: bool| {
        if is_due && let Ok(jit) = jit.lock() {
            output::report_timings(phases.iter().copied().chain(jit.timings().iter()));
        }
    };
    report_timings(options.timings && !arguments.lazy);
    let describe = |fault: Fault| origin.lazy_failures(jit) + &describe(&origin, fault);
    // SAFETY: to run a program is to trust it. The user has asked for that.
    let results = faults::watch(&describe, || unsafe { jit.invoke(function, args) });
    report_timings(options.timings && arguments.lazy);
    let results = results.or_else(|error| match error {
        springtail::Error::Ended(ending) => match ending.outcome {
            Outcome::Halted { status } if arguments.invoke.is_none() => Ok(vec![(status as i32).into()]),
            _ => Err(origin.stopped(ending)),
        },
        springtail::Error::Guest(error) => Err(Failure::new(Status::Stopped, error)),
        error => Err(origin.failure(error)),
    });
    // The program may have caught the exception of a function that could not be compiled.
    let failures = origin.lazy_failures(jit);
    if !failures.is_empty() {
        output::report(failures.trim_end());
    }
    results
}

fn finalize(jit: &SharedJit, bodies: Option<Bodies>, is_lazy: bool) -> Result<(), springtail::Error> {
    let mut jit = jit.lock()?;
    if let Some(bodies) = bodies.map(Arc::new) {
        for id in bodies.functions() {
            let bodies = bodies.clone();
            jit.define_lazy(id, move |jit, id| Ok(bodies.define(jit.module_mut(), id)?))?;
        }
    }
    if is_lazy { jit.finalize_lazily() } else { jit.finalize() }
}

fn interpret(
    program: Program,
    function: FuncId,
    args: &[Scalar],
    options: Options,
    is_main: bool,
) -> Result<Vec<Scalar>, Failure> {
    let Program { module, origin, phases, .. } = program;
    if options.timings {
        output::report_timings(phases);
    }
    // SAFETY: to run a program is to trust it. The user has asked for that.
    let results = faults::watch(&|fault| describe(&origin, fault), || unsafe {
        springtail::interpret(&module, function, args)
    });
    results.or_else(|stop| {
        let error = stop.error();
        let (status, message) = match (&stop, error.symbol()) {
            (&Stop::Halted(status, _), _) if is_main => return Ok(vec![(status as i32).into()]),
            (Stop::Threw(..) | Stop::Halted(..) | Stop::Killed(_) | Stop::Deadlocked(_), _) => {
                return Err(origin.stopped(error));
            }
            (Stop::Trap(code, _), Some(function)) => {
                (Status::Stopped, format!("trap: {code} in @{function}"))
            }
            (Stop::Failed(_), _) => (Status::BadInput, error.to_string()),
            _ => (Status::Stopped, format!("trap: {error}")),
        };
        let position = error.position().map(|SourcePos { file, line, column }| Position {
            file: &module.files()[file.index()],
            line,
            column,
        });
        Err(Failure { status, text: origin.diagnostic(&message, position) })
    })
}

fn describe(origin: &Origin, fault: Fault) -> String {
    origin.diagnostic(&format!("trap: {fault}"), fault.location.and_then(|location| location.position))
}

/// `argc` and `argv`, which last as long as the process. The program's name is that of its file.
fn c_arguments(arguments: &Run, args: &[OsString]) -> [Scalar; 2] {
    let words = iter::once(arguments.input.file.as_os_str()).chain(args.iter().map(OsString::as_os_str));
    let texts =
        words.map(|word| CString::new(word.as_encoded_bytes()).expect("an argument holds no NUL").into_raw());
    let argv = texts.chain([ptr::null_mut()]).collect::<Vec<_>>().leak();
    [(args.len() as i32 + 1).into(), Scalar::word(argv.as_mut_ptr().expose_provenance() as i64)]
}

fn choose_main(program: &Program, arguments: &Run) -> Result<(FuncId, Vec<Scalar>), Failure> {
    let (module, file) = (&program.module, program.origin.name());
    let (main, wanted) = match &program.entries {
        Some(entries) => {
            (entries.is_program.then_some(entries.run), "export `_start` or `main` with no parameters")
        }
        None => (defined_function(module, "main"), "function @main"),
    };
    let main = main
        .ok_or_else(|| Failure::input(format!("{file} has no {wanted}; choose a function with --invoke")))?;
    let signature = module.function_signature(main);
    match (&signature.params[..], &signature.results[..]) {
        ([Type::I32, Type::Word], [] | [Type::I32]) if !has_aggregate(module, main) => {
            Ok((main, c_arguments(arguments, &arguments.args).into()))
        }
        ([], [] | [Type::I32]) if arguments.args.is_empty() => Ok((main, Vec::new())),
        ([], [] | [Type::I32]) => Err(Failure::usage(format!("@main in {file} takes no arguments"))),
        _ => Err(Failure::input(format!(
            "@main in {file} must take nothing or (i32, word), and give nothing or an i32; or call it with --invoke"
        ))),
    }
}

fn has_aggregate(module: &Module, function: FuncId) -> bool {
    module.function_signature(function).c_types().is_some_and(|types| types.has_aggregate())
}

fn defined_function(module: &Module, name: &str) -> Option<FuncId> {
    module.lookup_function(name).filter(|&id| module.is_defined(id))
}

fn choose_named(
    program: &mut Program,
    name: &str,
    arguments: &Run,
) -> Result<(FuncId, Vec<Scalar>), Failure> {
    let Program { module, entries, origin, .. } = program;
    let (function, verb) = match entries {
        Some(entries) => (entries.exports.get(name).copied(), "exports"),
        None => (defined_function(module, name.strip_prefix('@').unwrap_or(name)), "defines"),
    };
    let mut function = function.ok_or_else(|| {
        let hint = match entries {
            Some(entries) => springtail_ir::text::nearest(name, entries.exports.keys()),
            None => springtail_ir::text::nearest(name, module.functions().map(|(id, _)| module.name(id))),
        };
        let hint = hint.map_or(String::new(), |hint| format!("; did you mean `{hint}`?"));
        Failure::usage(format!("{} {verb} no function `{name}`{hint}", origin.name()))
    })?;
    if has_aggregate(module, function) {
        return Err(Failure::usage(format!(
            "`{name}` takes or gives a struct or union, which --invoke cannot pass"
        )));
    }
    let params = &module.function_signature(function).params;
    if params.len() != arguments.args.len() {
        let (types, given) =
            (params.iter().map(|ty| ty.name()).collect::<Vec<_>>().join(", "), arguments.args.len());
        return Err(Failure::usage(format!(
            "`{name}` takes ({types}), but the number of arguments after `--` is {given}"
        )));
    }
    let parse = |(&ty, text): (&Type, &OsString)| {
        let scalar = text.to_str().and_then(|text| parse_scalar(ty, text));
        scalar.ok_or_else(|| Failure::usage(format!("the argument {text:?} of `{name}` is no {ty}")))
    };
    let args = params.iter().zip(&arguments.args).map(parse).collect::<Result<_, _>>()?;
    if let Some(entries) = entries {
        let wrapper = instantiate_first(module, entries, function, c_arguments(arguments, &[]));
        function = wrapper.map_err(|error| origin.failure(error.into()))?;
    }
    Ok((function, args))
}

/// Adds a function that instantiates a WebAssembly module and then is `export`, so that one call does both.
fn instantiate_first(
    module: &mut Module,
    entries: &Entries,
    export: FuncId,
    c_arguments: [Scalar; 2],
) -> Result<FuncId, ir::Error> {
    let id = module.declare_function("invoke", Linkage::Local, module.function_signature(export).clone())?;
    let mut b = module.build_function(id)?;
    let c_arguments = c_arguments.map(|scalar| b.constant(scalar.ty(), scalar.bits()));
    b.call(entries.instantiate, &c_arguments);
    b.tail_call(export, &b.block_params(ir::Block::ENTRY).to_vec());
    b.finish().map(|()| id)
}

/// A float as Rust reads it, or an integer in decimal or hexadecimal that fits as signed or as unsigned.
fn parse_scalar(ty: Type, text: &str) -> Option<Scalar> {
    match ty {
        Type::F32 => return text.parse::<f32>().ok().map(Scalar::from),
        Type::F64 => return text.parse::<f64>().ok().map(Scalar::from),
        _ => {}
    }
    let (sign, magnitude) = text.strip_prefix('-').map_or((1, text), |magnitude| (-1, magnitude));
    let (radix, digits) = magnitude.strip_prefix("0x").map_or((10, magnitude), |digits| (16, digits));
    let value = sign * i128::from(u64::from_str_radix(digits, radix).ok()?);
    let span = 1 << (8 * ty.bytes(WordSize::HOST));
    (-span / 2..span).contains(&value).then(|| Scalar::new(ty, value as u64))
}
