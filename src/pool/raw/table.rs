//! What foreign code holds, by address, and the lanes of its streams, by the driver's number.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::hash::{BuildHasherDefault, Hasher};

use crate::engine::{Allocation, LaneRef};
use crate::error::{Error, Result};
use crate::sync::{BriefGuard, BriefLock};

/// Nobody tells the pool when a raw stream is gone, so past this many it forgets them all. One
/// that is still alive is then simply met anew.
const MAX_KNOWN_STREAMS: usize = 256;

/// The keys come from the driver and the pool, so no one can choose them to collide.
#[derive(Default)]
struct Scramble(u64);

impl Hasher for Scramble {
    fn write(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|&byte| self.write_u64(self.0 ^ u64::from(byte)));
    }

    fn write_u64(&mut self, key: u64) {
        let product = u128::from(key) * 0x9E37_79B9_7F4A_7C15;
        self.0 = product as u64 ^ (product >> 64) as u64;
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

type Map<V> = HashMap<u64, V, BuildHasherDefault<Scramble>>;

#[derive(Default)]
pub(in crate::pool) struct RawTable(BriefLock<Table>);

#[derive(Default)]
pub(super) struct Table {
    lanes: Map<LaneRef>,
    live: Map<Allocation>,
    /// Streams that outlive the pool, which stay attached whatever is forgotten above.
    attached: Map<LaneRef>,
}

impl Drop for Table {
    /// Foreign code may still be using what it has not freed, so that keeps its slab for good.
    fn drop(&mut self) {
        self.live.drain().for_each(std::mem::forget);
    }
}

impl RawTable {
    #[inline]
    pub(super) fn lock(&self) -> BriefGuard<'_, Table> {
        self.0.lock()
    }

    pub(super) fn remember(&self, id: u64, lane: LaneRef) {
        let mut table = self.lock();
        let forgotten =
            (table.lanes.len() >= MAX_KNOWN_STREAMS).then(|| std::mem::take(&mut table.lanes));
        let replaced = table.lanes.insert(id, lane);
        drop(table);
        drop((forgotten, replaced));
    }

    pub(super) fn attach(&self, id: u64, lane: &LaneRef) {
        self.remember(id, lane.clone());
        self.lock().attached.entry(id).or_insert_with(|| lane.clone());
    }
}

impl Table {
    #[inline]
    pub fn lane(&self, id: u64) -> Option<&LaneRef> {
        self.lanes.get(&id)
    }

    #[inline]
    pub fn list(&mut self, allocation: Allocation) -> u64 {
        let address = allocation.address();
        self.live.insert(address, allocation);
        address
    }

    #[inline]
    pub fn take(&mut self, address: u64, bytes: Option<usize>) -> Result<Allocation> {
        if let Entry::Occupied(entry) = self.live.entry(address) {
            let allocated_bytes = entry.get().bytes();
            return match bytes {
                Some(given_bytes) if given_bytes != allocated_bytes => {
                    Err(Error::WrongSize { address, given_bytes, allocated_bytes })
                }
                _ => Ok(entry.remove()),
            };
        }
        let around = self
            .live
            .iter()
            .find(|&(&start, live)| (start..start + live.bytes() as u64).contains(&address));
        Err(around.map_or(Error::NotAllocated { address }, |(&start, _)| Error::InteriorPointer {
            address,
            start,
        }))
    }
}
