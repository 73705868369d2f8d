//! The seam, on the CUDA driver.

mod open;

use std::any::Any;
use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::driver::sys::{self, CUresult};
use cudarc::driver::{CudaContext, CudaFunction, CudaStream};

use super::{
    Argument, Driver, DriverError, DriverResult, Launch, MemoryInfo, MemoryKind, OpenError,
    OwnedStream, Pattern, Place, RawEvent, RawGraph, RawStream, Transfer,
};
pub(crate) use open::device_count;
use open::{KeepCurrent, RelaxedMode};

#[inline]
fn check(call: &'static str, code: CUresult) -> DriverResult<()> {
    match code {
        CUresult::CUDA_SUCCESS => Ok(()),
        code => Err(DriverError::new(call, code)),
    }
}

/// Calls the driver with the context current, and names the call in any error.
macro_rules! call {
    ($cuda:expr, $name:ident($($argument:expr),*)) => {{
        let _entered = $cuda.enter()?;
        // SAFETY: the library is loaded and the context current. Handles are alive, by the
        // contract of `Driver`. Pointers are to locals, or vouched for by an unsafe method's caller.
        check(stringify!($name), unsafe { sys::$name($($argument),*) })
    }};
}

/// As `call!`, for those that CUDA forbids beside a capture in global mode.
macro_rules! call_relaxed {
    ($($call:tt)*) => {{
        let _relaxed = RelaxedMode::new();
        call!($($call)*)
    }};
}

/// As `call!`, for the frequent calls about one stream. Only a default stream needs the context to
/// say which it is, so for the others that is left until the call has failed without it.
macro_rules! call_on {
    ($stream:expr, $cuda:expr, $name:ident($($argument:expr),*)) => {{
        // SAFETY: as in `call!`; a missing context is an error, and nothing worse.
        if $stream.is_explicit() && unsafe { sys::$name($($argument),*) } == CUresult::CUDA_SUCCESS {
            Ok(())
        } else {
            call!($cuda, $name($($argument),*))
        }
    }};
}

fn answer(result: DriverResult<()>) -> DriverResult<bool> {
    match result {
        Err(error) if error.code() == CUresult::CUDA_ERROR_NOT_READY => Ok(false),
        result => result.map(|()| true),
    }
}

pub(crate) struct Cuda {
    context: Quietly<Arc<CudaContext>>,
    stream_get_id: Option<open::StreamGetId>,
}

/// Drops a cudarc value without changing the thread's context or breaking anyone's capture.
/// The number is the handle of the value's own context.
struct Quietly<T>(ManuallyDrop<T>, usize);

impl<T> Drop for Quietly<T> {
    fn drop(&mut self) {
        let (mut previous, _relaxed) = (KeepCurrent::new(), RelaxedMode::new());
        // The value may be its context's last owner, and a destroyed one must not be made current.
        if previous.0.addr() == self.1 {
            previous.0 = null_mut();
        }
        // SAFETY: the value is never touched again.
        unsafe { ManuallyDrop::drop(&mut self.0) };
    }
}

impl OwnedStream for Quietly<Arc<CudaStream>> {
    fn raw(&self) -> RawStream {
        RawStream::from_ptr(self.0.cu_stream())
    }

    fn cudarc(&self) -> Option<&Arc<CudaStream>> {
        Some(&self.0)
    }
}

/// Keeps a user's stream alive.
pub(crate) fn share_stream(stream: Arc<CudaStream>) -> Box<dyn OwnedStream> {
    let context = stream.context().cu_ctx().addr();
    Box::new(Quietly(ManuallyDrop::new(stream), context))
}

impl Cuda {
    pub fn on_device(device: usize) -> Result<Self, OpenError> {
        Self::in_context(open::primary_context(device)?)
    }

