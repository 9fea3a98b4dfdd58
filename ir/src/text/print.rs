//! Prints a module.

use super::mnemonic::LINKAGES;
use super::names::Renames;
use super::print_inst::{Printer, commas, signature, symbol};
use super::{number, policy, quote};
use crate::{Block, Data, DataItem, FuncId, Function, Module, Op, SlotData, SourcePos, SymbolKind};

/// The most bytes of data in one string.
const STRING_BYTES: usize = 64;

/// The module as text, with its symbols in the order of declaration.
///
/// The text of a verified module parses to one with the same meaning, which prints as the same text.
/// Constants are written where they are used, and names that clash get a suffix. The positions that
/// [`parse`](super::parse) took from a text's own lines are left out, and all others are kept.
pub fn print(module: &Module) -> String {
    let mut out = String::new();
    if module.has_counted_polls() {
        out += "polls counted\n";
    }
    if module.pinned_words() > 0 {
        out += &format!("pinned {}\n", module.pinned_words());
    }
    let (line, implied) = policy::print(module);
    out += &line;
    let mut last_had_body = false;
    for id in module.symbols().iter().filter(|id| module.contains(*id) && !implied.contains(id)) {
        let declaration = module.declaration(id);
        let name = symbol(module, id);
        let item = match declaration.kind {
            SymbolKind::Function(id, _) => function(module, id, &name),
            SymbolKind::Data(id) => {
                let mark = match module.data(id) {
                    _ if declaration.is_thread_local => "thread_local ",
                    Some(contents) if contents.writable => "writable ",
                    _ => "",
                };
                let contents = module.data(id).map(|contents| data(module, contents));
                format!("{mark}data {name}{}", contents.unwrap_or_default())
            }
        };
        let has_body = item.contains('\n');
        if !out.is_empty() && (has_body || last_had_body) {
            out.push('\n');
        }
        last_had_body = has_body;
        for (_, word) in LINKAGES.iter().filter(|entry| entry.0 == declaration.linkage) {
            out.extend([word, " "]);
        }
        let mark = |is_set, word| if is_set { word } else { "" };
        out.extend([mark(declaration.is_weak, "weak "), mark(declaration.is_open, "open "), &item, "\n"]);
    }
    out
}

/// What follows the name of a datum that is defined.
fn data(module: &Module, data: &Data) -> String {
    let mut pieces = Vec::new();
    let both_bytes = |a: &DataItem, b: &DataItem| matches!((a, b), (DataItem::Bytes(_), DataItem::Bytes(_)));
    for run in data.items.chunk_by(both_bytes) {
        let mut bytes = Vec::new();
        for item in run {
            match *item {
                DataItem::Bytes(ref more) => bytes.extend_from_slice(more),
                DataItem::Word(bits) => pieces.push(format!("word {bits}")),
                DataItem::Size(size) => pieces.push(format!("word {}", number::size_in_words(size))),
                DataItem::Address(target, offset) => {
                    pieces.push(symbol(module, target) + &number::added(offset))
                }
                DataItem::Zero(size) => pieces.push(format!("zero {}", number::size(size))),
            }
        }
        let mut rest = &bytes[..];
        while !rest.is_empty() {
            // Take up to three more bytes rather than split a character.
            let full = rest.len().min(STRING_BYTES);
            let length = full + rest[full..].iter().take(3).take_while(|&&byte| byte & 0xc0 == 0x80).count();
            pieces.push(quote::string(&rest[..length]));
            rest = &rest[length..];
        }
    }
    let align = alignment(data.align, Data::read_only([]).align);
    let contents = match pieces.iter().map(String::len).sum() {
        0 => " \"\"".into(),
        1..=80 => format!(" {}", commas(pieces)),
        _ => format!("\n    {}", pieces.join(",\n    ")),
    };
    format!("{align} ={contents}")
}

fn alignment(align: u32, default: u32) -> String {
    if align == default { String::new() } else { format!(" align {align}") }
}

fn function(module: &Module, id: FuncId, name: &str) -> String {
    let Some(function) = module.function(id) else {
        let declared = module.function_signature(id);
        return format!("fn {} {name}{}", declared.conv.name(), signature(declared, &[]));
    };
    let printer = Printer::whole(module, id, function);
    let mut out =
        printer.header(id) + &printer.position(function.own_position()).unwrap_or_default() + " {\n";
    for (index, slot) in function.slots().iter().enumerate() {
        let align = alignment(slot.align, SlotData::new(0).align);
        out += &format!("    slot ${index} {}{align}", number::size(slot.size));
        for (kind, words) in [("refs", &slot.refs), ("stackptrs", &slot.stackptrs)] {
            if !words.is_empty() {
                out += &format!(" {kind} {}", commas(words.iter().map(u32::to_string)));
            }
        }
        out.push('\n');
    }
    for block in function.blocks().iter() {
        out += &printer.block(block);
    }
    out + "}"
}

impl<'a> Printer<'a> {
    /// A printer for all of a function.
    pub fn whole(module: &'a Module, id: FuncId, function: &'a Function) -> Self {
        let results = Some(&module.function_signature(id).results[..]);
        Printer { module, function, renames: Renames::new(function), results }
    }

    fn params(&self, block: Block) -> Vec<String> {
        self.function.params(block).iter().map(|param| self.typed_name(param)).collect()
    }

    /// What comes between the linkage and the `{`.
    pub fn header(&self, id: FuncId) -> String {
        let declared = self.module.function_signature(id);
        let noinline = if self.function.is_noinline() { "noinline " } else { "" };
        let nopoll = if self.function.is_nopoll() { "nopoll " } else { "" };
        let params =
            self.function.blocks().get(0).into_iter().flat_map(|entry| self.function.params(entry).iter());
        let names: Vec<String> = params.map(|param| self.renames.value(self.function, param)).collect();
        let (conv, name) = (declared.conv.name(), symbol(self.module, id.into()));
        format!("{noinline}{nopoll}fn {conv} {name}{}", signature(declared, &names))
    }

    /// The lines of a block.
    pub fn block(&self, block: Block) -> String {
        let cold = if self.function.is_cold(block) { "cold " } else { "" };
        let traced = if self.function.is_traced(block) { "traced " } else { "" };
        let mut out = format!("{cold}{traced}{}", self.label(block));
        if block != Block::ENTRY && !self.function.params(block).is_empty() {
            out += &format!("({})", commas(self.params(block)));
        }
        if let Some(handler) = self.function.handler(block) {
            out += &format!(" catch {}", self.label(handler));
        }
        out += ":\n";
        for value in
            self.function.body(block).iter().filter(|&value| self.function.inst(value).op != Op::Result)
        {
            let position = self.position(self.function.position(value)).unwrap_or_default();
            out.extend(["    ", &self.inst(value), &position, "\n"]);
        }
        out
    }

    fn position(&self, position: Option<SourcePos>) -> Option<String> {
        let position = position.filter(|position| Some(position.file) != self.module.text_file())?;
        let file = quote::string(self.module.files().get(position.file.index())?.as_bytes());
        let column = if position.column == 0 { String::new() } else { format!(":{}", position.column) };
        Some(format!(" at {file}:{}{column}", position.line))
    }
}
