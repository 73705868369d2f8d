//! The checking mode: guard bytes around buffers, poison in fresh and freed memory.
//!
//! A freed block is detained for a while, and examined before it is reused. All fills go in stream
//! order, and a block is read only once its work has finished.

use std::collections::VecDeque;
use std::io::Write;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use super::Engine;
use super::allocation::Allocation;
use super::instruments::{Entry, Origin};
use super::lane::Lane;
use super::lease::Held;
use super::record::Record;
use super::release::Free;
use super::work::Work;
use crate::buddy::length;
use crate::driver::{OwnedStream, RawStream, Transfer};
use crate::error::{Corruption, Damage, Error, Result};
use crate::streams::{Fence, Fences, Uses};
use crate::sync::Mutex;

const GUARD: u8 = 0xA5;
/// A NaN in every floating-point type.
const FRESH: u8 = 0xFF;
const FREED: u8 = 0xFE;

/// Detention ends when more blocks than this, or more than an eighth of the pool, are detained.
const MAX_DETAINED: usize = 256;
const MAX_FINDINGS: usize = 100;

#[derive(Default)]
pub(super) struct Checker {
    files: Mutex<Files>,
    /// Blocks are read on a stream that never waits for another.
    reader: OnceLock<Box<dyn OwnedStream>>,
}

#[derive(Default)]
struct Files {
    detained: VecDeque<Detained>,
    /// Damage in freed blocks, which waits for the next `check`.
    findings: Vec<Corruption>,
    /// The last work of streams that are gone, which may still be moving guards.
    departed: Fences,
    /// Once the pool's last handle is gone, nobody would end a detention.
    closed: bool,
}

struct Detained {
    held: Held,
    entry: Entry,
    last_uses: Fences,
}

impl Checker {
    fn reader(&self, engine: &Engine) -> Result<RawStream> {
        if let Some(stream) = self.reader.get() {
            return Ok(stream.raw());
        }
        let stream = engine.driver.create_stream()?;
        Ok(self.reader.get_or_init(|| stream).raw())
    }
}

impl Engine {
    pub(super) fn is_checking(&self) -> bool {
        self.instruments.checker.is_some()
    }

    /// Guards and poisons a fresh buffer.
    pub(super) fn set_guards(&self, allocation: &Allocation) -> Result<()> {
        if !self.is_checking() {
            return Ok(());
        }
        let (extent, address) = (allocation.lease.extent(), allocation.address());
        let fills =
            [(extent.clone(), GUARD), (address..address + allocation.bytes() as u64, FRESH)];
        // Foreign code's first use is not tracked, so a fill on another stream would race with it.
        let lane = allocation.stream();
        let work = match lane.timeline.stream().map(|_| lane.begin_chore()) {
            Some(Err(error @ Error::Driver(_))) => return Err(error),
            work => work.and_then(Result::ok),
        };
        let filled = self.overwrite(allocation.record(), work, &fills);
        if filled.is_err() {
            // Some of the fills may have been queued.
            let _ = allocation.fence_if_raw(lane);
        }
        self.instruments.update(&allocation.lease, |entry| {
            (entry.extent, entry.origin.guarded) = (Some(extent), filled.is_ok())
        });
        filled
    }

    pub(super) fn extend_guard(
        &self,
        record: &Record,
        work: Option<Work<'_>>,
        range: Range<u64>,
    ) -> Result<()> {
        self.overwrite(record, work, &[(range, GUARD)])
    }

    /// Poisons a freed block and keeps it out of use. An explicit free waits to check its guards.
    pub(super) fn detain(
        &self,
        held: Held,
        record: &Record,
        origin: Origin,
        free: Free<'_>,
    ) -> Result<()> {
        let Some(Checker { files, .. }) = &self.instruments.checker else {
            unreachable!("checking is on")
        };
        let data = held.lease.address..held.lease.address + held.lease.bytes as u64;
        // Without guards, the tail may hold data that was to be wiped.
        let poisoned = if origin.guarded { data.clone() } else { held.extent.clone() };
        if let Err(error) = record.fill_at_the_end(&held.lease.lane, free, (poisoned, FREED)) {
            held.quarantine();
            return Err(error);
        }
        let mut entry = Entry {
            extent: origin.guarded.then(|| held.extent.clone()),
            origin,
            data,
            is_live: false,
        };
        let last_uses = record.uses.lock().seal(&Uses::ALL);
        let mut outcome = Ok(());
        if matches!(free, Free::Call(_)) {
            outcome = last_uses.block().and_then(|()| report(self.examine_guards(&entry)?));
            entry.extent = entry.extent.filter(|_| outcome.is_ok());
        }
        let mut files = files.lock();
        files.detained.push_back(Detained { held, entry, last_uses });
        let closed = files.closed;
        drop(files);
        if closed {
            self.examine_all_freed()
        } else {
            self.examine_overflow()
        }
        outcome
    }

    /// Ends the oldest detentions while there are too many, but never waits for a user's stream.
    fn examine_overflow(&self) {
        let Some(Checker { files, .. }) = &self.instruments.checker else { return };
        let crowded = |files: &Files| {
            let bytes: u64 = files.detained.iter().map(|each| length(&each.held.extent)).sum();
            files.detained.len() > MAX_DETAINED || bytes > self.limits.initial as u64 / 8
        };
        let oldest = || Some(files.lock()).filter(|files| crowded(files))?.detained.pop_front();
        while let Some(mut oldest) = oldest() {
            let _ = oldest.last_uses.poll();
            oldest.last_uses.forget_passed();
            if !oldest.last_uses.is_empty() {
                return files.lock().detained.push_front(oldest);
            }
            self.examine_freed(oldest);
        }
    }

