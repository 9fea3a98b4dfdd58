//! Reads the body of a function: labels, slots and instructions.

use super::diagnostic::{Checked, Reported};
use super::lexer::Kind;
use super::mnemonic::{INSTRUCTIONS, SCALES, stand_in};
use super::parser::Parser;
use super::syntax::{
    Address, Binding, Block, Body, BodyMarks, Name, Operand, OperandKind, Position, Statement, Target,
};
use crate::verify::check_slot;
use crate::{Access, AccessFlags, ContextWord, DataModel, HeapOp, Offset, Op, Scale, SlotData, TrapCode};

impl<'s> Parser<'s, '_> {
    /// From `{` to `}`. It gives `None` if there were errors between them.
    pub fn body(&mut self, params: Vec<Binding<'s>>, marks: BodyMarks) -> Checked<Option<Body<'s>>> {
        let position = self.position()?;
        let open = self.span();
        self.expect("{")?;
        let entry = Block { params, ..Block::default() };
        let mut body = Body { marks, position, slots: Vec::new(), blocks: vec![entry] };
        let mut is_whole = true;
        while !self.eat("}") {
            if self.kind() == Kind::End || self.at_item() {
                self.report.error(open, "this `{` has no `}`");
                self.back_to_end_of_line();
                return Ok(None);
            }
            if self.line(&mut body).is_err() {
                is_whole = false;
                while !self.at_end_of_statement() {
                    self.advance();
                }
            }
        }
        Ok(is_whole.then_some(body))
    }

    fn at_end_of_statement(&self) -> bool {
        self.at_end_of_line() || self.text() == "}"
    }

    fn is_label(&self, distance: usize) -> bool {
        matches!(self.ahead(distance).0.kind, Kind::Word | Kind::String)
    }

    /// Whether the next token is a block's own label. No word is reserved, so what follows it must tell.
    fn at_label(&self) -> bool {
        let at_catch = self.ahead(1).1 == "catch" && self.is_label(2) && self.ahead(3).1 == ":";
        self.is_label(0) && (at_catch || matches!(self.ahead(1).1, ":" | "("))
    }

    fn line(&mut self, body: &mut Body<'s>) -> Checked<()> {
        if self.at_label() || self.is_label(1) && (self.at("cold") || self.at("traced")) {
            return self.block(body);
        } else if self.eat("slot") {
            body.slots.push(self.slot()?);
        } else if self.kind() != Kind::Newline {
            let (statement, last) = (self.statement()?, body.blocks.len() - 1);
            body.blocks[last].statements.push(statement);
        }
        if self.text() == "}" { Ok(()) } else { self.end_of_line() }
    }

    fn label(&mut self) -> Checked<Name<'s>> {
        self.name(if self.kind() == Kind::String { Kind::String } else { Kind::Word }, "a label")
    }

    fn block(&mut self, body: &mut Body<'s>) -> Checked<()> {
        let mut block = Block::default();
        while !self.at_label() && matches!(self.text(), "cold" | "traced") {
            *(if self.text() == "cold" { &mut block.is_cold } else { &mut block.is_traced }) = true;
            self.advance();
        }
        block.label = Some(self.label()?);
        if self.text() == "(" {
            block.params = self.parenthesised(Self::param)?;
        }
        if self.eat("catch") {
            block.handler = Some(self.label()?);
        }
        self.expect(":")?;
        match &mut body.blocks[..] {
            [entry] if entry.label.is_none() && entry.statements.is_empty() => {
                let params = std::mem::replace(&mut block.params, std::mem::take(&mut entry.params));
                *entry = block;
                if let Some(param) = params.first() {
                    let message = "the first block has the function's parameters, and none of its own";
                    return Err(self.report.error(param.span, message));
                }
            }
            _ => body.blocks.push(block),
        }
        Ok(())
    }

    fn slot(&mut self) -> Checked<(Name<'s>, SlotData)> {
        let name = self.name(Kind::Slot, "a name such as `$buffer`")?;
        let mut slot = SlotData::new(match self.kind() {
            Kind::Word => Offset::bytes(self.c_type()?.size(DataModel::LARGEST) as i32),
            _ => self.size()?,
        });
        if self.eat("align") {
            slot = slot.align(self.alignment(SlotData::MAX_ALIGN)?);
        }
        if self.eat("refs") {
            slot = slot.refs(self.list(|parser| parser.unsigned("the number of a word"))?);
        }
        if self.eat("stackptrs") {
            slot = slot.stackptrs(self.list(|parser| parser.unsigned("the number of a word"))?);
        }
        check_slot(&slot).map_err(|error| self.report.error(self.since(name.span), error.message()))?;
        Ok((name, slot))
    }

    fn unsigned(&mut self, what: &str) -> Checked<u32> {
        Ok(self.integer(0..=u32::MAX.into(), what)? as u32)
    }

    fn result(&mut self) -> Checked<Binding<'s>> {
        let start = self.span();
        let name =
            if self.eat("_") { None } else { Some(self.name(Kind::Value, "a name such as `%x`, or `_`")?) };
        let ty = if self.eat(":") { Some(self.ty()?) } else { None };
        Ok(Binding { name, ty, span: self.since(start) })
    }

    fn statement(&mut self) -> Checked<Statement<'s>> {
        let span = self.span();
        let mut results = Vec::new();
        if self.kind() == Kind::Value || self.text() == "_" {
            results = self.list(Self::result)?;
            self.expect("=")?;
        }
        let Some(&op) = INSTRUCTIONS.get(self.text()) else { return Err(self.no_instruction()) };
        self.advance();
        let mut statement = Statement {
            span,
            results,
            op,
            addresses: Vec::new(),
            operands: Vec::new(),
            targets: Vec::new(),
            cases: Vec::new(),
            signature: None,
            context: None,
            position: None,
        };
        self.arguments(&mut statement)?;
        self.trailer(&mut statement)?;
        statement.span = self.since(span);
        statement.position = self.position()?;
        Ok(statement)
    }

    fn no_instruction(&mut self) -> Reported {
        let word = self.text();
        match stand_in(word) {
            Some(advice) => self.report.error(self.span(), format!("unknown instruction `{word}`; {advice}")),
            None if self.kind() == Kind::Word => {
                self.unknown("instruction", INSTRUCTIONS.keys().map(String::as_str))
            }
            None if self.at_number() => self.expected("an instruction, as in `%x: i32 = const 5`"),
            None => self.expected("an instruction"),
        }
    }

    fn position(&mut self) -> Checked<Option<Position<'s>>> {
        if !self.eat("at") {
            return Ok(None);
        }
        let file = self.name(Kind::String, "a file name in quotes")?;
        self.expect(":")?;
        let line = self.unsigned("a line number")?;
        let column = if self.eat(":") { self.unsigned("a column number")? } else { 0 };
        Ok(Some((file, line, column)))
    }

    /// The addresses, operands and targets that `op` always has, in that order.
    fn arguments(&mut self, statement: &mut Statement<'s>) -> Checked<()> {
        let (addresses, operands, targets) = match statement.op {
            Op::Const(_) | Op::Unary(_) | Op::Convert(_) | Op::TagBits(_) => (0, 1, 0),
            Op::ThreadAddress(_) => (0, 1, 0),
            Op::Call(..) | Op::TailCall(..) => (0, 1, 0),
            Op::Binary(_) | Op::Overflow(_) | Op::Compare(_) => (0, 2, 0),
            Op::StackAdd | Op::Throw { .. } => (0, 2, 0),
            Op::Select => (0, 3, 0),
            Op::Load(_) | Op::AtomicLoad(_) => (1, 0, 0),
            Op::Store(_) | Op::AtomicStore(_) | Op::AtomicRmw(..) => (1, 1, 0),
            Op::AtomicCas(_) | Op::Fill(_) => (1, 2, 0),
            Op::Copy(_) | Op::Heap(HeapOp::Copy, _) => (2, 1, 0),
            Op::Heap(HeapOp::Alloc, _) => (0, 2, 0),
            Op::Heap(HeapOp::Store(_), _) => (1, 1, 0),
            Op::Heap(HeapOp::Load(_), _) => (1, 0, 0),
            Op::Jump(_) => (0, 0, 1),
            Op::Branch(_) | Op::Guard(..) => (0, 1, 2),
            Op::Switch(..) => (0, 1, 1),
            _ => (0, 0, 0),
        };
        statement.addresses.reserve_exact(addresses);
        statement.operands.reserve_exact(operands);
        statement.targets.reserve_exact(targets);
        for position in 0..addresses + operands + targets {
            if position > 0 {
                self.expect(",")?;
            }
            if position < addresses {
                statement.addresses.push(self.address()?);
            } else if position < addresses + operands {
                statement.operands.push(self.operand()?);
            } else {
                statement.targets.push(self.target()?);
            }
        }
        Ok(())
    }

    /// What follows the arguments.
    fn trailer(&mut self, statement: &mut Statement<'s>) -> Checked<()> {
        match &mut statement.op {
            Op::TagBits(mask) => {
                self.expect(",")?;
                *mask = self.integer(0..=u8::MAX.into(), "a mask of tag bits")? as u8;
            }
            Op::Load(access) | Op::Store(access) => self.access_marks(access)?,
            Op::Heap(op, _) => {
                if *op == HeapOp::Alloc && self.eat(",") {
                    statement.operands.extend(self.list(Self::operand)?);
                }
                if self.eat("with") {
                    statement.context = Some(Box::new(self.operand()?));
                }
            }
            Op::ContextLoad(word) => self.context_word(word)?,
            Op::ContextStore(word) => {
                self.context_word(word)?;
                self.expect(",")?;
                statement.operands.push(self.operand()?);
            }
            Op::Call(..) | Op::TailCall(..) => {
                statement.operands.extend(self.parenthesised(Self::operand)?);
                if self.eat("as") {
                    let (start, conv) = (self.span(), self.convention()?);
                    statement.signature = Some(Box::new((self.signature(conv)?.0, self.since(start))));
                }
            }
            Op::Switch(..) => {
                while self.eat(",") {
                    statement.cases.push(self.number()?);
                    self.expect(":")?;
                    statement.targets.push(self.target()?);
                }
            }
            Op::Return(_) if !self.at_end_of_statement() && self.text() != "at" => {
                statement.operands = self.list(Self::operand)?;
            }
            Op::Trap(code) if self.at_number() => {
                *code = TrapCode::User(self.integer(0..=u16::MAX.into(), "a trap number")? as u16);
            }
            Op::Trap(code) => {
                *code =
                    self.choice("trap reason", TrapCode::BUILT_IN.iter().map(|entry| (entry.0, entry.1)))?;
            }
            _ => {}
        }
        Ok(())
    }

    fn context_word(&mut self, word: &mut ContextWord) -> Checked<()> {
        let (number, count, what) = match word {
            ContextWord::User(number) => (number, ContextWord::USER_WORDS, "the number of a user word"),
            ContextWord::Pinned(number) => (number, ContextWord::MAX_PINNED, "the number of a pinned word"),
        };
        *number = self.integer(0..=i128::from(count) - 1, what)? as u8;
        Ok(())
    }

    fn access_marks(&mut self, access: &mut Access) -> Checked<()> {
        let marks =
            AccessFlags::NAMED.iter().map(|&(flag, name)| (Some(flag), name)).chain([(None, "alias")]);
        while self.kind() == Kind::Word && !self.at("at") {
            match self.choice("mark", marks.clone())? {
                Some(flag) => access.flags = access.flags | flag,
                None => access.alias = self.integer(0..=u8::MAX.into(), "an alias class")? as u8,
            }
        }
        Ok(())
    }

    fn target(&mut self) -> Checked<Target<'s>> {
        let label = self.label()?;
        let args = if self.text() == "(" { self.parenthesised(Self::operand)? } else { Vec::new() };
        Ok(Target { span: self.since(label.span), label, args })
    }

    fn operand(&mut self) -> Checked<Operand<'s>> {
        let start = self.span();
        let kind = match self.kind() {
            Kind::Value => OperandKind::Value(self.name(Kind::Value, "a value")?),
            Kind::Symbol => OperandKind::Symbol(self.name(Kind::Symbol, "a symbol")?),
            Kind::Slot => OperandKind::Slot(self.name(Kind::Slot, "a slot")?),
            _ if self.eat("exitframe") => OperandKind::ExitFrame,
            _ if self.at_words() => OperandKind::Size(self.size()?),
            _ if self.at_number() => {
                let (number, _) = self.number()?;
                OperandKind::Number(number, if self.eat(":") { Some(self.ty()?) } else { None })
            }
            Kind::Word => return Err(self.expected("an operand, such as `%value`, `@symbol` or `$slot`")),
            Kind::String => return Err(self.expected("an operand, such as the `@symbol` of a `data` item")),
            _ => return Err(self.expected("an operand")),
        };
        Ok(Operand { kind, span: self.since(start) })
    }

    /// A base or index. A size has parentheses here, to keep it apart from the offset.
    fn address_operand(&mut self) -> Checked<Operand<'s>> {
        if self.eat("(") {
            let operand = self.operand()?;
            self.expect(")")?;
            Ok(operand)
        } else if self.at_words() {
            Err(self.report.error(self.span(), "a size needs parentheses to be a base or an index"))
        } else {
            self.operand()
        }
    }

    fn address(&mut self) -> Checked<Address<'s>> {
        let start = self.span();
        if !self.eat("[") {
            return Err(self.expected("an address such as `[%p + 8]`"));
        }
        let (base, mut index, mut offset) = (self.address_operand()?, None, Offset::ZERO);
        while !self.eat("]") {
            let is_added = self.eat("+");
            if !is_added && self.text() != "-" {
                return Err(self.expected("`+`, `-` or `]`"));
            }
            if !is_added || self.at_number() && self.ahead(1).1 != "*" {
                offset = self.term(offset)?;
                continue;
            }
            let operand = self.address_operand()?;
            if index.is_some() {
                return Err(self.report.error(operand.span, "an address has at most one index"));
            }
            index = Some((operand, if self.eat("*") { self.scale()? } else { Scale::One }));
        }
        Ok(Address { base, index, offset, span: self.since(start) })
    }

    fn scale(&mut self) -> Checked<Scale> {
        let (start, size) = (self.span(), self.term(Offset::ZERO)?);
        let scale = SCALES.iter().find(|entry| entry.1 == size).map(|entry| entry.0);
        scale.ok_or_else(|| self.report.error(self.since(start), "a scale is 1, 2, 4, 8 or 1w"))
    }
}
