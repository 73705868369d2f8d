//! Graph capture: which blocks a graph keeps, and what each launch of it must wait for.
//!
//! While a capture is open, uses are only listed. Each launch then orders and notes them as one
//! kernel would, so the graph's blocks need no rule of their own when it is dropped.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use super::allocation::Allocation;
use super::lane::{Lane, LaneRef};
use super::lease::{Lease, Need};
use super::record::{Flag, Record};
use super::work::{CAPTURING, ONE_CHORE};
use crate::buddy::{GRAIN, length};
use crate::driver::{Access, RawGraph, RawStream};
use crate::error::{Error, Result};
use crate::streams::Uses;
use crate::sync::atomic::AtomicU64;
use crate::sync::thread::{self, ThreadId};

type Use = (Arc<Record>, Range<usize>, Access);

pub(super) struct Capture {
    id: u64,
    thread: ThreadId,
    uses: Vec<Use>,
    /// The same, with each record by its address, to list each once.
    listed: HashSet<(usize, Range<usize>, bool)>,
    /// Blocks that were allocated and dropped in this capture, by length.
    reusable: BTreeMap<u64, Vec<Arc<Record>>>,
}

impl Capture {
    fn list(&mut self, record: &Arc<Record>, range: Range<usize>, access: Access) {
        if self.listed.insert((Arc::as_ptr(record).addr(), range.clone(), access == Access::Write))
        {
            self.uses.push((record.clone(), range, access));
        }
    }
}

impl Lane {
    pub(super) fn is_captured(&self) -> bool {
        self.activity.load(Acquire) & CAPTURING != 0
    }

    pub(super) fn is_captured_by_this_thread(&self) -> bool {
        self.in_own_capture(|_| ()).is_some()
    }

    fn in_own_capture<R>(&self, visit: impl FnOnce(&mut Capture) -> R) -> Option<R> {
        let mut capture = self.is_captured().then(|| self.capture.lock())?;
        capture.as_mut().filter(|capture| capture.thread == thread::current().id()).map(visit)
    }

    pub(super) fn capture_use(&self, record: &Arc<Record>, range: Range<usize>, access: Access) {
        self.in_own_capture(|capture| {
            if record.private_to.load(Relaxed) != capture.id {
                record.private_to.store(0, Relaxed);
            }
            capture.list(record, range, access);
        });
    }

    /// The graph keeps what is allocated in it, since its address may reach a kernel in any way.
    pub(super) fn capture_allocation(&self, allocation: &Allocation) {
        self.in_own_capture(|capture| {
            allocation.record().private_to.store(capture.id, Relaxed);
            capture.list(allocation.record(), Uses::ALL, Access::Write);
        });
    }

    pub(super) fn capture_drop(&self, record: &Arc<Record>) {
        let len = record.remains.lock().as_ref().map_or(0, |held| length(&held.extent));
        // Guards and a sanitizer's regions describe one buffer a block, and a secret is wiped only
        // once the graph is gone.
        let plain = self.engine.instruments.margins(1) == (0, 0)
            && record.align_order.load(Relaxed) == 0
            && !(self.engine.wipe_on_free || record.has(Flag::Wipe));
        if let Some(capture) = self.capture.lock().as_mut() {
            if plain && record.private_to.load(Relaxed) == capture.id {
                capture.reusable.entry(len).or_default().push(record.clone());
            } else if record.has(Flag::Exported) {
                capture.list(record, Uses::ALL, Access::Write);
            }
        }
    }

    /// A block dropped earlier in this capture that is at most twice as long as it need be.
    pub(super) fn reuse_in_capture(&self, need: Need) -> Option<(Lease, Arc<Record>)> {
        let take = |capture: &mut Capture| {
            let mut fitting = capture.reusable.range_mut(need.len..=need.len.saturating_mul(2));
            fitting.find_map(|(_, records)| records.pop())
        };
        let record = (need.align == GRAIN).then(|| self.in_own_capture(take))???;
        let held = record.remains.lock().take()?;
        record.set(Flag::Recycled);
        Some((held.revive(need.bytes), record))
    }
}

/// A finished capture.
pub(crate) struct Captured {
    lane: LaneRef,
    graph: RawGraph,
    uses: Vec<Use>,
}

/// Ends its capture also if the user's closure unwinds.
struct Open<'a> {
    lane: &'a LaneRef,
    stream: RawStream,
}

impl Captured {
    pub fn record<R>(lane: &LaneRef, body: impl FnOnce() -> Result<R>) -> Result<(Self, R)> {
        let open = Open::begin(lane)?;
        let output = body();
        let captured = std::mem::ManuallyDrop::new(open).end();
        // The body's error is the cause, if there is one.
        let output = output?;
        Ok((captured?, output))
    }

    pub fn lane(&self) -> &LaneRef {
        &self.lane
    }

    /// # Safety
    /// Nothing that the graph touches is borrowed in a way that conflicts with it.
    pub unsafe fn launch(&self) -> Result<()> {
        let work = self.lane.begin_live_work("launching a graph")?;
        for (record, range, access) in &self.uses {
            record.refuse_if_poisoned()?;
            record.clear(Flag::Recycled);
            record.track(&self.lane.timeline, range, *access)?;
        }
        // SAFETY: `uses` keeps every block alive, and each use was just ordered and noted.
        Ok(unsafe { work.driver().launch_graph(work.stream(), self.graph) }?)
    }
}

impl Drop for Captured {
    fn drop(&mut self) {
        if self.lane.refuse_if_forked().is_ok() {
            self.lane.engine.driver.destroy_graph(self.graph);
        }
    }
}

impl<'a> Open<'a> {
    fn begin(lane: &'a LaneRef) -> Result<Self> {
        static BEGUN: AtomicU64 = AtomicU64::new(1);
        let stream = lane.begin_live_work("beginning another capture")?.stream();
        let claim = |activity| (activity % ONE_CHORE == 0).then_some(activity + CAPTURING);
        if lane.activity.fetch_update(AcqRel, Acquire, claim).is_err() {
            return Err(Error::Capturing { what: "using the stream from another thread" });
        }
        while lane.activity.load(Acquire) >= ONE_CHORE {
            thread::yield_now();
        }
        let begun = lane.timeline.pause().and_then(|()| {
            Ok(lane.engine.driver.begin_capture(stream).inspect_err(|_| lane.timeline.resume())?)
        });
        begun.inspect_err(|_| _ = lane.activity.fetch_sub(CAPTURING, AcqRel))?;
        *lane.capture.lock() = Some(Capture {
            id: BEGUN.fetch_add(1, Relaxed),
            thread: thread::current().id(),
            uses: Vec::new(),
            listed: HashSet::new(),
            reusable: BTreeMap::new(),
        });
        lane.detours.fetch_add(1, Relaxed);
        Ok(Self { lane, stream })
    }

    fn end(&self) -> Result<Captured> {
        let lane = self.lane;
        lane.refuse_if_forked()?;
        let graph = lane.engine.driver.end_capture(self.stream);
        let capture = lane.capture.lock().take();
        lane.timeline.resume();
        lane.detours.fetch_sub(1, Relaxed);
        lane.activity.fetch_sub(CAPTURING, AcqRel);
        let uses = capture.map(|capture| capture.uses).unwrap_or_default();
        Ok(Captured { graph: graph?, lane: lane.clone(), uses })
    }
}

impl Drop for Open<'_> {
    fn drop(&mut self) {
        drop(self.end());
    }
}
