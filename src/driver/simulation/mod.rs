//! A GPU simulated on the host, for testing stream-ordered code without one.
//!
//! It is as unhelpful as CUDA may be. Work runs only when the host waits for it, fresh memory
//! holds junk, addresses are aligned to 256 bytes and no more, and stream handles are reused.
//! Whatever order work runs in, [`Simulation::races`] reports uses of memory that nothing ordered.
//!
//! ```
//! use cuslab::simulation::Simulation;
//! use std::time::Duration;
//!
//! let gpu = Simulation::new(1 << 30);
//! gpu.set_patience(Duration::ZERO);
//! let stream = gpu.create_stream();
//! let gate = gpu.hold(stream);
//! assert!(gpu.synchronize(stream).is_err());
//! gate.open();
//! assert!(gpu.synchronize(stream).is_ok());
//! ```
//!
//! Where it differs from CUDA:
//! - No stream synchronises with the legacy stream, not even a per-thread default stream.
//! - A capture spans one stream.
//! - All threads are one host: what one has waited for, all count as finished.

mod backlog;
mod clock;
mod context;
mod foreign;
mod kernel;
mod machine;
mod memory;
mod races;
mod seam;
mod streams;
#[cfg(test)]
mod tests;
mod work;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

pub use context::Counts;
pub use foreign::ForeignGraph;
pub use kernel::{HostKernel, KernelArgs};
pub use races::Race;

use crate::driver::RawStream;
use clock::Stamp;
use context::Context;

/// A simulated device. Clones are handles on the same one.
#[derive(Clone)]
pub struct Simulation {
    context: Arc<Context>,
}

impl Simulation {
    /// A device with that much memory, which takes host memory only where it is written.
    ///
    /// As on a real card, a request for all the free memory fails, and one for 99.9% succeeds.
    pub fn new(device_bytes: usize) -> Self {
        Self { context: Arc::new(Context::new(device_bytes, false)) }
    }

    /// A device of addresses without bytes, for replaying the allocations of a large program.
    ///
    /// Fills, copies and launches succeed and do nothing, and no race is detected. Each stream
    /// and event counts as busy until the host waits for it, its stream or the whole device.
    pub fn address_only(device_bytes: usize) -> Self {
        Self { context: Arc::new(Context::new(device_bytes, true)) }
    }

    /// The first hundred races, in the order that they were queued.
    ///
    /// They cover work on streams, the CPU's use of pinned memory, and giving memory back to the
    /// driver before the host knows that its work has finished.
    pub fn races(&self) -> Vec<Race> {
        self.context.with(|state| state.machine.detector.races().to_vec())
    }

    /// What the library has asked of the device so far, and what is alive on it.
    pub fn counts(&self) -> Counts {
        self.context.with(|state| Counts {
            live_events: state.machine.live_events() as u64,
            live_streams: state.machine.streams.created,
            device_bytes: state.machine.memory.device_bytes,
            pinned_bytes: state.machine.memory.pinned_bytes,
            ..state.totals
        })
    }

    /// Keeps the stream's later work from running until the gate is opened or dropped.
    ///
    /// Holding an unknown stream faults the device.
    pub fn hold(&self, stream: RawStream) -> Gate {
        let stamp = self.context.with(|state| {
            let stamp = state.machine.close_gate(stream).ok();
            if stamp.is_none() {
                state
                    .machine
                    .stop(format!("stream {:#x} was held but does not exist", stream.handle()));
            }
            stamp
        });
        Gate { context: Arc::clone(&self.context), stamp }
    }

    /// Sets how long a host wait stays blocked behind a closed gate before it fails with
    /// `CUDA_ERROR_TIMEOUT`. The default is 10 seconds.
    pub fn set_patience(&self, patience: Duration) {
        self.context.with(|state| state.patience = patience);
    }

    /// Runs up to that many queued fills, copies and launches that no gate holds, oldest first.
    /// The host learns of it only by asking.
    ///
    /// The device does this unasked only when about a million operations are queued.
    pub fn advance(&self, operations: usize) {
        self.context.with(|state| state.machine.advance(operations));
    }

    /// Makes the library's `nth` driver call from now fail, once and with no effect; 0 is the next.
    /// Replaces any earlier choice.
    ///
    /// An allocation gives `CUDA_ERROR_OUT_OF_MEMORY`, any other call `CUDA_ERROR_UNKNOWN`.
    /// Ending a capture ends it even so.
    pub fn fail_call(&self, nth: u64) {
        self.context.with(|state| state.failing_call = state.totals.calls.checked_add(nth));
    }

    /// Sets whether every device and pinned allocation gives `CUDA_ERROR_OUT_OF_MEMORY`.
    pub fn fail_allocations(&self, fail: bool) {
        self.context.with(|state| state.fails_allocations = fail);
    }

    /// Stops the device: queued work never runs, and calls give `CUDA_ERROR_ILLEGAL_ADDRESS`.
    ///
    /// So do an access outside any one allocation, a copy that overlaps itself, and a kernel that
    /// panics or misuses its arguments, at the time that they run.
    pub fn fault(&self) {
        self.context.with(|state| state.machine.stop("the fault was injected".to_owned()));
    }

    /// Why the device has stopped, if it has.
    pub fn fault_cause(&self) -> Option<String> {
        self.context.with(|state| state.machine.fault().cloned())
    }

    /// From now on, scans memory as it is freed, for [`freed_nonzero_bytes`](Self::freed_nonzero_bytes).
    pub fn watch_frees(&self) {
        self.context.with(|state| state.machine.memory.freed_nonzero_bytes = Some(0));
    }

    /// How many bytes went back to the driver unwiped since [`watch_frees`](Self::watch_frees);
    /// None before it. Bytes of `0xD7`, the junk that fresh memory holds, do not count.
    pub fn freed_nonzero_bytes(&self) -> Option<u64> {
        self.context.with(|state| state.machine.memory.freed_nonzero_bytes)
    }
}

impl fmt::Debug for Simulation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Simulation").field("context_id", &self.context.id).finish_non_exhaustive()
    }
}

/// Holds up a stream, and all that waits for it. Made by [`Simulation::hold`].
#[must_use = "a gate opens when it is dropped"]
pub struct Gate {
    context: Arc<Context>,
    /// None if the stream did not exist.
    stamp: Option<Stamp>,
}

impl Gate {
    /// Lets the work behind the gate run, once something waits for it.
    pub fn open(self) {
        drop(self);
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        if let Some(stamp) = self.stamp {
            self.context.open_gate(stamp);
        }
    }
}

impl fmt::Debug for Gate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Gate").finish_non_exhaustive()
    }
}
