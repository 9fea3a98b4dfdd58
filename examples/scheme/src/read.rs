//! From text to data.

use std::rc::Rc;

/// Lists may nest this deep.
const MOST_DEPTH: usize = 1000;

#[derive(Clone, Copy, Debug)]
pub struct Position {
    pub line: u32,
    pub column: u32,
}

/// A fault in the source.
#[derive(Debug)]
pub struct Error {
    pub at: Position,
    pub message: String,
    /// More text could mend it.
    pub is_unfinished: bool,
}

pub type Result<T> = std::result::Result<T, Error>;

impl Position {
    pub const START: Position = Position { line: 1, column: 1 };

    pub fn fail<T>(self, message: impl Into<String>) -> Result<T> {
        Err(Error { at: self, message: message.into(), is_unfinished: false })
    }

    fn unfinished(self, what: &str) -> Error {
        Error { at: self, message: format!("the text ends inside this {what}"), is_unfinished: true }
    }
}

#[derive(Clone, Debug)]
pub struct Datum {
    pub shape: Shape,
    pub at: Position,
}

#[derive(Clone, Debug)]
pub enum Shape {
    Integer(i64),
    Real(f64),
    Boolean(bool),
    Character(char),
    String(Rc<str>),
    Symbol(Rc<str>),
    /// The elements, and what follows the dot if there is one.
    List(Rc<[Datum]>, Option<Rc<Datum>>),
    Vector(Rc<[Datum]>),
}

impl Datum {
    pub fn symbol(&self) -> Option<&Rc<str>> {
        if let Shape::Symbol(name) = &self.shape { Some(name) } else { None }
    }

    pub fn list(&self) -> Option<&[Datum]> {
        if let Shape::List(items, None) = &self.shape { Some(items) } else { None }
    }
}

/// All the data of a text, whose integers must fit `integer_bits`.
pub fn read(text: &str, start: Position, integer_bits: u32) -> Result<Vec<Datum>> {
    let rest = text.trim_start_matches('\u{feff}');
    let (mut reader, mut data) = (Reader { rest, at: start, integer_bits }, Vec::new());
    while reader.skip_space(0)?.is_some() {
        data.push(reader.datum(0)?);
    }
    Ok(data)
}

struct Reader<'a> {
    rest: &'a str,
    at: Position,
    integer_bits: u32,
}

fn is_delimiter(c: char) -> bool {
    c.is_whitespace() || matches!(c, '(' | ')' | '"' | ';' | '|' | '\'')
}

fn from_hex(digits: &str) -> Option<char> {
    char::from_u32(u32::from_str_radix(digits, 16).ok()?)
}

impl<'a> Reader<'a> {
    fn next(&mut self) -> Option<char> {
        let (c, Position { line, column }) = (self.rest.chars().next()?, self.at);
        self.rest = &self.rest[c.len_utf8()..];
        self.at = if c == '\n' {
            Position { line: line + 1, column: 1 }
        } else {
            Position { line, column: column + 1 }
        };
        Some(c)
    }

