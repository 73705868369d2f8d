//! The untyped bytes behind a buffer, and how a request becomes them.

use std::borrow::Cow;
use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use super::Engine;
use super::instruments::Origin;
use super::lane::LaneRef;
use super::lease::{Lease, Need};
use super::record::{Flag, Record};
use super::refill::Grant;
use super::release::Free;
use crate::buddy::{GRAIN, length};
use crate::error::{Error, OutOfMemory, Result, Shortage};
use crate::streams::Fences;
use crate::sync::atomic::AtomicU64;

/// Returns whether to try again.
pub(crate) type Handler<'a> = dyn FnMut(&OutOfMemory) -> Result<bool> + 'a;

/// Everything about a request but its size.
pub(crate) struct Wish<'a> {
    pub align: usize,
    pub origin: Origin,
    pub wipe: bool,
    pub handler: Option<Box<Handler<'a>>>,
}

impl Wish<'_> {
    #[track_caller]
    pub fn plain(align: usize) -> Self {
        Self { align, origin: Origin::caller(), wipe: false, handler: None }
    }
}

/// The lease and the record are taken out together, by `release`.
pub(crate) struct Allocation {
    pub(super) lease: ManuallyDrop<Lease>,
    pub(super) record: ManuallyDrop<OnceLock<Arc<Record>>>,
    /// Until the buffer's first use, the fence of its stream that covers the block's earlier uses.
    /// After that, or if there is none, 0.
    pub(super) unused_since: AtomicU64,
}

impl Allocation {
    /// Serves a request from the stream's own memory, if nothing else is called for.
    #[inline(always)]
    pub fn quickly(lane: &LaneRef, bytes: usize) -> Option<Self> {
        let lease =
            if lane.is_plain() { Lease::from_own_memory(lane, bytes)? } else { return None };
        let mut fresh = Self::from_parts(lease, None);
        fresh.unused_since = AtomicU64::new(lane.timeline.now());
        Some(fresh)
    }

    /// Serves any request for `len` elements of `element_bytes`.
    #[cold]
    pub fn new(lane: &LaneRef, len: usize, element_bytes: usize, wish: Wish<'_>) -> Result<Self> {
        lane.refuse_if_forked()?;
        let serve = || match len.checked_mul(element_bytes) {
            _ if !wish.align.is_power_of_two() => {
                Err(Error::InvalidAlignment { align: wish.align })
            }
            None => Err(Error::SizeOverflow { len, element_bytes }),
            Some(0) => Ok(Self::from_parts(Lease::empty(lane), None)),
            Some(bytes) => Self::serve(lane, bytes, wish),
        };
        serve().inspect_err(|error| {
            lane.engine.count_failure();
            if let Error::OutOfMemory(shortage) = error {
                lane.engine.instruments.log_failure(lane, shortage.requested_bytes);
            }
        })
    }

    fn serve(lane: &LaneRef, bytes: usize, mut wish: Wish<'_>) -> Result<Self> {
        let engine = &lane.engine;
        let need = engine.need(bytes, wish.align);
        let (allocation, fences) = match lane.reuse_in_capture(need) {
            Some((lease, record)) => (Self::from_parts(lease, Some(record)), Fences::default()),
            None => {
                let (lease, fences) = acquire_or_handle(lane, need, wish.handler.as_deref_mut())?;
                let borrowed =
                    (!lease.lane.is(lane)).then(|| Record::new(&lane.timeline, Some(lane.clone())));
                (Self::from_parts(lease, borrowed), fences)
            }
        };
        engine.instruments.add_buffer(&allocation.lease, lane, wish.origin);
        if wish.wipe {
            allocation.wipe_on_free();
        }
        allocation.keep_alignment(wish.align);
        allocation.follow(lane, &fences)?;
        engine.set_guards(&allocation)?;
        lane.capture_allocation(&allocation);
        Ok(allocation)
    }

