//! The REPL. Each datum is a unit of its own.

use std::io::{self, IsTerminal, Write};
use std::slice;

use springtail::Target;

use crate::Failure;
use crate::compile::Compiler;
use crate::read::{Datum, Position};
use crate::run::{Session, take_interrupt};

const FILE: &str = "<stdin>";

pub fn repl() -> Result<(), Failure> {
    let (mut compiler, primitives) = Compiler::new(FILE, &Target::host(), true)?;
    let (session, input) = (Session::new(primitives)?, io::stdin());
    // What has been typed of a datum so far, and where that starts.
    let (mut text, mut start) = (String::new(), Position::START);
    for line_number in 1.. {
        if input.is_terminal() {
            write!(io::stdout(), "{}", if text.is_empty() { "> " } else { "  " })?;
            io::stdout().flush()?;
        }
        let mut line = String::new();
        let is_last = match input.read_line(&mut line) {
            Err(cause) if cause.kind() == io::ErrorKind::InvalidData => {
                eprintln!("{FILE}:{line_number}:1: error: this line is not UTF-8");
                text.clear();
                continue;
            }
            length => length? == 0,
        };
        if take_interrupt() || text.is_empty() {
            (text, start.line) = (String::new(), line_number);
        }
        text += &line;
        let result = match compiler.read(&text, start) {
            Err(error) if error.is_unfinished && !is_last => continue,
            Err(error) => Err(Failure::in_source(FILE, error)),
            Ok(data) => data.iter().try_for_each(|datum| evaluate(&mut compiler, &session, datum)),
        };
        if let Err(Failure(message)) = result {
            eprintln!("{message}");
        }
        if is_last {
            break;
        }
        text.clear();
    }
    Ok(())
}

fn evaluate(compiler: &mut Compiler, session: &Session, datum: &Datum) -> Result<(), Failure> {
    let start = compiler.compile(session.jit.lock()?.module_mut(), slice::from_ref(datum))?;
    if session.run(start)? { Err(Failure("interrupted".into())) } else { Ok(()) }
}
