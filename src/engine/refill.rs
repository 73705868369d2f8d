//! Finding a block, in the order of what it costs: the stream's own memory, idle memory, another
//! stream's behind a wait, everything merged, and last a new slab.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use super::lane::{LaneRef, LaneState};
use super::lease::{Lease, Need};
use super::slabs::Slabs;
use super::{Books, Engine, Reserve};
use crate::buddy::{Block, Fit, length};
use crate::driver::MemoryKind;
use crate::error::{Error, Result};
use crate::streams::{Fences, Pieces, Survey};

/// How many streams' fences an ordinary miss asks about. Under pressure it asks about all.
const POLLS_PER_MISS: usize = 4;

/// Asking costs several driver calls, so a stream that hands its buffers to another first lets this
/// much wait. The CPU's own memory is asked about at once, as it is best reused while in its cache.
const BATCH_BLOCKS: u64 = 32;
const BATCH_BYTES: u64 = 32 << 20;

/// A block, and what its new owner must wait for before touching it.
pub(super) type Grant = (Lease, Fences);

impl Engine {
    pub(super) fn acquire(&self, lane: &LaneRef, need: Need) -> Result<Grant> {
        if self.pass_through {
            return Ok((self.pass_to_driver(lane, need)?, Fences::default()));
        }
        if let Some(lease) = self.take_without_waiting(lane, need)? {
            return Ok((lease, Fences::default()));
        }
        self.learn_progress()?;
        let look = || {
            self.with_books(|books| {
                self.take_anywhere(books, lane, need)
                    .map_err(|error| (error, books.reserve.resizes))
            })
        };
        let (error, resizes) = match look() {
            Ok(grant) => return Ok(grant),
            Err(refusal) => refusal,
        };
        self.examine_all_freed();
        // Another thread may have been growing the pool, or had its memory out for compaction.
        let _resize = self.resize.lock();
        let is_stale = self.is_checking() || resizes != self.centre.lock().reserve.resizes;
        match if is_stale { look().map_err(|(error, _)| error) } else { Err(error) } {
            Err(Error::OutOfMemory(shortage)) => {
                Ok((self.grow(lane, need, shortage)?, Fences::default()))
            }
            result => result,
        }
    }

    fn take_without_waiting(&self, lane: &LaneRef, need: Need) -> Result<Option<Lease>> {
        let mut fences = Fences::default();
        let mut state = lane.lock();
        if let Some(lease) = take_own(lane, &mut state, need) {
            return Ok(Some(lease));
        }
        let heads = state.stock.watch(POLLS_PER_MISS, &mut fences);
        let waiting = state.stock.waiting_blocks() as u64;
        drop(state);
        if waiting > 0 {
            if waiting >= BATCH_BLOCKS
                || waiting.saturating_mul(need.len) >= BATCH_BYTES
                || self.kind == MemoryKind::Pinned
            {
                fences.poll()?;
            }
            let mut state = lane.lock();
            state.stock.collect(&heads);
            if let Some(lease) = take_own(lane, &mut state, need) {
                return Ok(Some(lease));
            }
        }

        let mut fences = Fences::default();
        let mut centre = self.centre.lock();
        let heads = centre.reserve.stock.watch(POLLS_PER_MISS, &mut fences);
        if !heads.is_empty() {
            drop(centre);
            fences.poll()?;
            centre = self.centre.lock();
            centre.reserve.stock.collect(&heads);
        }
        Ok(centre.serve(lane, need))
    }

    /// Asks how far every stream has come, so that a survey can tell idle memory from busy. It
    /// also brings a kernel's fault to light, which must not pass for a lack of memory.
    pub(super) fn learn_progress(&self) -> Result<()> {
        let mut fences = Fences::default();
        let timelines: Vec<_> = self.with_books(|books| {
            for holding in books.survey(None).holdings {
                holding.stock.watch(usize::MAX, &mut fences);
            }
            books.lanes.iter().map(|lane| lane.timeline.clone()).collect()
        });
        timelines.iter().try_for_each(|timeline| timeline.probe())?;
        fences.poll()
    }

