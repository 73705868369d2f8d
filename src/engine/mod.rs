//! Slabs and locks: one engine serves device memory, and another pinned host memory.
//!
//! Each stream has a lane with its own free memory behind its own lock. The centre holds the rest.
//! Locks are taken in the order `resize`, centre, lanes by age. Nothing waits under the last two:
//! what a block must wait for is queued once they are released.

mod allocation;
mod capture;
mod checker;
mod compact;
mod hold;
mod instruments;
mod lane;
mod lease;
mod record;
mod refill;
mod release;
mod report;
mod resize;
mod slabs;
mod work;

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use crate::buddy::Fit;
use crate::config::{Config, Limits};
use crate::driver::{Driver, MemoryKind, RawStream};
use crate::error::{OutOfMemory, Result};
use crate::fork::Process;
use crate::streams::{Holding, Stock, Survey, Timeline};
use crate::sync::atomic::{AtomicU64, AtomicUsize};
use crate::sync::{BriefGuard, Mutex};
pub(crate) use allocation::{Allocation, Wish};
pub(crate) use capture::Captured;
pub use compact::Compaction;
pub(crate) use hold::Hold;
use instruments::Instruments;
pub(crate) use instruments::Origin;
pub(crate) use lane::LaneRef;
use lane::{Lane, LaneState};
use lease::{Lease, Need};
pub(crate) use resize::first_slab;
use slabs::Slabs;
pub(crate) use work::Work;

pub(crate) type PoolHandler = Arc<dyn Fn(&OutOfMemory) -> Result<bool> + Send + Sync>;

pub(crate) struct Engine {
    pub driver: Arc<dyn Driver>,
    pub kind: MemoryKind,
    pub fit: Fit,
    pub process: Process,
    /// The pinned pool's only lane; `None` in that pool's own engine.
    pub pinned: Option<LaneRef>,
    pub handler: Mutex<Option<PoolHandler>>,
    limits: Limits,
    pass_through: bool,
    wipe_on_free: bool,
    instruments: Instruments,
    /// Stands for any stream that used a buffer behind an adapter's back.
    unknown_stream: Arc<Timeline>,
    /// For wipes, guards and poison that can't go on the buffer's own stream. Made on first need.
    spare_stream: OnceLock<Arc<Timeline>>,
    centre: Mutex<Centre>,
    /// Held while memory is out of every stock: in growth, trimming and compaction. Only a request
    /// that would otherwise fail queues here, so this lock alone may be held while the host waits.
    resize: Mutex<()>,
    /// `centre.lanes.len()`, for reading without the lock.
    lane_count: AtomicUsize,
    failures: AtomicU64,
}

struct Centre {
    /// Oldest first. This list is what keeps a lane alive, and through it the engine.
    lanes: Vec<Arc<Lane>>,
    /// Those whose stream the pool keeps alive.
    owned: HashMap<RawStream, Arc<Lane>>,
    reserve: Reserve,
    holds: hold::Holds,
}

/// What belongs to no stream.
struct Reserve {
    stock: Stock,
    slabs: Slabs,
    /// Those of lanes that have retired, and every lane's misses.
    counters: Counters,
    /// The peak up to the last time that memory left a lane.
    peak: u64,
    /// The peaks of the lanes that have retired since.
    retired_peaks: u64,
    /// Counts the times that the holder of `resize` has changed what there is to allocate.
    resizes: u64,
    shut_down: bool,
}

#[derive(Clone, Copy, Default)]
struct Counters {
    allocations: u64,
    misses: u64,
    waits: u64,
    driver_allocations: u64,
}

/// The whole engine, locked.
struct Books<'a> {
    reserve: &'a mut Reserve,
    lanes: &'a [Arc<Lane>],
    states: Vec<BriefGuard<'a, LaneState>>,
}

