//! The compilers that are compared.

use std::fmt;

use anyhow::{Result, bail};
use clap::ValueEnum;
use springtail::ir::Module;
use springtail::{OptLevel, Options, Target};

use crate::cranelift::Cranelift;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Side {
    /// Springtail at -O0.
    O0,
    /// Springtail at -O2.
    O2,
    Cranelift,
    /// Cranelift, told to inline small functions.
    Inlining,
    /// A real program's C source, compiled straight to this machine by `clang -O2`.
    Clang,
}

impl Side {
    /// Springtail's options, if this side is Springtail.
    pub fn options(self) -> Option<Options> {
        let mut options = Options::default();
        options.level = match self {
            Side::O0 => OptLevel::O0,
            Side::O2 => OptLevel::O2,
            _ => return None,
        };
        Some(options)
    }

    /// Its name on the command line and in files' names.
    pub fn name(self) -> String {
        self.to_possible_value().expect("none is hidden").get_name().into()
    }

    pub fn write_object(self, module: &Module, target: &Target) -> Result<Vec<u8>> {
        match (self, self.options()) {
            (_, Some(options)) => Ok(springtail::write_object(module, target, options)?),
            (Side::Cranelift, _) => Cranelift::new(module, target)?.write_object(),
            (Side::Inlining, _) => Cranelift::new(module, target)?.write_inlined_object(),
            _ => bail!("{self} does not compile IR"),
        }
    }
}

impl fmt::Display for Side {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(["-O0", "-O2", "Cranelift", "Cranelift, inlining", "clang -O2"][*self as usize])
    }
}