    /// Ends every detention, blocking until the blocks' work has finished.
    pub(super) fn examine_all_freed(&self) {
        let oldest = || self.instruments.checker.as_ref()?.files.lock().detained.pop_front();
        std::iter::from_fn(oldest).for_each(|detained| self.examine_freed(detained));
    }

    fn examine_freed(&self, Detained { held, entry, last_uses }: Detained) {
        let examine = || -> Result<Vec<Corruption>> {
            last_uses.block()?;
            let mut found = self.examine_guards(&entry)?;
            found.extend(self.find_damage(
                &entry,
                entry.data.clone(),
                FREED,
                Damage::WriteAfterFree,
            )?);
            Ok(found)
        };
        // If the block can't be read, the driver's error will meet the user's next call.
        for corruption in examine().unwrap_or_default() {
            let _ = writeln!(std::io::stderr(), "cuslab: {corruption}");
            if let Some(Checker { files, .. }) = &self.instruments.checker {
                let findings = &mut files.lock().findings;
                findings.push(corruption);
                findings.truncate(MAX_FINDINGS);
            }
        }
        if self.pass_through {
            let _ = self.return_to_driver(held, last_uses);
        } else {
            held.free_after(last_uses);
        }
    }

    /// Waits for the pool's streams, examines every buffer, and returns the damage found since the last call.
    pub fn examine_everything(self: &Arc<Self>) -> Result<Vec<Corruption>> {
        let Some(Checker { files, .. }) = &self.instruments.checker else { return Ok(Vec::new()) };
        // A buffer that another thread frees meanwhile must stay as it is until it has been read.
        let _hold = self.hold();
        // The hold stops later compactions, and this waits for one that has begun.
        drop(self.resize.lock());
        let mut entries = self.instruments.entries();
        entries.retain(|entry| entry.is_live);
        entries.sort_by_key(|entry| entry.data.start);
        // Not a wait for the whole context, which would break any capture.
        let mut queued = Fences::default();
        self.centre.lock().lanes.iter().for_each(|lane| queued.add(Fence::now(&lane.timeline)));
        self.spare_stream.get().inspect(|spare| queued.add(Fence::now(spare)));
        queued.merge(&files.lock().departed);
        queued.block()?;
        self.examine_all_freed();
        let mut found = Vec::new();
        for entry in &entries {
            let damage = self.examine_guards(entry)?;
            // Another thread may have shrunk the buffer meanwhile.
            found.extend(damage.into_iter().filter(|_| self.instruments.is_listed(entry)));
        }
        found.append(&mut files.lock().findings);
        Ok(found)
    }

    /// Called before a lane leaves the engine's list.
    pub(super) fn note_departure(&self, lane: &Lane) {
        if let Some(Checker { files, .. }) = &self.instruments.checker {
            let earlier = files.lock().departed.clone();
            // A failure only leaves them listed.
            let _ = earlier.poll();
            let listed = &mut files.lock().departed;
            listed.forget_passed();
            listed.add(Fence::now(&lane.timeline));
        }
    }

    /// Called when the pool's last handle goes.
    pub fn close_checker(&self) {
        self.instruments.checker.iter().for_each(|checker| checker.files.lock().closed = true);
        self.examine_all_freed();
    }

    fn examine_guards(&self, entry: &Entry) -> Result<Vec<Corruption>> {
        let Some(extent) = entry.extent.as_ref().filter(|_| entry.origin.guarded) else {
            return Ok(Vec::new());
        };
        let before =
            self.find_damage(entry, extent.start..entry.data.start, GUARD, Damage::Underrun)?;
        let after = self.find_damage(entry, entry.data.end..extent.end, GUARD, Damage::Overrun)?;
        Ok(before.into_iter().chain(after).collect())
    }

    fn find_damage(
        &self,
        entry: &Entry,
        range: Range<u64>,
        expected: u8,
        damage: Damage,
    ) -> Result<Option<Corruption>> {
        const CHUNK: usize = 4 << 20;
        let Some(checker) = &self.instruments.checker else { return Ok(None) };
        let stream = checker.reader(self)?;
        for start in range.clone().step_by(CHUNK) {
            let mut bytes = vec![expected; CHUNK.min((range.end - start) as usize)];
            let to = (None, bytes.as_mut_ptr().expose_provenance() as u64);
            // SAFETY: the copy is over when this returns. The range is of a slab, and the pool's
            // fills of it have finished.
            unsafe {
                self.driver
                    .copy(stream, &Transfer::contiguous(to, (Some(self.kind), start), bytes.len()))
            }?;
            if let Some(at) = bytes.iter().position(|&byte| byte != expected) {
                let offset = (start + at as u64).wrapping_sub(entry.data.start) as isize;
                return Ok(Some(Corruption {
                    damage,
                    offset,
                    buffer: entry.origin.holder(length(&entry.data) as usize, 1),
                }));
            }
        }
        Ok(None)
    }
}

fn report(found: Vec<Corruption>) -> Result<()> {
    if found.is_empty() { Ok(()) } else { Err(Error::Corruption(found)) }
}
