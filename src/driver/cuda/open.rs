//! Finding the driver and the devices, without the panics that cudarc has for a missing library.

use std::ffi::c_ulonglong;
use std::sync::{Arc, OnceLock};

use cudarc::driver::CudaContext;
use cudarc::driver::sys::{self, CUresult};
use libloading::Library;

use super::check;
use crate::driver::{DriverError, OpenError};
use crate::fork::Process;

/// The driver's library, or `None` if it can't be loaded.
fn library() -> Option<&'static Library> {
    static LIBRARY: OnceLock<Option<Library>> = OnceLock::new();
    let names: &[&str] =
        if cfg!(windows) { &["nvcuda.dll"] } else { &["libcuda.so", "libcuda.so.1"] };
    // SAFETY: this is the library that cudarc loads anyway, and loading it has no preconditions.
    let load = |name: &&str| unsafe { Library::new(*name) }.ok();
    LIBRARY.get_or_init(|| names.iter().find_map(load)).as_ref()
}

pub(super) type StreamGetId = unsafe extern "C" fn(sys::CUstream, *mut c_ulonglong) -> CUresult;

/// Looked up by hand because cudarc leaves it out when built for CUDA 11.
pub(super) fn stream_get_id() -> Option<StreamGetId> {
    // SAFETY: this is the function's type in cuda.h, and the library is never unloaded.
    unsafe { library()?.get::<StreamGetId>(b"cuStreamGetId\0") }.ok().map(|symbol| *symbol)
}

pub(super) fn initialize() -> Result<(), OpenError> {
    static FIRST_USED_IN: OnceLock<Process> = OnceLock::new();
    let unusable = |reason| OpenError::NoDriver { reason };
    library().ok_or(unusable(
        "libcuda can't be loaded; install NVIDIA's driver and put it on the library path",
    ))?;
    if !FIRST_USED_IN.get_or_init(Process::current).is_current() {
        return Err(OpenError::Forked);
    }
    // SAFETY: the library is present, and the call takes no pointer.
    match unsafe { sys::cuInit(0) } {
        CUresult::CUDA_ERROR_NO_DEVICE => Err(OpenError::NoDevice),
        CUresult::CUDA_ERROR_STUB_LIBRARY => {
            Err(unusable("libcuda is the toolkit's stub; take `stubs` off the library path"))
        }
        CUresult::CUDA_ERROR_SYSTEM_DRIVER_MISMATCH => Err(unusable(
            "libcuda and the kernel module differ in version; reboot or reinstall the driver",
        )),
        code => Ok(check("cuInit", code)?),
    }
}

/// The number of GPUs, which is at least one.
pub(crate) fn device_count() -> Result<usize, OpenError> {
    initialize()?;
    match CudaContext::device_count()
        .map_err(|error| DriverError::new("cuDeviceGetCount", error.0))?
    {
        ..=0 => Err(OpenError::NoDevice),
        count => Ok(count as usize),
    }
}

pub(super) fn primary_context(device: usize) -> Result<Arc<CudaContext>, OpenError> {
    let count = device_count()?;
    if device >= count {
        return Err(OpenError::NoSuchDevice { device, count });
    }
    let _restore = KeepCurrent::new();
    CudaContext::new(device)
        .map_err(|error| DriverError::new("cuDevicePrimaryCtxRetain", error.0).into())
}

/// Makes the thread's current context, if it has one, current again when dropped. cudarc changes it
/// in nearly every call, its drops included.
pub(super) struct KeepCurrent(pub sys::CUcontext);

impl KeepCurrent {
    #[inline]
    pub fn new() -> Self {
        let mut current = std::ptr::null_mut();
        // SAFETY: the pointer is to a local. On failure it stays null, and nothing is restored.
        unsafe { sys::cuCtxGetCurrent(&mut current) };
        Self(current)
    }
}

impl Drop for KeepCurrent {
    #[inline]
    fn drop(&mut self) {
        if !self.0.is_null() {
            // SAFETY: the context was current on this thread a moment ago.
            unsafe { sys::cuCtxSetCurrent(self.0) };
        }
    }
}

/// Lets this thread query and wait while another captures in global mode, which those calls would
/// otherwise break.
pub(super) struct RelaxedMode(sys::CUstreamCaptureMode);

impl RelaxedMode {
    pub fn new() -> Self {
        let mut guard = Self(sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED);
        guard.exchange();
        guard
    }

    fn exchange(&mut self) {
        // SAFETY: the pointer is to a valid mode. If this fails, so does the call that it guards.
        unsafe { sys::cuThreadExchangeStreamCaptureMode(&mut self.0) };
    }
}

impl Drop for RelaxedMode {
    fn drop(&mut self) {
        self.exchange();
    }
}
