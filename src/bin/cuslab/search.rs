//! Finds the slab sizes that a log fits in, by replaying it.
//!
//! With several streams or the pow2 fit, a slab may fail where a smaller one did not, so bisection
//! could miss the least one, or recommend a size just below a failure. The search climbs a grid
//! from the peak instead.

use std::num::NonZero;
use std::ops::{ControlFlow, RangeInclusive};
use std::thread;

use anyhow::Result;
use cuslab::{Error, Fit, Size};
use serde::Serialize;

use crate::player::{MAX_SLAB_BYTES, Player, Step};
use crate::progress::Progress;
use crate::spool::Spool;
use crate::text::Rounded;

const GRAIN: u64 = 256;
/// Neighbours on the grid are at most this fraction apart: 0.5%.
const GRID_DIVISOR: u64 = 200;
/// How often the grid's step below the first size that fits is halved.
const HALVINGS: usize = 4;
/// An estimate lies this far above the smallest size, and above any larger one that failed.
const MARGIN_PERCENT: u64 = 2;
/// Every size on the grid fits, from an estimate to this far above it.
const CHECKED_PERCENT: u64 = 20;
/// Each replay under way holds a pool, so this bounds the memory.
const MAX_THREADS: usize = 8;

/// What one fit needs.
#[derive(Clone, Copy, Serialize)]
pub struct Need {
    pub smallest_bytes: u64,
    pub recommended_bytes: u64,
    /// Whether every slab from `recommended_bytes` up is certain to fit.
    pub guaranteed: bool,
    /// For an estimate, the largest size that was tried.
    pub checked_up_to_bytes: Option<u64>,
}

pub struct Search<'a> {
    pub steps: &'a Spool<[u64; 2]>,
    pub streams: usize,
    pub fit: Fit,
    /// The most bytes that this fit grants at once. No smaller slab can do.
    pub floor: u64,
    pub progress: &'a Progress,
}

