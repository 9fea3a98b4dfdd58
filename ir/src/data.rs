//! The contents of a datum.

use crate::{Declaration, Offset, Symbol, WordSize};

/// The contents of a datum: items laid end to end, with no padding.
///
/// ```
/// # mod springtail { pub use springtail_ir as ir; }
/// use springtail::ir::{Data, DataItem, Linkage, Module, Offset, WordSize};
///
/// // A number, and a pointer to the datum itself.
/// let mut module = Module::new();
/// let ring = module.declare_data("ring", Linkage::Local)?;
/// let data = Data::writable([DataItem::Word(7), DataItem::Address(ring.into(), Offset::ZERO)]);
/// assert_eq!((data.size(WordSize::Bits32), data.size(WordSize::Bits64)), (8, 16));
/// module.define_data(ring, data)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Data {
    /// Whether code may store to it.
    pub writable: bool,
    /// The alignment in bytes: a power of two up to [`Data::MAX_ALIGN`].
    pub align: u32,
    /// The items.
    #[doc(hidden)]
    pub items: Vec<DataItem>,
}

/// A piece of a datum.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DataItem {
    /// These bytes. Every target is little-endian.
    Bytes(Vec<u8>),
    /// A word. A 32-bit target takes the low half.
    Word(i64),
    /// A word that holds a size.
    Size(Offset),
    /// A word that holds the address of a symbol plus an offset.
    Address(Symbol, Offset),
    /// This many zero bytes.
    Zero(Offset),
}

/// A datum laid out for one word size.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DataImage {
    /// The first bytes, with zeros where addresses go. The rest, up to `size`, are zero.
    pub bytes: Vec<u8>,
    /// The whole size.
    pub size: u64,
    /// The addresses to fill in.
    pub relocations: Vec<DataRelocation>,
}

/// A word of a datum that holds an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DataRelocation {
    /// Where the word is in the datum.
    pub offset: u64,
    /// What it points to.
    pub target: Symbol,
    /// Added to the address.
    pub addend: i64,
}

impl Data {
    /// The greatest alignment of a datum.
    pub const MAX_ALIGN: u32 = 4096;
    /// The greatest size of a datum, in bytes on a 64-bit target.
    pub const MAX_SIZE: u64 = 1 << 30;

    /// Constant data, aligned to eight.
    pub fn read_only(items: impl IntoIterator<Item = DataItem>) -> Data {
        Data { writable: false, align: 8, items: items.into_iter().collect() }
    }

    /// Data that code may change, aligned to eight.
    pub fn writable(items: impl IntoIterator<Item = DataItem>) -> Data {
        Data { writable: true, ..Data::read_only(items) }
    }

    /// Writable zeros, which take no room in an object file.
    pub fn zeroed(size: impl Into<Offset>) -> Data {
        Data::writable([DataItem::Zero(size.into())])
    }

    /// Sets the alignment.
    pub fn align(self, align: u32) -> Data {
        Data { align, ..self }
    }

    /// The size in bytes.
    pub fn size(&self, word: WordSize) -> u64 {
        self.items.iter().map(|item| item.size(word)).sum()
    }

    /// Lays the items out.
    #[doc(hidden)]
    pub fn image(&self, word: WordSize) -> DataImage {
        let mut image = DataImage::default();
        for item in &self.items {
            let offset = image.size;
            image.size += item.size(word);
            let mut put = |bytes: &[u8]| {
                image.bytes.resize(offset as usize, 0);
                image.bytes.extend_from_slice(bytes);
            };
            let mut put_word = |bits: i64| put(&bits.to_le_bytes()[..word.bytes() as usize]);
            match *item {
                DataItem::Word(bits) => put_word(bits),
                DataItem::Size(size) => put_word(size.resolve(word)),
                DataItem::Address(target, addend) => {
                    put_word(0);
                    image.relocations.push(DataRelocation { offset, target, addend: addend.resolve(word) });
                }
                DataItem::Bytes(ref bytes) => put(bytes),
                DataItem::Zero(_) => {}
            }
        }
        image
    }

    /// Says what is wrong with these contents in a module of these symbols, if anything.
    pub(crate) fn fault(&self, symbols: &[Declaration]) -> Option<String> {
        if !self.align.is_power_of_two() || self.align > Self::MAX_ALIGN {
            return Some(format!("alignment {} is not a power of two up to {}", self.align, Self::MAX_ALIGN));
        }
        for word in [WordSize::Bits32, WordSize::Bits64] {
            for item in &self.items {
                match *item {
                    DataItem::Zero(size) if size.resolve(word) < 0 => {
                        return Some("a run of zeros has a negative size".into());
                    }
                    DataItem::Address(symbol, _) if symbol.index() >= symbols.len() => {
                        return Some("an address names a symbol of another module".into());
                    }
                    DataItem::Address(symbol, _) if symbols[symbol.index()].is_thread_local => {
                        let name = &symbols[symbol.index()].name;
                        return Some(format!(
                            "data cannot hold the address of @{name}, which is thread-local"
                        ));
                    }
                    _ => {}
                }
            }
            if self.size(word) > Self::MAX_SIZE {
                return Some(format!("{} bytes is over the limit of {}", self.size(word), Self::MAX_SIZE));
            }
        }
        None
    }
}

impl DataItem {
    fn size(&self, word: WordSize) -> u64 {
        match self {
            DataItem::Bytes(bytes) => bytes.len() as u64,
            DataItem::Zero(size) => size.resolve(word).max(0) as u64,
            DataItem::Word(_) | DataItem::Size(_) | DataItem::Address(..) => word.bytes().into(),
        }
    }
}
