//! The interface for foreign code: bytes by address, on streams that the pool does not own.
//!
//! Such a stream may be destroyed at any time and its handle reused. So it is known by the driver's
//! unique number for it, and fenced at each free, on the calling thread.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fmt;
use std::hash::{BuildHasherDefault, Hasher};
use std::sync::Arc;

use bytemuck::Pod;

use super::Pool;
use crate::buffer::Buffer;
use crate::driver::{self, Access, MemoryKind, RawStream};
use crate::engine::{Allocation, Engine, Hold, LaneRef, Wish};
use crate::error::{Error, Refused, Result};
use crate::stream::Stream;
use crate::sync::BriefLock;

/// Nobody tells the pool when a raw stream is gone, so past this many it forgets them all. One
/// that is still alive is then simply met anew.
const MAX_KNOWN_STREAMS: usize = 256;

/// The legacy stream is never destroyed or captured, so it needs neither a number nor a fence.
const LEGACY: u64 = u64::MAX;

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
pub(super) struct RawTable(BriefLock<Table>);

#[derive(Default)]
struct Table {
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

impl Pool {
    /// Allocates `bytes` of device memory, aligned to `align` (and to 256 anyway) and ready for
    /// work on `stream`. It returns the address, which is 0 for no bytes. A capturing stream is
    /// refused.
    ///
    /// # Safety
    /// `stream` is alive throughout the call.
    #[track_caller]
    pub unsafe fn allocate_raw(
        &self,
        bytes: usize,
        align: usize,
        stream: RawStream,
    ) -> Result<u64> {
        let id = self.identify(stream)?;
        let mut table = self.shared.raw.0.lock();
        if align.is_power_of_two()
            && align <= 256
            && let Some(allocation) =
                table.lanes.get(&id).and_then(|lane| Allocation::quickly(lane, bytes))
        {
            return Ok(table.list(allocation));
        }
        drop(table);
        Allocation::new(&self.lane_for(stream, id)?, bytes, 1, Wish::plain(align))
            .map(|made| self.list(made))
    }

    /// Allocates `bytes` of pinned host memory that the CPU may touch at once, and returns its
    /// address, which is 0 for no bytes. It blocks only if all that fits is still in use by a stream.
    #[track_caller]
    pub fn allocate_host_raw(&self, bytes: usize, align: usize) -> Result<u64> {
        let allocation = Allocation::new(self.stream.host_lane(), bytes, 1, Wish::plain(align))?;
        allocation.use_on_host(0..bytes, Access::Write)?;
        Ok(self.list(allocation))
    }

    /// Frees a raw allocation, device or pinned, once the work now queued on `stream` has run.
    /// Address 0 is ignored. A wrong address, or a wrong size if one is given, is an error that
    /// changes nothing. If `stream` is capturing, the block is quarantined.
    ///
    /// # Safety
    /// `stream` is alive throughout the call. The allocation and all its uses are ordered before
    /// this point of `stream`, or were declared with [`mark_used_raw`](Self::mark_used_raw).
    pub unsafe fn deallocate_raw(
        &self,
        address: u64,
        bytes: Option<usize>,
        stream: RawStream,
    ) -> Result<()> {
        if address == 0 {
            return Ok(());
        }
        let id = self.identify_unless_capturing(stream)?;
        let mut table = self.shared.raw.0.lock();
        let mut allocation = match table.take(address, bytes) {
            Ok(allocation) => allocation,
            Err(error) => {
                drop(table);
                return Err(self.explain(error));
            }
        };
        let at_home =
            id.and_then(|id| table.lanes.get(&id)).is_some_and(|lane| lane.is(allocation.stream()));
        drop(table);
        match at_home.then(|| allocation.note_foreign_use_at_home()).flatten() {
            Some(noted) => noted?,
            None => match self.foreign_lane(stream, id) {
                Ok(lane) => note_use(&mut allocation, lane.as_ref())?,
                Err(error) => {
                    self.list(allocation);
                    return Err(error);
                }
            },
        }
        allocation.deallocate()
    }

    /// Says that the work now queued on `stream` uses the raw allocation at `address`, so that it
    /// is not reused before that has run. For an attached stream, work queued up to the free counts.
    ///
    /// # Safety
    /// `stream` is alive throughout the call, and no other thread frees or marks the allocation.
    pub unsafe fn mark_used_raw(&self, address: u64, stream: RawStream) -> Result<()> {
        if address == 0 {
            return Ok(());
        }
        let lane = self.foreign_lane(stream, self.identify_unless_capturing(stream)?)?;
        let mut allocation = self.unlist(address)?;
        let noted = note_use(&mut allocation, lane.as_ref());
        self.list(allocation);
        noted
    }

