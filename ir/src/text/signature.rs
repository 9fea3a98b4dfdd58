//! Reads signatures, and the C types in them.

use super::diagnostic::{Checked, Reported, Span};
use super::lexer::Kind;
use super::mnemonic::signature_marks;
use super::parser::Parser;
use super::syntax::Binding;
use crate::{CType, CallConv, Error, Narrow, Signature, Type};

/// The words that are part of the grammar where a C type can be.
const KEYWORDS: [&str; 3] = ["struct", "union", "result"];

/// What to write for some types that have no name here. The name with the nearest spelling may be a float's.
const STAND_INS: &[(&str, &str)] = &[
    ("u32", "i32"),
    ("u64", "i64"),
    ("bool", "u8"),
    ("int", "i32"),
    ("float", "f32"),
    ("double", "f64"),
    ("ptr", "word"),
    ("usize", "word"),
    ("size_t", "word"),
];

fn scalars() -> impl Iterator<Item = (CType, &'static str)> + Clone {
    let narrows = Narrow::ALL.iter().filter(|narrow| narrow.bytes() < 4);
    let values = Type::ALL.iter().map(|&ty| (CType::Value(ty), ty.name()));
    values.chain(narrows.map(|&narrow| (CType::Narrow(narrow), narrow.name())))
}

impl<'s> Parser<'s, '_> {
    /// `type name = ...`
    pub fn type_definition(&mut self) -> Checked<()> {
        self.expect("type")?;
        let (span, name) = (self.span(), self.text());
        self.name(Kind::Word, "a name such as `point`")?;
        if KEYWORDS.contains(&name) || scalars().any(|scalar| scalar.1 == name) {
            return Err(self.report.error(span, format!("`{name}` cannot be the name of a new type")));
        }
        if let Some(&(_, first)) = self.types.get(name) {
            return Err(self.report.duplicate(span, first));
        }
        let ty = self.expect("=").and_then(|()| self.c_type());
        self.types.insert(name, (ty.clone().ok(), span));
        ty.map(drop)
    }

    pub fn c_type(&mut self) -> Checked<CType> {
        self.nested_type(0)
    }

    fn nested_type(&mut self, depth: u32) -> Checked<CType> {
        let (start, word) = (self.span(), self.text());
        if depth > CType::MAX_DEPTH {
            return Err(self.report.error(start, format!("types nest at most {} deep", CType::MAX_DEPTH)));
        }
        let made = if self.eat("[") {
            let length = self.integer(0..=u32::MAX.into(), "a length")? as u32;
            self.expect("]")?;
            CType::array(self.nested_type(depth + 1)?, length)
        } else if self.eat("struct") {
            CType::structure(self.fields(depth + 1)?)
        } else if self.eat("union") {
            CType::union(self.fields(depth + 1)?)
        } else if let Some((ty, _)) = scalars().find(|scalar| self.eat(scalar.1)) {
            Ok(ty)
        } else if let Some((ty, _)) = self.types.get(word).cloned() {
            self.advance();
            return ty.ok_or(Reported);
        } else if self.kind() == Kind::Word && self.report.is_clean() && self.is_type_defined_below(word) {
            Err(Error::new(format!("the type `{word}` must be defined before it is used")))
        } else if let Some((_, name)) = STAND_INS.iter().find(|stand_in| stand_in.0 == word) {
            Err(Error::new(format!("unknown type `{word}`; use `{name}`, which C passes in the same way")))
        } else if word == "void" {
            Err(Error::new("there is no `void`; leave out the parameter, or the `->` and the result"))
        } else if self.kind() == Kind::Word && self.ahead(1).1 == ":" {
            Err(Error::new(format!("expected a type, or a name such as `%{word}`")))
        } else if self.kind() == Kind::Word {
            let known = scalars().map(|scalar| scalar.1).chain(KEYWORDS).chain(self.types.keys().copied());
            return Err(self.report.unknown(start, "type", known));
        } else {
            return self.choice("type", scalars());
        };
        made.map_err(|error| self.report.error(start, error.message()))
    }

    fn fields(&mut self, depth: u32) -> Checked<Vec<CType>> {
        self.expect("{")?;
        self.skip_newline();
        let fields =
            if self.text() == "}" { Vec::new() } else { self.list(|parser| parser.nested_type(depth))? };
        self.skip_newline();
        if self.eat("}") { Ok(fields) } else { Err(self.expected("`,` or `}`")) }
    }

    /// A signature from its `(` on, and its parameters as they are written.
    pub fn signature(&mut self, conv: CallConv) -> Checked<(Signature, Vec<Binding<'s>>)> {
        let (mut bindings, mut params, mut fixed, mut destination) = (Vec::new(), Vec::new(), None, None);
        self.parenthesised(|parser| {
            if fixed.is_none() && parser.eat("...") {
                fixed = Some(params.len());
                return Ok(());
            }
            let (start, name) = (parser.span(), parser.param_name()?);
            let (is_result, ty) = (parser.eat("result"), parser.c_type()?);
            let span = parser.since(start);
            bindings.push(Binding { name, ty: Some(ty.value_type()), span });
            if !is_result {
                params.push(ty);
            } else if bindings.len() > 1 || fixed.is_some() || ty.as_aggregate().is_none() {
                return Err(parser
                    .report
                    .error(span, "`result` marks a first parameter that is a struct or union"));
            } else {
                destination = Some(ty);
            }
            Ok(())
        })?;

        let start = self.span();
        let results = if self.eat("->") { self.list(Self::c_type)? } else { Vec::new() };
        let (params, extra) = params.split_at(fixed.unwrap_or(params.len()));
        let mut signature = self.with_results(conv, params, destination, &results, start)?;
        if fixed.is_some() {
            signature = signature.variadic_with(extra);
        }
        while self.kind() == Kind::Word && !self.at("at") {
            let marks = signature_marks(&mut signature);
            let index = self.choice("mark", marks.iter().map(|mark| mark.1).enumerate())?;
            *marks[index].0 = true;
        }
        Ok((signature, bindings))
    }

    /// `destination` is the type of a `result` parameter, and `results` are what follows the `arrow`.
    fn with_results(
        &mut self,
        conv: CallConv,
        params: &[CType],
        destination: Option<CType>,
        results: &[CType],
        arrow: Span,
    ) -> Checked<Signature> {
        let fault = match results {
            [] => return Ok(Signature::from_c(conv, params, destination)),
            _ if destination.is_some() => "a signature with a `result` parameter has no other result",
            _ if results.iter().any(|ty| ty.as_aggregate().is_some()) => {
                "a struct or union is returned through a first parameter, as in `(%out: result point, ...)`"
            }
            [result] => return Ok(Signature::from_c(conv, params, Some(result.clone()))),
            _ if params.iter().chain(results).all(|ty| matches!(ty, CType::Value(_))) => {
                let values = |types: &[CType]| types.iter().map(CType::value_type).collect::<Vec<_>>();
                return Ok(Signature::new(conv, &values(params), &values(results)));
            }
            _ => "a signature with narrow integers, structs or unions has at most one result",
        };
        Err(self.report.error(self.since(arrow), fault))
    }
}
