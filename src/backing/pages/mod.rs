//! The backing whose slab is made of pages. When no stretch fits a block, free pages get a second
//! address, side by side in a window.
//!
//! ```text
//!   the slab    | used | a | b | used  | c | used |      blocks are placed here, as in any slab
//!                        |   |   .-------'
//!   a window           | a | b | c |                     and here, one to a window
//! ```
//!
//! No page ever leaves the slab's addresses. So a failed call loses none, and once the block is
//! freed the pool is as it would be without it.
//!
//! A reserve's window begins empty. Most blocks that are cut from it lie in one piece, and use the
//! slab's addresses, so only the pages under the others are ever mapped.

mod addresses;
mod choice;
mod frames;
mod mapping;
mod windows;

use std::ops::Range;

use super::interface::{Backing, Obstacle};
use super::supply::Supply;
use crate::config::{Config, Limits};
use crate::error::{Error, Result};
use crate::heap::PageSize;
use crate::order::Fences;
use crate::space::{
    Grant, Held, Lane, Need, Rearrangement, Refusal, Room, Space, Stay, Usable, Withdrawn,
};
use crate::status::Bytes;
use crate::sync::Mutex;
use choice::{Choice, Chooser};
use frames::Frames;
use windows::{WindowId, Windows};

/// Windows are kept for reuse until they have this many times the pool's pages.
const WINDOW_PAGES_PER_PAGE: usize = 16;

pub(crate) struct Pages {
    supply: Supply,
    limits: Limits,
    size: PageSize,
    /// Whether the pool's size may change, which lets `trim` take pages.
    is_elastic: bool,
    /// `None` once all has gone back to the driver. Only a rearrangement changes which pages it has.
    mappings: Mutex<Option<Mappings>>,
}

struct Mappings {
    frames: Frames,
    windows: Windows,
}

impl Mappings {
    /// Gives back the pages that are not the pool's.
    fn release_vacant(&mut self, supply: &Supply) -> Result<()> {
        // SAFETY: pages become vacant only once their uses have finished.
        unsafe { self.windows.unmap(supply, |offset| self.frames.is_vacant(offset)) }?;
        self.frames.release_vacant(supply)
    }
}

/// Taking pages from the driver.
impl Pages {
    /// Takes its first pages now. A size that was given as a share of the free memory may come out
    /// up to 3% less, as a slab's may.
    pub fn new(
        supply: Supply,
        size: PageSize,
        limits: Limits,
        config: &Config,
        space: &Space,
    ) -> Result<Self> {
        let Some(frames) = Frames::reserve(&supply, size, limits.max as u64)? else {
            let reason = format!("the driver has no {} of addresses to reserve", Bytes(limits.max));
            return Err(Error::setting("remap", "on", reason));
        };
        let space = space.rearrange();
        space.add_reservation(frames.address(), limits.max as u64);
        let mappings = Mutex::new(Some(Mappings { frames, windows: Windows::new(size) }));
        let mut this = Self { supply, limits, size, is_elastic: config.grows(), mappings };

        let most = size.count(limits.initial as u64);
        let least = if config.initial_size().is_estimate() { most - most / 32 } else { most };
        let grow = |mappings: &mut Mappings| this.grow(mappings, &space, (least, most));
        let has_grown = this.mappings.lock().as_mut().map_or(Ok(false), grow);
        if matches!(has_grown, Ok(true)) {
            let initial = space.total() as usize;
            this.limits =
                Limits { initial, max: if this.is_elastic { limits.max } else { initial } };
            return Ok(this);
        }
        let _ = this.release(&space, Vec::new());
        has_grown?;
        let (wanted, free) = (Bytes(limits.initial), Bytes(this.supply.driver.memory_info()?.free));
        let reason = format!("the driver can't reserve {wanted} as pages, with {free} free");
        Err(Error::setting("size", config.initial_size(), reason))
    }

    /// Adds between these many pages. If the driver has fewer, it adds none and returns `false`.
    fn grow(
        &self,
        mappings: &mut Mappings,
        space: &Rearrangement<'_>,
        counts: (usize, usize),
    ) -> Result<bool> {
        match mappings.frames.fill(&self.supply, counts) {
            Ok(Some(runs)) => {
                runs.into_iter().for_each(|run| space.add_pages(run));
                Ok(true)
            }
            outcome => {
                let released = mappings.release_vacant(&self.supply);
                outcome.and(released).map(|()| false)
            }
        }
    }
}

/// Serving a block from free pages, and giving them back.
impl Pages {
    /// Sees that a window has addresses. It fails to only if the driver has too few, even after all
    /// unused windows were closed.
    fn find_addresses(&self, windows: &mut Windows, id: WindowId, pool_bytes: u64) -> Result<bool> {
        let supply = &self.supply;
        let kept = WINDOW_PAGES_PER_PAGE * self.size.count(pool_bytes);
        for kept in [kept, 0] {
            windows.close_finished(supply, kept, id)?;
            if windows.reserve(supply, id)? {
                return Ok(true);
            }
        }
        windows.close_unused(supply, id)?;
        windows.reserve(supply, id)
    }