    /// Says that the work now queued on `stream` uses `buffer`, through its
    /// [`address`](crate::Slice::address). Later uses of the buffer, and of its memory, wait for it.
    ///
    /// # Safety
    /// `stream` is alive throughout the call.
    pub unsafe fn mark_used<T: Pod, M>(
        &self,
        buffer: &mut Buffer<T, M>,
        stream: RawStream,
    ) -> Result<()> {
        self.refuse_if_foreign(buffer.allocation())?;
        let lane = self.foreign_lane(stream, self.identify_unless_capturing(stream)?)?;
        note_use(buffer.parts_mut().0, lane.as_ref())
    }

    /// Orders `stream` after every use of `buffer` so far, for foreign code that is about to use its
    /// [`address`](crate::Slice::address) there. Follow that with [`mark_used`](Self::mark_used).
    ///
    /// # Safety
    /// `stream` is alive throughout the call.
    pub unsafe fn prepare_for<T: Pod, M>(
        &self,
        buffer: &mut Buffer<T, M>,
        stream: RawStream,
    ) -> Result<()> {
        self.refuse_if_foreign(buffer.allocation())?;
        let lane = self.lane_for(stream, self.identify(stream)?)?;
        lane.begin_work()?.take_over(buffer.allocation())
    }

    /// Turns a buffer into a raw allocation that is ready for work on `stream`.
    ///
    /// # Safety
    /// `stream` is alive throughout the call.
    pub unsafe fn buffer_into_raw<T: Pod>(
        &self,
        mut buffer: Buffer<T>,
        stream: RawStream,
    ) -> Result<u64, Refused<Buffer<T>>> {
        // SAFETY: the caller makes the same promise.
        if let Err(error) = unsafe { self.prepare_for(&mut buffer, stream) } {
            return Err(Refused { buffer, error });
        }
        Ok(self.list(buffer.into_allocation()))
    }

    /// Turns a raw allocation of device memory into a buffer on the default stream, whose uses
    /// follow the work now queued on `stream`. Address 0 gives an empty buffer.
    ///
    /// # Safety
    /// As for [`deallocate_raw`](Self::deallocate_raw).
    pub unsafe fn buffer_from_raw<T: Pod>(
        &self,
        address: u64,
        stream: RawStream,
    ) -> Result<Buffer<T>> {
        if address == 0 {
            return self.allocate(0);
        }
        let lane = self.lane_for(stream, self.identify(stream)?)?;
        let mut allocation = self.unlist(address)?;
        let noted = match allocation.engine().kind {
            MemoryKind::Device => allocation.note_foreign_use(&lane),
            MemoryKind::Pinned => Err(Error::ForeignPointer(address)),
        };
        if let Err(error) = noted {
            self.list(allocation);
            return Err(error);
        }
        allocation.mark_exported();
        allocation.move_to_stream(&self.stream.lane);
        let len = allocation.bytes();
        Buffer::<u8>::from_allocation(allocation, len).into_cast().map_err(
            |Refused { buffer, error }| {
                self.list(buffer.into_allocation());
                error
            },
        )
    }

    /// Takes on a foreign stream that is never destroyed, such as one of PyTorch's. Frees on it
    /// then need no event, and buffers can use it.
    ///
    /// # Safety
    /// `stream` outlives the pool, its streams and its buffers.
    pub unsafe fn attach_raw(&self, stream: RawStream) -> Result<Stream> {
        let engine = self.engine()?;
        if stream == RawStream::PER_THREAD {
            return Err(Error::PerThreadStream);
        }
        let id = self.identify(stream)?;
        self.refuse_other_context(stream)?;
        // SAFETY: the caller keeps it alive, and its context was just checked.
        let lane = engine.lane_of_stream(unsafe { driver::borrow_stream(&*engine.driver, stream) });
        self.remember(id, lane.clone());
        self.shared.raw.0.lock().attached.entry(id).or_insert_with(|| lane.clone());
        Ok(Stream { lane })
    }

    /// Keeps the block of every buffer that is dropped from now on out of use until the guard is
    /// dropped, for work in flight that the pool can't see. Drop the guard once that work has
    /// finished. A capture still reuses its own temporaries.
    pub fn hold_frees(&self) -> Result<FreeHold> {
        Ok(FreeHold(self.engine()?.with_host().map(Engine::hold).collect()))
    }

