//! Read-only data that is on the device while there is room for it.

use std::fmt;
use std::ops::Deref;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use bytemuck::Pod;

use super::ends::sealed::{End, Read};
use super::owned::{Buffer, PinnedBuffer};
use super::slice::Slice;
use crate::error::{Error, Result};
use crate::life::{Memory, Resident, Work};
use crate::space::Lane;
use crate::stream::Stream;
use crate::sync::Mutex;

/// Read-only data, such as a Galois key, that threads share. It comes from
/// [`Pool::cache`](crate::Pool::cache).
///
/// Its pinned copy is kept, so leaving the device copies nothing. When any request of the pool would
/// fail, the least recently used ones leave first, but none that a guard or a graph is using. The copy
/// on the device has the pinned one's label and wiping. The [status](crate::Status::cache_hits) has
/// the counts.
///
/// ```
/// # let pool = cuslab::Pool::initialize(cuslab::Config::default().simulation(&cuslab::simulation::Simulation::new(1 << 20)))?;
/// # let stream = pool.default_stream();
/// let mut keys = Vec::new();
/// for rotation in 0..5 {
///     keys.push(pool.cache(pool.allocate_pinned_from(&vec![rotation; 100_000])?));
/// }
/// for (rotation, key) in keys.iter().enumerate() {
///     let key = key.get(stream)?; // only two fit at a time
///     assert_eq!(key.slice(..1)?.to_vec()?, [rotation as u32]);
/// }
/// assert_eq!(pool.status().cache_evictions, 3);
/// # Ok::<(), cuslab::Error>(())
/// ```
pub struct Cached<T> {
    data: PinnedBuffer<T>,
    memory: Arc<Memory>,
    /// The latest copy on the device, and its number among the residents. The lock is held while an
    /// upload is queued, so that there is only one.
    uploaded: Mutex<Option<(Weak<Buffer<T>>, u64)>>,
}

/// Keeps a [`Cached`] buffer on the device, and reads as its [`Slice`]. It may be dropped while work
/// that reads it is still queued.
pub struct CachedRef<'a, T> {
    /// Dropped before the use ends, so that an eviction has the last share.
    buffer: Arc<Buffer<T>>,
    _use: Use<'a>,
}

struct Use<'a> {
    memory: &'a Memory,
    number: u64,
    is_reserved: bool,
}

impl<T: Pod + Send + Sync> Cached<T> {
    pub(crate) fn new(pools_stream: &Stream, data: PinnedBuffer<T>) -> Self {
        Self { data, memory: pools_stream.lane.memory.clone(), uploaded: Mutex::new(None) }
    }

    /// The bytes of its data, which a reservation must allow for.
    pub fn size_bytes(&self) -> usize {
        self.data.size_bytes()
    }

    /// The data on the device. If it is not there, its upload is queued on `stream`, and other streams
    /// wait for that when they read it. It does not block for the GPU.
    ///
    /// On a [reservation](crate::Reservation)'s stream, it takes from the reservation only if the
    /// pool has no room. An out-of-memory handler must not call this.
    #[track_caller]
    pub fn get(&self, stream: &Stream) -> Result<CachedRef<'_, T>> {
        let (guard, is_hit) = self.find_or_upload(stream)?;
        self.memory.residents.hits.fetch_add(is_hit.into(), Relaxed);
        Ok(guard)
    }

    /// Begins the upload, as [`get`](Self::get) would, for a use that will come soon.
    #[track_caller]
    pub fn prefetch(&self, stream: &Stream) -> Result<()> {
        self.find_or_upload(stream).map(drop)
    }

    /// Also returns whether it was there.
    #[track_caller]
    fn find_or_upload(&self, stream: &Stream) -> Result<(CachedRef<'_, T>, bool)> {
        let (memory, residents) = (&*self.memory, &self.memory.residents);
        stream.lane.refuse_if_forked()?;
        if !Arc::ptr_eq(&stream.lane.memory, &self.memory) {
            return Err(Error::ForeignBuffer);
        }
        let mut uploaded = self.uploaded.lock();
        if let Some((buffer, number)) = uploaded.as_ref().filter(|it| residents.begin_use(it.1)) {
            let buffer = buffer.upgrade().expect("a resident that is in use stays");
            return Ok((CachedRef { buffer, _use: Use::new(memory, *number, stream) }, true));
        }
        // A captured copy would not run, and other streams would read whatever the memory held.
        drop(Work::begin_live(&stream.lane, "uploading a cached buffer")?);
        let request = stream.request(self.data.len()).spare_reservation();
        let buffer = Arc::new(request.copy_of(&self.data)?);
        let number = residents.add(buffer.clone());
        residents.misses.fetch_add(1, Relaxed);
        *uploaded = Some((Arc::downgrade(&buffer), number));
        Ok((CachedRef { buffer, _use: Use::new(memory, number, stream) }, false))
    }
}

impl<T> Drop for Cached<T> {
    fn drop(&mut self) {
        let uploaded = self.uploaded.get_mut().take().filter(|_| self.memory.process.is_current());
        drop(uploaded.and_then(|(_, number)| self.memory.residents.remove(number)));
    }
}

impl<T: Pod + Send + Sync> Resident for Buffer<T> {
    fn gain_for(&self, lane: &Lane) -> u64 {
        self.allocation().gain_for(lane)
    }

    fn share_of_stream(&self) -> Box<dyn Send> {
        Box::new(self.allocation().stream().clone())
    }
}

impl<'a> Use<'a> {
    /// The residents have counted it among this one's users.
    fn new(memory: &'a Memory, number: u64, stream: &Stream) -> Self {
        let is_reserved = stream.lane.lane().has_reserve();
        memory.residents.unreserved_uses.fetch_add(usize::from(!is_reserved), Relaxed);
        Self { memory, number, is_reserved }
    }
}

impl Drop for Use<'_> {
    fn drop(&mut self) {
        self.memory.residents.unreserved_uses.fetch_sub(usize::from(!self.is_reserved), Relaxed);
        if self.memory.process.is_current() && self.memory.residents.end_use(self.number) {
            self.memory.space.wake_listeners();
        }
    }
}

impl<T> Deref for CachedRef<'_, T> {
    type Target = Slice<T>;

    fn deref(&self) -> &Slice<T> {
        &self.buffer
    }
}

impl<T: Pod> Read<T> for CachedRef<'_, T> {
    fn source_end(&self) -> End<'_> {
        Slice::source_end(self)
    }
}

impl<T> fmt::Debug for Cached<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Cached({:?})", self.data)
    }
}

impl<T> fmt::Debug for CachedRef<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "CachedRef({:?})", &**self)
    }
}
