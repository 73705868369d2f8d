//! Times the `pipeline` example's loops on a GPU, beside cudarc's two slots and events placed by hand.
//! It prints a Markdown table, and fails if a target is missed.

#[path = "../examples/pipeline/job.rs"]
mod job;
#[path = "../examples/kernels/loader.rs"]
mod loader;
#[path = "../examples/pipeline/stir.rs"]
mod stir;

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, ensure};
use cudarc::driver::{CudaContext, CudaFunction, CudaSlice, CudaStream, LaunchConfig};
use cudarc::driver::{CudaEvent, DevicePtr, PushKernelArg, result};
use cudarc::nvrtc::Ptx;
use cuslab::{Config, PinnedBuffer, Pool, Size};

use job::{Pipeline, Way};
use stir::Stir;

const CHUNKS: usize = 40;
const WORDS: usize = 32 << 20;
const CHUNK_BYTES: usize = WORDS * size_of::<u32>();
/// Pinning is slow, so the chunks repeat. With three, a slot that is read too early or late shows.
const SOURCES: usize = 3;
const RUNS: usize = 15;
const MOST_OVER_THE_FASTEST_PEER: f64 = 1.05;

/// Milliseconds, and the sums.
type Timed = (f64, Vec<u32>);

fn main() -> Result<()> {
    // `cargo test --all-targets` runs this too, unoptimised and perhaps with no GPU.
    if cfg!(debug_assertions) {
        println!("overlap measures only when built by `cargo bench`");
        return Ok(());
    }
    let config = Config::default().size(Size::bytes(4 * CHUNK_BYTES));
    let pool = Pool::initialize(config.pinned_size(Size::bytes(SOURCES * CHUNK_BYTES)))?;
    let source = |first| pool.allocate_pinned_from(&(first..).take(WORDS).collect::<Vec<u32>>());
    let sources = (0..SOURCES as u32).map(source).collect::<Result<Vec<_>, _>>()?;
    let (stir, alone_ms) = as_long_as_an_upload(&pool, &sources[0])?;
    let peer = Peer::new(pool.context()?, &sources, stir.rounds)?;

    // Streams are new in each run, so each pays for the pool's learning the pattern.
    let on_cuslab = |way| time_on_cuslab(&pool, &stir, &sources, way);
    let rows: [(_, &dyn Fn() -> Result<Timed>); 5] = [
        ("cudarc, two slots", &|| peer.time(Peer::tracked)),
        ("Events by hand, two slots", &|| peer.time(Peer::by_hand)),
        ("cuslab, two slots", &|| on_cuslab(Pipeline::two_slots)),
        ("cuslab, prefetching", &|| on_cuslab(Pipeline::prefetching)),
        ("cuslab, fresh buffers with room for three", &|| on_cuslab(Pipeline::fresh_buffers)),
    ];
    let (_, expected) = rows[1].1()?;
    let stirred = |at: usize| stir::stirred((at % SOURCES) as u32, stir.rounds);
    ensure!(expected[0] == (0..CHUNKS).map(stirred).fold(0, u32::wrapping_add), "a sum is wrong");
    let mut times = rows.map(|_| Vec::new());
    for _ in 0..RUNS {
        for ((name, run), times) in rows.iter().zip(&mut times) {
            let (ms, sums) = run()?;
            ensure!(sums == expected, "{name} gave other sums");
            times.push(ms);
        }
    }

    let medians = times.map(|mut times| *times.select_nth_unstable_by(RUNS / 2, f64::total_cmp).1);
    let fastest_peer = medians[0].min(medians[1]);
    let [uploads, kernels] = alone_ms.map(|ms| ms * CHUNKS as f64);
    println!(
        "{}. Alone, the uploads take {uploads:.0} ms and the kernels {kernels:.0} ms.\n",
        pool.device_name()?
    );
    println!("| | ms | Over the fastest peer |\n|---|--:|--:|");
    for ((name, _), ms) in rows.iter().zip(medians) {
        println!("| {name} | {ms:.1} | {:.3} |", ms / fastest_peer);
    }
    let is_met = medians[2..].iter().all(|ms| ms / fastest_peer <= MOST_OVER_THE_FASTEST_PEER);
    ensure!(is_met, "cuslab took over {MOST_OVER_THE_FASTEST_PEER} times the fastest peer's time");
    Ok(())
}

fn milliseconds(context: &CudaContext, queue: impl FnOnce() -> Result<()>) -> Result<f64> {
    context.synchronize()?;
    let start = Instant::now();
    queue()?;
    context.synchronize()?;
    Ok(start.elapsed().as_secs_f64() * 1e3)
}