    fn identify(&self, stream: RawStream) -> Result<u64> {
        self.identify_unless_capturing(stream)?.ok_or(Error::ForeignCapture(stream))
    }

    /// Asking for a capturing stream's number would break the capture.
    #[inline]
    fn identify_unless_capturing(&self, stream: RawStream) -> Result<Option<u64>> {
        let driver = &self.engine()?.driver;
        Ok(match stream {
            RawStream::LEGACY => Some(LEGACY),
            _ if driver.is_capturing(stream)? => None,
            _ => Some(driver.stream_id(stream)?),
        })
    }

    fn foreign_lane(&self, stream: RawStream, id: Option<u64>) -> Result<Option<LaneRef>> {
        id.map(|id| self.lane_for(stream, id)).transpose()
    }

    fn lane_for(&self, stream: RawStream, id: u64) -> Result<LaneRef> {
        if let Some(lane) = self.shared.raw.0.lock().lanes.get(&id) {
            return Ok(lane.clone());
        }
        let engine = &self.shared.engine;
        let lane = if id == LEGACY {
            // SAFETY: a context's legacy stream lives as long as it does, which the driver ensures.
            engine.lane_of_stream(unsafe { driver::borrow_stream(&*engine.driver, stream) })
        } else {
            self.refuse_other_context(stream)?;
            engine.lane_of_raw_stream(stream)
        };
        self.remember(id, lane.clone());
        Ok(lane)
    }

    fn remember(&self, id: u64, lane: LaneRef) {
        let mut table = self.shared.raw.0.lock();
        let forgotten =
            (table.lanes.len() >= MAX_KNOWN_STREAMS).then(|| std::mem::take(&mut table.lanes));
        let replaced = table.lanes.insert(id, lane);
        drop(table);
        drop((forgotten, replaced));
    }

    fn refuse_other_context(&self, stream: RawStream) -> Result<()> {
        if self.shared.engine.driver.owns_stream(stream)? {
            Ok(())
        } else {
            Err(Error::ForeignStream(stream))
        }
    }

    fn refuse_if_foreign(&self, allocation: &Allocation) -> Result<()> {
        let ours =
            self.engine()?.with_host().any(|engine| Arc::ptr_eq(engine, allocation.engine()));
        if ours { Ok(()) } else { Err(Error::ForeignBuffer) }
    }

    fn list(&self, allocation: Allocation) -> u64 {
        if allocation.bytes() == 0 { 0 } else { self.shared.raw.0.lock().list(allocation) }
    }

    fn unlist(&self, address: u64) -> Result<Allocation> {
        let taken = self.shared.raw.0.lock().take(address, None);
        taken.map_err(|error| self.explain(error))
    }

    /// Tells a pointer that was never ours from one that is no longer live.
    #[cold]
    fn explain(&self, error: Error) -> Error {
        match error {
            Error::NotAllocated(address)
                if !self.shared.engine.with_host().any(|engine| engine.contains(address)) =>
            {
                Error::ForeignPointer(address)
            }
            error => error,
        }
    }
}

/// With no lane the stream is capturing, and the graph may use the block for as long as it likes.
fn note_use(allocation: &mut Allocation, lane: Option<&LaneRef>) -> Result<()> {
    match lane {
        Some(lane) => allocation.note_foreign_use(lane),
        None => {
            allocation.mark_lost();
            Ok(())
        }
    }
}

impl Table {
    #[inline]
    fn list(&mut self, allocation: Allocation) -> u64 {
        let address = allocation.address();
        self.live.insert(address, allocation);
        address
    }

    #[inline]
    fn take(&mut self, address: u64, bytes: Option<usize>) -> Result<Allocation> {
        if let Entry::Occupied(entry) = self.live.entry(address) {
            let allocated = entry.get().bytes();
            return match bytes {
                Some(given) if given != allocated => {
                    Err(Error::WrongSize { address, given, allocated })
                }
                _ => Ok(entry.remove()),
            };
        }
        let around = self
            .live
            .iter()
            .find(|&(&start, live)| (start..start + live.bytes() as u64).contains(&address));
        Err(around.map_or(Error::NotAllocated(address), |(&start, _)| Error::InteriorPointer {
            address,
            start,
        }))
    }
}

/// Holds freed blocks back until it is dropped. It comes from [`Pool::hold_frees`].
#[must_use = "frees are held only until this is dropped"]
pub struct FreeHold(Vec<Hold>);

impl fmt::Debug for FreeHold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "FreeHold(on {} pools)", self.0.len())
    }
}
