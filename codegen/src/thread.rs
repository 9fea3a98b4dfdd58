//! The ways of finding thread-local data.

use springtail_abi::ThreadTables;

/// How `thread_address` finds the running thread's copy of a datum. It is one node on every target.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ThreadAccess {
    /// ELF: call the resolver in the datum's TLS descriptor, which gives its offset from the thread pointer.
    #[default]
    Descriptor,
    /// ELF: read that offset from the global offset table.
    InitialExec,
    /// Windows: index the thread's array of blocks by the image's `_tls_index`.
    ImageIndex,
    /// A JIT: look in the runtime's table, and call it the first time.
    Tables(ThreadTables),
}

impl ThreadAccess {
    /// Whether a look-up may call foreign code, and so needs a frame on a native stack.
    pub fn calls_out(self) -> bool {
        matches!(self, ThreadAccess::Descriptor | ThreadAccess::Tables(_))
    }
}

/// A relocated field in a look-up of thread-local data, which only an object's linker fills in. D is the
/// address of the symbol's descriptor, and O that of an entry in the global offset table that holds the
/// symbol's offset from the thread pointer. An ELF linker may rewrite the instructions around these.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ThreadField {
    /// 32 bits of D + A - P on x86-64, or of D - GOT on x86-32.
    Descriptor32,
    /// The page of D, for a page-address instruction.
    DescriptorPage21,
    /// The low 12 bits of D, in a load.
    DescriptorLoad12,
    /// The low 12 bits of D, in an add.
    DescriptorAdd12,
    /// No field: it marks the call of the resolver.
    DescriptorCall,
    /// 32 bits of O + A - P on x86-64, or of O - GOT on x86-32.
    Offset32,
    /// The page of O, for a page-address instruction.
    OffsetPage21,
    /// The low 12 bits of O, in a load.
    OffsetLoad12,
    /// 32 bits of the symbol's offset in its image's thread-local block.
    Block32,
    /// Bits 12 to 23 of that offset, in an add.
    BlockHigh12,
    /// Its low 12 bits, in an add.
    BlockLow12,
}
