//! The addresses that windows are cut from.
//!
//! `cuMemAddressReserve` takes longer with each range that the process has reserved: over a
//! millisecond among ten thousand. So windows share a few long ranges, the tracts.

use std::ops::Range;

use crate::backing::supply::Supply;
use crate::error::Result;
use crate::heap::{Fit, PageSize, RangeSet, length};

/// A new tract adds at least one part in this many, so their number is logarithmic.
const GROWTH: u64 = 4;

/// The addresses from one call to the driver. Some of them are always in use.
struct Tract {
    extent: Range<u64>,
    free: RangeSet,
}

impl Tract {
    fn take(&mut self, len: u64, align: u64) -> Option<u64> {
        let place_in = |free: Range<u64>| {
            let start = free.start.checked_next_multiple_of(align)?;
            (start <= free.end - len).then_some(start)
        };
        let start = self.free.ascending(len, 0).find_map(place_in)?;
        self.free.remove(&(start..start + len));
        Some(start)
    }
}

pub(super) struct Addresses {
    size: PageSize,
    /// The oldest come first and are filled first, so that the newest can empty.
    tracts: Vec<Tract>,
}

impl Addresses {
    pub fn new(size: PageSize) -> Self {
        Self { size, tracts: Vec::new() }
    }

    /// `len` is whole pages, and `align` at least one. Returns `None` if the driver has too few.
    pub fn take(&mut self, supply: &Supply, len: u64, align: u64) -> Result<Option<u64>> {
        if let Some(start) = self.tracts.iter_mut().find_map(|tract| tract.take(len, align)) {
            return Ok(Some(start));
        }
        let so_far: u64 = self.tracts.iter().map(|tract| length(&tract.extent)).sum();
        let ample = (so_far / GROWTH).next_multiple_of(self.size.bytes());
        for wanted in (ample > len).then_some(ample).into_iter().chain([len]) {
            if let Some(start) = supply.reserve_addresses(wanted, align)? {
                let (extent, mut free) = (start..start + wanted, RangeSet::new(Fit::Tight));
                free.insert(extent.clone());
                free.remove(&(start..start + len));
                self.tracts.push(Tract { extent, free });
                return Ok(Some(start));
            }
        }
        Ok(None)
    }

    /// A tract goes back to the driver with its last addresses. If that fails, they stay the caller's.
    ///
    /// # Safety
    /// This is what one [`Self::take`] gave, and nothing is mapped in it.
    pub unsafe fn give_back(&mut self, supply: &Supply, range: Range<u64>) -> Result<()> {
        let at = self.tracts.iter().position(|tract| tract.extent.contains(&range.start));
        let at = at.expect("the addresses came from a tract");
        let Tract { extent, free } = &mut self.tracts[at];
        if free.bytes() + length(&range) < length(extent) {
            free.insert(range);
        } else {
            // SAFETY: this is a whole tract, and every part of it was given back empty.
            unsafe { supply.free_addresses(extent.start, length(extent)) }?;
            self.tracts.remove(at);
        }
        Ok(())
    }
}
