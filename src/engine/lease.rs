//! A block on loan from a lane, and the lane's accounts of it. The fast path is here.

use std::ops::Range;

use super::Engine;
use super::lane::{LaneRef, LaneState};
use crate::buddy::{Block, Fit, GRAIN, ROOT_BYTES, length};
use crate::streams::Fences;

/// What a request takes from a heap.
#[derive(Clone, Copy)]
pub(super) struct Need {
    /// What was asked for, which is not 0.
    pub bytes: usize,
    /// The block's length. `u64::MAX` if it overflows.
    pub len: u64,
    /// The length of a run that is sure to hold the block, however that run is aligned.
    pub search: u64,
    pub align: u64,
    /// Guard bytes ahead of the buffer.
    pub lead: u64,
}

impl Need {
    /// The length to take from a gap in a root, unless the block is too long or too aligned for one.
    pub fn len_in_gap(self) -> Option<u64> {
        (self.len == self.search && self.len < ROOT_BYTES).then_some(self.len)
    }
}

impl Engine {
    pub(super) fn need(&self, bytes: usize, align: usize) -> Need {
        let align = align.max(GRAIN as usize);
        let (lead, trail) = self.instruments.margins(align);
        let padded = bytes.saturating_add(lead).saturating_add(trail);
        let grant = |bytes| self.fit.granted_bytes(bytes).map_or(u64::MAX, |len| len as u64);
        let search = grant(padded.saturating_add(align - GRAIN as usize));
        // Only the tight fit can hand back what alignment skips.
        let len = if self.fit == Fit::Tight && !self.pass_through { grant(padded) } else { search };
        Need { bytes, len, search, align: align as u64, lead: lead as u64 }
    }
}

/// It is ended by one of the methods that take `self`. Merely dropping it would lose the block.
#[must_use]
pub(super) struct Lease {
    /// The lane whose heap the block belongs to.
    pub lane: LaneRef,
    /// `None` for an empty buffer.
    pub block: Option<Block>,
    pub address: u64,
    pub bytes: usize,
}

impl Lease {
    /// The fast path in: one lock, and no driver call.
    #[inline(always)]
    pub fn from_own_memory(lane: &LaneRef, bytes: usize) -> Option<Self> {
        let (block, address) = take_counted(lane, bytes)?;
        // SAFETY: `take_counted` has counted this reference, for nothing else.
        Some(Self { lane: unsafe { lane.already_counted() }, block: Some(block), address, bytes })
    }

    /// The fast path out, for a block that only its own lane's stream has used, and that has no
    /// margin or surplus.
    #[inline(always)]
    pub fn free(self) {
        give_back(self.lane, self.block, self.address, self.bytes);
    }

    /// Frees the block, which rejoins its heap once these fences have passed.
    pub fn free_after(self, fences: Fences) {
        let Self { lane, block, bytes, .. } = self;
        lane.drop_after(|state| {
            if let Some(block) = block {
                state.count_free(bytes, length(&state.stock.heap.range(block)));
                state.stock.recycle_after(block, fences);
            }
        });
    }

    pub fn empty(lane: &LaneRef) -> Self {
        Self { lane: lane.clone(), block: None, address: 0, bytes: 0 }
    }

    /// Serves any need from the lane's heap, given its locked `state`.
    pub fn from_heap(lane: &LaneRef, state: &mut LaneState, need: Need) -> Option<Self> {
        let (mut block, offset) = state.stock.heap.allocate(need.search)?;
        if need.len < need.search {
            let address = state.bases.address(offset);
            let skipped = address.next_multiple_of(need.align) - address;
            let heap = &mut state.stock.heap;
            if skipped > 0 {
                let (front, rest) = heap.split(block, skipped);
                heap.free(front);
                block = rest;
            }
            if skipped + need.len < need.search {
                let (kept, back) = heap.split(block, need.len);
                heap.free(back);
                block = kept;
            }
        }
        Some(Self::of_block(lane.share(state), state, block, need))
    }

    /// Leases a used block of the lane's heap that is right for the need.
    pub fn of_block(lane: LaneRef, state: &mut LaneState, block: Block, need: Need) -> Self {
        let start = state.bases.address(state.stock.heap.range(block).start);
        state.count_allocation(need.bytes, need.len);
        Self {
            lane,
            block: Some(block),
            address: start.next_multiple_of(need.align) + need.lead,
            bytes: need.bytes,
        }
    }

