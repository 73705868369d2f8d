//! One stream's share of an engine, and how long it lives.
//!
//! Stream handles and buffers count their references under the lane's lock, which allocating and
//! freeing take anyway. An `Arc` would add two atomic operations to each pair.

use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crossbeam_utils::CachePadded;

use super::capture::Capture;
use super::slabs::Bases;
use super::{Centre, Engine};
use crate::buddy::Fit;
use crate::driver::{OwnedStream, RawStream};
use crate::error::{Error, Result};
use crate::fork::Process;
use crate::streams::{Holding, Stock, Survey, Timeline};
use crate::sync::atomic::{AtomicU64, AtomicUsize};
use crate::sync::{BriefGuard, BriefLock, Mutex};

pub(crate) struct Lane {
    pub engine: Arc<Engine>,
    pub timeline: Arc<Timeline>,
    /// `None` for the host's lane, and for a raw stream's, which its owner may destroy.
    pub stream: Option<Arc<dyn OwnedStream>>,
    /// Copies of the engine's, to save the fast path a load.
    pub(super) fit: Fit,
    process: Process,
    pub(super) serial: u64,
    /// How many reasons there are to leave the fast path: instruments, holds, a capture.
    pub(super) detours: AtomicUsize,
    /// Counts the calls and chores that are queueing work, and our capture; see `work`.
    pub(super) activity: CachePadded<AtomicUsize>,
    pub(super) capture: Mutex<Option<Capture>>,
    state: CachePadded<BriefLock<LaneState>>,
}

pub(super) struct LaneState {
    /// The number of `LaneRef`s. At zero the lane retires, and it never rises again.
    references: usize,
    pub tally: Tally,
    pub bases: Bases,
    pub stock: Stock,
}

/// All in bytes, but for `live` and `allocations`.
#[derive(Clone, Copy, Default)]
pub(super) struct Tally {
    pub used: u64,
    pub peak: u64,
    pub requested: u64,
    pub live: u64,
    pub allocations: u64,
    pub held: u64,
    pub quarantined: u64,
}

impl LaneState {
    pub fn is_retiring(&self) -> bool {
        self.references == 0
    }
}

impl Lane {
    #[inline(always)]
    pub(super) fn lock(&self) -> BriefGuard<'_, LaneState> {
        self.state.lock()
    }

    #[inline(always)]
    pub(super) fn is_plain(&self) -> bool {
        self.detours.load(Relaxed) == 0 && self.process.is_current()
    }

    #[inline]
    pub fn refuse_if_forked(&self) -> Result<()> {
        if self.process.is_current() { Ok(()) } else { Err(Error::Forked) }
    }
}

/// Keeps a lane, and so its engine and slabs, alive. Never drop one under an engine's lock.
pub(crate) struct LaneRef(NonNull<Lane>);

const _: fn() = || {
    fn shared<T: Send + Sync>() {}
    shared::<Lane>();
};

// SAFETY: this is a counted shared reference to a `Lane`, which is `Send + Sync`, as checked above.
unsafe impl Send for LaneRef {}
// SAFETY: as for `Send`.
unsafe impl Sync for LaneRef {}

impl LaneRef {
    /// Another reference, counted in this lane's locked `state`.
    #[inline(always)]
    pub(super) fn share(&self, state: &mut LaneState) -> Self {
        state.references += 1;
        Self(self.0)
    }

    /// # Safety
    /// A reference to this lane was counted and then forgotten, and this takes its place.
    #[inline(always)]
    pub(super) unsafe fn already_counted(&self) -> Self {
        Self(self.0)
    }

    /// A reference to a listed lane, given its locked `state`, unless it is retiring.
    pub(super) fn to_listed(lane: &Arc<Lane>, state: &mut LaneState) -> Option<Self> {
        let pointer =
            NonNull::new(Arc::as_ptr(lane).cast_mut()).filter(|_| state.references > 0)?;
        state.references += 1;
        Some(Self(pointer))
    }

    /// Drops this reference after one last visit to the lane, all under one lock.
    #[inline(always)]
    pub(super) fn drop_after(self, visit: impl FnOnce(&mut LaneState)) {
        let this = ManuallyDrop::new(self);
        let mut state = this.lock();
        visit(&mut state);
        state.references -= 1;
        let last = state.references == 0;
        // Unless we are the last, another thread may free the lane as soon as it is unlocked.
        drop(state);
        if last {
            // SAFETY: the pointer came from the `Arc` in the engine's list. Only `retire` removes
            // that, and only the thread that counts down to zero calls it.
            retire(unsafe {
                Arc::clone(&ManuallyDrop::new(Arc::from_raw(this.0.as_ptr().cast_const())))
            });
        }
    }

