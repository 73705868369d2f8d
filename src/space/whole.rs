//! All of one pool's memory of one kind.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::changed::ChangedLanes;
use super::extend;
use super::figures::{self, Figures, Room, Snapshot};
use super::held::Held;
use super::lane::{Lane, Owned};
use super::need::Need;
use super::rearrangement::Rearrangement;
use super::search::{self, Grant, Search};
use super::shared::{Counters, Shared};
use super::signal::Listener;
use super::slot::{Slot, Tier};
use super::tally::Tally;
use super::usable::Refusal;
use crate::error::{Error, Result};
use crate::heap::{Fit, PageSize, length};
use crate::order::{Fences, Timeline, Timelines};
use crate::sync::Mutex;
use crate::sync::atomic::{AtomicU64, AtomicUsize};

pub(crate) struct Space {
    shared: Mutex<Shared>,
    rearranging: Mutex<()>,
    timelines: Timelines,
    changed: Arc<ChangedLanes>,
    /// The number of streams' own lanes, for reading without the lock.
    lane_count: AtomicUsize,
    opened_lanes: AtomicU64,
}

impl Space {
    /// A space with no region yet. It has a page size if its free pages can be remapped.
    pub fn new(fit: Fit, page_size: Option<PageSize>, timelines: Timelines) -> Self {
        let shared = Shared::new(fit, page_size);
        Self {
            changed: shared.changed.clone(),
            shared: Mutex::new(shared),
            rearranging: Mutex::new(()),
            timelines,
            lane_count: AtomicUsize::new(0),
            opened_lanes: AtomicU64::new(0),
        }
    }

    /// Finds a block in the present regions, or says why there is none.
    pub fn take(&self, lane: &Lane, need: Need) -> Result<Result<Grant, Refusal>> {
        match search::take_own(lane, need)? {
            Some(slot) => Ok(Ok(slot.into())),
            None => Search::new(&self.shared, lane, need, self.timelines.host_waits()).run(),
        }
    }

    /// See [`extend::extend`].
    pub fn extend(&self, lane: &Lane, slot: &mut Slot, need: Need) -> Option<Fences> {
        extend::extend(&self.shared, lane, slot, need)
    }

    /// Serves a need from the lane's reserve, or says what room that has. `None` if it has no reserve.
    pub fn take_reserved(&self, lane: &Lane, need: Need) -> Option<Result<Grant, Room>> {
        let mut state = lane.lock();
        if let Some((slot, fences)) = state.take_reserved(need, &lane.timeline) {
            return Some(Ok(Grant { slot, fences: fences.without(&lane.timeline) }));
        }
        let reserve = state.reserve.as_ref()?;
        let (total, free) = (reserve.len(), reserve.free_bytes());
        Some(Err(Room { total, free, largest_block: reserve.largest_block(), ..Room::default() }))
    }

    /// See [`Shared::note_window`].
    pub fn note_window(&self, size: PageSize, pages: u64) {
        self.shared.lock().note_window(size, pages);
    }

    /// Frees what is left of a lane's reserve. Its blocks live on as ordinary ones.
    pub fn close_reserve(&self, lane: &Lane) {
        self.shared.lock().close_reserve(lane);
    }

