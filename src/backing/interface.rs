//! What the rest of the pool asks of its backing.

use std::ops::Range;

use crate::config::Limits;
use crate::error::Result;
use crate::order::Fences;
use crate::space::{Grant, Held, Lane, Need, Rearrangement, Refusal, Room, Space, Withdrawn};

/// Why a backing could not make room for a request.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Obstacle {
    /// The block would not fit even if every other were freed.
    NeverFits,
    AtLimit,
    DriverRefused,
    /// The pages are there, but the driver has no addresses to map them at.
    NoAddresses,
}

pub(crate) trait Backing: Send + Sync {
    fn limits(&self) -> Limits;

    /// Whether freed memory serves later requests. Only then can a block be cut or moved, and only
    /// then can a free skip [`Self::free`].
    fn reuses_memory(&self) -> bool;

    /// The room that users should be told of, given that in the present regions.
    fn room(&self, in_regions: Room) -> Room;

    /// Whether it has mapped some of the regions' memory at this address too.
    fn has_second_address(&self, _address: u64) -> bool {
        false
    }

    /// Whether the block would not fit even if every other were freed.
    fn can_never_serve(&self, space: &Rearrangement<'_>, need: Need) -> bool;

    /// Serves a need for which no free stretch has a place. If it looks at the free memory again,
    /// it replaces the refusal.
    fn extend(
        &self,
        space: &Rearrangement<'_>,
        lane: &Lane,
        need: Need,
        refusal: &mut Refusal,
    ) -> Result<Result<Grant, Obstacle>>;

    /// Puts memory at the addresses of a stitched block that has been cut from a reserve.
    fn map_cut(&self, _space: &Space, _addresses: Range<u64>) -> Result<()> {
        Ok(())
    }

    /// Frees a block of `lane` behind the fences of the other streams that used it.
    fn free(&self, space: &Space, lane: &Lane, block: Held, last_uses: Fences) -> Result<()>;

    /// Gives back what the pool can do without, and returns its bytes.
    fn trim(&self, space: &Rearrangement<'_>) -> Result<usize>;

    /// Gives this memory back once its last uses have finished, and returns its bytes. What can't be
    /// freed stays the pool's.
    fn release(&self, space: &Rearrangement<'_>, parts: Vec<Withdrawn<'_>>) -> Result<usize>;
}
