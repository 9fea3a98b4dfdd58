//! The functions and source positions of guest frames.

use std::fmt;

use springtail_abi::{Position, Source};

use crate::tables::Finder;

/// Some frames of a guest stack, innermost first. It displays as one a line.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Trace(Vec<TraceFrame>);

/// A function that was in a call, a poll or a throw.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TraceFrame {
    function: String,
    position: Option<(String, u32, u32)>,
}

/// The first `depth` functions that the return addresses stand for, inlined ones included, with their
/// positions. Springtail's own trampolines are left out.
///
/// # Safety
///
/// The code must stay loaded while the results are used.
pub(super) unsafe fn places<'a>(
    return_addresses: impl Iterator<Item = usize>,
    depth: usize,
) -> impl Iterator<Item = Source<'a>> {
    let mut finder = Finder::default();
    // SAFETY: the caller vouches for the code.
    let frames = return_addresses
        .filter_map(move |address| unsafe { finder.find(address - 1) }?.sources_at(address - 1));
    frames.flatten().filter(|source| source.function != "springtail.invoke").take(depth)
}

impl Trace {
    /// # Safety
    ///
    /// The code must stay loaded during the call.
    pub(super) unsafe fn new(return_addresses: impl Iterator<Item = usize>, depth: usize) -> Trace {
        let own = |source: Source<'_>| TraceFrame {
            function: source.function.into(),
            position: source.position.map(|Position { file, line, column }| (file.into(), line, column)),
        };
        // SAFETY: the caller vouches for the code, and the results are copied.
        Trace(unsafe { places(return_addresses, depth) }.map(own).collect())
    }

    /// The frames, innermost first.
    pub fn frames(&self) -> &[TraceFrame] {
        &self.0
    }
}

impl TraceFrame {
    /// The name of the function.
    pub fn function_name(&self) -> &str {
        &self.function
    }

    /// Where in the source it was.
    pub fn position(&self) -> Option<Position<'_>> {
        self.position.as_ref().map(|&(ref file, line, column)| Position { file, line, column })
    }
}

impl fmt::Display for TraceFrame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "in @{}", self.function)?;
        self.position().map_or(Ok(()), |position| write!(f, " at {position}"))
    }
}

impl fmt::Display for Trace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|frame| writeln!(f, "  {frame}"))
    }
}
