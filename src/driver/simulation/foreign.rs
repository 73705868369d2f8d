//! Stand-ins for code that calls CUDA behind the library's back, such as another framework.
//!
//! They reach device memory only, which is what makes them safe.

use std::fmt;
use std::sync::Arc;

use cudarc::driver::sys::CUresult;

use super::Simulation;
use super::context::Context;
use super::machine::Machine;
use super::streams::Owner;
use super::work::Work;
use crate::driver::{DriverError, MemoryKind, Pattern, Place, RawGraph, RawStream, Transfer};

fn on_device(address: u64, pitch: usize) -> Place {
    Place { kind: Some(MemoryKind::Device), address, pitch }
}

/// Stand-ins for foreign code. They are not counted, and [`fail_call`](Self::fail_call) skips them.
///
/// An unknown or destroyed stream gives `CUDA_ERROR_INVALID_HANDLE`, and a pinned address gives
/// `CUDA_ERROR_INVALID_VALUE`. Any other address outside a device allocation faults when its work runs.
impl Simulation {
    /// Makes a stream. It takes the handle of the stream destroyed last, as CUDA's may.
    pub fn create_stream(&self) -> RawStream {
        self.context.with(|state| state.machine.streams.create(Owner::ForeignCode))
    }

    /// Destroys a stream from [`create_stream`](Self::create_stream). Its queued work still runs.
    pub fn destroy_stream(&self, stream: RawStream) -> Result<(), DriverError> {
        let result =
            self.context.with(|state| state.machine.destroy_stream(stream, Owner::ForeignCode));
        result.map_err(|code| DriverError::new("cuStreamDestroy", code))
    }

    /// Waits for all that is queued on the stream.
    pub fn synchronize(&self, stream: RawStream) -> Result<(), DriverError> {
        let clock = self
            .context
            .foreign_call("cuStreamSynchronize", |machine| machine.begin_stream_wait(stream))?;
        self.context.wait_for("cuStreamSynchronize", &clock)
    }

    /// Queues a fill of device memory.
    pub fn fill(
        &self,
        stream: RawStream,
        address: u64,
        byte: u8,
        bytes: usize,
    ) -> Result<(), DriverError> {
        // SAFETY: it touches no host memory.
        let work = unsafe { Work::fill(MemoryKind::Device, address, Pattern::Byte(byte), bytes) };
        self.context.foreign_call("cuMemsetAsync", |machine| {
            submit(machine, stream, &[address], bytes, work)
        })
    }

    /// Queues a copy within device memory.
    pub fn copy(
        &self,
        stream: RawStream,
        to: u64,
        from: u64,
        bytes: usize,
    ) -> Result<(), DriverError> {
        let transfer = Transfer {
            to: on_device(to, bytes),
            from: on_device(from, bytes),
            width: bytes,
            rows: 1,
        };
        // SAFETY: it touches no host memory.
        let work = unsafe { Work::copy(transfer) };
        self.context.foreign_call("cuMemcpyAsync", |machine| {
            submit(machine, stream, &[to, from], bytes, work)
        })
    }

    /// Copies device memory to the host after the stream's queued work, and waits for that.
    /// In address-only mode the bytes are zeros.
    pub fn read(
        &self,
        stream: RawStream,
        address: u64,
        bytes: usize,
    ) -> Result<Vec<u8>, DriverError> {
        const NAME: &str = "cuMemcpyDtoH";
        if bytes == 0 {
            return self.synchronize(stream).map(|()| Vec::new());
        }
        let mut data = bytemuck::try_zeroed_vec::<u8>(bytes)
            .map_err(|()| DriverError::new(NAME, CUresult::CUDA_ERROR_OUT_OF_MEMORY))?;
        let to = Place {
            kind: None,
            address: data.as_mut_ptr().expose_provenance() as u64,
            pitch: bytes,
        };
        // SAFETY: `data` is as long as the copy, and is left alone until `run_now` is done with it.
        let work = unsafe {
            Work::copy(Transfer { to, from: on_device(address, bytes), width: bytes, rows: 1 })
        };
        self.context.run_now(NAME, stream, work, |state| {
            state.machine.check_health()?;
            refuse_pinned(&state.machine, &[address])
        })?;
        Ok(data)
    }

    /// Device memory as it is now. Runs nothing and checks for no race.
    /// None outside a device allocation, and in address-only mode.
    pub fn peek(&self, address: u64, bytes: usize) -> Option<Vec<u8>> {
        self.context.with(|state| {
            let memory = &state.machine.memory;
            memory.check(MemoryKind::Device, address, bytes).ok()?;
            let mut data = bytemuck::try_zeroed_vec(bytes).ok()?;
            memory.read_device(address, &mut data).ok().map(|()| data)
        })
    }

    /// Begins a capture: the stream's fills, copies and launches go into a graph instead of running.
    pub fn begin_capture(&self, stream: RawStream) -> Result<(), DriverError> {
        self.context
            .foreign_call("cuStreamBeginCapture", |machine| machine.streams.begin_capture(stream))
    }

    /// Ends a capture. Fails if a call that CUDA forbids during one has invalidated it.
    pub fn end_capture(&self, stream: RawStream) -> Result<ForeignGraph, DriverError> {
        let graph = self
            .context
            .foreign_call("cuStreamEndCapture", |machine| machine.end_capture(stream))?;
        Ok(ForeignGraph { context: Arc::clone(&self.context), graph })
    }
}

fn refuse_pinned(machine: &Machine, addresses: &[u64]) -> Result<(), CUresult> {
    let any_pinned = addresses.iter().any(|&address| machine.memory.is_pinned(address));
    if any_pinned { Err(CUresult::CUDA_ERROR_INVALID_VALUE) } else { Ok(()) }
}

fn submit(
    machine: &mut Machine,
    stream: RawStream,
    addresses: &[u64],
    bytes: usize,
    work: Option<Work>,
) -> Result<(), CUresult> {
    refuse_pinned(machine, addresses)?;
    if bytes == 0 {
        return machine.streams.get(stream).map(drop);
    }
    machine.submit(stream, work.ok_or(CUresult::CUDA_ERROR_INVALID_VALUE)?).map(drop)
}

/// A graph from [`Simulation::end_capture`]. It keeps the addresses that it was captured with.
pub struct ForeignGraph {
    context: Arc<Context>,
    graph: RawGraph,
}

impl ForeignGraph {
    /// Queues the graph's work, and checks it for races as of now.
    /// A graph that touches pinned memory gives `CUDA_ERROR_NOT_SUPPORTED`.
    pub fn launch(&self, stream: RawStream) -> Result<(), DriverError> {
        self.context.foreign_call("cuGraphLaunch", |machine| {
            if machine.graph(self.graph)?.iter().any(Work::touches_host) {
                return Err(CUresult::CUDA_ERROR_NOT_SUPPORTED);
            }
            machine.launch_graph(stream, self.graph)
        })
    }
}

impl Drop for ForeignGraph {
    fn drop(&mut self) {
        self.context.with(|state| state.machine.destroy_graph(self.graph));
    }
}

impl fmt::Debug for ForeignGraph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ForeignGraph").finish_non_exhaustive()
    }
}
