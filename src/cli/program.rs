//! Reads a file of any of the three formats as a module, and takes positions back to that file.

use std::ffi::OsStr;
use std::fmt::Display;
use std::time::{Duration, Instant};

use springtail::ir::{Module, text};
use springtail::stack::Position;
use springtail::{SharedJit, Target};
use springtail_wasm::{Bodies, Entries, Mode};

use super::arguments::{Input, WasmMode};
use super::failure::{Failure, Status};
use super::source::{self, Source};
use super::wat;

pub struct Program {
    pub module: Module,
    /// The ways in, if it is WebAssembly.
    pub entries: Option<Entries>,
    /// What is left to translate, if it is WebAssembly that was read lazily.
    pub bodies: Option<Bodies>,
    pub origin: Origin,
    /// How long reading it took.
    pub phases: Vec<(&'static str, Duration)>,
}

/// How much of WebAssembly is translated at once.
#[derive(Clone, Copy, PartialEq)]
pub enum Reading {
    Whole,
    Lazy,
}

/// The file that a program came from.
pub enum Origin {
    Ir(Source),
    WasmText(Source),
    /// Its name.
    WasmBinary(String),
}

impl Program {
    /// Reads a program to compile for `target`.
    pub fn load(input: &Input, target: Target) -> Result<Program, Failure> {
        Program::load_with(input, target.into(), false, Reading::Whole)
    }

    /// Reads a program, with a say in how WebAssembly is translated.
    pub fn load_with(
        input: &Input,
        options: springtail_wasm::Options,
        with_positions: bool,
        reading: Reading,
    ) -> Result<Program, Failure> {
        let Input { file, wasm } = input;
        let (name, bytes) = source::read(file)?;
        let extension = file.extension().and_then(OsStr::to_str);
        let (mut phases, start) = (Vec::new(), Instant::now());

        let (origin, binary) = if bytes.starts_with(b"\0asm") {
            (Origin::WasmBinary(name.clone()), bytes)
        } else if extension == Some("wasm") {
            return Err(Failure::input(format!("{name} is not a binary WebAssembly module")));
        } else {
            let source = Source::decode(name.clone(), bytes)?;
            if extension == Some("sir") || extension != Some("wat") && !starts_with_parenthesis(&source.text)
            {
                let module = parse(&source)?;
                phases.push(("parse", start.elapsed()));
                return Ok(Program {
                    module,
                    entries: None,
                    bodies: None,
                    origin: Origin::Ir(source),
                    phases,
                });
            }
            let binary = wat::assemble(&source)?;
            phases.push(("parse", start.elapsed()));
            (Origin::WasmText(source), binary)
        };

        let (mut options, start) = (options, Instant::now());
        options.mode = match wasm {
            WasmMode::Guest => Mode::GUEST,
            WasmMode::Native => Mode::Native,
        };
        options.file_name = with_positions.then_some(&name);
        let translated = match reading {
            Reading::Whole => springtail_wasm::translate(&binary, options)
                .map(|whole| (whole, None))
                .map_err(|error| origin.refusals(&error, &binary)),
            Reading::Lazy => springtail_wasm::translate_lazily(binary, options)
                .map(|(start, bodies)| (start, Some(bodies)))
                .map_err(|error| origin.refusal(&error)),
        };
        let (translation, bodies) = translated.map_err(|text| Failure { status: Status::BadInput, text })?;
        phases.push(("translate", start.elapsed()));
        Ok(Program { module: translation.module, entries: Some(translation.entries), bodies, origin, phases })
    }
}

/// Whether text is WebAssembly's. In both formats a line that starts with `;` is a comment.
fn starts_with_parenthesis(text: &str) -> bool {
    let mut lines = text.lines().map(str::trim_start);
    lines.find(|line| !line.is_empty() && !line.starts_with(';')).is_some_and(|line| line.starts_with('('))
}

fn parse(source: &Source) -> Result<Module, Failure> {
    text::parse(&source.text, &source.name).map_err(|diagnostics| {
        let rendered = diagnostics.into_iter().map(|each| source.diagnostic(&each.message, each.span));
        Failure { status: Status::BadInput, text: rendered.collect::<Vec<_>>().join("\n\n") }
    })
}

impl Origin {
    pub fn name(&self) -> &str {
        match self {
            Origin::Ir(source) | Origin::WasmText(source) => &source.name,
            Origin::WasmBinary(name) => name,
        }
    }