    /// Orders the new owner after the block's earlier users.
    fn follow(&self, lane: &LaneRef, fences: &Fences) -> Result<()> {
        if fences.is_empty() {
            return Ok(());
        }
        let waited = match lane.timeline.stream().map(|_| lane.begin_chore()) {
            // Neither the host nor our capture can queue a wait, so theirs is left to the first use.
            None | Some(Err(Error::Capturing { .. })) => None,
            Some(work) => Some(work.and_then(|_work| {
                fences.hold_back(&lane.timeline)?;
                lane.fence_if_raw()
            })),
        };
        if !matches!(waited, Some(Ok(()))) {
            self.record().uses.lock().add_fences(fences);
        }
        waited.unwrap_or(Ok(()))
    }

    #[inline(always)]
    fn from_parts(lease: Lease, record: Option<Arc<Record>>) -> Self {
        let record = record.map_or_else(OnceLock::new, OnceLock::from);
        Self {
            lease: ManuallyDrop::new(lease),
            record: ManuallyDrop::new(record),
            unused_since: AtomicU64::new(0),
        }
    }

    /// Frees it, and reports what `drop` can't. A wipe may go on the live stream that is `named`.
    #[inline(always)]
    pub fn deallocate(self, named: Option<&LaneRef>) -> Result<()> {
        // SAFETY: `self` is wrapped so that it is never dropped or touched again.
        unsafe { ManuallyDrop::new(self).release(Free::Call(named)) }
    }

    /// Whether only its own stream has used it, and its free would take the fast path.
    #[inline(always)]
    pub fn is_plain(&self) -> bool {
        self.record.get().is_none() && self.lease.lane.is_plain()
    }

    /// Frees a plain allocation after the work that foreign code has queued on its own stream,
    /// which is not capturing.
    #[inline(always)]
    pub fn deallocate_at_home(self) -> Result<()> {
        // SAFETY: `self` is wrapped so that it is never dropped or touched again.
        let lease = unsafe { ManuallyDrop::take(&mut ManuallyDrop::new(self).lease) };
        if let Err(error) = lease.lane.fence_if_raw() {
            lease.quarantine();
            return Err(error);
        }
        lease.free();
        Ok(())
    }

    /// # Safety
    /// `self` is never used again.
    #[inline(always)]
    unsafe fn release(&mut self, free: Free<'_>) -> Result<()> {
        let is_plain = self.is_plain();
        // SAFETY: by the caller's promise, this is the only time that it is taken.
        let lease = unsafe { ManuallyDrop::take(&mut self.lease) };
        if is_plain {
            lease.free();
            return Ok(());
        }
        super::release::release(lease, self.record.take(), free)
    }

    pub(super) fn record(&self) -> &Arc<Record> {
        self.record.get_or_init(|| Record::new(&self.lease.lane.timeline, None))
    }

    #[inline(always)]
    pub fn address(&self) -> u64 {
        self.lease.address
    }

    #[inline(always)]
    pub fn bytes(&self) -> usize {
        self.lease.bytes
    }

    pub fn granted_bytes(&self) -> usize {
        if self.engine().process.is_current() { length(&self.lease.extent()) as usize } else { 0 }
    }

    #[inline(always)]
    pub fn engine(&self) -> &Arc<Engine> {
        &self.lease.lane.engine
    }

    /// The lane of the buffer's own stream.
    pub fn stream(&self) -> &LaneRef {
        self.record.get().and_then(|record| record.stream.as_ref()).unwrap_or(&self.lease.lane)
    }

    /// Makes another stream the buffer's own. Its uses so far stay noted.
    pub fn move_to_stream(&mut self, lane: &LaneRef) {
        self.record();
        // A graph that shares the record has seen the buffer before, when it had a proper stream.
        if let Some(record) = self.record.get_mut().and_then(Arc::get_mut) {
            record.stream = Some(lane.clone());
        }
    }

