//! A pool's settings. They are checked when the pool is made.

mod environment;
mod host_memory;
mod size;

use std::path::PathBuf;
use std::sync::Arc;

use cudarc::driver::CudaContext;

use crate::buddy::Fit;
use crate::driver::MemoryInfo;
use crate::driver::simulation::Simulation;
use crate::error::{Error, Result};
use crate::status::Bytes;
pub use size::Size;

/// The settings of a [`Pool`](crate::Pool).
///
/// By default it reserves 90% of device 0's free memory, as one slab that never grows.
///
/// ```
/// use cuslab::{Config, Size};
/// // The program's own choice, which `CUSLAB_*` variables may override.
/// let config = Config::default().size(Size::fraction(0.5)).tracking(true).with_env()?;
/// # Ok::<(), cuslab::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
#[must_use]
pub struct Config {
    pub(crate) target: Target,
    size: Option<Size>,
    max_size: Option<Size>,
    pinned_size: Option<Size>,
    pinned_max_size: Option<Size>,
    pub(crate) fit: Fit,
    pub(crate) pass_through: bool,
    pub(crate) tracking: bool,
    pub(crate) wipe_on_free: bool,
    /// `None` leaves these two to the environment.
    pub(crate) checking: Option<bool>,
    pub(crate) log: Option<Option<PathBuf>>,
}

#[derive(Clone, Debug)]
pub(crate) enum Target {
    Device(usize),
    Context(Arc<CudaContext>),
    Simulation(Simulation),
}

impl Default for Target {
    fn default() -> Self {
        Self::Device(0)
    }
}

impl PartialEq for Target {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Device(one), Self::Device(other)) => one == other,
            (Self::Context(one), Self::Context(other)) => one == other,
            (Self::Simulation(one), Self::Simulation(other)) => {
                one.driver().context_id() == other.driver().context_id()
            }
            _ => false,
        }
    }
}

/// A pool's sizes in bytes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub initial: usize,
    pub max: usize,
}

/// Offsets in a slab have 44 bits.
pub(crate) const MAX_SLAB_BYTES: usize = (1 << 44) - 256;

impl Config {
    /// Uses the primary context of the device with this number.
    pub fn device(self, device: usize) -> Self {
        Self { target: Target::Device(device), ..self }
    }

    /// Uses a context that the program already has.
    pub fn context(self, context: Arc<CudaContext>) -> Self {
        Self { target: Target::Context(context), ..self }
    }

    /// Uses a simulated device in place of a GPU.
    pub fn simulation(self, simulation: &Simulation) -> Self {
        Self { target: Target::Simulation(simulation.clone()), ..self }
    }

    /// The device memory to reserve at the start: by default 90% of what is free, or
    /// [`max_size`](Self::max_size) if that is less.
    pub fn size(self, size: Size) -> Self {
        Self { size: Some(size), ..self }
    }

    /// Lets the device pool add slabs, up to this size in all.
    pub fn max_size(self, size: Size) -> Self {
        Self { max_size: Some(size), ..self }
    }

    /// The pinned host memory to reserve on its first use: 100 MiB by default. A fraction is of
    /// the available RAM, within any container's limit.
    pub fn pinned_size(self, size: Size) -> Self {
        Self { pinned_size: Some(size), ..self }
    }

    /// What the pinned host pool may grow to: 40% of the available RAM by default.
    pub fn pinned_max_size(self, size: Size) -> Self {
        Self { pinned_max_size: Some(size), ..self }
    }

    /// How requests are rounded and placed.
    pub fn fit(self, fit: Fit) -> Self {
        Self { fit, ..self }
    }

    /// Sends each request to the driver, for comparing and debugging. The size becomes a limit,
    /// and a free blocks the host until the buffer's work has finished.
    pub fn pass_through(self, pass_through: bool) -> Self {
        Self { pass_through, ..self }
    }

    /// Remembers each buffer's call site and label, so that reports can say who holds the memory.
    pub fn tracking(self, tracking: bool) -> Self {
        Self { tracking, ..self }
    }