    /// Serves the need from the memory that was withdrawn for this choice.
    fn serve<'a>(
        &self,
        Mappings { frames, windows }: &mut Mappings,
        space: &Rearrangement<'a>,
        (lane, need): (&Lane, Need),
        (choice, parts): (Choice, Vec<Withdrawn<'a>>),
    ) -> Result<Result<Grant, Obstacle>> {
        let id = match choice {
            Choice::InPlace => return Ok(Ok(space.serve_in_place(lane, need, parts))),
            Choice::Reuse(id) => id,
            Choice::Open { model } => {
                let pieces: Vec<_> = parts.iter().map(Withdrawn::offsets).collect();
                let id = windows.add(&pieces, need.align);
                model
                    .into_iter()
                    .try_for_each(|model| windows.hand_over(&self.supply, model, id))?;
                id
            }
        };
        if !self.find_addresses(windows, id, space.total())? {
            return Ok(Err(Obstacle::NoAddresses));
        }
        let wanted = if need.is_reserve { 0 } else { need.len };
        let mapped = windows.map(&self.supply, id, 0..wanted, frames)?;
        space.note_window(self.size, mapped as u64);
        let stay = Stay::default();
        let address = windows.serve(id, stay.clone());
        Ok(Ok(space.serve_stitched(lane, need, parts, address, stay)))
    }

    fn release_pages(&self, mappings: &mut Mappings, parts: Vec<Withdrawn<'_>>) -> Result<usize> {
        parts.iter().try_for_each(|part| part.last_uses.block())?;
        let bytes: u64 = parts.iter().map(Withdrawn::bytes).sum();
        for part in parts {
            mappings.frames.vacate(part.offsets());
            part.remove();
        }
        mappings.release_vacant(&self.supply)?;
        Ok(bytes as usize)
    }
}

impl Backing for Pages {
    fn limits(&self) -> Limits {
        self.limits
    }

    fn reuses_memory(&self) -> bool {
        true
    }

    fn room(&self, in_regions: Room) -> Room {
        in_regions
    }

    fn has_second_address(&self, address: u64) -> bool {
        self.mappings.lock().as_ref().is_some_and(|it| it.windows.find(address).is_some())
    }

    fn can_never_serve(&self, _: &Rearrangement<'_>, need: Need) -> bool {
        need.len > self.limits.max as u64
    }

    fn extend(
        &self,
        space: &Rearrangement<'_>,
        lane: &Lane,
        need: Need,
        refusal: &mut Refusal,
    ) -> Result<Result<Grant, Obstacle>> {
        let mut mappings = self.mappings.lock();
        let mappings = mappings.as_mut().ok_or(Error::ShutDown)?;
        // Other threads may take pages that were added for this need, so it may grow again.
        loop {
            let (size, windows, mut lacking) = (self.size, &mappings.windows, 0);
            let chooser = Chooser { size, windows, waiter: lane.timeline(), need };
            let choose = |free: &Usable<'_>| chooser.choose(free).map_err(|it| lacking = it).ok();
            match space.withdraw_chosen(Some(lane), choose)? {
                Ok(chosen) => return self.serve(mappings, space, (lane, need), chosen),
                Err(latest) => *refusal = latest,
            }
            if self.can_never_serve(space, need) {
                return Ok(Err(Obstacle::NeverFits));
            } else if lacking > size.count(self.limits.max as u64 - space.total()) {
                return Ok(Err(Obstacle::AtLimit));
            } else if !self.grow(mappings, space, (lacking, lacking))? {
                return Ok(Err(Obstacle::DriverRefused));
            }
        }
    }

    fn map_cut(&self, space: &Space, addresses: Range<u64>) -> Result<()> {
        let mut mappings = self.mappings.lock();
        let Mappings { frames, windows } = mappings.as_mut().ok_or(Error::ShutDown)?;
        let (id, start) = windows.find(addresses.start).expect("the block keeps its window");
        let bytes = addresses.start - start..addresses.end - start;
        space.note_window(self.size, windows.map(&self.supply, id, bytes, frames)? as u64);
        Ok(())
    }

    fn free(&self, _: &Space, lane: &Lane, block: Held, last_uses: Fences) -> Result<()> {
        block.free_after(lane, last_uses);
        Ok(())
    }

    fn trim(&self, space: &Rearrangement<'_>) -> Result<usize> {
        let mut mappings = self.mappings.lock();
        let Some(mappings) = mappings.as_mut().filter(|_| self.is_elastic) else { return Ok(0) };
        let all = |free: &Usable<'_>| Some(((), free.stitchable(self.size).pages));
        let parts = space.withdraw_chosen(None, all)?.map_or(Vec::new(), |((), parts)| parts);
        self.release_pages(mappings, parts)
    }

    fn release(&self, space: &Rearrangement<'_>, parts: Vec<Withdrawn<'_>>) -> Result<usize> {
        let mut guard = self.mappings.lock();
        let Some(mappings) = guard.as_mut() else { return Ok(0) };
        let released = self.release_pages(mappings, parts)?;
        if mappings.frames.are_all_vacant() {
            // SAFETY: vacant pages were just released, and the frames are dropped below.
            unsafe { mappings.frames.free_addresses(&self.supply) }?;
            space.remove_reservation();
            *guard = None;
        }
        Ok(released)
    }
}
