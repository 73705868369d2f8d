//! What a request takes from the pool.

use crate::heap::{Fit, GRAIN};

/// The bytes to leave unused before and after a buffer.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Margins {
    pub lead: usize,
    pub trail: usize,
}

#[derive(Clone, Copy)]
pub(crate) struct Need {
    /// What was asked for, which is not 0.
    pub bytes: usize,
    /// The block's length. `u64::MAX` if it overflows.
    pub len: u64,
    /// The length of a stretch that is sure to hold the block, however that stretch is aligned.
    pub enough: u64,
    /// A power of two, and at least the grain.
    pub align: u64,
    /// The margin ahead of the buffer, a multiple of `align`.
    pub lead: u64,
    /// How much freed memory the host lets wait, before it asks the streams that used it.
    pub host_batch_bytes: u64,
    /// Whether the block is only to be cut up. Nothing touches its own addresses until then.
    pub is_reserve: bool,
}

impl Need {
    /// `align` is a power of two, and at least the grain.
    #[inline]
    pub fn new(fit: Fit, bytes: usize, align: usize, margins: Margins) -> Self {
        let padded = bytes.saturating_add(margins.lead).saturating_add(margins.trail);
        // At the frameworks' alignment, a spare grain could serve nothing, and would shift every hole.
        let unit = if align as u64 == 2 * GRAIN { align } else { 1 };
        let padded = padded.checked_next_multiple_of(unit).unwrap_or(usize::MAX);
        let grant = |bytes| fit.granted_bytes(bytes).map_or(u64::MAX, |len| len as u64);
        let enough = grant(padded.saturating_add(align - GRAIN as usize));
        // Only the tight fit can begin a block at any aligned address.
        let len = if fit == Fit::Tight { grant(padded) } else { enough };
        Self {
            bytes,
            len,
            enough,
            align: align as u64,
            lead: margins.lead as u64,
            host_batch_bytes: 0,
            is_reserve: false,
        }
    }

    /// The same request, for a block that has room to align the buffer inside it.
    pub fn aligned_within_block(self) -> Self {
        Self { len: self.enough, ..self }
    }

    /// Whether the block itself must begin at a multiple of `align`.
    pub fn has_aligned_block(self) -> bool {
        self.len < self.enough
    }

    /// The distance from `address` up to the next one at which the block may begin.
    #[inline]
    pub fn padding(self, address: u64) -> u64 {
        if self.has_aligned_block() { address.wrapping_neg() & (self.align - 1) } else { 0 }
    }
}
