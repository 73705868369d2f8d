//! The memory that cuslab is compared with. Every peer launches through cudarc's builder.

use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use anyhow::Result;
use cudarc::driver::{CudaContext, CudaSlice, CudaStream, DeviceRepr, result};

#[derive(Clone, Copy, PartialEq)]
pub enum Peer {
    /// `CudaStream::alloc` as it comes: `cuMemAllocAsync`, and events that track each use.
    Cudarc,
    /// The same without the events, which leaves ordering between streams to the job.
    CudarcUntracked,
    /// `cuMemAlloc` and `cuMemFree`, which `cudaMalloc` and `cudaFree` call, with no events.
    MemAlloc,
}

impl Peer {
    /// A handle on device 0's primary context, with cudarc's tracking set for this peer.
    pub fn context(self) -> Result<Arc<CudaContext>> {
        let context = CudaContext::new(0)?;
        if self != Self::Cudarc {
            // SAFETY: the jobs wait on the host before a buffer crosses streams or is freed by
            // another stream than its users.
            unsafe { context.disable_event_tracking() };
        }
        Ok(context)
    }

    pub fn allocate<T: DeviceRepr>(self, stream: &Arc<CudaStream>, len: usize) -> Result<Block<T>> {
        let slice = match self {
            // SAFETY: the jobs write each element before they read it.
            Self::Cudarc | Self::CudarcUntracked => unsafe { stream.alloc(len) }?,
            // SAFETY: as above. The slice covers a fresh allocation, which `Block` alone frees.
            Self::MemAlloc => unsafe {
                stream.upgrade_device_ptr(result::malloc_sync(len * size_of::<T>())?, len)
            },
        };
        Ok(Block { slice: ManuallyDrop::new(slice), peer: self })
    }

    pub fn upload<T: DeviceRepr>(self, stream: &Arc<CudaStream>, data: &[T]) -> Result<Block<T>> {
        let mut block = self.allocate(stream, data.len())?;
        stream.memcpy_htod(data, &mut *block)?;
        Ok(block)
    }
}

/// A slice that is freed in the way that it was allocated.
pub struct Block<T> {
    slice: ManuallyDrop<CudaSlice<T>>,
    peer: Peer,
}

impl<T> Drop for Block<T> {
    fn drop(&mut self) {
        // SAFETY: the field is not used again.
        let slice = unsafe { ManuallyDrop::take(&mut self.slice) };
        if self.peer == Peer::MemAlloc {
            // `cuMemFree` is not promised to wait for the work that uses the memory.
            let stream = slice.stream().clone();
            stream.context().record_err(stream.synchronize());
            // SAFETY: it came from `cuMemAlloc`, and its work has finished.
            stream.context().record_err(unsafe { result::free_sync(slice.leak()) });
        }
    }
}

impl<T> Deref for Block<T> {
    type Target = CudaSlice<T>;

    fn deref(&self) -> &CudaSlice<T> {
        &self.slice
    }
}

impl<T> DerefMut for Block<T> {
    fn deref_mut(&mut self) -> &mut CudaSlice<T> {
        &mut self.slice
    }
}
