//! The simulation as a [`Driver`]. Errors name the CUDA call that each method stands for.

use std::sync::Arc;

use cudarc::driver::sys::CUresult;
use cudarc::driver::{CudaStream, LaunchConfig};

use super::Simulation;
use super::clock::Clock;
use super::context::{Context, State};
use super::kernel::{HostKernel, Invocation};
use super::machine::{Machine, Outcome};
use super::races::Actor;
use super::streams::Owner;
use super::work::Work;
use crate::driver::{
    Access, Driver, DriverError, DriverResult, Launch, MemoryInfo, MemoryKind, OwnedStream,
    Pattern, RawEvent, RawGraph, RawStream, Transfer,
};

const MOST_THREADS_IN_A_BLOCK: u128 = 1024;

/// The library's handle on a simulation.
pub(super) struct SimulatedDriver(Arc<Context>);

impl Simulation {
    pub(crate) fn driver(&self) -> Arc<dyn Driver> {
        Arc::new(SimulatedDriver(Arc::clone(&self.context)))
    }
}

struct SimulatedStream {
    context: Arc<Context>,
    raw: RawStream,
}

impl OwnedStream for SimulatedStream {
    fn raw(&self) -> RawStream {
        self.raw
    }

    fn cudarc(&self) -> Option<&Arc<CudaStream>> {
        None
    }
}

impl Drop for SimulatedStream {
    fn drop(&mut self) {
        // Only this value can destroy the stream, so its handle is valid.
        let _ = self.context.with(|state| state.machine.destroy_stream(self.raw, Owner::Library));
    }
}

fn is_launchable(shape: LaunchConfig) -> bool {
    let volume = |(x, y, z): (u32, u32, u32)| u128::from(x) * u128::from(y) * u128::from(z);
    volume(shape.grid_dim) > 0 && (1..=MOST_THREADS_IN_A_BLOCK).contains(&volume(shape.block_dim))
}

fn submit(state: &mut State, stream: RawStream, work: Option<Work>) -> Outcome<()> {
    state.machine.submit(stream, work.ok_or(CUresult::CUDA_ERROR_INVALID_VALUE)?).map(drop)
}

impl SimulatedDriver {
    fn host_wait(
        &self,
        name: &'static str,
        target: impl FnOnce(&mut Machine) -> Outcome<Clock>,
    ) -> DriverResult<()> {
        let clock = self.0.call(name, |state| {
            target(&mut state.machine).inspect(|_| state.totals.host_waits += 1)
        })?;
        self.0.wait_for(name, &clock)
    }
}

impl Driver for SimulatedDriver {
    fn context_id(&self) -> usize {
        self.0.id
    }

    fn device_name(&self) -> DriverResult<String> {
        self.0.call("cuDeviceGetName", |_| Ok("host simulation".to_owned()))
    }

    fn memory_info(&self) -> DriverResult<MemoryInfo> {
        self.0.call("cuMemGetInfo", |state| Ok(state.machine.memory.info()))
    }

    fn allocate(&self, kind: MemoryKind, bytes: usize) -> DriverResult<u64> {
        let name = match kind {
            MemoryKind::Device => "cuMemAlloc",
            MemoryKind::Pinned => "cuMemHostAlloc",
        };
        let result = self.0.with(|state| {
            state.admit(CUresult::CUDA_ERROR_OUT_OF_MEMORY)?;
            if bytes == 0 {
                return Err(CUresult::CUDA_ERROR_INVALID_VALUE);
            }
            let address = if state.fails_allocations {
                None
            } else {
                state.machine.memory.allocate(kind, bytes)
            };
            address
                .inspect(|_| state.totals.allocations += 1)
                .ok_or(CUresult::CUDA_ERROR_OUT_OF_MEMORY)
        });
        result.map_err(|code| DriverError::new(name, code))
    }

    unsafe fn free(&self, kind: MemoryKind, address: u64) -> DriverResult<()> {
        let name = match kind {
            MemoryKind::Device => "cuMemFree",
            MemoryKind::Pinned => "cuMemFreeHost",
        };
        self.0.call(name, |state| {
            // SAFETY: the caller promises that all uses have finished.
            unsafe { state.machine.free(kind, address) }.map(|()| state.totals.frees += 1)
        })
    }

    fn create_stream(&self) -> DriverResult<Box<dyn OwnedStream>> {
        let raw = self
            .0
            .call("cuStreamCreate", |state| Ok(state.machine.streams.create(Owner::Library)))?;
        Ok(Box::new(SimulatedStream { context: Arc::clone(&self.0), raw }))
    }

    fn owns_stream(&self, stream: RawStream) -> DriverResult<bool> {
        self.0.call("cuStreamGetCtx", |state| Ok(state.machine.streams.get(stream).is_ok()))
    }

    fn stream_id(&self, stream: RawStream) -> DriverResult<u64> {
        self.0.call("cuStreamGetId", |state| {
            Ok(state.machine.streams.get(stream)?.outside_capture()?.id)
        })
    }

