//! Transfers and compaction, beside the driver's plain copies of the same bytes.

use std::ops::RangeInclusive;

use cudarc::driver::result;
use cuslab::Pool;

use crate::gpu::Gpu;
use crate::sampling::{Samples, nanoseconds_each, seconds};
use crate::workloads::{Result, log_uniform_sizes};

pub const TRANSFERS: [&str; 5] =
    ["cuslab pinned", "plain pinned", "cuslab staged", "cuslab pageable", "plain pageable"];

/// GB/s for each of [`TRANSFERS`], waiting for every copy to finish.
pub fn transfers(gpu: &Gpu, bytes: usize, upload: bool) -> Result<[Samples; 5]> {
    let pool = Pool::initialize(gpu.config())?;
    let stream = pool.default_stream();
    let mut pageable = vec![1_u8; bytes];
    let (mut device, mut pinned) =
        (pool.allocate_from(&pageable[..])?, pool.allocate_pinned_from(&pageable)?);
    // The plain copies use the very same memory, since its place in the host matters.
    let (address, raw) = (device.address(), stream.cudarc()?.cu_stream());
    let plain = |host: &mut [u8]| -> Result<()> {
        // SAFETY: both ends have `bytes`, no other work is queued, and the copy ends in here.
        unsafe {
            match upload {
                true => result::memcpy_htod_async(address, host, raw)?,
                false => result::memcpy_dtoh_async(host, address, raw)?,
            }
            Ok(result::stream::synchronize(raw)?)
        }
    };
    let rate = |copy: &mut dyn FnMut() -> Result<()>| {
        nanoseconds_each(|| copy().map(|()| bytes)).map(f64::recip)
    };
    let finish = |queued: cuslab::Result<()>| Ok(queued.and_then(|()| stream.synchronize())?);
    Samples::take_in_turn(|| {
        Ok([
            rate(&mut || match upload {
                true => finish(stream.copy(&mut device, &pinned)),
                false => finish(stream.copy(&mut pinned, &device)),
            })?,
            {
                let host = pinned.as_mut_slice()?;
                rate(&mut || plain(host))?
            },
            rate(&mut || match upload {
                true => finish(stream.upload_staged(&mut device, &pageable)),
                false => Ok(stream.download_staged(&mut pageable, &device)?),
            })?,
            rate(&mut || match upload {
                true => Ok(device.copy_from_host(&pageable)?),
                false => Ok(device.copy_to_host(&mut pageable)?),
            })?,
            rate(&mut || plain(&mut pageable))?,
        ])
    })
}

pub const COMPACTION: [&str; 4] = ["compaction, ms", "one plain copy, ms", "MiB moved", "copies"];

/// Allocates `count` buffers, frees every other one, and compacts the rest. Gives [`COMPACTION`].
pub fn compaction(gpu: &Gpu, count: usize, sizes: RangeInclusive<usize>) -> Result<[Samples; 4]> {
    let pool = Pool::initialize(gpu.config())?;
    let stream = pool.default_stream();
    Samples::take_in_turn(|| {
        let sizes = log_uniform_sizes(sizes.clone(), 0).take(count);
        let all =
            sizes.map(|bytes| pool.allocate_zeroed::<u8>(bytes)).collect::<Result<Vec<_>, _>>()?;
        let mut kept: Vec<_> = all.into_iter().skip(1).step_by(2).collect();
        stream.synchronize()?;

        let (mut bytes, mut copies) = (0, 0);
        let compacting = seconds(|| {
            let done = stream.compact(&mut [&mut kept])?;
            (bytes, copies) = (done.moved_bytes, done.copies);
            Ok(stream.synchronize()?)
        })?;

        let (to, from) = (pool.allocate::<u8>(bytes)?, pool.allocate::<u8>(bytes)?);
        let raw = stream.cudarc()?.cu_stream();
        // SAFETY: both buffers have `bytes`, belong to this stream, and outlive the copy.
        let copying = seconds(|| unsafe {
            result::memcpy_dtod_async(to.address(), from.address(), bytes, raw)?;
            Ok(result::stream::synchronize(raw)?)
        })?;
        Ok([compacting * 1e3, copying * 1e3, bytes as f64 / f64::from(1 << 20), copies as f64])
    })
}
