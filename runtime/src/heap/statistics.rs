//! What a heap has done.

use std::fmt;
use std::time::Duration;

/// The collections of one kind.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Pauses {
    /// How many there have been.
    pub count: u64,
    /// Their time in all, with the wait for other threads to stop.
    pub total: Duration,
    /// The time of the longest.
    pub longest: Duration,
}

impl Pauses {
    pub(super) fn add(&mut self, time: Duration) {
        *self = Pauses { count: self.count + 1, total: self.total + time, longest: self.longest.max(time) };
    }
}

/// A heap's counters, from its start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Statistics {
    /// The collections of the nursery alone.
    pub minor: Pauses,
    /// The collections of everything.
    pub full: Pauses,
    /// The bytes handed out. A thread's buffer counts as a whole.
    pub allocated_bytes: u64,
    /// The bytes that collections have copied.
    pub copied_bytes: u64,
    /// The bytes that the last full collection kept.
    pub live_bytes: u64,
    /// The small old objects that minor collections have scanned, after a store to them.
    pub objects_rescanned: u64,
    /// The cards of large objects that they have scanned.
    pub cards_rescanned: u64,
    /// The processes that they have visited.
    pub processes_rescanned: u64,
    /// The frames that they have visited.
    pub frames_rescanned: u64,
}

impl Statistics {
    /// The counters in the order of `springtail_heap_statistic`.
    #[doc(hidden)]
    pub fn numbered(&self) -> [u64; 13] {
        let nanoseconds = |time: Duration| time.as_nanos() as u64;
        [
            self.minor.count,
            nanoseconds(self.minor.total),
            nanoseconds(self.minor.longest),
            self.full.count,
            nanoseconds(self.full.total),
            nanoseconds(self.full.longest),
            self.allocated_bytes,
            self.copied_bytes,
            self.live_bytes,
            self.objects_rescanned,
            self.cards_rescanned,
            self.processes_rescanned,
            self.frames_rescanned,
        ]
    }
}

impl fmt::Display for Pauses {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [total, longest] = [self.total, self.longest].map(|time| time.as_secs_f64() * 1e3);
        let (count, mean) = (self.count, total / self.count.max(1) as f64);
        write!(f, "{count} in {total:.1} ms, mean {mean:.3} ms, longest {longest:.3} ms")
    }
}

impl fmt::Display for Statistics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bytes = [self.allocated_bytes, self.copied_bytes, self.live_bytes];
        let [allocated, copied, live] = bytes.map(|bytes| bytes as f64 / f64::from(1 << 20));
        writeln!(f, "minor collections: {}", self.minor)?;
        writeln!(f, "full collections: {}", self.full)?;
        writeln!(
            f,
            "MiB: {allocated:.1} allocated, {copied:.1} copied, {live:.1} live at the last full one"
        )?;
        let Statistics { objects_rescanned: objects, cards_rescanned: cards, .. } = self;
        let Statistics { processes_rescanned: processes, frames_rescanned: frames, .. } = self;
        write!(f, "rescanned: {objects} objects, {cards} cards, {processes} processes, {frames} frames")
    }
}