    pub fn in_context(context: Arc<CudaContext>) -> Result<Self, OpenError> {
        open::initialize()?;
        let handle = context.cu_ctx().addr();
        Ok(Self {
            context: Quietly(ManuallyDrop::new(context), handle),
            stream_get_id: open::stream_get_id(),
        })
    }

    pub fn of(driver: &dyn Driver) -> Option<&Self> {
        (driver as &dyn Any).downcast_ref()
    }

    pub fn context(&self) -> &Arc<CudaContext> {
        &self.context.0
    }

    /// Runs calls that need the context to be current.
    pub fn within<R>(&self, calls: impl FnOnce() -> R) -> DriverResult<R> {
        self.enter().map(|_entered| calls())
    }

    /// Not cudarc's `bind_to_thread`, which would take away the user's stored error.
    #[inline]
    fn enter(&self) -> DriverResult<KeepCurrent> {
        let (mut previous, ours) = (KeepCurrent::new(), self.context().cu_ctx());
        if previous.0 == ours {
            previous.0 = null_mut();
        } else {
            // SAFETY: `self` keeps the context alive.
            check("cuCtxSetCurrent", unsafe { sys::cuCtxSetCurrent(ours) })?;
        }
        Ok(previous)
    }

    fn queue_copy(&self, stream: RawStream, transfer: &Transfer) -> DriverResult<()> {
        let Transfer { to, from, width, rows } = *transfer;
        let row = |place: Place, row: usize| place.address + (row * place.pitch) as u64;
        let copy = |to, from, bytes| call!(self, cuMemcpyAsync(to, from, bytes, stream.as_ptr()));
        if rows == 1 || (to.pitch == width && from.pitch == width) {
            return copy(to.address, from.address, width * rows);
        }
        // A 2-D copy's pitch has 31 bits. Rows that far apart are few.
        if to.pitch.max(from.pitch) > i32::MAX as usize {
            return (0..rows).try_for_each(|at| copy(row(to, at), row(from, at), width));
        }
        let memory_type = |place: Place| match place.kind {
            Some(MemoryKind::Device) => sys::CUmemorytype::CU_MEMORYTYPE_DEVICE,
            _ => sys::CUmemorytype::CU_MEMORYTYPE_HOST,
        };
        let plan = sys::CUDA_MEMCPY2D {
            srcXInBytes: 0,
            srcY: 0,
            srcMemoryType: memory_type(from),
            srcHost: from.address as *const c_void,
            srcDevice: from.address,
            srcArray: null_mut(),
            srcPitch: from.pitch,
            dstXInBytes: 0,
            dstY: 0,
            dstMemoryType: memory_type(to),
            dstHost: to.address as *mut c_void,
            dstDevice: to.address,
            dstArray: null_mut(),
            dstPitch: to.pitch,
            WidthInBytes: width,
            Height: rows,
        };
        call!(self, cuMemcpy2DAsync_v2(&plan, stream.as_ptr()))
    }
}

impl Driver for Cuda {
    fn context_id(&self) -> usize {
        self.context().cu_ctx().addr()
    }

    fn device_name(&self) -> DriverResult<String> {
        let name = cudarc::driver::result::device::get_name(self.context().cu_device());
        name.map_err(|error| DriverError::new("cuDeviceGetName", error.0))
    }

    fn memory_info(&self) -> DriverResult<MemoryInfo> {
        let (mut free, mut total) = (0, 0);
        call_relaxed!(self, cuMemGetInfo_v2(&mut free, &mut total))?;
        Ok(MemoryInfo { free, total })
    }

    fn allocate(&self, kind: MemoryKind, bytes: usize) -> DriverResult<u64> {
        let (mut device, mut host) = (0, null_mut());
        let flags = sys::CU_MEMHOSTALLOC_PORTABLE | sys::CU_MEMHOSTALLOC_DEVICEMAP;
        match kind {
            MemoryKind::Device => {
                call_relaxed!(self, cuMemAlloc_v2(&mut device, bytes)).map(|()| device)
            }
            MemoryKind::Pinned => call_relaxed!(self, cuMemHostAlloc(&mut host, bytes, flags))
                .map(|()| host.expose_provenance() as u64),
        }
    }