    fn take_anywhere(&self, books: &mut Books<'_>, lane: &LaneRef, need: Need) -> Result<Grant> {
        let own = books.index_of(lane);
        books.bank_peak();
        for holding in books.survey(None).holdings {
            let heads = holding.stock.watch(usize::MAX, &mut Fences::default());
            holding.stock.collect(&heads);
        }
        if let Some(lease) = books.reserve.serve(lane, &mut books.states[own], need) {
            return Ok((lease, Fences::default()));
        }

        let (pieces, window) = self.find_window(books, lane, need);
        let hoard = books.reserve.slabs.total() / 4;
        let mut survey = books.survey(Some(&lane.timeline));
        let (owner, block, fences) = if let Some(window) = window {
            let fences = survey.carve(&pieces, &window, hoard);
            let state = &mut *books.states[own];
            books.reserve.slabs.lend(&window, &mut state.bases);
            (own, state.stock.heap.adopt(window), fences)
        } else if let Some((holding, block, fences)) =
            need.len_in_gap().and_then(|len| survey.take_gap(len))
        {
            (holding - 1, block, fences)
        } else {
            let largest = self.largest_in(&survey, &pieces);
            return Err(self.out_of_memory(books, need, largest));
        };

        let fences = fences.without(&lane.timeline);
        books.reserve.counters.misses += 1;
        books.reserve.counters.waits += u64::from(!fences.is_empty());
        let state = &mut *books.states[owner];
        let owner =
            LaneRef::to_listed(&books.lanes[owner], state).expect("a lane with a used block lives");
        Ok((Lease::of_block(owner, state, block, need), fences))
    }

    /// A place for the block, and the pieces that it is among. With no place, those are all of them.
    fn find_window(
        &self,
        books: &mut Books<'_>,
        lane: &LaneRef,
        need: Need,
    ) -> (Pieces, Option<Range<u64>>) {
        let is_crowded = books.survey(None).is_crowded();
        let mut look = |list: &dyn Fn(&mut Survey<'_>) -> Pieces| {
            let pieces = list(&mut books.survey(Some(&lane.timeline)));
            let window = pieces.choose(|free| self.place(free, need, &books.reserve.slabs));
            (pieces, window)
        };
        // Merging everything finds the best place. Among many blocks, a good one will do.
        if is_crowded {
            if let found @ (_, Some(_)) = look(&|survey| survey.ready_pieces()) {
                return found;
            }
            if let found @ (_, Some(_)) = look(&|survey| survey.likely_pieces(need.search)) {
                return found;
            }
        }
        look(&|survey| {
            survey.tidy();
            survey.all_pieces()
        })
    }

    /// Where in a free stretch the block can go.
    fn place(&self, free: &Range<u64>, need: Need, slabs: &Slabs) -> Option<Range<u64>> {
        let start = match self.fit {
            Fit::Tight => {
                let address = slabs.address(free.start);
                free.start.checked_add(address.checked_next_multiple_of(need.align)? - address)?
            }
            Fit::PowerOfTwo => free.start.checked_next_multiple_of(need.len)?,
        };
        Some(start..start.checked_add(need.len)?).filter(|window| window.end <= free.end)
    }

    pub fn count_failure(&self) {
        self.failures.fetch_add(1, Relaxed);
    }
}

fn take_own(lane: &LaneRef, state: &mut LaneState, need: Need) -> Option<Lease> {
    if let Some(lease) = Lease::from_heap(lane, state, need) {
        return Some(lease);
    }
    state.stock.heap.tidy();
    Lease::from_heap(lane, state, need).or_else(|| {
        let block = state.stock.heap.allocate_in_gap(need.len_in_gap()?)?;
        Some(Lease::of_block(lane.share(state), state, block, need))
    })
}

impl Reserve {
    /// Serves a need from the lane's own memory, topped up with idle memory if it must be.
    ///
    /// The lane gets exactly what it lacks, never a whole root or a larger piece. So it holds no
    /// untouched memory that another stream would have to wait for, and nothing that it does can
    /// depend on how much of the slab is left.
    pub(super) fn serve(
        &mut self,
        lane: &LaneRef,
        state: &mut LaneState,
        need: Need,
    ) -> Option<Lease> {
        if let Some(lease) = take_own(lane, state, need) {
            return Some(lease);
        }
        let range = self.take_idle(state, need.search)?;
        self.slabs.lend(&range, &mut state.bases);
        self.counters.misses += 1;
        state.stock.heap.add(range);
        Lease::from_heap(lane, state, need)
    }

    /// Idle memory that gives the lane a free run of `len` bytes, which it lacks.
    fn take_idle(&mut self, state: &LaneState, len: u64) -> Option<Range<u64>> {
        let (idle, own) = (&mut self.stock.heap, &state.stock.heap);
        let fitting = idle.best_fit(len);
        // At the untouched end of the slab, the lane's last free run can simply be lengthened.
        if let Some((end, last)) = idle.top().zip(own.top())
            && fitting.is_none_or(|run| run == end)
        {
            let (untouched, last) = (idle.range(Block::Run(end)), own.range(Block::Run(last)));
            if last.end == untouched.start && length(&last) + length(&untouched) >= len {
                return Some(idle.evict_part(end, len - length(&last)));
            }
        }
        Some(idle.evict_part(fitting?, len))
    }
}
