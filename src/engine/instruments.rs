//! What watches an engine's buffers: the log, the list of holders, and compute-sanitizer.
//!
//! With none of them on, requests take the fast path and never come here.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::panic::Location;
use std::sync::Arc;

use super::checker::Checker;
use super::lane::Lane;
use super::lease::Lease;
use crate::buddy::{GRAIN, length};
use crate::config::Config;
use crate::driver::cuda::Cuda;
use crate::driver::sanitizer::{HeapHandle, Sanitizer};
use crate::driver::{Driver, MemoryKind, RawStream};
use crate::error::{Error, Result};
use crate::status::Holder;
use crate::sync::Mutex;
use crate::trace::{Action, Recorder};

/// Who asked for a buffer.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Origin {
    site: &'static Location<'static>,
    pub label: Option<Cow<'static, str>>,
    /// Whether the bytes past its end should all be guard bytes, in the checking mode.
    pub(super) guarded: bool,
}

impl Origin {
    #[track_caller]
    pub fn caller() -> Self {
        Self { site: Location::caller(), label: None, guarded: false }
    }

    pub(super) fn holder(&self, bytes: usize, allocations: u64) -> Holder {
        Holder {
            site: self.site.to_string(),
            label: self.label.as_deref().map(String::from),
            bytes,
            allocations,
        }
    }
}

/// A buffer whose block is in use.
#[derive(Clone, PartialEq)]
pub(super) struct Entry {
    pub origin: Origin,
    pub data: Range<u64>,
    /// Its whole block, once the checking mode has queued its guards.
    pub extent: Option<Range<u64>>,
    /// If not, a graph or a hold may still be using its block.
    pub is_live: bool,
}

pub(super) struct Instruments {
    log: Option<Recorder>,
    /// By address, if tracking or checking is on.
    live: Option<Mutex<HashMap<u64, Entry>>>,
    pub checker: Option<Checker>,
    /// The tool, and its name for the slab at each address.
    sanitizer: Option<(&'static Sanitizer, Mutex<BTreeMap<u64, HeapHandle>>)>,
}

impl Instruments {
    pub fn new(driver: &Arc<dyn Driver>, config: &Config, kind: MemoryKind) -> Result<Self> {
        let checking = config.checking == Some(true);
        let path = config.log.clone().flatten().filter(|_| kind == MemoryKind::Device);
        let log =
            path.map(|path| Recorder::create(&path).map_err(|cause| Error::Log { path, cause }));
        let sanitizer =
            Cuda::of(&**driver).and_then(|cuda| cuda.within(Sanitizer::attached).ok()?);
        Ok(Self {
            log: log.transpose()?,
            live: (config.tracking || checking).then(Mutex::default),
            checker: checking.then(Checker::default),
            sanitizer: sanitizer.map(|tool| (tool, Mutex::default())),
        })
    }

    pub fn are_on(&self) -> bool {
        self.log.is_some() || self.live.is_some() || self.sanitizer.is_some()
    }

    /// The bytes to leave before and after a buffer. An overrun that lands in the next buffer looks
    /// like a proper use of that one, also to the sanitizer.
    pub fn margins(&self, align: usize) -> (usize, usize) {
        match (&self.checker, &self.sanitizer) {
            (Some(_), _) => (align, GRAIN as usize),
            (None, Some(_)) => (0, GRAIN as usize),
            (None, None) => (0, 0),
        }
    }

    /// Called once the buffer has its block, so that the log never shows an address twice.
    pub fn add_buffer(&self, lease: &Lease, stream: &Lane, origin: Origin) {
        self.list(lease, stream, Some(origin), None);
        self.begin_region(lease);
    }

    /// Undoes `remove_buffer`, and if asked `end_region`, for a buffer that has moved or shrunk.
    pub fn restore_buffer(
        &self,
        lease: &Lease,
        stream: &Lane,
        origin: Option<Origin>,
        region: bool,
    ) {
        self.list(lease, stream, origin, self.checker.as_ref().map(|_| lease.extent()));
        if region {
            self.begin_region(lease);
        }
    }

    fn list(
        &self,
        lease: &Lease,
        stream: &Lane,
        origin: Option<Origin>,
        extent: Option<Range<u64>>,
    ) {
        self.log(Action::Allocate, lease.address, lease.bytes, stream);
        if let Some((live, origin)) = self.live.as_ref().zip(origin) {
            let data = lease.address..lease.address + lease.bytes as u64;
            live.lock().insert(lease.address, Entry { origin, data, extent, is_live: true });
        }
    }

