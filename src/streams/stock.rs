//! The free memory of one owner: a heap, and freed blocks that wait for fences before they join it.
//!
//! A stream's heap is safe for that stream at once, and for any other behind a fence of it. The
//! pool's own heap has no owner, and holds idle memory.

use std::collections::BTreeMap;

use super::fence::{Fence, Fences};
use crate::buddy::{Block, Fit, Heap, length};

/// Names a waiting block. Tickets sort by the fence that is watched for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket {
    timeline: u64,
    number: u64,
    serial: u64,
}

impl Ticket {
    pub(super) fn first_of(timeline: u64) -> Self {
        Self { timeline, number: 0, serial: 0 }
    }
}

pub(crate) struct Stock {
    pub heap: Heap,
    /// These are still used blocks to the heap.
    pub(super) waiting: BTreeMap<Ticket, (Block, Fences)>,
    serial: u64,
    /// The timeline that the next round of polling starts from.
    cursor: u64,
}

impl Stock {
    pub fn new(fit: Fit) -> Self {
        Self { heap: Heap::new(fit), waiting: BTreeMap::new(), serial: 0, cursor: 0 }
    }

    pub fn waiting_blocks(&self) -> usize {
        self.waiting.len()
    }

    pub fn waiting_bytes(&self) -> u64 {
        self.waiting.values().map(|(block, _)| self.len(*block)).sum()
    }

    /// The waiting bytes whose fences are not yet known to have passed.
    pub fn fenced_bytes(&self) -> u64 {
        let fenced =
            self.waiting.values().filter(|(_, fences)| !fences.iter().all(Fence::has_passed));
        fenced.map(|(block, _)| self.len(*block)).sum()
    }

    /// Frees a block once these fences have passed.
    pub fn free_after(&mut self, block: Block, mut fences: Fences) {
        fences.forget_passed();
        if fences.is_empty() {
            self.heap.free(block);
        } else {
            self.park(block, fences);
        }
    }

    /// As `free_after`, for a buffer's block. With nothing to wait for it goes where the fast path
    /// would put it, or a log's replay would place its blocks differently from the run.
    pub fn recycle_after(&mut self, block: Block, mut fences: Fences) {
        fences.forget_passed();
        if fences.is_empty() {
            self.heap.recycle(block, self.heap.range(block));
        } else {
            self.park(block, fences);
        }
    }

    /// Lists a block as waiting. With no fence, it waits until it is taken back.
    pub fn park(&mut self, block: Block, fences: Fences) -> Ticket {
        let watched = fences.iter().next().map(|fence| (fence.timeline.id(), fence.number));
        let (timeline, number) = watched.unwrap_or((u64::MAX, 0));
        self.serial += 1;
        let ticket = Ticket { timeline, number, serial: self.serial };
        self.waiting.insert(ticket, (block, fences));
        ticket
    }

    pub fn unpark(&mut self, ticket: Ticket) -> Option<(Block, Fences)> {
        self.waiting.remove(&ticket)
    }

    /// Adds the fences of the oldest block behind each of up to `limit` timelines, taken in turn.
    pub fn watch(&mut self, limit: usize, fences: &mut Fences) -> Vec<Ticket> {
        let mut heads: Vec<Ticket> = Vec::new();
        while heads.len() < limit {
            let onward = self.waiting.range(Ticket::first_of(self.cursor)..).next();
            match onward.or(self.waiting.first_key_value()) {
                Some((&ticket, (_, its))) if heads.first() != Some(&ticket) => {
                    fences.merge(its);
                    heads.push(ticket);
                    self.cursor = ticket.timeline + 1;
                }
                _ => break,
            }
        }
        heads
    }

    /// Frees what no longer waits, behind the timelines that [`Self::watch`] returned.
    pub fn collect(&mut self, heads: &[Ticket]) {
        for head in heads {
            while let Some((&ticket, (_, fences))) =
                self.waiting.range(Ticket::first_of(head.timeline)..).next()
                && ticket.timeline == head.timeline
                && fences.iter().next().is_some_and(|watched| watched.has_passed())
                && let Some((block, fences)) = self.unpark(ticket)
            {
                self.free_after(block, fences);
            }
        }
    }

    /// The number of free blocks in the heap, and their bytes.
    pub fn ready(&self) -> (usize, u64) {
        let (mut blocks, mut bytes) = self.heap.small_free_blocks();
        self.heap.for_each_free_run(|_, run| (blocks, bytes) = (blocks + 1, bytes + length(&run)));
        (blocks, bytes)
    }

    pub(super) fn len(&self, block: Block) -> u64 {
        length(&self.heap.range(block))
    }
}
