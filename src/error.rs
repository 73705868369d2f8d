//! Everything that can go wrong, each with what a user needs to put it right.

use std::fmt;
use std::path::PathBuf;

use crate::driver::{DriverError, OpenError, RawStream};
use crate::status::{Bytes, Holder, write_holders};

/// A result whose error is cuslab's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. The pool works as before, whichever it is.
#[derive(Debug)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's text explains its fields")]
pub enum Error {
    /// The pool can't serve a request now.
    OutOfMemory(Box<OutOfMemory>),
    /// A `setting` has a `value` that can't be used, for a `reason`.
    #[non_exhaustive]
    InvalidSetting { setting: &'static str, value: Box<str>, reason: Box<str> },
    /// No usable CUDA driver is installed.
    NoDriver,
    /// The driver sees no GPU.
    NoDevice,
    /// The machine has `count` GPUs, and none numbered `device`.
    #[non_exhaustive]
    NoSuchDevice { device: usize, count: usize },
    /// A driver call failed. After a kernel faults, every call does.
    Driver(DriverError),
    /// The process can't get this many bytes of ordinary memory, for a `Vec`.
    HostAllocation(usize),
    /// The size of `len` elements of `element_bytes` each overflows.
    #[non_exhaustive]
    SizeOverflow { len: usize, element_bytes: usize },
    /// An alignment is not a power of two.
    InvalidAlignment(usize),
    /// The two ends of a copy hold different numbers of elements.
    #[non_exhaustive]
    LengthMismatch { destination: usize, source: usize },
    /// Elements `start..end` are not within `len` elements.
    #[non_exhaustive]
    OutOfRange { start: usize, end: usize, len: usize },
    /// A chunk length of zero was asked for.
    EmptyChunks,
    /// Rows of `width` elements that start `stride` elements apart would overlap.
    #[non_exhaustive]
    OverlappingRows { width: usize, stride: usize },
    /// A slice of `bytes` bytes is not a whole number of aligned elements of the type named `to`.
    #[non_exhaustive]
    InvalidCast { bytes: usize, to: &'static str },
    /// The stream belongs to another CUDA context than the memory.
    ForeignStream(RawStream),
    /// The per-thread default stream can't be attached.
    PerThreadStream,
    /// What is named here needs a GPU, and the pool is simulated.
    NeedsGpu(&'static str),
    /// A host kernel was launched on a GPU.
    NeedsSimulation,
    /// The stream is being captured by code that the pool can't follow.
    ForeignCapture(RawStream),
    /// What is named here can't be done during a capture.
    Capturing(&'static str),
    /// A buffer that was allocated in a capture, where its block had an earlier use, was written
    /// before the graph ran.
    GraphInput,
    /// The pool was made before a `fork`, and this is the child.
    Forked,
    /// The pool has been shut down.
    ShutDown,
    /// The pool can't shut down while `bytes` are used, by `allocations` live buffers or by blocks
    /// that are held or quarantined. `holders` are listed if tracking is on.
    #[non_exhaustive]
    StillInUse { allocations: u64, bytes: usize, holders: Vec<Holder> },
    /// The process-wide pool of this device already exists, with other settings.
    AlreadyInitialized(usize),
    /// The buffer's contents were lost when a move failed midway.
    Poisoned,
    /// A scratch scope has `available` bytes left, fewer than were `requested`.
    #[non_exhaustive]
    ArenaFull { requested: usize, available: usize },
    /// A scratch scope was asked for memory while a scope nested in it is open.
    ScopeOpen,
    /// The buffer belongs to another pool.
    ForeignBuffer,
    /// The address is not in this pool.
    ForeignPointer(u64),
    /// The address is in this pool, but is no live raw allocation: it was freed already.
    NotAllocated(u64),
    /// `address` lies inside the raw allocation that begins at `start`.
    #[non_exhaustive]
    InteriorPointer { address: u64, start: u64 },
    /// The raw allocation at `address` has `allocated` bytes, not the `given` number.
    #[non_exhaustive]
    WrongSize { address: u64, given: usize, allocated: usize },
    /// The checking mode found memory written out of bounds or after its free.
    Corruption(Vec<Corruption>),
    /// The pool's self-check failed, which is a bug in cuslab.
    Inconsistent(&'static str),
    /// The allocation log at `path` can't be created.
    #[non_exhaustive]
    Log { path: PathBuf, cause: std::io::Error },
    /// The reporter's thread can't be started.
    Thread(std::io::Error),
}

impl Error {
    pub(crate) fn setting(
        setting: &'static str,
        value: impl fmt::Display,
        reason: impl Into<String>,
    ) -> Self {
        let (value, reason) = (value.to_string().into(), reason.into().into());
        Self::InvalidSetting { setting, value, reason }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::OutOfMemory(error) => error.fmt(f),
            Self::InvalidSetting { setting, value, reason } => {
                let shown: String = value.chars().take(60).collect();
                let cut = if shown.len() < value.len() { "..." } else { "" };
                write!(f, "invalid {setting} {shown:?}{cut}: {reason}")
            }
            Self::NoDriver => f.write_str(
                "no usable CUDA driver: install NVIDIA's driver and make sure that libcuda is on \
                 the library path, or use the simulation",
            ),
            Self::NoDevice => f.write_str(
                "the CUDA driver sees no GPU: check nvidia-smi and CUDA_VISIBLE_DEVICES, or use \
                 the simulation",
            ),
            Self::NoSuchDevice { device, count } => write!(
                f,
                "there is no device {device}: choose a number below {count}, or check \
                 CUDA_VISIBLE_DEVICES"
            ),
            Self::Driver(error) => error.fmt(f),
            Self::HostAllocation(bytes) => write!(f, "can't allocate a Vec of {}", Bytes(*bytes)),
            Self::SizeOverflow { len, element_bytes } => {
                write!(f, "the size of {len} elements of {element_bytes} B overflows")
            }
            Self::InvalidAlignment(align) => write!(f, "alignment {align} is not a power of two"),
            Self::LengthMismatch { destination, source } => write!(
                f,
                "the source has {source} elements and the destination {destination}: slice one \
                 to match"
            ),
            Self::OutOfRange { start, end, len } => {
                write!(f, "range {start}..{end} is not within {len} elements")
            }
            Self::EmptyChunks => f.write_str("chunks must hold at least one element"),
            Self::OverlappingRows { width, stride } => {
                write!(f, "rows of {width} elements overlap at a stride of {stride}")
            }
            Self::InvalidCast { bytes, to } => {
                write!(f, "these {bytes} B are not a whole number of aligned `{to}` values")
            }
            Self::ForeignStream(stream) => {
                write!(f, "stream {:#x} belongs to another CUDA context", stream.handle())
            }
            Self::PerThreadStream => f.write_str(
                "the per-thread default stream can't be attached, as other threads can't name it: \
                 make a stream for each thread, or use the raw interface",
            ),
            Self::NeedsGpu(what) => write!(f, "{what} needs a GPU, and this pool is simulated"),
            Self::NeedsSimulation => f.write_str("a host kernel runs only on the simulation"),
            Self::ForeignCapture(stream) => write!(
                f,
                "stream {:#x} is in a graph capture that the pool did not begin, so it can't keep \
                 the graph's memory: use `Stream::capture`",
                stream.handle()
            ),
            Self::Capturing(what) => write!(f, "{what} is not possible during a graph capture"),
            Self::GraphInput => f.write_str("this buffer was allocated in a capture, whose graph would overwrite it: allocate a \
                 graph's inputs before the capture"),
Self::Forked => f.write_str(
                "a forked child can't use its parent's pool or CUDA context: start the child with \
                 exec (Python's \"spawn\"), or fork before the first pool is made",
            ),
            Self::ShutDown => f.write_str("the pool has been shut down"),
            Self::StillInUse { allocations, bytes, holders } => {
                let bytes = Bytes(*bytes);
                write!(f, "the pool still has {allocations} live allocations, and {bytes} in use")?;
                write_holders(f, holders)
            }
            Self::AlreadyInitialized(device) => write!(
                f,
                "device {device} already has a process-wide pool with other settings: shut it \
                 down first"
            ),
            Self::Poisoned => f.write_str("the buffer's contents were lost in a failed compaction"),
            Self::ArenaFull { requested, available } => write!(
                f,
                "the scratch arena has {} left, and {} were asked for",
                Bytes(*available),
                Bytes(*requested)
            ),
            Self::ScopeOpen => f.write_str("only the innermost scratch scope can allocate"),
            Self::ForeignBuffer => f.write_str("the buffer belongs to another pool"),
            Self::ForeignPointer(address) => write!(f, "{address:#x} is not in this pool"),
            Self::NotAllocated(address) => {
                write!(f, "{address:#x} is not a live raw allocation: was it freed twice?")
            }
            Self::InteriorPointer { address, start } => {
                write!(f, "{address:#x} points inside the allocation at {start:#x}")
            }
            Self::WrongSize { address, given, allocated } => {
                write!(f, "the allocation at {address:#x} has {allocated} B, not {given} B")
            }
            Self::Corruption(found) => {
                f.write_str("memory was corrupted")?;
                found.iter().try_for_each(|each| write!(f, "\n  {each}"))
            }
            Self::Inconsistent(what) => write!(f, "cuslab's self-check failed: {what}"),
            Self::Log { path, cause } => write!(f, "can't create the log {path:?}: {cause}"),
            Self::Thread(cause) => write!(f, "can't start a thread: {cause}"),
        }
    }
}

impl std::error::Error for Error {}

impl From<DriverError> for Error {
    fn from(error: DriverError) -> Self {
        Self::Driver(error)
    }
}

impl From<OpenError> for Error {
    fn from(error: OpenError) -> Self {
        match error {
            OpenError::NoDriver => Self::NoDriver,
            OpenError::NoDevice => Self::NoDevice,
            OpenError::NoSuchDevice { device, count } => Self::NoSuchDevice { device, count },
            OpenError::Forked => Self::Forked,
            OpenError::Driver(error) => Self::Driver(error),
        }
    }
}

/// Lets code that mixes cudarc's calls with cuslab's use `?` on both.
impl From<cudarc::driver::DriverError> for Error {
    fn from(error: cudarc::driver::DriverError) -> Self {
        Self::Driver(DriverError::new("a cudarc call", error.0))
    }
}

/// The error of a call that takes a buffer by value, and the buffer, unharmed. `?` keeps the error.
#[derive(Debug)]
#[non_exhaustive]
pub struct Refused<B> {
    /// The buffer.
    pub buffer: B,
    /// Why it was refused.
    pub error: Error,
}

impl<B> fmt::Display for Refused<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl<B: fmt::Debug> std::error::Error for Refused<B> {}

impl<B> From<Refused<B>> for Error {
    fn from(refused: Refused<B>) -> Self {
        refused.error
    }
}

/// Why a request did not fit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Shortage {
    /// It would not fit in the empty pool, grown as far as it may.
    NeverFits,
    /// Fewer bytes are free than it needs.
    Full,
    /// Enough bytes are free, but not in one stretch.
    Fragmented,
}

impl fmt::Display for Shortage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::NeverFits => "can never fit",
            Self::Full => "full",
            Self::Fragmented => "fragmented",
        })
    }
}

