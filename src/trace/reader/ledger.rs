//! Follows which blocks are live, to turn a log's rows into events that are certain to replay.

use std::collections::hash_map::{self, HashMap};

use super::error::Cause;
use super::limits::{MAX_LIVE_BLOCKS, MAX_STREAMS};
use super::table::{Entry, StreamName};
use super::warning::{Oddity, Warnings};
use crate::trace::writer::Action;

/// CUDA aligns every allocation to this, so no allocator can pack blocks closer.
const GRANULE: u64 = 256;

/// Whether an [`Event`] starts or ends a block's life.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum EventKind {
    /// The block goes into its slot, which is empty.
    Allocate,
    /// The block leaves its slot.
    Free,
}

/// The allocation or the free of a block that takes memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Event {
    /// The line of the log, counted from 1.
    pub line: u64,
    /// What happened to the block.
    pub kind: EventKind,
    /// The size that the block was allocated with, not rounded and never 0.
    pub bytes: u64,
    /// The block's index in a table of live blocks. An allocation takes a freed slot if there is
    /// one, and otherwise the next from 0 up.
    pub slot: usize,
    /// The stream's index. Streams are numbered from 0 in order of their first events.
    pub stream: usize,
}

struct Block {
    bytes: u64,
    line: u64,
}

/// The maps keep the standard library's randomly keyed hasher, so that no log can choose addresses
/// that collide.
#[derive(Default)]
pub(super) struct Ledger {
    slot_by_address: HashMap<u64, usize>,
    /// By slot; stale for those in `free_slots`.
    blocks: Vec<Block>,
    free_slots: Vec<usize>,
    /// Live blocks of no bytes that have an address, which they may share with any other block.
    empty_blocks: u64,
    streams: HashMap<StreamName, usize>,
    /// Spares most rows a lookup in `streams`.
    last_stream: Option<(StreamName, usize)>,
    /// Sizes rounded up to `GRANULE`.
    live_bytes: u64,
    pub(super) peak_live_bytes: u64,
    pub(super) allocations: u64,
}

impl Ledger {
    /// Returns no event for a row that moves no memory.
    pub(super) fn apply(
        &mut self,
        entry: &Entry,
        line: u64,
        warnings: &mut Warnings,
    ) -> Result<Option<Event>, Cause> {
        let mut skip = |oddity| {
            warnings.note(oddity, line);
            Ok(None)
        };
        let (kind, slot) = match (entry.action, entry.address, entry.bytes) {
            (Action::AllocateFailure, ..) => return skip(Oddity::LoggedFailure),
            (Action::Allocate, 0, 0) | (Action::Free, 0, _) => return Ok(None),
            (Action::Allocate, 0, _) => return skip(Oddity::NullAllocation),
            (Action::Allocate, _, 0) => {
                self.empty_blocks += 1;
                return Ok(None);
            }
            (Action::Free, _, 0) if self.empty_blocks > 0 => {
                self.empty_blocks -= 1;
                return Ok(None);
            }
            (Action::Allocate, address, bytes) => {
                let slot = self.allocate(address, Block { bytes, line })?;
                (EventKind::Allocate, slot)
            }
            (Action::Free, address, _) => match self.free(address) {
                Some(slot) => (EventKind::Free, slot),
                None => return skip(Oddity::UnknownFree),
            },
        };
        let bytes = self.blocks[slot].bytes;
        if bytes != entry.bytes {
            warnings.note(Oddity::OtherSize, line);
        }
        if entry.stream == StreamName::PerThread(None) {
            warnings.note(Oddity::NoThreadColumn, line);
        }
        let stream = self.stream_index(entry.stream)?;
        Ok(Some(Event { line, kind, bytes, slot, stream }))
    }

    fn allocate(&mut self, address: u64, block: Block) -> Result<usize, Cause> {
        let vacancy = match self.slot_by_address.entry(address) {
            hash_map::Entry::Vacant(vacancy) => vacancy,
            hash_map::Entry::Occupied(live) => {
                let first_line = self.blocks[*live.get()].line;
                return Err(Cause::AllocatedTwice { address, first_line });
            }
        };
        let rounded = block.bytes.checked_next_multiple_of(GRANULE);
        let Some(live_bytes) = rounded.and_then(|bytes| bytes.checked_add(self.live_bytes)) else {
            return Err(Cause::LiveBytesOverflow);
        };
        let slot = match self.free_slots.pop() {
            Some(slot) => {
                self.blocks[slot] = block;
                slot
            }
            None if self.blocks.len() == MAX_LIVE_BLOCKS => return Err(Cause::TooManyBlocks),
            None => {
                self.blocks.push(block);
                self.blocks.len() - 1
            }
        };
        vacancy.insert(slot);
        self.live_bytes = live_bytes;
        self.peak_live_bytes = self.peak_live_bytes.max(live_bytes);
        self.allocations += 1;
        Ok(slot)
    }

    fn free(&mut self, address: u64) -> Option<usize> {
        let slot = self.slot_by_address.remove(&address)?;
        self.live_bytes -= self.blocks[slot].bytes.next_multiple_of(GRANULE);
        self.free_slots.push(slot);
        Some(slot)
    }

    fn stream_index(&mut self, name: StreamName) -> Result<usize, Cause> {
        if let Some((last, index)) = self.last_stream
            && last == name
        {
            return Ok(index);
        }
        let next = self.streams.len();
        let index = match self.streams.entry(name) {
            hash_map::Entry::Occupied(known) => *known.get(),
            hash_map::Entry::Vacant(_) if next == MAX_STREAMS => return Err(Cause::TooManyStreams),
            hash_map::Entry::Vacant(vacancy) => *vacancy.insert(next),
        };
        self.last_stream = Some((name, index));
        Ok(index)
    }

    pub(super) fn stream_count(&self) -> usize {
        self.streams.len()
    }

    /// Whether `name` is no known stream, but the first digits of one.
    pub(super) fn is_stump_of_stream(&self, name: StreamName) -> bool {
        let StreamName::Handle(stump) = name else {
            return false;
        };
        let (hex, decimal) = (format!("{stump:x}"), stump.to_string());
        !self.streams.contains_key(&name)
            && self.streams.keys().any(|known| match known {
                StreamName::Handle(handle) => {
                    format!("{handle:x}").starts_with(&hex)
                        || handle.to_string().starts_with(&decimal)
                }
                StreamName::PerThread(_) => false,
            })
    }
}