/// Returns the kernel, and the times of one upload and one kernel. Overlap gains most if they are equal.
fn as_long_as_an_upload(pool: &Pool, source: &PinnedBuffer<u32>) -> Result<(Stir, [f64; 2])> {
    let (context, stream) = (pool.context()?, pool.default_stream());
    let (mut slot, mut sums) = (pool.allocate_from(source)?, pool.allocate_zeroed(WORDS)?);
    let upload_ms = milliseconds(context, || Ok(stream.copy(&mut slot, source)?))?;
    let mut stir = Stir::load(pool, 100)?;
    let mut kernel_ms = upload_ms;
    for _ in 0..5 {
        stir.rounds = (f64::from(stir.rounds) * upload_ms / kernel_ms).ceil() as u32;
        kernel_ms = milliseconds(context, || Ok(stir.add(stream, &mut sums, &slot)?))?;
    }
    Ok((stir, [upload_ms, kernel_ms]))
}

fn time_on_cuslab<'a>(
    pool: &Pool,
    stir: &'a Stir,
    sources: &'a [PinnedBuffer<u32>],
    way: Way<'a>,
) -> Result<Timed> {
    let (upload, compute) = (pool.new_stream()?, pool.new_stream()?);
    let mut sums = compute.allocate_zeroed(WORDS)?;
    let chunks = sources.iter().cycle().take(CHUNKS).collect();
    let pipeline = Pipeline { upload, compute, stir, chunks };
    let ms = milliseconds(pool.context()?, || Ok(way(&pipeline, &mut sums)?))?;
    Ok((ms, sums.to_vec()?))
}

/// The same job without cuslab, from the same pinned memory.
struct Peer<'a> {
    upload: Arc<CudaStream>,
    compute: Arc<CudaStream>,
    kernel: CudaFunction,
    rounds: u32,
    sources: Vec<&'a [u32]>,
}

/// Two slots, and the sums.
type Memory = ([CudaSlice<u32>; 2], CudaSlice<u32>);

impl<'a> Peer<'a> {
    fn new(shared: &CudaContext, sources: &'a [PinnedBuffer<u32>], rounds: u32) -> Result<Self> {
        // A handle of its own, so that cudarc's tracking is on as it comes.
        let context = CudaContext::new(shared.ordinal())?;
        Ok(Self {
            upload: context.new_stream()?,
            compute: context.new_stream()?,
            kernel: context.load_module(Ptx::from_src(stir::PTX))?.load_function("stir")?,
            rounds,
            sources: sources.iter().map(|it| it.as_slice()).collect::<Result<_, _>>()?,
        })
    }

    fn time(&self, queue: fn(&Self, &mut Memory) -> Result<()>) -> Result<Timed> {
        let slots = [self.upload.alloc_zeros(WORDS)?, self.upload.alloc_zeros(WORDS)?];
        let mut memory = (slots, self.compute.alloc_zeros(WORDS)?);
        let ms = milliseconds(self.upload.context(), || queue(self, &mut memory))?;
        let sums = self.compute.clone_dtoh(&memory.1)?;
        self.compute.synchronize()?;
        Ok((ms, sums))
    }

    fn tracked(&self, (slots, sums): &mut Memory) -> Result<()> {
        for index in 0..CHUNKS {
            let (slot, n) = (&mut slots[index % 2], WORDS as u32);
            self.upload.memcpy_htod(self.sources[index % SOURCES], slot)?;
            let mut launch = self.compute.launch_builder(&self.kernel);
            launch.arg(&mut *sums).arg(&*slot).arg(&self.rounds).arg(&n);
            // SAFETY: these are the kernel's parameters, and both buffers have `n` words.
            unsafe { launch.launch(LaunchConfig::for_num_elems(n)) }?;
        }
        Ok(())
    }

    fn by_hand(&self, (slots, sums): &mut Memory) -> Result<()> {
        let address = |memory: &CudaSlice<u32>| memory.device_ptr(&self.upload).0;
        let (slots, sums, n) = (slots.each_ref().map(address), address(sums), WORDS as u32);
        let mut was_read: [Option<CudaEvent>; 2] = [None, None];
        for index in 0..CHUNKS {
            let (slot, source) = (slots[index % 2], self.sources[index % SOURCES]);
            was_read[index % 2].iter().try_for_each(|event| self.upload.wait(event))?;
            // SAFETY: the slot is as long as the source, and both outlive the wait that ends the run.
            unsafe { result::memcpy_htod_async(slot, source, self.upload.cu_stream()) }?;
            self.compute.wait(&self.upload.record_event(None)?)?;
            let mut launch = self.compute.launch_builder(&self.kernel);
            launch.arg(&sums).arg(&slot).arg(&self.rounds).arg(&n);
            // SAFETY: as in `tracked`, and the events order the two streams.
            unsafe { launch.launch(LaunchConfig::for_num_elems(n)) }?;
            was_read[index % 2] = Some(self.compute.record_event(None)?);
        }
        Ok(())
    }
}