/// A request that failed, and the pool at that moment.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct OutOfMemory {
    /// Why it failed.
    pub shortage: Shortage,
    /// Whether it was for pinned host memory.
    pub pinned: bool,
    /// The bytes asked for.
    pub requested_bytes: usize,
    /// The pool's free bytes.
    pub free_bytes: usize,
    /// The largest request that the pool's slabs would have served.
    pub largest_request_bytes: usize,
    /// The bytes in the pool's slabs.
    pub total_bytes: usize,
    /// The most that the pool may reserve.
    pub max_bytes: usize,
    /// Whether the pool was allowed to grow, but the driver had no memory for it.
    pub driver_refused: bool,
    /// The largest holders of memory, if tracking is on.
    pub holders: Vec<Holder>,
}

impl fmt::Display for OutOfMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "out of {} memory ({}): asked for {}, with {} free of {}; the largest request that \
             would succeed is {}",
            if self.pinned { "pinned host" } else { "device" },
            self.shortage,
            Bytes(self.requested_bytes),
            Bytes(self.free_bytes),
            Bytes(self.total_bytes),
            Bytes(self.largest_request_bytes),
        )?;
        if self.driver_refused {
            f.write_str("; the driver has no memory to grow the pool")?;
        } else if self.max_bytes > self.total_bytes {
            write!(f, "; the pool may not grow beyond {}", Bytes(self.max_bytes))?;
        }
        write_holders(f, &self.holders)
    }
}

impl std::error::Error for OutOfMemory {}

/// Where a stray write landed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Damage {
    /// Before the buffer's start.
    Underrun,
    /// Past the buffer's end.
    Overrun,
    /// In the buffer, after it was freed.
    WriteAfterFree,
}

/// A stray write that the checking mode found.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Corruption {
    /// Where it landed.
    pub damage: Damage,
    /// The first damaged byte, counted from the buffer's start.
    pub offset: isize,
    /// The buffer: its call site, label and size.
    pub buffer: Holder,
}

impl fmt::Display for Corruption {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = match self.damage {
            Damage::Underrun => "a write before the start",
            Damage::Overrun => "a write past the end",
            Damage::WriteAfterFree => "a write after the free",
        };
        write!(f, "{what}, at byte {} of {}", self.offset, self.buffer)
    }
}
