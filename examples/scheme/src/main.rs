//! A small Scheme on Springtail. `README.md` describes the language and the design.
//!
//! | File | Job |
//! | --- | --- |
//! | `read.rs` | Text to data |
//! | `expand/` | Data to the core language of `tree.rs` |
//! | `analyse.rs` | Closures, and the kinds of values |
//! | `generate/` | The core language to IR, with the representation of `value.rs` |
//! | `compile.rs` | Those in order |
//! | `run.rs`, `repl.rs`, `link.rs` | What is done with the IR |

#![deny(unsafe_code)]

mod analyse;
mod compile;
mod expand;
mod generate;
mod link;
mod read;
mod repl;
#[allow(unsafe_code)]
mod run;
mod tree;
mod value;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::{fs, thread};

use clap::Parser;
use springtail::{Target, ir};

/// The exit status of a program that fails as it runs.
const FAILURE: u8 = 70;

/// The compiler recurses over the source, to a depth that the reader and the expander limit.
const STACK_SIZE: usize = 128 << 20;

/// Runs a Scheme program, or builds an executable of it. With no file, it is a REPL.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    /// The program.
    file: Option<PathBuf>,
    /// Build this executable instead of running the program.
    #[arg(short, long, value_name = "FILE", requires = "file")]
    output: Option<PathBuf>,
    /// What to build for [default: this machine].
    #[arg(long, value_name = "TRIPLE", requires = "output")]
    target: Option<Target>,
    /// The target's libspringtail_guest.a [default: where Cargo puts it, going by where this program is].
    #[arg(long, value_name = "FILE", requires = "output")]
    runtime: Option<PathBuf>,
    /// The C compiler that links [default: cc, or for another target Debian's name for its gcc].
    #[arg(long, value_name = "PROGRAM", requires = "output")]
    linker: Option<PathBuf>,
    /// Print the program's IR instead of running it.
    #[arg(long, requires = "file", conflicts_with = "output")]
    print_ir: bool,
}

/// A whole message.
struct Failure(String);

impl Failure {
    fn new(cause: impl std::fmt::Display) -> Failure {
        Failure(format!("error: {cause}"))
    }

    fn in_source(file: &str, read::Error { at, message, .. }: read::Error) -> Failure {
        Failure(format!("{file}:{}:{}: error: {message}", at.line, at.column))
    }
}

impl<E: std::error::Error> From<E> for Failure {
    fn from(cause: E) -> Failure {
        Failure::new(cause)
    }
}

fn execute(arguments: Arguments) -> Result<u8, Failure> {
    let Some(path) = &arguments.file else { return repl::repl().map(|()| 0) };
    let (file, target) = (path.display().to_string(), arguments.target.unwrap_or_else(Target::host));
    let text =
        fs::read_to_string(path).map_err(|cause| Failure::new(format!("cannot read {file}: {cause}")))?;
    let (module, main) = compile::program(&file, &text, &target)?;
    match &arguments.output {
        Some(output) => link::executable(&module, &target, output, arguments.runtime, arguments.linker)?,
        None if arguments.print_ir => io::stdout().write_all(ir::text::print(&module).as_bytes())?,
        None => return run::program(module, main),
    }
    Ok(0)
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let thread = thread::Builder::new().stack_size(STACK_SIZE).spawn(|| execute(arguments));
    let result = thread.map_err(Failure::from).and_then(|thread| thread.join().unwrap_or(Ok(FAILURE)));
    ExitCode::from(result.unwrap_or_else(|Failure(message)| {
        eprintln!("{message}");
        1
    }))
}