    /// A message with its place, and with the line and a caret where there is text to show. A position in
    /// WebAssembly has a byte offset for its column.
    pub fn diagnostic(&self, message: &str, position: Option<Position>) -> String {
        let plain = |place: String| format!("error: {message}\n --> {place}");
        let Some(position) = position else { return plain(self.name().into()) };
        match self {
            Origin::Ir(source) => match source.offset(position.line, position.column) {
                Some(at) if position.file == source.name => source.diagnostic(message, at..at),
                _ => plain(position.to_string()),
            },
            Origin::WasmText(source) => match wat::locate(source, position.column.into()) {
                Some(at) => source.diagnostic(message, at..at),
                None => plain(format!("{}, byte {:#x} of its binary", source.name, position.column)),
            },
            Origin::WasmBinary(name) => plain(format!("{name}, byte {:#x}", position.column)),
        }
    }

    /// Why a process stopped: a message, and then a line for each frame of its trace. In WebAssembly the place that
    /// ends such a line is a byte offset, which this takes back to the file.
    pub fn stopped(&self, ending: impl Display) -> Failure {
        let start = format!(" at {}:1:", self.name());
        let relocate = |line: &str| {
            let (frame, offset) = line.rsplit_once(&start)?;
            let offset: u64 = offset.parse().ok()?;
            Some(match self {
                Origin::Ir(_) => return None,
                Origin::WasmText(source) => match wat::locate(source, offset) {
                    Some(at) => format!("{frame} at {}", source.place(at)),
                    None => frame.into(),
                },
                Origin::WasmBinary(name) => format!("{frame} at {name}, byte {offset:#x}"),
            })
        };
        let text = ending.to_string();
        let lines: Vec<_> = text.lines().map(|line| relocate(line).unwrap_or_else(|| line.into())).collect();
        Failure::new(Status::Stopped, lines.join("\n"))
    }

    fn refusal(&self, error: &springtail_wasm::Error) -> String {
        self.at_byte(&error.message, error.offset)
    }

    /// The same, and then what is wrong with each later function.
    fn refusals(&self, first: &springtail_wasm::Error, binary: &[u8]) -> String {
        let later = wat::later_errors(binary, first.offset).into_iter();
        later.fold(self.refusal(first), |text, (message, offset)| {
            text + "\n\n" + &self.at_byte(&message, offset)
        })
    }

    fn at_byte(&self, message: &str, offset: u64) -> String {
        self.diagnostic(message, Some(Position { file: self.name(), line: 1, column: offset as u32 }))
    }

    /// The diagnostic of each lazy function that could not be compiled, each with a final newline.
    pub fn lazy_failures(&self, jit: &SharedJit) -> String {
        let describe = |error: springtail::Error| match error {
            springtail::Error::Lazy { cause, .. } => match cause.downcast::<springtail::Error>() {
                Ok(error) => self.failure(*error).text,
                Err(cause) => cause
                    .downcast_ref()
                    .map_or_else(|| self.diagnostic(&cause.to_string(), None), |error| self.refusal(error)),
            },
            error => self.failure(error).text,
        };
        jit.take_failures().into_iter().map(|error| describe(error) + "\n").collect()
    }

    /// Why the program could not be compiled or linked.
    pub fn failure(&self, error: springtail::Error) -> Failure {
        let status = match error {
            springtail::Error::Memory(_) | springtail::Error::PerfMap { .. } => Status::Stopped,
            springtail::Error::Target(_) => return Failure::usage(error),
            _ => Status::BadInput,
        };
        Failure { status, text: self.diagnostic(&error.to_string(), None) }
    }
}
