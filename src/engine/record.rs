//! What is known of a buffer beyond its block. A buffer that stays on its own stream has none.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::lane::LaneRef;
use super::lease::Held;
use crate::driver::Access;
use crate::error::{Error, Result};
use crate::streams::{Timeline, Uses};
use crate::sync::atomic::{AtomicU8, AtomicU64};
use crate::sync::{BriefLock, Mutex};

#[derive(Clone, Copy)]
pub(super) enum Flag {
    Wipe = 1,
    /// Its address is known outside the pool.
    Exported = 2,
    /// A capture gave it the block of an earlier buffer, and that graph has not run yet.
    Recycled = 4,
    Poisoned = 8,
    /// Its last use can't be established.
    Lost = 16,
}

/// Graphs and hold guards share it with the buffer. The block is freed when the last lets go.
pub(super) struct Record {
    pub uses: BriefLock<Uses>,
    flags: AtomicU8,
    /// The logarithm of the alignment that its address must keep, if that is beyond the grain.
    pub align_order: AtomicU8,
    /// The buffer's stream, if that is not the one whose heap has its block.
    pub stream: Option<LaneRef>,
    /// The capture that made the buffer, for as long as nothing outside it has used it; else 0.
    pub private_to: AtomicU64,
    /// The block, once the buffer is gone.
    pub remains: Mutex<Option<Held>>,
}

impl Record {
    pub fn new(home: &Arc<Timeline>, stream: Option<LaneRef>) -> Arc<Self> {
        Arc::new(Self {
            uses: BriefLock::new(Uses::on(home)),
            flags: AtomicU8::new(0),
            align_order: AtomicU8::new(0),
            stream,
            private_to: AtomicU64::new(0),
            remains: Mutex::new(None),
        })
    }

    pub fn set(&self, flag: Flag) {
        self.flags.fetch_or(flag as u8, Relaxed);
    }

    /// Whether it says nothing but which streams have used the buffer.
    pub fn is_plain(&self) -> bool {
        self.flags.load(Relaxed) == 0 && self.stream.is_none()
    }

    pub fn clear(&self, flag: Flag) {
        self.flags.fetch_and(!(flag as u8), Relaxed);
    }

    pub fn has(&self, flag: Flag) -> bool {
        self.flags.load(Relaxed) & flag as u8 != 0
    }

    pub fn refuse_if_poisoned(&self) -> Result<()> {
        if self.has(Flag::Poisoned) { Err(Error::Poisoned) } else { Ok(()) }
    }

    /// Orders a timeline after the uses that conflict with this one, and then notes this one.
    pub fn track(
        &self,
        timeline: &Arc<Timeline>,
        range: &Range<usize>,
        access: Access,
    ) -> Result<()> {
        if self.private_to.load(Relaxed) != 0 {
            self.private_to.store(0, Relaxed);
        }
        let mut uses = self.uses.lock();
        let fences = uses.conflicts(range, timeline, access);
        let weeding = uses.weeding(range, timeline);
        if !fences.is_empty() || weeding.is_some() {
            drop(uses);
            weeding.into_iter().for_each(|weed| weed());
            fences.hold_back(timeline)?;
            uses = self.uses.lock();
        }
        uses.note(range, timeline, access);
        Ok(())
    }
}