impl Engine {
    /// An engine with no slab yet.
    pub fn new(
        driver: &Arc<dyn Driver>,
        config: &Config,
        limits: Limits,
        pinned: Option<LaneRef>,
    ) -> Result<Arc<Self>> {
        let kind = if pinned.is_some() { MemoryKind::Device } else { MemoryKind::Pinned };
        let reserve = Reserve {
            stock: Stock::new(config.fit),
            slabs: Slabs::default(),
            counters: Counters::default(),
            peak: 0,
            retired_peaks: 0,
            resizes: 0,
            shut_down: false,
        };
        Ok(Arc::new(Self {
            driver: driver.clone(),
            kind,
            fit: config.fit,
            process: Process::current(),
            pinned,
            handler: Mutex::new(None),
            limits,
            pass_through: config.pass_through,
            wipe_on_free: config.wipe_on_free,
            instruments: Instruments::new(driver, config, kind)?,
            unknown_stream: Timeline::of_context(driver),
            spare_stream: OnceLock::new(),
            centre: Mutex::new(Centre {
                lanes: Vec::new(),
                owned: HashMap::new(),
                reserve,
                holds: hold::Holds::default(),
            }),
            resize: Mutex::new(()),
            lane_count: AtomicUsize::new(0),
            failures: AtomicU64::new(0),
        }))
    }

    /// The most that this engine may reserve.
    pub fn max_bytes(&self) -> usize {
        self.limits.max
    }

    /// This engine and, if it is the device's, the pinned pool's.
    pub fn with_pinned(self: &Arc<Self>) -> impl Iterator<Item = &Arc<Self>> {
        std::iter::once(self).chain(self.pinned.iter().map(|lane| &lane.engine))
    }

    fn with_books<R>(&self, audit: impl FnOnce(&mut Books<'_>) -> R) -> R {
        self.centre.lock().with_books(audit)
    }

    fn spare_stream(&self) -> Result<&Arc<Timeline>> {
        if let Some(stream) = self.spare_stream.get() {
            return Ok(stream);
        }
        let stream = Timeline::of_stream(&self.driver, self.driver.create_stream()?.into());
        Ok(self.spare_stream.get_or_init(|| stream))
    }
}

impl Centre {
    /// Serves a need without waiting, from the lane's own or idle memory.
    fn serve(&mut self, lane: &LaneRef, need: Need) -> Option<Lease> {
        if self.reserve.retired_peaks > 0 {
            self.with_books(|books| books.bank_peak());
        }
        self.reserve.serve(lane, &mut lane.lock(), need)
    }

    fn with_books<R>(&mut self, audit: impl FnOnce(&mut Books<'_>) -> R) -> R {
        let states = self.lanes.iter().map(|lane| lane.lock()).collect();
        audit(&mut Books { reserve: &mut self.reserve, lanes: &self.lanes, states })
    }
}

impl Books<'_> {
    /// The reserve is holding 0, and lane `i` is holding `i + 1`.
    fn survey<'a>(&'a mut self, asker: Option<&'a Timeline>) -> Survey<'a> {
        let reserve = Holding { stock: &mut self.reserve.stock, owner: None, lends: false };
        let lanes = self.lanes.iter().zip(&mut self.states);
        let lanes = lanes.map(|(lane, state)| Holding {
            lends: !state.is_retiring(),
            stock: &mut state.stock,
            owner: Some(&lane.timeline),
        });
        Survey { holdings: std::iter::once(reserve).chain(lanes).collect(), asker }
    }

    fn index_of(&self, lane: &Lane) -> usize {
        self.lanes.partition_point(|listed| listed.serial < lane.serial)
    }

    fn used(&self) -> u64 {
        self.states.iter().map(|state| state.tally.used).sum()
    }

    /// Lanes' peaks add up to a bound on the true one for as long as no memory leaves a lane.
    fn peak(&self) -> u64 {
        let lanes: u64 = self.states.iter().map(|state| state.tally.peak).sum();
        self.reserve.peak.max(lanes + self.reserve.retired_peaks)
    }

    /// Called before memory leaves a lane, so that no byte counts in two lanes' peaks.
    fn bank_peak(&mut self) {
        (self.reserve.peak, self.reserve.retired_peaks) = (self.peak(), 0);
        self.states.iter_mut().for_each(|state| state.tally.peak = state.tally.used);
    }
}
