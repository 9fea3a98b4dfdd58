//! Turns items into a module: declares every symbol, then defines each.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use super::diagnostic::{Checked, Report, Reported, Span};
use super::policy::PolicyLine;
use super::quote;
use super::syntax::{File, Item, ItemKind, Name, Piece};
use crate::draft::Draft;
use crate::{Data, DataId, DataItem, Error, FileId, Linkage, Module, Symbol, SymbolKind, Verifier};

/// What all the items of a file share.
pub(super) struct Lowering<'s, 'r, 'm> {
    pub module: &'m mut Module,
    pub report: &'r mut Report<'s>,
    /// The text itself, as a source of positions. The bundled policy's is none.
    pub file: Option<FileId>,
    pub draft: Draft,
    pub verifier: Verifier,
    /// The guards that are used above their definitions, which are checked last.
    pub early_guards: Vec<(Symbol, Span)>,
    /// Where each name is first declared, even if the module refused it.
    declared: HashMap<String, Span>,
    unread: HashSet<Cow<'s, str>>,
}

/// The module that `text` describes, which is whole and verified if nothing is reported.
pub(super) fn module<'s>(text: File<'s>, file_name: &str, report: &mut Report<'s>) -> Module {
    let (mut module, settings) = (Module::new(), &text.settings);
    let file = module.set_text_file(file_name);
    module.set_counted_polls(settings.counted_polls.is_some());
    if let Some((count, span)) = settings.pinned_words
        && let Err(error) = module.set_pinned_words(count)
    {
        report.error(span, error.message());
    }
    items(&mut module, Some(file), text, report);
    module
}

/// Adds a policy and items to `module`.
pub(super) fn items<'s>(
    module: &mut Module,
    file: Option<FileId>,
    File { settings, items, unread }: File<'s>,
    report: &mut Report<'s>,
) {
    let (draft, verifier) = (Draft::for_front_end(), Verifier::default());
    let (policy, unread) = (settings.policy, unread.into_iter().map(|name| name.text).collect());
    let (early_guards, declared) = Default::default();
    let mut lowering = Lowering { module, report, file, draft, verifier, early_guards, declared, unread };
    if let Some((PolicyLine::Bundled(tags), span)) = policy {
        let taken = lowering.module.use_bundled_policy_with_tags(tags);
        _ = lowering.place(span, taken);
    }
    let mut items: Vec<_> = items.into_iter().map(|item| (lowering.declare(&item), item)).collect();
    // No other function can be verified until the policy is there.
    if let Some((PolicyLine::Own(policy, functions), span)) = policy {
        let is_own = |item: &mut (_, Item)| functions.iter().any(|entry| entry.1.text == item.1.name.text);
        items.extract_if(.., is_own).for_each(|(symbol, item)| lowering.define(symbol, item));
        let is_defined =
            |name: &Name| lowering.module.lookup(&name.text).is_none_or(|it| lowering.module.is_defined(it));
        let has_bodies = lowering.report.is_clean() || functions.iter().all(|entry| is_defined(&entry.1));
        if !has_bodies || lowering.set_policy(policy, &functions, span).is_err() {
            return;
        }
    }
    items.into_iter().for_each(|(symbol, item)| lowering.define(symbol, item));
    for (guard, span) in std::mem::take(&mut lowering.early_guards) {
        _ = lowering.place(span, lowering.module.check_guard(guard));
    }
}

/// Whether the name of `item` is free, or else stands for the same import.
pub(super) fn may_declare(module: &Module, item: &Item) -> bool {
    let Some(symbol) = module.lookup(&item.name.text) else { return true };
    let own = module.as_function(symbol).map(|(_, signature)| module.signature(signature));
    let is_import = [item.linkage, module.declaration(symbol).linkage] == [Linkage::Import; 2];
    is_import && matches!(&item.kind, ItemKind::Function(signature, _) if own == Some(signature))
}

impl Lowering<'_, '_, '_> {
    fn define(&mut self, symbol: Checked<Symbol>, item: Item) {
        if self.report.is_cut_short() {
            return;
        }
        _ = match (symbol.map(|symbol| self.module.declaration(symbol).kind), item.kind) {
            (Ok(SymbolKind::Function(id, _)), ItemKind::Function(_, Some(body))) => {
                self.define_function(id, item.name.span, &body)
            }
            (Ok(SymbolKind::Data(id)), ItemKind::Data(data, pieces)) if item.linkage != Linkage::Import => {
                self.define_data(id, item.name.span, data, pieces)
            }
            _ => Ok(()),
        };
    }

    /// Reports an error of the module's at `span`.
    pub fn place<T>(&mut self, span: Span, result: Result<T, Error>) -> Checked<T> {
        result.map_err(|error| self.report.error(span, error.message()))
    }

    fn declare(&mut self, item: &Item) -> Checked<Symbol> {
        let Name { text, span } = &item.name;
        if let Some(&first) = self.declared.get(&**text) {
            return Err(self.report.duplicate(*span, first));
        }
        self.declared.insert(text.to_string(), *span);
        let symbol = match &item.kind {
            ItemKind::Function(signature, _) => {
                self.module.declare_function(text, item.linkage, signature.clone()).and_then(|id| {
                    if item.is_open {
                        self.module.set_open(id)?;
                    }
                    Ok(id.into())
                })
            }
            ItemKind::Data(..) if item.is_thread_local => {
                self.module.declare_thread_local(text, item.linkage).map(Symbol::from)
            }
            ItemKind::Data(..) => self.module.declare_data(text, item.linkage).map(Symbol::from),
        };
        let symbol = match symbol {
            Ok(symbol) if item.is_weak => self.module.set_weak(symbol).map(|()| symbol),
            other => other,
        };
        self.place(*span, symbol)
    }

    pub fn symbol(&mut self, name: &Name) -> Checked<Symbol> {
        match self.module.lookup(&name.text) {
            Some(symbol) => Ok(symbol),
            None if self.declared.contains_key(&*name.text) || self.unread.contains(&*name.text) => {
                Err(Reported)
            }
            None => {
                let known = self.declared.keys().map(|name| quote::name('@', name));
                Err(self.report.unknown(name.span, "symbol", known))
            }
        }
    }

    fn define_data(&mut self, id: DataId, span: Span, mut data: Data, pieces: Vec<Piece>) -> Checked<()> {
        for piece in pieces {
            match (piece, data.items.last_mut()) {
                (Piece::Plain(DataItem::Bytes(more)), Some(DataItem::Bytes(bytes))) => bytes.extend(more),
                (Piece::Plain(item), _) => data.items.push(item),
                (Piece::Address(name, offset), _) => {
                    data.items.extend(self.symbol(&name).map(|symbol| DataItem::Address(symbol, offset)));
                }
            }
        }
        let defined = self.module.define_data(id, data);
        self.place(span, defined)
    }
}
