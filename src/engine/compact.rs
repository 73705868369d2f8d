//! Sliding lent buffers together.
//!
//! The lent blocks are parked as if freed, so that a survey joins them with the free memory around
//! them into stretches. Each stretch leaves the stocks, its blocks slide down outside the locks, and
//! then they and the rest are taken in again.

use std::ops::Range;

use super::allocation::Allocation;
use super::lane::LaneRef;
use super::record::Flag;
use super::work::Work;
use super::{Books, Engine};
use crate::buddy::{Fit, GRAIN, length};
use crate::driver::{Access, Pattern, Transfer};
use crate::error::{Error, Result};
use crate::streams::Fences;

/// A block moves in copies as long as the gap, so a gap below this share of it is left. Gaps left
/// for the other reason, being small, get this share of all used bytes. Together that is under 1%.
const SHARE: u64 = 256;
const SMALL_GAP: u64 = 1 << 20;

/// What a compaction did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Compaction {
    /// The buffers that moved.
    pub moved_buffers: usize,
    /// Their granted bytes.
    pub moved_bytes: usize,
    /// The device copies that were queued.
    pub copies: usize,
}

/// A lent block that is out of its heap.
struct Mover<'a> {
    allocation: &'a mut Allocation,
    /// Its offsets. After a failure, all that may hold its data.
    range: Range<u64>,
    /// What to add to those to get addresses.
    base: u64,
    len: u64,
    /// The bytes of the block that come before the buffer.
    lead: u64,
}

struct Stretch<'a> {
    range: Range<u64>,
    movers: Vec<Mover<'a>>,
}

impl Allocation {
    fn is_movable(&self) -> bool {
        let pins = [Flag::Exported, Flag::Lost, Flag::Poisoned];
        self.lease.block.is_some()
            && self.alignment() as u64 == GRAIN
            && !self.is_kept_by_a_graph()
            && !self.record.get().is_some_and(|record| pins.into_iter().any(|pin| record.has(pin)))
    }
}

impl Engine {
    pub fn compact(&self, lane: &LaneRef, mut lent: Vec<&mut Allocation>) -> Result<Compaction> {
        let work = lane.begin_live_work("compaction")?;
        if lent.iter().any(|allocation| !std::ptr::eq(&**allocation.engine(), self)) {
            return Err(Error::ForeignBuffer);
        }
        let mut done = Compaction::default();
        if self.pass_through {
            return Ok(done);
        }
        lent.retain(|allocation| allocation.is_movable());
        self.examine_all_freed();
        self.learn_progress()?;

        let _resize = self.resize.lock();
        if self.is_held() {
            return Ok(done);
        }
        let (mut stretches, mut fences, used) = self.with_books(|books| {
            let (stretches, fences) = books.take_stretches(lane, lent);
            (stretches, fences, books.used())
        });
        let waited = fences.hold_back(&lane.timeline);
        if waited.is_ok() {
            fences = Fences::default();
        }
        // A share of the slab would make placement depend on the slab's size.
        let mut spare = used / SHARE;
        let slide = |stretch: &mut Stretch<'_>| self.slide(&work, stretch, &mut spare, &mut done);
        let outcome = waited.and_then(|()| stretches.iter_mut().try_for_each(slide));

        // Until the addresses that moved are all logged as freed, none may be logged as taken.
        let movers = stretches.iter().flat_map(|stretch| &stretch.movers);
        let origins: Vec<_> = movers.map(|mover| self.unlist(mover.allocation)).collect();
        self.with_books(|books| {
            stretches.iter_mut().for_each(|stretch| books.restore(lane, stretch, &fences))
        });
        for (Mover { allocation, .. }, origin) in
            stretches.iter().flat_map(|stretch| &stretch.movers).zip(origins)
        {
            self.instruments.restore_buffer(&allocation.lease, allocation.stream(), origin, true);
        }
        outcome.map(|()| done)
    }

    fn unlist(&self, allocation: &Allocation) -> Option<super::Origin> {
        self.instruments.end_region(&allocation.lease);
        self.instruments.remove_buffer(&allocation.lease, allocation.stream())
    }

    fn slide(
        &self,
        work: &Work<'_>,
        stretch: &mut Stretch<'_>,
        spare: &mut u64,
        done: &mut Compaction,
    ) -> Result<()> {
        let mut cursor = stretch.range.start;
        for mover in &mut stretch.movers {
            let aligned =
                if self.fit == Fit::Tight { cursor } else { cursor.next_multiple_of(mover.len) };
            let gap = mover.range.start.saturating_sub(aligned);
            if gap < mover.len.min(SMALL_GAP) && gap <= *spare {
                *spare -= gap;
            } else if gap >= mover.len / SHARE {
                self.move_down(work, mover, gap, done)?;
            }
            cursor = mover.range.end;
        }
        Ok(())
    }

