//! Reading the books: the status, why a request failed, and the self-check.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use super::lane::Tally;
use super::lease::Need;
use super::{Books, Counters, Engine};
use crate::buddy::{Fit, GRAIN, length};
use crate::driver::MemoryKind;
use crate::error::{Error, OutOfMemory, Result, Shortage};
use crate::status::Status;
use crate::streams::{Pieces, Survey};

fn ratio(part: u64, whole: u64) -> f64 {
    if whole == 0 { 0.0 } else { part as f64 / whole as f64 }
}

impl Engine {
    pub fn status(&self) -> Status {
        let pinned = self.pinned.as_ref().map(|lane| Box::new(lane.engine.status()));
        if !self.process.is_current() {
            return Status { pinned, ..Status::default() };
        }
        let holders = self.instruments.holders();
        self.with_books(|books| {
            let sum = |field: fn(&Tally) -> u64| {
                books.states.iter().map(|state| field(&state.tally)).sum::<u64>()
            };
            let (total, used, counters) = (self.total(books), books.used(), books.reserve.counters);
            let allocations = counters.allocations + sum(|tally| tally.allocations);
            let ready: Vec<_> = books.states.iter().map(|state| state.stock.ready()).collect();
            let stocks =
                books.states.iter().map(|state| &state.stock).chain([&books.reserve.stock]);
            let status = Status {
                total_bytes: total as usize,
                used_bytes: used as usize,
                free_bytes: (total - used) as usize,
                max_bytes: self.limits.max,
                used_fraction: ratio(used, total),
                requested_bytes: sum(|tally| tally.requested) as usize,
                held_bytes: sum(|tally| tally.held) as usize,
                quarantined_bytes: sum(|tally| tally.quarantined) as usize,
                fenced_bytes: stocks.map(|stock| stock.fenced_bytes() as usize).sum(),
                stream_free_bytes: ready.iter().map(|ready| ready.1 as usize).sum(),
                stream_free_blocks: ready.iter().map(|ready| ready.0).sum(),
                peak_used_bytes: books.peak() as usize,
                high_water_bytes: books.reserve.slabs.high_water() as usize,
                largest_request_bytes: 0,
                fragmentation: 0.0,
                live_allocations: sum(|tally| tally.live),
                total_allocations: allocations,
                failures: self.failures.load(Relaxed),
                hits: allocations - counters.misses,
                misses: counters.misses,
                hit_rate: ratio(allocations - counters.misses, allocations),
                cross_stream_waits: counters.waits,
                driver_allocations: counters.driver_allocations,
                slabs: books.reserve.slabs.iter().count(),
                streams: books.lanes.iter().filter(|lane| lane.timeline.stream().is_some()).count(),
                holders,
                pinned,
            };
            let largest = self.largest_request(books);
            let fragmentation = ratio(total - used - largest, total - used);
            Status { largest_request_bytes: largest as usize, fragmentation, ..status }
        })
    }

    pub fn reset_counters(&self) {
        self.with_books(|books| {
            books.bank_peak();
            (books.reserve.counters, books.reserve.peak) = (Counters::default(), 0);
            books.states.iter_mut().for_each(|state| state.tally.allocations = 0);
            self.failures.store(0, Relaxed);
        });
    }

    pub fn contains(&self, address: u64) -> bool {
        let centre = self.centre.lock();
        centre
            .reserve
            .slabs
            .iter()
            .any(|slab| (slab.address..slab.address + slab.len).contains(&address))
    }

    fn total(&self, books: &Books<'_>) -> u64 {
        let limit_counts = self.pass_through && !books.reserve.shut_down;
        if limit_counts { self.limits.max as u64 } else { books.reserve.slabs.total() }
    }

    pub(super) fn largest_request(&self, books: &mut Books<'_>) -> u64 {
        if self.pass_through {
            return self.less_margins(self.largest_block(&(0..self.total(books) - books.used())));
        }
        let survey = books.survey(None);
        self.largest_in(&survey, &survey.all_pieces())
    }

    pub(super) fn largest_in(&self, survey: &Survey<'_>, all: &Pieces) -> u64 {
        let run = all.stretches().map(|free| self.largest_block(&free)).max();
        self.less_margins(run.unwrap_or(0).max(survey.largest_gap()))
    }

    fn less_margins(&self, block: u64) -> u64 {
        let (lead, trail) = self.instruments.margins(GRAIN as usize);
        block.saturating_sub((lead + trail) as u64)
    }

    fn largest_block(&self, free: &Range<u64>) -> u64 {
        match (self.fit, length(free).checked_ilog2()) {
            (Fit::PowerOfTwo, Some(order)) => {
                let len = 1 << order;
                if free.start.next_multiple_of(len) + len <= free.end { len } else { len / 2 }
            }
            _ => length(free),
        }
    }

    pub(super) fn out_of_memory(&self, books: &Books<'_>, need: Need, largest: u64) -> Error {
        if books.reserve.shut_down {
            return Error::ShutDown;
        }
        let (total, free) = (self.total(books), self.total(books) - books.used());
        let shortage = match need.len {
            len if len > self.limits.max as u64 => Shortage::NeverFits,
            len if len > free => Shortage::Full,
            _ => Shortage::Fragmented,
        };
        Error::OutOfMemory(Box::new(OutOfMemory {
            shortage,
            pinned: self.kind == MemoryKind::Pinned,
            requested_bytes: need.bytes,
            free_bytes: free as usize,
            largest_request_bytes: largest as usize,
            total_bytes: total as usize,
            max_bytes: self.limits.max,
            driver_refused: false,
            holders: Vec::new(),
        }))
    }

    /// Checks every heap, and that each byte of each slab is in exactly one and is accounted for.
    pub fn self_check(&self) -> Result<()> {
        let _resize = self.resize.lock();
        let checked = self.with_books(|books| {
            let lanes = books.states.iter().map(|state| (&state.stock, state.tally.used));
            let mut ranges = Vec::new();
            for (stock, used) in lanes.chain([(&books.reserve.stock, 0)]) {
                let holdings = stock.heap.check()?;
                if holdings.used_bytes != used + stock.waiting_bytes() {
                    return Err("the used bytes disagree with the blocks");
                }
                ranges.extend(holdings.ranges);
            }
            ranges.sort_unstable_by_key(|range| range.start);
            ranges.dedup_by(|next, joined| {
                let touches = joined.end == next.start;
                joined.end = if touches { next.end } else { joined.end };
                touches
            });
            let slabs = books.reserve.slabs.iter().map(|slab| slab.range());
            if slabs.eq(ranges) { Ok(()) } else { Err("memory is lost, or is in two heaps") }
        });
        checked.map_err(|what| Error::Inconsistent { what })
    }
}
