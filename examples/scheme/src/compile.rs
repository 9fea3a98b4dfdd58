//! The pipeline, from data to a module's functions.

use springtail::ir::{FuncId, Module, text};
use springtail::{OptLevel, Options, Target};

use crate::analyse::analyse;
use crate::expand::Expander;
use crate::generate::{Start, Symbols, generate};
use crate::read::{self, Datum, Position};
use crate::{Failure, value};

const PRIMITIVES: &str = include_str!("../prelude/primitives.sir");

/// The primitives are small functions, and it is `-O2` that inlines them.
pub fn options() -> Options {
    let mut options = Options::default();
    options.level = OptLevel::O2;
    options
}

pub struct Compiler {
    expander: Expander,
    symbols: Symbols,
    file: String,
    fixnum_bits: u32,
}

impl Compiler {
    /// With the module that it adds to, which has the primitives.
    pub fn new(file: &str, target: &Target, is_interactive: bool) -> Result<(Compiler, Module), Failure> {
        let mut module = text::parse(PRIMITIVES, "primitives.sir").expect("the primitives are good");
        let fixnum_bits = 8 * target.word_size().bytes() - value::FIXNUM_SHIFT;
        let expander = Expander::new(&module, is_interactive);
        if target.system().is_windows() {
            module.rename(module.lookup("write").expect("the primitives import it"), "_write")?;
        }
        Ok((Compiler { expander, symbols: Symbols::default(), file: file.into(), fixnum_bits }, module))
    }

    pub fn read(&self, text: &str, start: Position) -> read::Result<Vec<Datum>> {
        read::read(text, start, self.fixnum_bits)
    }

    pub fn compile(&mut self, module: &mut Module, forms: &[Datum]) -> Result<Start, Failure> {
        let unit = self.expander.unit(forms).map_err(|error| Failure::in_source(&self.file, error))?;
        analyse(&mut self.expander.vars, &unit);
        Ok(generate(module, &mut self.symbols, &self.expander.vars, &unit, &self.file)?)
    }
}

/// A whole program, and its `main`.
pub fn program(file: &str, text: &str, target: &Target) -> Result<(Module, FuncId), Failure> {
    let (mut compiler, mut module) = Compiler::new(file, target, false)?;
    let forms = compiler.read(text, Position::START).map_err(|error| Failure::in_source(file, error))?;
    let main = compiler.compile(&mut module, &forms)?.define_main(&mut module)?;
    Ok((module, main))
}