    /// The addresses of the whole block.
    pub fn extent(&self) -> Range<u64> {
        self.extent_in(&self.lane.lock())
    }

    fn extent_in(&self, state: &LaneState) -> Range<u64> {
        let Some(block) = self.block else { return 0..0 };
        let range = state.stock.heap.range(block);
        let start = state.bases.address(range.start);
        start..start + length(&range)
    }

    /// Shortens the buffer. Given the length that its block keeps, also frees the rest.
    pub fn shrink(&mut self, bytes: usize, keep: Option<(u64, Fences)>) {
        let mut state = self.lane.lock();
        state.tally.requested -= (self.bytes - bytes) as u64;
        self.bytes = bytes;
        let len = length(&self.extent_in(&state));
        if let Some((block, (kept_len, fences))) = self.block.zip(keep.filter(|keep| keep.0 < len))
        {
            let (kept, tail) = state.stock.heap.split(block, kept_len);
            self.block = Some(kept);
            state.tally.used -= len - kept_len;
            state.stock.free_after(tail, fences);
        }
    }

    #[cold]
    pub fn quarantine(self) {
        self.hold().quarantine();
    }

    /// Ends the buffer's life, while its block stays in use.
    pub fn hold(self) -> Held {
        let mut state = self.lane.lock();
        let extent = self.extent_in(&state);
        state.count_free(self.bytes, 0);
        state.tally.held += length(&extent);
        drop(state);
        Held { lease: self, extent }
    }
}

/// These two hold the allocator's inlined code once, and pass all that they need in registers.
#[inline(never)]
fn take_counted(lane: &LaneRef, bytes: usize) -> Option<(Block, u64)> {
    let len = lane.fit.granted_bytes(bytes).filter(|&len| len != 0)? as u64;
    let mut state = lane.lock();
    let (block, offset) = state.stock.heap.allocate(len)?;
    state.count_allocation(bytes, len);
    std::mem::forget(lane.share(&mut state));
    Some((block, state.bases.address(offset)))
}

#[inline(never)]
fn give_back(lane: LaneRef, block: Option<Block>, address: u64, bytes: usize) {
    let len = lane.fit.granted_bytes(bytes).unwrap_or(0) as u64;
    lane.drop_after(|state| {
        if let Some(block) = block {
            let heap = &mut state.stock.heap;
            let start = state.bases.offset(address).unwrap_or_else(|| heap.range(block).start);
            heap.recycle(block, start..start + len);
            state.count_free(bytes, len);
        }
    });
}

/// A block whose buffer is gone. Like a lease, it must be ended by one of its methods.
#[must_use]
pub(super) struct Held {
    pub lease: Lease,
    pub extent: Range<u64>,
}

impl Held {
    pub fn free_after(self, fences: Fences) {
        self.end(|state, block| state.stock.recycle_after(block, fences));
    }

    /// Takes the block off the lane's accounts, for `dispose` to do with as it will.
    pub fn end(self, dispose: impl FnOnce(&mut LaneState, Block)) {
        let Lease { lane, block, .. } = self.lease;
        lane.drop_after(|state| {
            state.tally.used -= length(&self.extent);
            state.tally.held -= length(&self.extent);
            if let Some(block) = block {
                dispose(state, block);
            }
        });
    }

    /// Keeps the block out of use for good. Its slab is then never freed either.
    pub fn quarantine(self) {
        let mut state = self.lease.lane.lock();
        state.tally.held -= length(&self.extent);
        state.tally.quarantined += length(&self.extent);
        drop(state);
        std::mem::forget(self.lease);
    }

    /// Gives the block to a new buffer that fits in it.
    pub fn revive(self, bytes: usize) -> Lease {
        let mut state = self.lease.lane.lock();
        state.tally.held -= length(&self.extent);
        state.count_allocation(bytes, 0);
        drop(state);
        Lease { bytes, ..self.lease }
    }
}

impl LaneState {
    #[inline(always)]
    fn count_free(&mut self, bytes: usize, len: u64) {
        self.tally.used -= len;
        self.tally.requested -= bytes as u64;
        self.tally.live -= 1;
    }

    #[inline(always)]
    fn count_allocation(&mut self, bytes: usize, len: u64) {
        let tally = &mut self.tally;
        tally.used += len;
        tally.peak = tally.peak.max(tally.used);
        tally.requested += bytes as u64;
        tally.live += 1;
        tally.allocations += 1;
    }
}
