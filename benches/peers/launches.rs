//! The host's time to launch a kernel on three buffers, of which all threads share one.

use cudarc::driver::PushKernelArg;
use cuslab::Pool;

use crate::gpu::{Gpu, ONE_THREAD, launch_plainly};
use crate::sampling::{SAMPLE_TIME, Samples, seconds};
use crate::workloads::Result;

const BUFFER_BYTES: usize = 1 << 20;

pub fn tracked(gpu: &Gpu, threads: usize) -> Result<Samples> {
    let pool = Pool::initialize(gpu.config())?;
    let key = pool.allocate_zeroed::<u8>(BUFFER_BYTES)?;
    let prepare = |_| {
        let stream = pool.new_stream()?;
        let buffer = || stream.allocate_zeroed::<u8>(BUFFER_BYTES);
        Ok((buffer()?, buffer()?, stream))
    };
    let sample = |(output, input, stream): &mut (cuslab::Buffer<u8>, _, cuslab::Stream)| {
        let launch = || {
            let mut launch = stream.launch_builder(&gpu.empty);
            // SAFETY: the kernel takes three pointers and touches nothing.
            Ok(unsafe { launch.arg(&mut *output).arg(&*input).arg(&key).launch(ONE_THREAD) }?)
        };
        bursts(launch, || Ok(stream.synchronize()?))
    };
    Samples::take_on_threads(gpu, threads, prepare, sample, mean)
}

pub fn with_cuda_slices(gpu: &Gpu, threads: usize) -> Result<Samples> {
    let key = gpu.context.new_stream()?.alloc_zeros::<u8>(BUFFER_BYTES)?;
    let prepare = |_| {
        let stream = gpu.context.new_stream()?;
        let buffer = || stream.alloc_zeros::<u8>(BUFFER_BYTES);
        Ok((buffer()?, buffer()?, stream))
    };
    Samples::take_on_threads(
        gpu,
        threads,
        prepare,
        |(output, input, stream)| {
            let launch = || {
                let mut launch = stream.launch_builder(&gpu.empty);
                // SAFETY: the kernel takes three pointers and touches nothing.
                unsafe { launch.arg(&mut *output).arg(&*input).arg(&key).launch(ONE_THREAD) }?;
                Ok(())
            };
            bursts(launch, || Ok(stream.synchronize()?))
        },
        mean,
    )
}

/// With no tracking at all, which is the floor.
pub fn plain(gpu: &Gpu, threads: usize) -> Result<Samples> {
    Samples::take_on_threads(
        gpu,
        threads,
        |_| Ok(gpu.context.new_stream()?),
        |stream| {
            // SAFETY: the kernel takes three pointers and touches nothing.
            let launch = || unsafe { launch_plainly(stream, &gpu.empty, [0; 3]) };
            bursts(launch, || Ok(stream.synchronize()?))
        },
        mean,
    )
}

/// The seconds spent launching, and the launches. The stream is drained off the clock between
/// bursts, or a full queue would make this the device's time.
fn bursts(
    mut launch: impl FnMut() -> Result<()>,
    drain: impl Fn() -> Result<()>,
) -> Result<(f64, u32)> {
    const BURST: u32 = 128;
    let (mut spent, mut launches) = (0.0, 0);
    while spent < 2.0 * SAMPLE_TIME.as_secs_f64() {
        spent += seconds(|| (0..BURST).try_for_each(|_| launch()))?;
        launches += BURST;
        drain()?;
    }
    Ok((spent, launches))
}

/// What one launch costs its thread, in ns.
fn mean(parts: &[&(f64, u32)]) -> f64 {
    let spent: f64 = parts.iter().map(|part| part.0).sum();
    spent * 1e9 / f64::from(parts.iter().map(|part| part.1).sum::<u32>())
}
