//! What the reader refuses to exceed, so that no input exhausts memory.

/// The longest line of a log, in bytes of UTF-8 without the line end.
pub const MAX_LINE_BYTES: usize = 65_536;
/// The most streams that a log may use.
pub const MAX_STREAMS: usize = 16_384;
/// The most blocks that a log may hold live at once.
pub const MAX_LIVE_BLOCKS: usize = 2_000_000;
/// The last line on which the header may stand.
pub(super) const LAST_HEADER_LINE: u64 = 100;