    fn move_down(
        &self,
        work: &Work<'_>,
        mover: &mut Mover<'_>,
        gap: u64,
        done: &mut Compaction,
    ) -> Result<()> {
        work.uses(mover.allocation, 0..mover.allocation.bytes(), Access::Write)?;
        let from = mover.base.wrapping_add(mover.range.start);
        for at in (0..mover.len).step_by(gap as usize) {
            let place = |address| (Some(self.kind), address + at);
            let transfer = Transfer::contiguous(
                place(from - gap),
                place(from),
                gap.min(mover.len - at) as usize,
            );
            // SAFETY: both ends are in the stretch, which is ours and which the stream has waited
            // for. They don't overlap, as no copy is longer than the gap.
            if let Err(error) = unsafe { self.driver.copy(work.stream(), &transfer) } {
                if at > 0 {
                    mover.range.start -= gap;
                    mover.allocation.record().set(Flag::Poisoned);
                    self.instruments.stop_guarding(&mover.allocation.lease);
                }
                return Err(error.into());
            }
            done.copies += 1;
        }
        done.moved_buffers += 1;
        done.moved_bytes += mover.len as usize;
        // If the wipe fails, the block keeps what it left behind, to be wiped when it is freed.
        mover.range.start -= gap;
        if mover.allocation.is_wiped_on_free() {
            let left = gap.min(mover.len);
            // SAFETY: as above; the copies that read these bytes are ahead on the same stream.
            unsafe {
                self.driver.fill(
                    work.stream(),
                    from + mover.len - left,
                    Pattern::Byte(0),
                    left as usize,
                )
            }
            .inspect_err(|_| self.instruments.stop_guarding(&mover.allocation.lease))?;
        }
        mover.range.end -= gap;
        Ok(())
    }
}

impl Books<'_> {
    /// Takes out every stretch of free and lent memory, up to its last lent block.
    fn take_stretches<'a>(
        &mut self,
        lane: &LaneRef,
        lent: Vec<&'a mut Allocation>,
    ) -> (Vec<Stretch<'a>>, Fences) {
        self.bank_peak();
        self.survey(None).tidy();
        let mut parked = Vec::new();
        for allocation in lent {
            let (owner, Some(block)) =
                (self.index_of(&allocation.lease.lane), allocation.lease.block)
            else {
                continue;
            };
            let state = &mut *self.states[owner];
            let range = state.stock.heap.range(block);
            let base = state.bases.address(range.start).wrapping_sub(range.start);
            let lead = allocation.address() - state.bases.address(range.start);
            let ticket = state.stock.park(block, Fences::default());
            parked.push((
                owner,
                ticket,
                Mover { allocation, len: length(&range), range, base, lead },
            ));
        }
        parked.sort_unstable_by_key(|(_, _, mover)| mover.range.start);

        let mut survey = self.survey(Some(&lane.timeline));
        let pieces = survey.all_pieces();
        let mut around = pieces.stretches().peekable();
        let mut stretches: Vec<Stretch<'a>> = Vec::new();
        for (owner, ticket, mover) in parked {
            // A block in a root that others still use is in no piece, and stays.
            let Some(end) = pieces.end_of_piece(mover.range.start) else {
                survey.holdings[owner + 1].stock.unpark(ticket);
                continue;
            };
            while around.next_if(|free| free.end < end).is_some() {}
            let start = around.peek().map_or(mover.range.start, |free| free.start);
            match stretches.last_mut().filter(|last| last.range.start == start) {
                Some(last) => {
                    last.range.end = end;
                    last.movers.push(mover);
                }
                None => stretches.push(Stretch { range: start..end, movers: vec![mover] }),
            }
        }
        let mut fences = Fences::default();
        stretches
            .iter()
            .for_each(|stretch| fences.merge(&survey.carve(&pieces, &stretch.range, 0)));
        (stretches, fences)
    }

    /// Puts a stretch's blocks back in their heaps, and gives the rest to the lane that moved them.
    /// `unwaited` is what that lane failed to wait for.
    fn restore(&mut self, lane: &LaneRef, stretch: &mut Stretch<'_>, unwaited: &Fences) {
        self.reserve.resizes += 1;
        let mut cursor = stretch.range.start;
        for Mover { allocation, range, base, len, lead } in &mut stretch.movers {
            self.free_to(lane, cursor..range.start, unwaited);
            cursor = range.end;
            let owner = self.index_of(&allocation.lease.lane);
            let (state, lease) = (&mut *self.states[owner], &mut *allocation.lease);
            lease.address = base.wrapping_add(range.start) + *lead;
            lease.block = Some(state.stock.heap.adopt(range.clone()));
            state.tally.used += length(range) - *len;
            state.tally.peak = state.tally.peak.max(state.tally.used);
        }
        self.free_to(lane, cursor..stretch.range.end, unwaited);
    }

    fn free_to(&mut self, lane: &LaneRef, range: Range<u64>, unwaited: &Fences) {
        if !range.is_empty() {
            let own = self.index_of(lane);
            let state = &mut *self.states[own];
            self.reserve.slabs.lend(&range, &mut state.bases);
            let block = state.stock.heap.adopt(range);
            state.stock.free_after(block, unwaited.clone());
        }
    }
}
