//! cuslab through its C functions, as a C or C++ program calls it.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::{null, null_mut, without_provenance_mut};
use std::sync::Arc;

use cudarc::driver::CudaStream;
use cudarc::driver::sys::CUstream;
use cuslab::Pool;

use crate::contenders::{Addressed, Streams};
use crate::gpu::Gpu;
use crate::workloads::Result;

type Handle = *const c_void;

// As in include/cuslab.h.
unsafe extern "C" {
    safe fn cuslab_last_error() -> *const c_char;
    safe fn cuslab_get_pool(device: c_int, pool: &mut Handle) -> i32;
    fn cuslab_allocate(
        pool: Handle,
        bytes: usize,
        alignment: usize,
        stream: CUstream,
        pointer: &mut *mut c_void,
    ) -> i32;
    fn cuslab_deallocate(pool: Handle, pointer: *mut c_void, bytes: usize, stream: CUstream)
    -> i32;
}

#[inline(always)]
fn check(code: i32) -> Result<()> {
    if code == 0 {
        return Ok(());
    }
    // SAFETY: the text lasts until this thread's next failure.
    Err(unsafe { CStr::from_ptr(cuslab_last_error()) }.to_string_lossy().into())
}

/// The process-wide pool, until this is dropped.
pub struct CPool {
    pool: Pool,
    handle: Handle,
    streams: Streams,
}

// SAFETY: any thread may call the C functions with a handle.
unsafe impl Sync for CPool {}

impl CPool {
    pub fn new(gpu: &Gpu, streams: Streams) -> Result<Self> {
        let mut new =
            Self { pool: Pool::initialize_global(gpu.config())?, handle: null(), streams };
        check(cuslab_get_pool(gpu.context.ordinal().try_into()?, &mut new.handle))?;
        Ok(new)
    }
}

impl Addressed for CPool {
    fn streams(&self) -> &Streams {
        &self.streams
    }

    #[inline(always)]
    fn take(&self, stream: &Arc<CudaStream>, bytes: usize) -> Result<u64> {
        let mut pointer = null_mut();
        // SAFETY: a handle never dangles, and the stream is borrowed, so it is alive.
        check(unsafe {
            cuslab_allocate(self.handle, bytes, 256, stream.cu_stream(), &mut pointer)
        })?;
        Ok(pointer.addr() as u64)
    }

    #[inline(always)]
    unsafe fn give(&self, stream: &Arc<CudaStream>, address: u64, bytes: usize) -> Result<()> {
        let pointer = without_provenance_mut(address as usize);
        // SAFETY: as in `take`, and the caller vouches for the order of the block's uses.
        check(unsafe { cuslab_deallocate(self.handle, pointer, bytes, stream.cu_stream()) })
    }
}

impl Drop for CPool {
    fn drop(&mut self) {
        if let Err(error) = self.pool.shutdown() {
            eprintln!("peers: {error}");
        }
    }
}