impl Search<'_> {
    /// `None` if no slab is large enough.
    pub fn need(&self) -> Result<Option<Need>> {
        if self.is_repeatable() { self.guarantee() } else { self.estimate() }
    }

    /// The least slab that fits, or `None` if none does.
    pub fn smallest(&self) -> Result<Option<u64>> {
        if self.is_repeatable() {
            Ok(self.guarantee()?.map(|need| need.smallest_bytes))
        } else {
            self.smallest_up_to(MAX_SLAB_BYTES)
        }
    }

    /// Whether placement does not depend on the slab's size until it runs out, so that any slab
    /// which holds the high-water mark of one run repeats that run.
    fn is_repeatable(&self) -> bool {
        self.streams <= 1 && self.fit == Fit::Tight
    }

    fn guarantee(&self) -> Result<Option<Need>> {
        let mark = |ample: Player| (ample.pool().status().high_water_bytes as u64).max(GRAIN);
        let Some(mark) = self.replay(MAX_SLAB_BYTES)?.map(mark) else { return Ok(None) };
        // Below the mark a run differs only where it would otherwise fail, which seldom saves it.
        let below = mark - step_at(mark);
        let can_do_with_less = below >= self.floor.max(GRAIN) && self.fits(below)?;
        let less = if can_do_with_less { self.smallest_up_to(below)? } else { None };
        Ok(Some(Need {
            smallest_bytes: less.unwrap_or(mark),
            recommended_bytes: mark,
            guaranteed: true,
            checked_up_to_bytes: None,
        }))
    }

    fn estimate(&self) -> Result<Option<Need>> {
        let Some(smallest_bytes) = self.smallest()? else { return Ok(None) };
        let (mut recommended, mut checked) = (None, None);
        let mut lowest = plus_percent(smallest_bytes, MARGIN_PERCENT).min(MAX_SLAB_BYTES);
        self.climb(lowest.next_multiple_of(GRAIN)..=MAX_SLAB_BYTES, |size, fits| {
            if !fits {
                (recommended, lowest) = (None, plus_percent(size, MARGIN_PERCENT));
            } else if size >= lowest {
                checked = Some(size);
                if size >= plus_percent(*recommended.get_or_insert(size), CHECKED_PERCENT) {
                    return ControlFlow::Break(());
                }
            }
            ControlFlow::Continue(())
        })?;
        // Only next to the longest slab can the grid end with nothing to recommend.
        let (recommended_bytes, checked) =
            recommended.zip(checked).unwrap_or((smallest_bytes, smallest_bytes));
        Ok(Some(Need {
            smallest_bytes,
            recommended_bytes,
            guaranteed: false,
            checked_up_to_bytes: Some(checked),
        }))
    }

    fn smallest_up_to(&self, last: u64) -> Result<Option<u64>> {
        let (mut failed, mut fitted) = (None, None);
        self.climb(self.floor.max(GRAIN)..=last, |size, fits| {
            if fits {
                fitted = Some(size);
                return ControlFlow::Break(());
            }
            failed = Some(size);
            ControlFlow::Continue(())
        })?;
        failed
            .zip(fitted)
            .map_or(Ok(fitted), |(failed, fitted)| self.narrow(failed, fitted).map(Some))
    }

    /// Tells `judge` whether each size on the grid fits, in order, until it breaks
    /// off. So the answer does not depend on how many are tried at once.
    fn climb(
        &self,
        sizes: RangeInclusive<u64>,
        mut judge: impl FnMut(u64, bool) -> ControlFlow<()>,
    ) -> Result<()> {
        let threads = thread::available_parallelism().map_or(1, NonZero::get).min(MAX_THREADS);
        let mut grid = grid(sizes).peekable();
        while grid.peek().is_some() {
            let sizes: Vec<u64> = grid.by_ref().take(threads).collect();
            for (&size, fits) in sizes.iter().zip(self.try_all(&sizes)) {
                if judge(size, fits?).is_break() {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    fn try_all(&self, sizes: &[u64]) -> Vec<Result<bool>> {
        thread::scope(|scope| {
            let start = |&size| thread::Builder::new().spawn_scoped(scope, move || self.fits(size));
            let trials: Vec<_> = sizes.iter().map(start).collect();
            let outcomes = trials.into_iter().zip(sizes).map(|(trial, &size)| match trial {
                Ok(trial) => trial.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
                // The process may be at its limit of threads.
                Err(_) => self.fits(size),
            });
            outcomes.collect()
        })
    }

    /// A size that fits, as close above one that failed as a few more replays can find.
    fn narrow(&self, mut failed: u64, mut fitted: u64) -> Result<u64> {
        for _ in 0..HALVINGS {
            match failed.midpoint(fitted) / GRAIN * GRAIN {
                middle if middle == failed => break,
                middle if self.fits(middle)? => fitted = middle,
                middle => failed = middle,
            }
        }
        Ok(fitted)
    }

    fn fits(&self, size: u64) -> Result<bool> {
        self.progress.say(format!("trying {} with the {} fit", Rounded(size), self.fit));
        Ok(self.replay(size)?.is_some())
    }

    /// The player at the log's end, or `None` if it did not get there.
    fn replay(&self, size: u64) -> Result<Option<Player>> {
        let mut player = Player::simulated(Size::bytes(size as usize), self.fit)?;
        let end = self.steps.scan(|steps| {
            self.progress.advance(1);
            match steps.iter().try_for_each(|&step| player.play(Step(step))) {
                Ok(()) => Ok(ControlFlow::Continue(())),
                Err(Error::OutOfMemory(_)) => Ok(ControlFlow::Break(())),
                Err(error) => Err(error.into()),
            }
        })?;
        Ok(end.is_continue().then_some(player))
    }
}

/// Multiples of the grain across a range, both ends included.
fn grid(sizes: RangeInclusive<u64>) -> impl Iterator<Item = u64> {
    let (first, last) = sizes.into_inner();
    std::iter::successors((first <= last).then_some(first), move |&size| {
        (size < last).then(|| (size + step_at(size)).min(last))
    })
}

fn step_at(size: u64) -> u64 {
    (size / GRID_DIVISOR / GRAIN).max(1) * GRAIN
}

fn plus_percent(size: u64, percent: u64) -> u64 {
    size + (size * percent).div_ceil(100)
}
