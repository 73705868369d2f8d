//! The driver allocations that an engine holds, and the offset space that they share.
//!
//! Slab `i` begins at offset `i << 44` and is shorter than that step, so no run ever spans two
//! slabs, even when the driver has placed them side by side.

use std::ops::Range;

const SLAB_BITS: u32 = 44;

#[derive(Clone, Copy)]
pub(super) struct Slab {
    pub address: u64,
    pub start: u64,
    pub len: u64,
    /// Whether this is the slab that `trim` keeps.
    pub initial: bool,
    high_water: u64,
}

impl Slab {
    pub fn range(&self) -> Range<u64> {
        self.start..self.start + self.len
    }
}

#[derive(Default)]
pub(super) struct Slabs {
    slots: Vec<Option<Slab>>,
    vacant: Vec<usize>,
    total: u64,
    /// The sum of the present slabs' high-water marks, and the most that it has been.
    touched: u64,
    high_water: u64,
}

#[inline(always)]
fn slot_of(offset: u64) -> usize {
    (offset >> SLAB_BITS) as usize
}

impl Slabs {
    pub fn is_full(&self) -> bool {
        self.vacant.is_empty() && self.slots.len() == slot_of(u64::MAX)
    }

    pub fn add(&mut self, address: u64, len: u64, initial: bool) -> Range<u64> {
        let slot = self.vacant.pop().unwrap_or(self.slots.len());
        self.slots.resize(self.slots.len().max(slot + 1), None);
        self.total += len;
        let start = (slot as u64) << SLAB_BITS;
        self.slots[slot].insert(Slab { address, start, len, initial, high_water: 0 }).range()
    }

    pub fn remove(&mut self, offset: u64) {
        if let Some(slab) = self.slots[slot_of(offset)].take() {
            self.vacant.push(slot_of(offset));
            self.total -= slab.len;
            self.touched -= slab.high_water;
        }
    }

    pub fn at(&self, offset: u64) -> Slab {
        self.slots[slot_of(offset)].expect("a stock holds only memory of present slabs")
    }

    pub fn address(&self, offset: u64) -> u64 {
        let slab = self.at(offset);
        slab.address + (offset - slab.start)
    }

    /// Notes that a lane gets this range, and lets it work out the addresses there.
    pub fn lend(&mut self, range: &Range<u64>, bases: &mut Bases) {
        let (slot, mut slab) = (slot_of(range.start), self.at(range.start));
        let rise = (range.end - slab.start).saturating_sub(slab.high_water);
        slab.high_water += rise;
        self.slots[slot] = Some(slab);
        self.touched += rise;
        self.high_water = self.high_water.max(self.touched);
        bases.0.resize(bases.0.len().max(slot + 1), 0);
        bases.0[slot] = slab.address.wrapping_sub(slab.start);
    }

    pub fn iter(&self) -> impl Iterator<Item = &Slab> {
        self.slots.iter().flatten()
    }

    pub fn total(&self) -> u64 {
        self.total
    }

    pub fn high_water(&self) -> u64 {
        self.high_water
    }
}

/// A lane's copy of what to add to an offset, for each slab, to get an address.
#[derive(Default)]
pub(super) struct Bases(Vec<u64>);

impl Bases {
    #[inline(always)]
    pub fn address(&self, offset: u64) -> u64 {
        self.0[slot_of(offset)].wrapping_add(offset)
    }

    /// The way back, if there is only one slab that the address can be in.
    #[inline(always)]
    pub fn offset(&self, address: u64) -> Option<u64> {
        if let [base] = self.0[..] { Some(address.wrapping_sub(base)) } else { None }
    }
}