    unsafe fn free(&self, kind: MemoryKind, address: u64) -> DriverResult<()> {
        match kind {
            MemoryKind::Device => call_relaxed!(self, cuMemFree_v2(address)),
            MemoryKind::Pinned => call_relaxed!(self, cuMemFreeHost(address as *mut c_void)),
        }
    }

    fn create_stream(&self) -> DriverResult<Box<dyn OwnedStream>> {
        let _guards = (self.enter()?, RelaxedMode::new());
        // cudarc must make it, to know that the context has several streams. It would report and
        // clear the user's stored error, so that is put aside.
        let stored = self.context().check_err();
        let stream = self.context().new_stream();
        self.context().record_err(stored);
        stream.map(share_stream).map_err(|error| DriverError::new("cuStreamCreate", error.0))
    }

    fn owns_stream(&self, stream: RawStream) -> DriverResult<bool> {
        let mut context = null_mut();
        call!(self, cuStreamGetCtx(stream.as_ptr(), &mut context))?;
        Ok(context == self.context().cu_ctx())
    }

    fn stream_id(&self, stream: RawStream) -> DriverResult<u64> {
        const CALL: &str = "cuStreamGetId (new in CUDA 12)";
        let get =
            self.stream_get_id.ok_or(DriverError::new(CALL, CUresult::CUDA_ERROR_NOT_SUPPORTED))?;
        let mut id = 0;
        // SAFETY: the stream is alive, and the pointer is to a local.
        let mut ask = || check(CALL, unsafe { get(stream.as_ptr(), &mut id) });
        if !(stream.is_explicit() && ask().is_ok()) {
            self.within(ask)??;
        }
        Ok(id)
    }

    fn is_capturing(&self, stream: RawStream) -> DriverResult<bool> {
        const NONE: sys::CUstreamCaptureStatus =
            sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
        let mut status = NONE;
        match call_on!(stream, self, cuStreamIsCapturing(stream.as_ptr(), &mut status)) {
            // The legacy stream can't be used while a stream that synchronises with it is captured.
            Err(error) if error.code() == CUresult::CUDA_ERROR_STREAM_CAPTURE_IMPLICIT => Ok(true),
            result => result.map(|()| status != NONE),
        }
    }

    fn is_idle(&self, stream: RawStream) -> DriverResult<bool> {
        answer(call_relaxed!(self, cuStreamQuery(stream.as_ptr())))
    }

    fn synchronize_stream(&self, stream: RawStream) -> DriverResult<()> {
        call_relaxed!(self, cuStreamSynchronize(stream.as_ptr()))
    }

    fn synchronize_context(&self) -> DriverResult<()> {
        call_relaxed!(self, cuCtxSynchronize())
    }

    fn create_event(&self) -> DriverResult<RawEvent> {
        let mut event = null_mut();
        call!(self, cuEventCreate(&mut event, sys::CUevent_flags::CU_EVENT_DISABLE_TIMING as u32))?;
        Ok(RawEvent(event.expose_provenance()))
    }

    fn destroy_event(&self, event: RawEvent) {
        // This fails only once the context is dead or the process is exiting.
        let destroy = || call!(self, cuEventDestroy_v2(event.0 as sys::CUevent));
        let _ = destroy();
    }

    fn record(&self, event: RawEvent, stream: RawStream) -> DriverResult<()> {
        call_on!(stream, self, cuEventRecord(event.0 as sys::CUevent, stream.as_ptr()))
    }

    fn wait(&self, stream: RawStream, event: RawEvent) -> DriverResult<()> {
        call!(self, cuStreamWaitEvent(stream.as_ptr(), event.0 as sys::CUevent, 0))
    }

