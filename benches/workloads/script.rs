//! The sequences of operations: synthetic ones from fixed seeds, and the logs of real programs.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::Path;

use cuslab::trace::{EventKind, Reader};

use super::Result;

pub const CHURN_SIZES: RangeInclusive<usize> = 256..=4 << 20;
const SMALL_SIZES: RangeInclusive<usize> = 256..=16 << 10;
const LOG_SUFFIX: &str = ".csv.xz";

/// Fills a slot with a block of `bytes`, or frees the slot's block if `bytes` is 0.
#[derive(Clone, Copy)]
pub(super) struct Operation {
    pub slot: u32,
    pub stream: u32,
    pub bytes: usize,
}

/// An untimed `setup`, and a `lap` that leaves the same slots full, so that it can be repeated.
/// Every block is freed on the stream that allocated it.
pub struct Script {
    pub(super) setup: Vec<Operation>,
    pub(super) lap: Vec<Operation>,
    pub(super) slots: usize,
    pub(super) streams: usize,
}

impl Script {
    /// Allocates `bytes` and frees them.
    pub fn pair(bytes: usize) -> Self {
        let pair = [bytes, 0].map(|bytes| Operation { slot: 0, stream: 0, bytes });
        Self { setup: Vec::new(), lap: pair.repeat(128), slots: 1, streams: 1 }
    }

    /// Holds `live` blocks. Each step frees a random one and allocates another.
    pub fn churn(live: usize, seed: u64) -> Self {
        Self::churn_of(live, CHURN_SIZES, seed)
    }

    /// Churn among a million blocks of up to 16 KiB.
    pub fn million() -> Self {
        Self::churn_of(1_000_000, SMALL_SIZES, 0)
    }

    fn churn_of(live: usize, sizes: RangeInclusive<usize>, seed: u64) -> Self {
        let mut slots = fastrand::Rng::with_seed(!seed);
        let mut sizes = log_uniform_sizes(sizes, seed);
        let mut setup: Vec<_> = (0..live as u32)
            .zip(&mut sizes)
            .map(|(slot, bytes)| Operation { slot, stream: 0, bytes })
            .collect();
        let mut steps = sizes.flat_map(|bytes| {
            let slot = slots.u32(..live as u32);
            [0, bytes].map(|bytes| Operation { slot, stream: 0, bytes })
        });
        // A heap that was only filled has no holes yet, so the setup ages it.
        setup.extend(steps.by_ref().take(2 * (2 * live).min(20_000)));
        // A lap is too long for a branch predictor to learn, and reaches most of the slots.
        let lap = steps.take(2 * live.max(1 << 16)).collect();
        Self { setup, lap, slots: live, streams: 1 }
    }

    /// A log in file order, with its streams, and then frees of whatever it left live.
    pub fn log(folder: &Path, name: &str) -> Result<Self> {
        let path = folder.join(format!("{name}{LOG_SUFFIX}"));
        Self::read(&path).map_err(|error| format!("{}: {error}", path.display()).into())
    }

    fn read(path: &Path) -> Result<Self> {
        let mut reader = Reader::open(path)?;
        let (mut lap, mut live) = (Vec::new(), BTreeMap::new());
        for event in &mut reader {
            let event = event?;
            let (slot, stream) = (event.slot.try_into()?, event.stream.try_into()?);
            let bytes = match event.kind {
                EventKind::Allocate => {
                    live.insert(slot, stream);
                    event.bytes.try_into()?
                }
                EventKind::Free if live.remove(&slot) == Some(stream) => 0,
                // Dropping a buffer names no stream, so cuslab would be given less work.
                EventKind::Free => return Err("a block is freed on another stream".into()),
            };
            lap.push(Operation { slot, stream, bytes });
        }
        lap.extend(live.into_iter().map(|(slot, stream)| Operation { slot, stream, bytes: 0 }));
        let last_slot = lap.iter().map(|each| each.slot).max().ok_or("it allocates nothing")?;
        let (slots, streams) = (last_slot as usize + 1, reader.streams());
        Ok(Self { setup: Vec::new(), lap, slots, streams })
    }

    /// The allocations and frees in one lap.
    pub fn lap_len(&self) -> usize {
        self.lap.len()
    }
}

/// Sizes without end, whose logarithms are uniform over `sizes`.
pub fn log_uniform_sizes(sizes: RangeInclusive<usize>, seed: u64) -> impl Iterator<Item = usize> {
    let mut random = fastrand::Rng::with_seed(seed);
    let (least, most) = (*sizes.start() as f64, *sizes.end() as f64);
    std::iter::repeat_with(move || (least * (most / least).powf(random.f64())) as usize)
}

/// The names of the logs in `folder`, sorted.
pub fn log_names(folder: &Path) -> Result<Vec<String>> {
    let entries = folder
        .read_dir()
        .map_err(|error| format!("can't read the logs in {}: {error}", folder.display()))?;
    let mut names = Vec::new();
    for entry in entries {
        let file = entry?.file_name();
        names.extend(file.to_string_lossy().strip_suffix(LOG_SUFFIX).map(str::to_owned));
    }
    names.sort();
    Ok(names)
}