    fn take_while(&mut self, wanted: impl Fn(char) -> bool) -> &'a str {
        let start = self.rest;
        while self.rest.starts_with(&wanted) {
            self.next();
        }
        &start[..start.len() - self.rest.len()]
    }

    fn eat(&mut self, text: &str) -> bool {
        self.rest.starts_with(text) && text.chars().all(|_| self.next().is_some())
    }

    /// Passes white space and comments, and gives the next character.
    fn skip_space(&mut self, depth: usize) -> Result<Option<char>> {
        loop {
            self.take_while(char::is_whitespace);
            let at = self.at;
            if self.eat(";") {
                self.take_while(|c| c != '\n');
            } else if self.eat("#;") {
                self.datum(depth + 1)?;
            } else if self.eat("#|") {
                let mut open = 1;
                while open > 0 {
                    match () {
                        _ if self.eat("#|") => open += 1,
                        _ if self.eat("|#") => open -= 1,
                        _ => _ = self.next().ok_or_else(|| at.unfinished("comment"))?,
                    }
                }
            } else {
                return Ok(self.rest.chars().next());
            }
        }
    }

    fn datum(&mut self, depth: usize) -> Result<Datum> {
        let before = self.at;
        if depth > MOST_DEPTH {
            return before.fail(format!("lists nest more than {MOST_DEPTH} deep"));
        }
        let first = self.skip_space(depth)?.ok_or_else(|| before.unfinished("datum"))?;
        let at = self.at;
        let shape = match first {
            '(' if self.eat("(") => self.list(at, depth)?,
            '#' if self.eat("#(") => match self.list(at, depth)? {
                Shape::List(items, None) => Shape::Vector(items),
                _ => return at.fail("a vector cannot have a dot"),
            },
            '#' if self.eat("#\\") => Shape::Character(self.character(at)?),
            '\'' if self.eat("'") => Shape::List(
                [Datum { shape: Shape::Symbol("quote".into()), at }, self.datum(depth + 1)?].into(),
                None,
            ),
            '"' => Shape::String(self.text(at, "string")?),
            '|' => Shape::Symbol(self.text(at, "symbol")?),
            '`' | ',' => return at.fail("this Scheme has no quasiquotation"),
            ')' | '[' | ']' | '{' | '}' => return at.fail(format!("unexpected `{first}`")),
            _ => self.atom(at)?,
        };
        Ok(Datum { shape, at })
    }

    fn list(&mut self, at: Position, depth: usize) -> Result<Shape> {
        let (mut items, mut tail) = (Vec::new(), None);
        while self.skip_space(depth)?.ok_or_else(|| at.unfinished("list"))? != ')' {
            if tail.is_some() {
                return self.at.fail("only one datum can follow a dot");
            }
            let is_dot = self.rest.strip_prefix('.').is_some_and(|rest| rest.starts_with(is_delimiter));
            if !is_dot || items.is_empty() || !self.eat(".") {
                items.push(self.datum(depth + 1)?);
                continue;
            }
            tail = Some(self.datum(depth + 1)?);
        }
        self.next();
        Ok(match tail {
            Some(Datum { shape: Shape::List(more, end), .. }) => {
                Shape::List([&items, &*more].concat().into(), end)
            }
            _ => Shape::List(items.into(), tail.map(Rc::new)),
        })
    }

    fn character(&mut self, at: Position) -> Result<char> {
        let first = self.next().ok_or_else(|| at.unfinished("character"))?;
        let rest = self.take_while(|c| !is_delimiter(c));
        Ok(match &*format!("{first}{rest}") {
            _ if rest.is_empty() => first,
            "null" => '\0',
            "alarm" => '\x07',
            "backspace" => '\x08',
            "tab" => '\t',
            "newline" => '\n',
            "return" => '\r',
            "escape" => '\x1b',
            "space" => ' ',
            "delete" => '\x7f',
            _ if let ('x', Some(c)) = (first, from_hex(rest)) => c,
            name => return at.fail(format!("there is no character `#\\{name}`")),
        })
    }

    /// What stands between the next character and its like.
    fn text(&mut self, at: Position, what: &str) -> Result<Rc<str>> {
        let (quote, mut text) = (self.next(), String::new());
        let is_blank = |c| matches!(c, ' ' | '\t' | '\r');
        loop {
            let here = self.at;
            match self.next().ok_or_else(|| at.unfinished(what))? {
                c if Some(c) == quote => return Ok(text.into()),
                '\\' if self.rest.trim_start_matches(is_blank).starts_with('\n') => {
                    self.take_while(is_blank);
                    self.next();
                    self.take_while(is_blank);
                }
                '\\' => text.push(match self.next().ok_or_else(|| at.unfinished(what))? {
                    'a' => '\x07',
                    'b' => '\x08',
                    't' => '\t',
                    'n' => '\n',
                    'r' => '\r',
                    c @ ('"' | '\\' | '|') => c,
                    'x' => match from_hex(self.take_while(|c| c.is_ascii_hexdigit())) {
                        Some(c) if self.eat(";") => c,
                        _ => return here.fail("`\\x` needs a character's hexadecimal code, and then `;`"),
                    },
                    c => return here.fail(format!("there is no escape `\\{c}`")),
                }),
                c => text.push(c),
            }
        }
    }

    fn atom(&mut self, at: Position) -> Result<Shape> {
        let token = self.take_while(|c| !is_delimiter(c));
        let prefixed = |(prefix, radix)| Some((token.strip_prefix(prefix)?, radix));
        let (number, radix) = [("#x", 16), ("#o", 8), ("#b", 2), ("#d", 10)]
            .into_iter()
            .find_map(prefixed)
            .unwrap_or((token, 10));
        let digits = number.strip_prefix(['+', '-']).unwrap_or(number);
        let is_numeric = digits.strip_prefix('.').unwrap_or(digits).starts_with(|c: char| c.is_digit(radix));
        let limit = 1 << (self.integer_bits - 1);
        Ok(match token {
            "#t" | "#true" => Shape::Boolean(true),
            "#f" | "#false" => Shape::Boolean(false),
            "+inf.0" => Shape::Real(f64::INFINITY),
            "-inf.0" => Shape::Real(f64::NEG_INFINITY),
            "+nan.0" | "-nan.0" => Shape::Real(f64::NAN),
            _ if is_numeric && digits.chars().all(|c| c.is_digit(radix)) => {
                match i64::from_str_radix(number, radix) {
                    Ok(integer) if (-limit..limit).contains(&integer) => Shape::Integer(integer),
                    _ => {
                        return at
                            .fail(format!("{token} does not fit a fixnum of {} bits", self.integer_bits));
                    }
                }
            }
            _ if is_numeric => match number.parse() {
                Ok(real) if radix == 10 => Shape::Real(real),
                _ => return at.fail(format!("`{token}` is neither a fixnum nor a flonum")),
            },
            _ if token == "." || token.starts_with('#') => return at.fail(format!("unexpected `{token}`")),
            _ => Shape::Symbol(token.into()),
        })
    }
}
