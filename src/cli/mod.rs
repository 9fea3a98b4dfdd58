//! The command line: each command in a few lines, over the library's public interface.

mod arguments;
mod failure;
mod faults;
mod output;
mod program;
mod run;
mod script;
mod source;
mod system;
mod wat;

use std::path::Path;
use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use springtail::{OptLevel, Options, Target};
use springtail_ir::{self as ir, Module, SymbolKind, Verifier, text};

use arguments::Command;
use failure::{Failure, Status};
use program::{Program, Reading};

pub fn main() -> ExitCode {
    system::start(parse_and_perform)
}

fn parse_and_perform() -> ExitCode {
    let outcome = match Command::try_parse() {
        Ok(command) => perform(command),
        Err(error) if error.use_stderr() => {
            Err(Failure { status: Status::BadUsage, text: error.to_string().trim_end().into() })
        }
        Err(help) => output::print(help.to_string()).map(|()| 0),
    };
    ExitCode::from(outcome.unwrap_or_else(|failure| {
        output::report(failure.text);
        failure.status as u8
    }))
}

/// Gives the exit status.
fn perform(command: Command) -> Result<u8, Failure> {
    match command {
        Command::Run(arguments) => return run::run(&arguments),
        Command::Wast { files, wasm, compiling } => {
            return script::run(&files, wasm, compiling.options(OptLevel::O0));
        }
        Command::Build { input, output, debug_info, function_sections, machine, linking, compiling } => {
            let target = machine.target()?;
            if is_same_file(&input.file, &output) {
                return Err(Failure::usage(format!("the output {} is also the input", output.display())));
            }
            let mut options = compiling.options(OptLevel::O2);
            (options.debug_info, options.function_sections) = (debug_info, function_sections);
            options.thread_model = linking.thread_model();
            let program = Program::load_with(&input, target.into(), debug_info, Reading::Whole)?;
            output::write_file(&output, &compile(&program, target, options)?)?;
        }
        Command::Disasm { jit, input, machine, linking, compiling } => {
            let (target, mut options) = (machine.target()?, compiling.options(OptLevel::O2));
            options.thread_model = linking.thread_model();
            let program = Program::load(&input, target)?;
            if options.timings {
                compile(&program, target, options)?;
            }
            let list = if jit { springtail::disassemble_for_jit } else { springtail::disassemble };
            let listing = list(&program.module, &target, options);
            output::print(listing.map_err(|error| program.origin.failure(error))?)?;
        }
        Command::Check { input, machine } => {
            let Program { module, origin, .. } = Program::load(&input, machine.target()?)?;
            module.verify().map_err(|error| origin.failure(error.into()))?;
        }
        Command::Print { input, after, dot, machine } => {
            let target = machine.target()?;
            let Program { mut module, origin, .. } = Program::load(&input, target)?;
            if let Some(pass) = after {
                module = after_pass(&module, target, &pass).map_err(|error| origin.failure(error.into()))?;
            }
            output::print(if dot { text::dot(&module) } else { text::print(&module) })?;
        }
        Command::Completions { shell } => {
            // clap_complete would panic at a write that fails.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Command::command(), "springtail", &mut script);
            output::print(script)?;
        }
    }
    Ok(0)
}

/// Makes an object file, and reports the timings if they are wanted.
fn compile(program: &Program, target: Target, options: Options) -> Result<Vec<u8>, Failure> {
    let written = springtail::write_object_timed(&program.module, &target, options);
    let (object, timings) = written.map_err(|error| program.origin.failure(error))?;
    if options.timings {
        output::report_timings(program.phases.iter().copied().chain(timings.iter()));
    }
    Ok(object)
}

/// The module with each function as it stands after `pass`, in the pipeline that `build` runs.
fn after_pass(module: &Module, target: Target, pass: &str) -> Result<Module, ir::Error> {
    let mut options = Options::default();
    options.level = OptLevel::O2;
    let (mut verifier, mut compiler) = (Verifier::default(), target.compiler(options));
    let mut result = module.clone();
    result.truncate_definitions(0);
    for &symbol in module.defined().iter().filter(|&&symbol| !module.is_policy_function(symbol)) {
        match module.declaration(symbol).kind {
            SymbolKind::Function(id, _) => {
                result.define_function(id, compiler.after_pass(verifier.verify(module, id)?, pass)?)?
            }
            SymbolKind::Data(id) => {
                result.define_data(id, module.data(id).expect("it is defined").clone())?
            }
        }
    }
    Ok(result)
}

fn is_same_file(input: &Path, output: &Path) -> bool {
    let identity = |path: &Path| system::file_identity(path).filter(|_| path != "-");
    identity(input).is_some_and(|input| identity(output) == Some(input))
}