    /// Called before a buffer moves or shrinks.
    pub fn remove_buffer(&self, lease: &Lease, stream: &Lane) -> Option<Origin> {
        self.log(Action::Free, lease.address, lease.bytes, stream);
        self.forget(lease)
    }

    /// Called when a buffer is gone. It counts as a holder until `forget`.
    pub fn end_buffer(&self, lease: &Lease, stream: &Lane) {
        self.log(Action::Free, lease.address, lease.bytes, stream);
        self.update(lease, |entry| entry.is_live = false);
    }

    /// Called before the block can be reused.
    pub fn forget(&self, lease: &Lease) -> Option<Origin> {
        Some(self.live.as_ref()?.lock().remove(&lease.address)?.origin)
    }

    pub fn log_failure(&self, stream: &Lane, bytes: usize) {
        self.log(Action::AllocateFailure, 0, bytes, stream);
    }

    fn log(&self, action: Action, address: u64, bytes: usize, stream: &Lane) {
        if let Some(log) = &self.log {
            log.record(
                action,
                address,
                bytes,
                stream.timeline.stream().map_or(0, RawStream::handle),
            );
        }
    }

    pub fn flush(&self) {
        self.log.iter().for_each(Recorder::flush);
    }

    pub fn update(&self, lease: &Lease, change: impl FnOnce(&mut Entry)) {
        if let Some(live) = &self.live {
            live.lock().get_mut(&lease.address).map(change);
        }
    }

    /// For a buffer whose tail can't be turned into guard bytes.
    pub fn stop_guarding(&self, lease: &Lease) {
        self.update(lease, |entry| entry.origin.guarded = false);
    }

    pub fn entries(&self) -> Vec<Entry> {
        self.live
            .iter()
            .flat_map(|live| live.lock().values().cloned().collect::<Vec<_>>())
            .collect()
    }

    pub fn is_listed(&self, entry: &Entry) -> bool {
        self.live.as_ref().is_some_and(|live| live.lock().get(&entry.data.start) == Some(entry))
    }

    /// The call sites and labels that hold the most.
    pub fn holders(&self) -> Vec<Holder> {
        const SHOWN: usize = 10;
        let mut sums = HashMap::<Origin, (usize, u64)>::new();
        for Entry { origin, data, .. } in self.entries() {
            let sum = sums.entry(origin).or_default();
            *sum = (sum.0 + length(&data) as usize, sum.1 + 1);
        }
        let mut holders: Vec<_> =
            sums.iter().map(|(origin, sum)| origin.holder(sum.0, sum.1)).collect();
        holders.sort_by(|a, b| (b.bytes, &a.site, &a.label).cmp(&(a.bytes, &b.site, &b.label)));
        holders.truncate(SHOWN);
        holders
    }

    pub fn add_slab(&self, driver: &dyn Driver, address: u64, bytes: usize) {
        self.tell(driver, |tool, slabs| _ = slabs.insert(address, tool.add_slab(address, bytes)));
    }

    pub fn remove_slab(&self, driver: &dyn Driver, address: u64) {
        self.tell(driver, |tool, slabs| {
            _ = slabs.remove(&address).map(|slab| tool.remove_slab(slab))
        });
    }

    fn begin_region(&self, lease: &Lease) {
        self.tell(&*lease.lane.engine.driver, |tool, slabs| {
            if let Some((_, &slab)) = slabs.range(..=lease.address).next_back() {
                tool.add_region(slab, lease.address, lease.bytes);
            }
        });
    }

    /// The tool judges a kernel by the regions at its launch, so queued work needs no fence here.
    pub fn end_region(&self, lease: &Lease) {
        self.tell(&*lease.lane.engine.driver, |tool, _| tool.remove_region(lease.address));
    }

    fn tell(
        &self,
        driver: &dyn Driver,
        news: impl FnOnce(&Sanitizer, &mut BTreeMap<u64, HeapHandle>),
    ) {
        if let Some((tool, slabs)) = &self.sanitizer
            && let Some(cuda) = Cuda::of(driver)
        {
            // With the context gone, the tool has nothing left to check.
            let _ = cuda.within(|| news(tool, &mut slabs.lock()));
        }
    }
}