    #[inline(always)]
    pub fn is(&self, lane: &Lane) -> bool {
        std::ptr::eq(self.0.as_ptr(), lane)
    }
}

impl Deref for LaneRef {
    type Target = Lane;

    #[inline(always)]
    fn deref(&self) -> &Lane {
        // SAFETY: the engine lists the lane for as long as any reference is counted. A forked
        // child counts nothing, and so never frees it.
        unsafe { self.0.as_ref() }
    }
}

impl Clone for LaneRef {
    fn clone(&self) -> Self {
        if self.process.is_current() { self.share(&mut self.lock()) } else { Self(self.0) }
    }
}

impl Drop for LaneRef {
    fn drop(&mut self) {
        if self.process.is_current() {
            Self(self.0).drop_after(|_| ());
        }
    }
}

/// Fences a lane's stream for the last time and hands its memory to the centre.
#[cold]
fn retire(lane: Arc<Lane>) {
    lane.timeline.close();
    lane.engine.note_departure(&lane);
    let centre = &mut *lane.engine.centre.lock();
    let mut state = lane.lock();
    centre.reserve.counters.allocations += state.tally.allocations;
    centre.reserve.retired_peaks += state.tally.peak;
    let reserve = Holding { stock: &mut centre.reserve.stock, owner: None, lends: false };
    let own = Holding { stock: &mut state.stock, owner: Some(&lane.timeline), lends: false };
    Survey { holdings: vec![reserve, own], asker: None }.disband(1);

    centre.lanes.remove(centre.lanes.partition_point(|listed| listed.serial < lane.serial));
    // The stream may have been attached again already.
    if let Some(stream) = &lane.stream
        && centre.owned.get(&stream.raw()).is_some_and(|listed| Arc::ptr_eq(listed, &lane))
    {
        centre.owned.remove(&stream.raw());
    }
    lane.engine.lane_count.fetch_sub(1, Relaxed);
}

impl Engine {
    /// The lane of a stream that we keep alive, which is opened if need be.
    pub fn lane_of_stream(self: &Arc<Self>, stream: Box<dyn OwnedStream>) -> LaneRef {
        let stream: Arc<dyn OwnedStream> = stream.into();
        let mut centre = self.centre.lock();
        centre.find(stream.raw()).unwrap_or_else(|| {
            self.open(
                &mut centre,
                Timeline::of_stream(&self.driver, stream.clone()),
                Some(stream.clone()),
            )
        })
    }

    /// A lane for a live stream that foreign code owns: its own if it is attached, or a new one.
    pub fn lane_of_raw_stream(self: &Arc<Self>, stream: RawStream) -> LaneRef {
        let mut centre = self.centre.lock();
        centre.find(stream).unwrap_or_else(|| {
            self.open(&mut centre, Timeline::of_raw_stream(&self.driver, stream), None)
        })
    }

    pub fn lane_of_host(self: &Arc<Self>) -> LaneRef {
        self.open(&mut self.centre.lock(), Timeline::of_host(&self.driver), None)
    }

    fn open(
        self: &Arc<Self>,
        centre: &mut Centre,
        timeline: Arc<Timeline>,
        stream: Option<Arc<dyn OwnedStream>>,
    ) -> LaneRef {
        static OPENED: AtomicU64 = AtomicU64::new(0);
        let state = LaneState {
            references: 1,
            tally: Tally::default(),
            bases: Bases::default(),
            stock: Stock::new(self.fit),
        };
        let always_slow = self.pass_through || self.wipe_on_free || self.instruments.are_on();
        let lane = Arc::new(Lane {
            engine: self.clone(),
            timeline,
            stream,
            fit: self.fit,
            process: self.process,
            serial: OPENED.fetch_add(1, Relaxed),
            detours: AtomicUsize::new(usize::from(always_slow) + centre.holds.count()),
            activity: CachePadded::default(),
            capture: Mutex::new(None),
            state: CachePadded::new(BriefLock::new(state)),
        });
        let reference =
            LaneRef(NonNull::new(Arc::as_ptr(&lane).cast_mut()).expect("an Arc is not null"));
        centre.owned.extend(lane.stream.as_ref().map(|stream| (stream.raw(), lane.clone())));
        centre.lanes.push(lane);
        self.lane_count.fetch_add(1, Relaxed);
        reference
    }
}

impl Centre {
    /// Matching by handle is sound because the pool keeps these streams from being destroyed.
    fn find(&self, stream: RawStream) -> Option<LaneRef> {
        let lane = self.owned.get(&stream)?;
        LaneRef::to_listed(lane, &mut lane.lock())
    }
}
