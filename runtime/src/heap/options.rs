//! A heap's settings.

/// The settings of a heap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Options {
    /// How many bytes may be live before an allocation throws `out_of_memory`. It is 16 GiB by default, and
    /// 512 MiB with 32-bit words.
    pub limit: usize,
    /// The nursery's size in bytes: 8 MiB by default. At most a quarter of the limit is used.
    pub nursery: usize,
    /// Which tags are those of pointers: bit N for tag N. By default the even ones are.
    pub pointer_tags: u8,
    /// Checks the whole heap around each collection, and poisons what the collection leaves.
    pub verify: bool,
}

impl Default for Options {
    fn default() -> Options {
        let limit = usize::try_from(16_u64 << 30).unwrap_or(512 << 20);
        Options { limit, nursery: 8 << 20, pointer_tags: 0x55, verify: false }
    }
}

/// Reads a number of bytes, such as `65536`, `64K`, `512M` or `2G`.
pub fn parse_size(text: &str) -> Result<usize, String> {
    let units = [("K", 10), ("M", 20), ("G", 30), ("", 0)];
    let (digits, shift) =
        units.iter().find_map(|&(unit, shift)| Some((text.strip_suffix(unit)?, shift))).unzip();
    let size = digits.and_then(|digits| digits.parse::<usize>().ok()?.checked_mul(1 << shift?));
    size.ok_or_else(|| "it must be a number of bytes that fits a word, such as 65536, 64K, 512M or 2G".into())
}