    fn is_finished(&self, event: RawEvent) -> DriverResult<bool> {
        answer(call_relaxed!(self, cuEventQuery(event.0 as sys::CUevent)))
    }

    fn synchronize_event(&self, event: RawEvent) -> DriverResult<()> {
        call_relaxed!(self, cuEventSynchronize(event.0 as sys::CUevent))
    }

    unsafe fn copy(&self, stream: RawStream, transfer: &Transfer) -> DriverResult<()> {
        if transfer.to.kind.is_some() && transfer.from.kind.is_some() {
            return self.queue_copy(stream, transfer);
        }
        // A user's slice may be pinned memory after all, and then the copy is truly asynchronous.
        // Wait also after a failure, since earlier rows may have been queued.
        let _relaxed = RelaxedMode::new();
        let queued = self.queue_copy(stream, transfer);
        queued.and(self.synchronize_stream(stream))
    }

    unsafe fn fill(
        &self,
        stream: RawStream,
        address: u64,
        pattern: Pattern,
        count: usize,
    ) -> DriverResult<()> {
        match pattern {
            Pattern::Byte(byte) => {
                call!(self, cuMemsetD8Async(address, byte, count, stream.as_ptr()))
            }
            Pattern::Word(word) => {
                call!(self, cuMemsetD32Async(address, word, count, stream.as_ptr()))
            }
        }
    }

    unsafe fn launch(&self, stream: RawStream, launch: &Launch<'_>) -> DriverResult<()> {
        let not_cuda = DriverError::new("cuLaunchKernel", CUresult::CUDA_ERROR_INVALID_HANDLE);
        let function = launch.kernel.downcast_ref::<CudaFunction>().ok_or(not_cuda)?.cu_function();
        let mut parameters = Vec::with_capacity(launch.arguments.len());
        parameters.extend(launch.arguments.iter().filter_map(|argument| match argument {
            Argument::Value { at, .. } => Some(at.cast_mut()),
            Argument::Memory { address, passed, .. } => {
                passed.then_some(std::ptr::from_ref(address).cast_mut().cast::<c_void>())
            }
        }));
        let ((gx, gy, gz), (bx, by, bz)) = (launch.shape.grid_dim, launch.shape.block_dim);
        let (shared, stream, list) =
            (launch.shape.shared_mem_bytes, stream.as_ptr(), parameters.as_mut_ptr());
        if launch.cooperative {
            call!(
                self,
                cuLaunchCooperativeKernel(function, gx, gy, gz, bx, by, bz, shared, stream, list)
            )
        } else {
            call!(
                self,
                cuLaunchKernel(function, gx, gy, gz, bx, by, bz, shared, stream, list, null_mut())
            )
        }
    }

    fn begin_capture(&self, stream: RawStream) -> DriverResult<()> {
        let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        call!(self, cuStreamBeginCapture_v2(stream.as_ptr(), mode))
    }

    fn end_capture(&self, stream: RawStream) -> DriverResult<RawGraph> {
        let (_entered, _relaxed) = (self.enter()?, RelaxedMode::new());
        let (mut graph, mut runnable) = (null_mut(), null_mut());
        call!(self, cuStreamEndCapture(stream.as_ptr(), &mut graph))?;
        let instantiated = call!(self, cuGraphInstantiateWithFlags(&mut runnable, graph, 0));
        let _ = call!(self, cuGraphDestroy(graph));
        instantiated.map(|()| RawGraph(runnable.expose_provenance()))
    }

    unsafe fn launch_graph(&self, stream: RawStream, graph: RawGraph) -> DriverResult<()> {
        call!(self, cuGraphLaunch(graph.0 as sys::CUgraphExec, stream.as_ptr()))
    }

    fn destroy_graph(&self, graph: RawGraph) {
        let destroy = || call_relaxed!(self, cuGraphExecDestroy(graph.0 as sys::CUgraphExec));
        let _ = destroy();
    }
}
