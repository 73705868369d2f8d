//! Giving memory back when it takes more than the fast path: fences, wipes, graphs and holds.

use std::ops::Range;
use std::sync::Arc;

use super::allocation::Allocation;
use super::lane::{Lane, LaneRef};
use super::lease::Lease;
use super::record::{Flag, Record};
use super::work::Work;
use crate::error::{Error, Result};
use crate::streams::{Fences, Uses};

/// How a buffer's life ends.
#[derive(Clone, Copy)]
pub(super) enum Free<'a> {
    Drop,
    /// By a call that reports errors, and that may name a stream which is alive until it returns.
    Call(Option<&'a LaneRef>),
}

/// Ends a buffer's life. Its block is freed now, unless something else shares its record.
#[cold]
pub(super) fn release(lease: Lease, record: Option<Arc<Record>>, free: Free<'_>) -> Result<()> {
    if let Err(forked) = lease.lane.refuse_if_forked() {
        std::mem::forget((lease, record));
        return Err(forked);
    }
    if lease.block.is_none() {
        return Ok(());
    }
    let mut record = record.unwrap_or_else(|| Record::new(&lease.lane.timeline, None));
    // A buffer that merely crossed streams needs one visit to its lane, whose thread may be busy there.
    if lease.lane.is_plain() && record.is_plain() && Arc::get_mut(&mut record).is_some() {
        let fences = record.last_uses(&lease.lane);
        lease.free_after(fences);
        return Ok(());
    }
    let stream = record.stream.as_ref().unwrap_or(&lease.lane);
    lease.lane.engine.instruments.end_buffer(&lease, stream);
    // Once `remains` is set, whoever shares the record may take the lease, so look at it first.
    let engine = (!lease.lane.is_plain()).then(|| lease.lane.engine.clone());
    let capturing = stream.is_captured().then(|| stream.clone());
    if record.has(Flag::Exported) && stream.is_in_foreign_capture().unwrap_or(true) {
        record.set(Flag::Lost);
    }
    *record.remains.lock() = Some(lease.hold());
    capturing.inspect(|stream| stream.capture_drop(&record));
    engine.inspect(|engine| engine.keep_if_held(&record));
    Arc::into_inner(record).map_or(Ok(()), |mut record| record.dispose(free))
}

impl Record {
    fn dispose(&mut self, free: Free<'_>) -> Result<()> {
        let Some(held) = self.remains.get_mut().take() else { return Ok(()) };
        if let Err(forked) = held.lease.lane.refuse_if_forked() {
            std::mem::forget(held);
            return Err(forked);
        }
        if self.has(Flag::Lost) {
            held.quarantine();
            return Ok(());
        }
        let lane = &held.lease.lane;
        lane.engine.instruments.end_region(&held.lease);
        let origin = lane.engine.instruments.forget(&held.lease);
        if let Some(origin) = origin.filter(|_| lane.engine.is_checking()) {
            let engine = lane.engine.clone();
            return engine.detain(held, self, origin, free);
        }
        if (lane.engine.wipe_on_free || self.has(Flag::Wipe))
            && let Err(error) = self.fill_at_the_end(lane, free, (held.extent.clone(), 0))
        {
            // The secret is still there, so nobody else may have the block.
            held.quarantine();
            return Err(error);
        }
        let fences = self.last_uses(lane);
        if lane.engine.pass_through {
            return lane.engine.clone().return_to_driver(held, fences);
        }
        held.free_after(fences);
        Ok(())
    }

    /// Queues a block's last fill on the stream that the free names, unless that would have to wait
    /// for another. Then it goes on the buffer's own.
    pub(super) fn fill_at_the_end(
        &self,
        owner: &LaneRef,
        free: Free<'_>,
        fill: (Range<u64>, u8),
    ) -> Result<()> {
        let work = match free {
            Free::Call(Some(named)) if self.last_uses(named).is_empty() => named.begin_chore().ok(),
            _ => self.stream.as_ref().unwrap_or(owner).housekeeping(),
        };
        owner.engine.overwrite(self, work, &[fill])
    }

    /// What the block's lane must wait for before reusing it. The caller has it to itself.
    pub(super) fn last_uses(&self, owner: &Lane) -> Fences {
        self.uses.lock().seal(&Uses::ALL).without(&owner.timeline)
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        // A failure leaves the block quarantined and counted.
        let _ = self.dispose(Free::Drop);
    }
}

impl Lane {
    /// Work on this stream, if it is certain to be alive and can run it.
    pub(super) fn housekeeping(&self) -> Option<Work<'_>> {
        self.stream.as_ref().and_then(|_| self.begin_chore().ok())
    }

    /// Such a capture may record an exported address, for a graph whose life we can't see.
    pub(super) fn is_in_foreign_capture(&self) -> Result<bool> {
        let Some(stream) = &self.stream else { return Ok(false) };
        if !self.engine.driver.is_capturing(stream.raw())? {
            return Ok(false);
        }
        // While a chore lasts, no capture of ours can begin and be taken for a foreign one.
        match self.begin_chore() {
            Err(Error::ForeignCapture { .. }) => Ok(true),
            Ok(_) | Err(Error::Capturing { .. }) => Ok(false),
            Err(error) => Err(error),
        }
    }
}

impl Allocation {
    /// Keeps the first `bytes`, which are neither none nor more than it has.
    pub fn shrink(&mut self, bytes: usize) -> Result<()> {
        self.lease.lane.refuse_if_forked()?;
        if self.is_plain() {
            let kept = self.engine().need(bytes, 1).len;
            self.lease.shrink(bytes, Some((kept, Fences::default())));
            return Ok(());
        }
        let (engine, record, stream) =
            (self.engine().clone(), self.record().clone(), self.stream().clone());
        // A graph or unseen work may still use the tail. It then stays until the block is freed.
        let in_use = Arc::strong_count(&record) > 2
            || record.has(Flag::Lost)
            || engine.is_held()
            || (record.has(Flag::Exported)
                && (stream.is_captured() || stream.is_in_foreign_capture().unwrap_or(true)));
        if in_use && engine.is_checking() {
            engine.instruments.stop_guarding(&self.lease);
        }
        let (extent, end) = (self.lease.extent(), self.address() + bytes as u64);
        if !in_use && engine.is_checking() {
            engine.extend_guard(
                &record,
                stream.housekeeping(),
                end..self.address() + self.bytes() as u64,
            )?;
        } else if !in_use && self.is_wiped_on_free() {
            engine.overwrite(&record, stream.housekeeping(), &[(end..extent.end, 0)])?;
        }

        let gives_back = !(in_use || engine.is_checking() || engine.pass_through);
        let kept = engine.need((end - extent.start) as usize, 1).len;
        let keep = gives_back.then(|| (kept, record.last_uses(&self.lease.lane)));
        let origin = engine.instruments.remove_buffer(&self.lease, &stream);
        if !in_use {
            engine.instruments.end_region(&self.lease);
        }
        self.lease.shrink(bytes, keep);
        engine.instruments.restore_buffer(&self.lease, &stream, origin, !in_use);
        Ok(())
    }
}