    fn is_capturing(&self, stream: RawStream) -> DriverResult<bool> {
        self.0.call("cuStreamIsCapturing", |state| {
            Ok(state.machine.streams.get(stream)?.capture.is_some())
        })
    }

    fn is_idle(&self, stream: RawStream) -> DriverResult<bool> {
        self.0.call("cuStreamQuery", |state| state.machine.is_idle(stream))
    }

    fn synchronize_stream(&self, stream: RawStream) -> DriverResult<()> {
        self.host_wait("cuStreamSynchronize", |machine| machine.begin_stream_wait(stream))
    }

    fn synchronize_context(&self) -> DriverResult<()> {
        self.host_wait("cuCtxSynchronize", Machine::begin_context_wait)
    }

    fn create_event(&self) -> DriverResult<RawEvent> {
        self.0.call("cuEventCreate", |state| Ok(state.machine.create_event()))
    }

    fn destroy_event(&self, event: RawEvent) {
        self.0.with(|state| state.machine.destroy_event(event));
    }

    fn record(&self, event: RawEvent, stream: RawStream) -> DriverResult<()> {
        self.0.call("cuEventRecord", |state| {
            state.machine.record(event, stream).map(|()| state.totals.event_records += 1)
        })
    }

    fn wait(&self, stream: RawStream, event: RawEvent) -> DriverResult<()> {
        self.0.call("cuStreamWaitEvent", |state| {
            state.machine.wait(stream, event).map(|()| state.totals.event_waits += 1)
        })
    }

    fn is_finished(&self, event: RawEvent) -> DriverResult<bool> {
        self.0.call("cuEventQuery", |state| {
            state.machine.event_clock(event).map(|clock| state.machine.poll(&clock))
        })
    }

    fn synchronize_event(&self, event: RawEvent) -> DriverResult<()> {
        self.host_wait("cuEventSynchronize", |machine| machine.event_clock(event))
    }

    unsafe fn copy(&self, stream: RawStream, transfer: &Transfer) -> DriverResult<()> {
        // SAFETY: the caller vouches for both places until the copy has run. A copy of pageable
        // memory has run or been withdrawn by the time we return.
        let work = unsafe { Work::copy(*transfer) };
        if transfer.to.kind.is_some() && transfer.from.kind.is_some() {
            return self.0.call("cuMemcpyAsync", |state| submit(state, stream, work));
        }
        self.0.run_now("cuMemcpyAsync", stream, work, |state| {
            state.admit(CUresult::CUDA_ERROR_UNKNOWN).map(|()| state.totals.host_waits += 1)
        })
    }

    unsafe fn fill(
        &self,
        stream: RawStream,
        address: u64,
        pattern: Pattern,
        count: usize,
    ) -> DriverResult<()> {
        self.0.call("cuMemsetAsync", |state| {
            let kind = if state.machine.memory.is_pinned(address) {
                MemoryKind::Pinned
            } else {
                MemoryKind::Device
            };
            // SAFETY: the caller vouches for the memory until the fill has run.
            submit(state, stream, unsafe { Work::fill(kind, address, pattern, count) })
        })
    }

    unsafe fn launch(&self, stream: RawStream, launch: &Launch<'_>) -> DriverResult<()> {
        self.0.call("cuLaunchKernel", |state| {
            let kernel = launch
                .kernel
                .downcast_ref::<HostKernel>()
                .ok_or(CUresult::CUDA_ERROR_NOT_SUPPORTED)?;
            // SAFETY: values are valid during this call, and are what the kernel expects.
            let invocation =
                unsafe { Invocation::new(kernel.clone(), launch.shape, launch.arguments) };
            submit(state, stream, is_launchable(launch.shape).then(|| Work::launch(invocation)))
        })
    }

    fn begin_capture(&self, stream: RawStream) -> DriverResult<()> {
        self.0.call("cuStreamBeginCapture", |state| state.machine.streams.begin_capture(stream))
    }

    fn end_capture(&self, stream: RawStream) -> DriverResult<RawGraph> {
        let result = self.0.with(|state| {
            state
                .admit(CUresult::CUDA_ERROR_UNKNOWN)
                .inspect_err(|_| state.machine.abandon_capture(stream))?;
            state.machine.end_capture(stream)
        });
        result.map_err(|code| DriverError::new("cuStreamEndCapture", code))
    }

    unsafe fn launch_graph(&self, stream: RawStream, graph: RawGraph) -> DriverResult<()> {
        self.0.call("cuGraphLaunch", |state| state.machine.launch_graph(stream, graph))
    }

    fn destroy_graph(&self, graph: RawGraph) {
        self.0.with(|state| state.machine.destroy_graph(graph));
    }

    fn note_host_access(&self, address: u64, bytes: usize, access: Access) {
        let range = address..address.saturating_add(bytes as u64);
        self.0.with(|state| state.machine.touch_from_host(range, access, Actor::Cpu));
    }
}
