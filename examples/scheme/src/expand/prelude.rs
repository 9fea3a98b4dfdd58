//! The built-in names. A definition is read only once something refers to it, so a small program starts quickly.

use std::cell::OnceCell;

use rustc_hash::FxHashMap;
use springtail::ir::{FuncId, Module};

use super::bind::{Definition, Init};
use crate::read::{Position, read};
use crate::tree::{Kind, Var};

/// Each definition starts a line.
const PRELUDE: &str = concat!(
    include_str!("../../prelude/numbers.scm"),
    include_str!("../../prelude/data.scm"),
    include_str!("../../prelude/text.scm"),
    include_str!("../../prelude/system.scm"),
);

/// A program sees the names that do not start with `%`.
pub type Builtins = FxHashMap<String, Builtin>;

#[derive(Default)]
pub struct Builtin {
    /// Its `define-inline`, for the calls that fit that.
    pub inline: Option<Source>,
    /// Its `define`.
    pub general: Option<Source>,
    pub primitive: Option<(FuncId, Kind)>,
    pub var: Option<Var>,
}

/// What follows the keyword of a definition.
pub struct Source(&'static str, OnceCell<Init>);

impl Source {
    pub fn init(&self) -> &Init {
        self.1.get_or_init(|| {
            // With the narrowest fixnums, so that it suits every target.
            let data = read(&format!("({}", self.0), Position::START, 30).expect("the prelude is good");
            Definition::parse(Position::START, data[0].list().unwrap_or_default())
                .expect("it is a definition")
                .init
        })
    }
}

/// The prelude can call each function of `primitives` by its name, with a `%` before that if it has none.
pub fn builtins(primitives: &Module) -> Builtins {
    let mut builtins = Builtins::default();
    for (id, _) in primitives.symbols().iter().filter_map(|symbol| primitives.as_function(symbol)) {
        let kind = primitives.function_signature(id).results.first().map_or(Kind::Any, |&ty| Kind::of(ty));
        let name = format!("%{}", primitives.name(id).trim_start_matches('%'));
        builtins.entry(name).or_default().primitive = Some((id, kind));
    }
    for (suffix, text) in PRELUDE.split("\n(define").skip(1).filter_map(|text| text.split_once(' ')) {
        let name = text.trim_start_matches('(').split([' ', ')']).next().unwrap_or_default();
        let builtin = builtins.entry(name.into()).or_default();
        *if suffix == "-inline" { &mut builtin.inline } else { &mut builtin.general } =
            Some(Source(text, OnceCell::new()));
    }
    builtins
}