    /// Zeroes all memory as it is freed, in stream order.
    pub fn wipe_on_free(self, wipe_on_free: bool) -> Self {
        Self { wipe_on_free, ..self }
    }

    /// Looks for overruns and writes after free; see [`Pool::check`](crate::Pool::check). If this
    /// is not called, `CUSLAB_CHECKING` decides.
    pub fn checking(self, checking: bool) -> Self {
        Self { checking: Some(checking), ..self }
    }

    /// Records the device pool's allocations in this file, as RMM's CSV log. If neither this nor
    /// [`no_log`](Self::no_log) is called, `CUSLAB_LOG` decides.
    pub fn log(self, path: impl Into<PathBuf>) -> Self {
        Self { log: Some(Some(path.into())), ..self }
    }

    /// Records nothing, whatever `CUSLAB_LOG` says.
    pub fn no_log(self) -> Self {
        Self { log: Some(None), ..self }
    }

    pub(crate) fn initial_size(&self) -> Size {
        self.size.unwrap_or(Size::fraction(0.9))
    }

    /// With the defaults written out, so that naming one does not make two settings differ.
    pub(crate) fn spelled_out(self) -> Result<Self> {
        let config = self.with_diagnostics_from_env()?;
        Ok(Self {
            size: if config.grows() { config.size } else { Some(config.initial_size()) },
            checking: config.checking.or(Some(false)),
            log: config.log.clone().or(Some(None)),
            ..config
        })
    }

    pub(crate) fn grows(&self) -> bool {
        self.max_size.is_some()
    }

    /// The number of the device that these settings choose; 0 for a simulation.
    pub fn device_number(&self) -> usize {
        match &self.target {
            Target::Device(device) => *device,
            Target::Context(context) => context.ordinal(),
            Target::Simulation(_) => 0,
        }
    }

    pub(crate) fn device_limits(&self, memory: MemoryInfo) -> Result<Limits> {
        let size = self.initial_size();
        let initial = size.resolve("size", memory)?;
        if initial > memory.free.min(MAX_SLAB_BYTES) {
            let reason = format!("only {} can be reserved", Bytes(memory.free.min(MAX_SLAB_BYTES)));
            return Err(Error::setting("size", size, reason));
        }
        let Some(max_size) = self.max_size else { return Ok(Limits { initial, max: initial }) };
        let max = max_size.resolve("max_size", memory)?;
        // A default gives way to the setting beside it.
        let initial = if self.size.is_none() { initial.min(max) } else { initial };
        Limits { initial, max }.ordered("max_size", max_size)
    }

    pub(crate) fn pinned_limits(&self) -> Result<Limits> {
        const INITIAL: usize = 100 << 20;
        const MAX_IF_RAM_IS_UNKNOWN: usize = 4 << 30;
        let ram = host_memory::host_memory();
        let resolve = |setting, size: Size| match (ram, size.as_bytes()) {
            (None, None) => {
                Err(Error::setting(setting, size, "the RAM is unknown here: give bytes"))
            }
            _ => {
                size.resolve(setting, ram.unwrap_or(MemoryInfo { free: 0, total: MAX_SLAB_BYTES }))
            }
        };
        let initial = self.pinned_size.map(|size| resolve("pinned_size", size)).transpose()?;
        // A default gives way to the setting beside it.
        let Some(max_size) = self.pinned_max_size else {
            let share = ram.map_or(MAX_IF_RAM_IS_UNKNOWN, |ram| (ram.free / 5 * 2) & !255);
            let initial = initial.unwrap_or(INITIAL.min(share));
            return Ok(Limits { initial, max: share.max(initial) });
        };
        let max = resolve("pinned_max_size", max_size)?;
        Limits { initial: initial.unwrap_or(INITIAL.min(max)), max }
            .ordered("pinned_max_size", max_size)
    }
}

impl Limits {
    fn ordered(self, setting: &'static str, value: Size) -> Result<Self> {
        if self.max < self.initial {
            let reason = format!("it is below the initial size, {}", Bytes(self.initial));
            return Err(Error::setting(setting, value, reason));
        }
        Ok(Self { max: self.max.min(MAX_SLAB_BYTES), ..self })
    }
}
