//! What foreign code holds, and the lanes of its streams by the driver's number, behind one lock.

use super::hash::Map;
use super::live::{Listed, Live};
use crate::engine::{Allocation, LaneRef};
use crate::error::Result;
use crate::sync::BriefLock;

/// Nobody tells the pool when a raw stream is gone, so past this many it forgets them all. One
/// that is still alive is then simply met anew.
const MAX_KNOWN_STREAMS: usize = 256;

#[derive(Default)]
pub(in crate::pool) struct RawTable(BriefLock<Table>);

#[derive(Default)]
struct Table {
    lanes: Map<LaneRef>,
    live: Live,
    /// Streams that outlive the pool, which stay attached whatever is forgotten above.
    attached: Map<LaneRef>,
}

impl RawTable {
    /// Serves a request from the memory that a known stream holds, and lists it.
    #[inline(always)]
    pub(super) fn allocate_quickly(&self, id: u64, bytes: usize) -> Option<u64> {
        let mut table = self.0.lock();
        let allocation = Allocation::quickly(table.lanes.get(&id)?, bytes)?;
        Some(table.live.add(Listed { stream: Some(id), allocation }))
    }

    /// Takes an allocation that is rightly named, and needs nothing but a fence of its own stream.
    #[inline(always)]
    pub(super) fn take_if_plain(
        &self,
        address: u64,
        bytes: Option<usize>,
        id: u64,
    ) -> Option<Listed> {
        self.0.lock().live.take_if(address, |listed| {
            listed.stream == Some(id) && listed.has_size(bytes) && listed.allocation.is_plain()
        })
    }

    /// `home` is the driver's number for the allocation's own stream, if that is known.
    pub(super) fn list(&self, allocation: Allocation, home: Option<u64>) -> u64 {
        if allocation.bytes() == 0 {
            return 0;
        }
        self.0.lock().live.add(Listed { stream: home, allocation })
    }

    pub(super) fn take(&self, address: u64, bytes: Option<usize>) -> Result<Allocation> {
        self.0.lock().live.take(address, bytes)
    }

    pub(super) fn lane(&self, id: u64) -> Option<LaneRef> {
        self.0.lock().lanes.get(&id).cloned()
    }

    pub(super) fn remember(&self, id: u64, lane: LaneRef) {
        let mut table = self.0.lock();
        let forgotten =
            (table.lanes.len() >= MAX_KNOWN_STREAMS).then(|| std::mem::take(&mut table.lanes));
        let replaced = table.lanes.insert(id, lane);
        drop(table);
        drop((forgotten, replaced));
    }

    pub(super) fn attach(&self, id: u64, lane: &LaneRef) {
        self.remember(id, lane.clone());
        self.0.lock().attached.entry(id).or_insert_with(|| lane.clone());
    }
}