    /// Called before a try for memory, by a request that will wait if that fails.
    pub fn listen(&self) -> Listener<'_> {
        let listener = self.changed.signal.listen();
        self.shared.lock().drain_changed();
        listener
    }

    /// Wakes those requests, as there is memory to be had that no lane knows of.
    pub fn wake_listeners(&self) {
        self.changed.signal.raise();
    }

    /// Waits for any rearrangement to end, and begins one.
    pub fn rearrange(&self) -> Rearrangement<'_> {
        Rearrangement::new(&self.shared, self.rearranging.lock())
    }

    /// Forgets a region that one block fills, and whose memory has gone back to the driver.
    pub fn remove_region_of(&self, lane: &Lane, held: Held) {
        let mut shared = self.shared.lock();
        let mut state = lane.lock();
        let offsets = held.evict(&mut state);
        shared.end_loan(&mut state, length(&offsets));
        shared.regions.remove_memory(&offsets);
        if let Some(reserve) = &mut state.reserve {
            reserve.promised += length(&offsets);
            shared.promised += length(&offsets);
        }
        self.wake_listeners();
    }

    /// Keeps every lane, present or future, off the fast path until the reason is removed.
    pub fn add_slow_path_reason(&self) {
        let mut shared = self.shared.lock();
        shared.slow_path_reasons += 1;
        shared.lanes.values().for_each(|listed| listed.lane.add_slow_path_reasons(1));
    }

    pub fn remove_slow_path_reason(&self) {
        let mut shared = self.shared.lock();
        shared.slow_path_reasons -= 1;
        shared.lanes.values().for_each(|listed| listed.lane.remove_slow_path_reason());
    }

    pub fn lane_count(&self) -> usize {
        self.lane_count.load(Relaxed)
    }

    pub fn contains(&self, address: u64) -> bool {
        let shared = self.shared.lock();
        shared
            .regions
            .iter()
            .any(|region| (region.address..region.address + region.len).contains(&address))
    }

    /// The addresses of each region.
    pub fn regions(&self) -> Vec<Range<u64>> {
        let shared = self.shared.lock();
        shared.regions.iter().map(|region| region.address..region.address + region.len).collect()
    }

    /// The addresses of the roots that a refusal on this lane has left undissolved, rising. Only an
    /// undivided lane has any.
    pub fn roots_kept_by(&self, lane: &Lane) -> Vec<Range<u64>> {
        let state = lane.lock();
        let address = |offset| state.bases.address(offset);
        let roots = state.heap(Tier::Large).roots();
        let mut roots: Vec<_> = roots.map(|root| address(root.start)..address(root.end)).collect();
        drop(state);
        roots.sort_unstable_by_key(|root| root.start);
        roots
    }

    /// The sums of the present lanes.
    pub fn tally(&self) -> Tally {
        let mut sum = Tally::default();
        self.shared.lock().lanes.values().for_each(|listed| sum += listed.lane.lock().tally);
        sum
    }

    pub fn figures(&self) -> Figures {
        let snapshot = Snapshot::of(&self.shared.lock());
        snapshot.finish()
    }

    /// Whether the free stretches hold `len` bytes of whole pages, just after a refusal on this lane.
    pub fn has_whole_pages(&self, lane: &Lane, size: PageSize, len: u64) -> bool {
        figures::has_whole_pages(&self.shared.lock(), lane, size, len)
    }

    pub fn reset_counters(&self) {
        let shared = &mut *self.shared.lock();
        shared.counters = Counters { most_lent: shared.lent, ..Counters::default() };
        for listed in shared.lanes.values() {
            let tally = &mut listed.lane.lock().tally;
            (tally.peak, tally.hits, tally.misses) = (tally.used, 0, 0);
        }
    }

    /// Checks every invariant, in time that grows with the blocks.
    pub fn check(&self) -> Result<()> {
        let _no_memory_is_out = self.rearrange();
        figures::check(&self.shared.lock()).map_err(|what| Error::Inconsistent { what })
    }

    /// Lists a new lane, which has one reference counted.
    pub(super) fn open<T: Send + Sync + 'static>(
        &self,
        timeline: Arc<Timeline>,
        is_second: bool,
        owner: T,
    ) -> Arc<Owned<T>> {
        let (serial, mut shared) = (self.opened_lanes.fetch_add(1, Relaxed), self.shared.lock());
        let lane = Lane::new(serial, timeline, shared.fit, shared.changed.clone(), is_second);
        lane.add_slow_path_reasons(shared.slow_path_reasons + usize::from(is_second));
        let owned = Arc::new(Owned { lane, owner });
        shared.lanes.insert(serial, owned.clone());
        self.lane_count.fetch_add(usize::from(!is_second), Relaxed);
        owned
    }

    /// Fences a lane's stream for the last time, and takes back its memory.
    pub(super) fn retire(&self, lane: &Lane) {
        if !lane.is_second {
            lane.timeline.close();
        }
        let listed = self.shared.lock().retire(lane);
        self.lane_count.fetch_sub(usize::from(!lane.is_second), Relaxed);
        drop(listed);
    }
}
