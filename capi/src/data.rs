//! The contents of a datum.

use std::ffi::c_void;

use springtail::ir::{self, DataItem, Offset};
use springtail_guest::boundary::{Array, need};
use springtail_guest::error::Result;
use springtail_guest::{fallible, infallible};

use crate::constants;
use crate::module::{Module, change, shared};

#[derive(Default)]
struct Contents(Vec<Piece>);

enum Piece {
    Plain(DataItem),
    /// The id is checked when there is a module to check it against.
    Address(u64, Offset),
}

fn add(contents: Option<&mut Contents>, piece: Piece) -> Result<()> {
    need(contents, "contents")?.0.push(piece);
    Ok(())
}

infallible! {
    fn springtail_contents_new() -> Option<Box<Contents>> {
        Some(Box::default())
    }

    fn springtail_contents_free(contents: Option<Box<Contents>>) {
        drop(contents);
    }
}

fallible! {
    fn springtail_contents_add_bytes(contents: Option<&mut Contents>, bytes: Array<c_void>, length: usize) {
        add(contents, Piece::Plain(DataItem::Bytes(bytes.bytes(length)?.into())))
    }

    fn springtail_contents_add_word(contents: Option<&mut Contents>, word: i64) {
        add(contents, Piece::Plain(DataItem::Word(word)))
    }

    fn springtail_contents_add_size(contents: Option<&mut Contents>, size: i64) {
        add(contents, Piece::Plain(DataItem::Size(constants::size(size)?)))
    }

    fn springtail_contents_add_zeros(contents: Option<&mut Contents>, size: i64) {
        add(contents, Piece::Plain(DataItem::Zero(constants::size(size)?)))
    }

    fn springtail_contents_add_address(contents: Option<&mut Contents>, symbol: u64, offset: i64) {
        add(contents, Piece::Address(symbol, constants::size(offset)?))
    }

    fn springtail_define_data(
        module: Option<&Module>, datum: u64, contents: Option<&Contents>, align: u32, is_writable: bool,
    ) {
        let (shared, contents) = (shared(module)?, need(contents, "contents")?);
        shared.with(|module| {
            let item = |piece: &Piece| match *piece {
                Piece::Plain(ref item) => Ok(item.clone()),
                Piece::Address(id, offset) => Ok(DataItem::Address(shared.symbol(module, id)?, offset)),
            };
            let mut data = ir::Data::read_only(contents.0.iter().map(item).collect::<Result<Vec<_>>>()?).align(align);
            data.writable = is_writable;
            let datum = shared.datum(module, datum)?;
            change(module, |module| module.define_data(datum, data))
        })
    }
}