    /// Says that the address is known outside the pool, so the block must not move.
    pub fn mark_exported(&self) {
        self.flag(Flag::Exported);
    }

    /// As `mark_exported`, when the address is being handed out. If a foreign capture is open on
    /// the buffer's stream, a graph that we can't see may keep it.
    pub fn export_now(&self) {
        self.mark_exported();
        if self.can_have_record() && matches!(self.stream().is_in_foreign_capture(), Ok(true)) {
            self.mark_lost();
        }
    }

    pub fn is_kept_by_a_graph(&self) -> bool {
        self.record.get().is_some_and(|record| Arc::strong_count(record) > 1)
    }

    pub fn wipe_on_free(&self) {
        self.flag(Flag::Wipe);
    }

    /// Says that the address must stay a multiple of `align`.
    pub fn keep_alignment(&self, align: usize) {
        if align as u64 > GRAIN && self.can_have_record() {
            self.record().align_order.fetch_max(align.ilog2() as u8, Relaxed);
        }
    }

    pub fn alignment(&self) -> usize {
        let order = self.record.get().map_or(0, |record| record.align_order.load(Relaxed));
        (1 << order).max(GRAIN as usize)
    }

    pub fn label(&self) -> Option<Cow<'static, str>> {
        let mut label = None;
        if self.can_have_record() {
            self.engine()
                .instruments
                .update(&self.lease, |entry| label = entry.origin.label.clone());
        }
        label
    }

    /// Says that something may be using the block that the pool can't follow.
    pub fn mark_lost(&self) {
        self.flag(Flag::Lost);
    }

    fn flag(&self, flag: Flag) {
        if self.can_have_record() {
            self.record().set(flag);
        }
    }

    fn can_have_record(&self) -> bool {
        self.lease.block.is_some() && self.engine().process.is_current()
    }

    pub fn is_wiped_on_free(&self) -> bool {
        self.engine().wipe_on_free || self.record.get().is_some_and(|record| record.has(Flag::Wipe))
    }
}

impl Drop for Allocation {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: this is `drop`. A failure leaves the block quarantined and counted.
        let _ = unsafe { self.release(Free::Drop) };
    }
}

/// Asks the request's handler and then the pool's to make room, for as long as one says it has.
fn acquire_or_handle(
    lane: &LaneRef,
    need: Need,
    mut handler: Option<&mut Handler<'_>>,
) -> Result<Grant> {
    /// A handler that keeps asking for a retry while nothing changes must not hang the program.
    const FRUITLESS_RETRIES: u32 = 100;
    let (engine, mut seen, mut fruitless) = (&lane.engine, None, 0);
    loop {
        let mut shortage = match engine.acquire(lane, need) {
            Err(Error::OutOfMemory(shortage)) => shortage,
            result => return result,
        };
        shortage.holders = engine.instruments.holders();
        let figures = Some((shortage.free_bytes, shortage.largest_request_bytes));
        fruitless =
            if std::mem::replace(&mut seen, figures) == figures { fruitless + 1 } else { 0 };
        let retry = shortage.shortage != Shortage::NeverFits
            && fruitless < FRUITLESS_RETRIES
            && (handler.as_mut().map_or(Ok(false), |handler| handler(&shortage))?
                || engine.ask_handler(&shortage)?);
        if !retry {
            return Err(Error::OutOfMemory(shortage));
        }
    }
}

impl Engine {
    /// A pool's handler is not called for the requests that a handler itself makes.
    fn ask_handler(&self, shortage: &OutOfMemory) -> Result<bool> {
        thread_local!(static HANDLING: Cell<bool> = const { Cell::new(false) });
        struct Done;
        impl Drop for Done {
            fn drop(&mut self) {
                HANDLING.set(false);
            }
        }
        let handler = self.handler.lock().clone();
        let Some(handler) = handler.filter(|_| !HANDLING.replace(true)) else { return Ok(false) };
        let _done = Done;
        handler(shortage)
    }
}
