//! What only cuslab is measured on: its scratch arena, its start-up, and its host memory.

use std::alloc::{GlobalAlloc, Layout, System};
use std::hint::black_box;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicIsize};

use cudarc::driver::result;
use cuslab::{Buffer, Pool, Size};

use crate::gpu::Gpu;
use crate::sampling::{Samples, nanoseconds_each, seconds};
use crate::workloads::{CHURN_SIZES, Player, Result, Script, log_uniform_sizes};

/// Gives ns an allocation, resetting the arena after each 4,096.
pub fn arena(gpu: &Gpu) -> Result<Samples> {
    let sizes: Vec<_> = log_uniform_sizes(CHURN_SIZES, 0).take(4096).collect();
    let pool = Pool::initialize(gpu.config())?;
    let mut arena = pool.default_stream().arena(sizes.len() * CHURN_SIZES.end())?;
    Samples::take(|| {
        nanoseconds_each(|| {
            for &bytes in &sizes {
                black_box(&arena.allocate::<u8>(bytes)?);
            }
            arena.reset();
            Ok(sizes.len())
        })
    })
}

pub const STARTUP: [&str; 5] =
    ["Pool::initialize", "cuMemAlloc", "difference", "cuStreamCreate", "cuMemGetInfo"];

/// Gives µs for each of [`STARTUP`], in a context that exists already. The last two are the other
/// driver calls that a pool makes as it starts.
pub fn startup(gpu: &Gpu) -> Result<[Samples; 5]> {
    const BYTES: usize = 2 << 30;
    // Nothing is freed until the end, since the driver makes later calls wait for a large free.
    let (mut pools, mut slabs, mut streams) = (Vec::new(), Vec::new(), Vec::new());
    let samples = Samples::take_in_turn(|| {
        let whole = seconds(|| {
            pools.push(Pool::initialize(gpu.config().size(Size::bytes(BYTES)))?);
            Ok(())
        })?;
        let slab = seconds(|| {
            // SAFETY: nothing reads the memory.
            slabs.push(unsafe { result::malloc_sync(BYTES) }?);
            Ok(())
        })?;
        let stream = seconds(|| Ok(gpu.context.new_stream().map(|made| streams.push(made))?))?;
        let query = seconds(|| Ok(gpu.context.mem_get_info().map(drop)?))?;
        Ok([whole, slab, whole - slab, stream, query].map(|time| time * 1e6))
    });
    // SAFETY: each was allocated above, and never used.
    slabs.into_iter().try_for_each(|address| unsafe { result::free_sync(address) })?;
    samples
}

/// The heap bytes of a new pool with a slab of 80 GB.
pub fn empty_pool_bytes(gpu: &Gpu) -> Result<Samples> {
    let config = gpu.config().size(Size::bytes(80_000_000_000));
    heap_held_by(|| Ok(Pool::initialize(config)?)).map(Samples::single)
}

/// The heap bytes that the pool gains for each live block of a churn, without the user's handles.
pub fn bytes_a_block(gpu: &Gpu, script: &Script, live: usize) -> Result<Samples> {
    let pool = Pool::initialize(gpu.config())?;
    let streams = script.streams_on(&pool)?;
    let held = heap_held_by(|| {
        let mut player = Player::new(&pool, &streams, script)?;
        player.play(script.lap_len())?;
        Ok(player)
    })?;
    Ok(Samples::single(held / live as f64 - size_of::<Option<Buffer<u8>>>() as f64))
}

fn heap_held_by<T>(make: impl FnOnce() -> Result<T>) -> Result<f64> {
    HEAP.bytes.store(0, Relaxed);
    HEAP.is_counting.store(true, Relaxed);
    let made = make();
    HEAP.is_counting.store(false, Relaxed);
    made.map(|_| HEAP.bytes.load(Relaxed) as f64)
}

#[global_allocator]
static HEAP: CountingHeap =
    CountingHeap { is_counting: AtomicBool::new(false), bytes: AtomicIsize::new(0) };

/// While anything is timed it only reads a flag, so threads share no written cache line.
struct CountingHeap {
    is_counting: AtomicBool,
    bytes: AtomicIsize,
}

impl CountingHeap {
    #[inline(always)]
    fn count(&self, change: isize) {
        if self.is_counting.load(Relaxed) {
            self.bytes.fetch_add(change, Relaxed);
        }
    }
}

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for CountingHeap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        self.count(layout.size().cast_signed());
        // SAFETY: the caller makes the same promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        self.count(-layout.size().cast_signed());
        // SAFETY: the caller makes the same promise.
        unsafe { System.dealloc(block, layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, bytes: usize) -> *mut u8 {
        self.count(bytes.cast_signed() - layout.size().cast_signed());
        // SAFETY: the caller makes the same promise.
        unsafe { System.realloc(block, layout, bytes) }
    }
}
