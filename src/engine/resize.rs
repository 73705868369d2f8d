//! Getting slabs from the driver and giving them back.

use std::collections::HashSet;
use std::sync::Arc;

use super::lane::LaneRef;
use super::lease::{Held, Lease, Need};
use super::slabs::Slab;
use super::{Books, Engine, Reserve};
use crate::buddy::{Block, GRAIN};
use crate::config::{Config, Limits};
use crate::driver::{Driver, MemoryKind};
use crate::error::{Error, OutOfMemory, Result, Shortage};
use crate::status::Bytes;
use crate::streams::{Fence, Fences};

/// Makes the device's engine, with its first slab.
pub(crate) fn first_slab(
    driver: &Arc<dyn Driver>,
    config: &Config,
    pinned: LaneRef,
) -> Result<Arc<Engine>> {
    let mut limits = config.device_limits(driver.memory_info()?)?;
    if config.pass_through {
        return Engine::new(driver, config, limits, Some(pinned));
    }
    let (address, initial) = reserve_nearly(&**driver, config, limits.initial)?;
    limits = Limits { initial, max: if config.grows() { limits.max } else { initial } };
    let engine = Engine::new(driver, config, limits, Some(pinned)).inspect_err(|_| {
        // SAFETY: the slab is fresh, and nothing has its address.
        let _ = unsafe { driver.free(MemoryKind::Device, address) };
    })?;
    engine.instruments.add_slab(&**driver, address, initial);
    engine.centre.lock().reserve.add_idle_slab(address, initial as u64, true);
    Ok(engine)
}

/// The driver won't give all that it reports as free, so such a size may come out up to 3% less.
fn reserve_nearly(driver: &dyn Driver, config: &Config, wanted: usize) -> Result<(u64, usize)> {
    let size = config.initial_size();
    let cuts = (5..=13).rev().map(|shift| (wanted >> shift).next_multiple_of(GRAIN as usize));
    for cut in [0].into_iter().chain(cuts.filter(|&cut| size.is_estimate() && cut < wanted)) {
        match driver.allocate(MemoryKind::Device, wanted - cut) {
            Err(error) if error.is_out_of_memory() => {}
            result => return Ok((result?, wanted - cut)),
        }
    }
    let free = Bytes(driver.memory_info()?.free);
    Err(Error::setting(
        "size",
        size,
        format!("the driver can't reserve {}, with {free} free", Bytes(wanted)),
    ))
}

impl Reserve {
    fn add_idle_slab(&mut self, address: u64, len: u64, initial: bool) {
        self.counters.driver_allocations += 1;
        self.resizes += 1;
        self.stock.heap.add(self.slabs.add(address, len, initial));
    }

    /// For a slab that was taken out to be freed, and was not.
    fn take_back(&mut self, slab: Slab, last_uses: Fences) {
        self.resizes += 1;
        let block = self.stock.heap.adopt(slab.range());
        self.stock.free_after(block, last_uses);
    }
}

impl Engine {
    /// Serves a need from a new slab, or fails with `shortage`. The caller holds `resize`.
    pub(super) fn grow(
        &self,
        lane: &LaneRef,
        need: Need,
        mut shortage: Box<OutOfMemory>,
    ) -> Result<Lease> {
        let (max, initial) = (self.limits.max as u64, self.limits.initial as u64);
        let is_fixed =
            max == initial && self.centre.lock().reserve.slabs.iter().any(|slab| slab.initial);
        if is_fixed || need.search > max {
            return Err(Error::OutOfMemory(shortage));
        }
        if self.room() < need.search {
            self.release_empty_slabs(|slab| !slab.initial)?;
        }
        let mut traded = self.trade_first_slab(self.room(), need.search)?;
        if self.room() < need.search {
            return Err(Error::OutOfMemory(shortage));
        }
        let mut slab = self.reserve_for(need);
        if matches!(slab, Ok(None)) && !traded && self.kind == MemoryKind::Device {
            // The driver never gives all that it reports as free.
            let (free, wanted) =
                (self.driver.memory_info()?.free as u64, need.search + need.search / 32);
            traded = self.trade_first_slab(free, wanted)?;
            slab = if traded { self.reserve(need.search) } else { slab };
        }
        let outcome = match slab {
            Ok(Some((address, len))) => {
                let mut centre = self.centre.lock();
                let is_initial = len == initial && centre.reserve.slabs.total() == 0;
                centre.reserve.add_idle_slab(address, len, is_initial);
                return Ok(centre.serve(lane, need).expect("the new slab fits the need"));
            }
            Ok(None) => {
                shortage.driver_refused = true;
                Error::OutOfMemory(shortage)
            }
            Err(error) => error,
        };
        if traded && let Ok(Some((address, len))) = self.reserve(initial) {
            self.centre.lock().reserve.add_idle_slab(address, len, true);
        }
        Err(outcome)
    }

    /// Gives back the first slab, if it is empty and that turns too few `available` bytes into enough.
    fn trade_first_slab(&self, available: u64, wanted: u64) -> Result<bool> {
        let makes_room = |slab: &Slab| slab.initial && available + slab.len >= wanted;
        Ok(available < wanted && self.release_empty_slabs(makes_room)? > 0)
    }

    /// How much the pool may still grow.
    fn room(&self) -> u64 {
        self.limits.max as u64 - self.centre.lock().reserve.slabs.total()
    }

    /// A slab that doubles the pool, which keeps slabs few and stretches long, or else just enough.
    fn reserve_for(&self, need: Need) -> Result<Option<(u64, u64)>> {
        let room = self.room();
        let total = self.limits.max as u64 - room;
        if let Some(slab) =
            self.reserve(total.max(self.limits.initial as u64).clamp(need.search, room))?
        {
            return Ok(Some(slab));
        }
        self.release_empty_slabs(|slab| !slab.initial)?;
        self.reserve(need.search)
    }

    /// A new slab's address and length, or `None` if the driver has no memory for it.
    fn reserve(&self, len: u64) -> Result<Option<(u64, u64)>> {
        if self.centre.lock().reserve.slabs.is_full() {
            return Ok(None);
        }
        match self.driver.allocate(self.kind, len as usize) {
            Err(error) if error.is_out_of_memory() => Ok(None),
            result => {
                let address = result?;
                self.instruments.add_slab(&*self.driver, address, len as usize);
                Ok(Some((address, len)))
            }
        }
    }

    /// Gives back the empty added slabs, and returns their bytes.
    pub fn trim(&self) -> Result<usize> {
        self.examine_all_freed();
        let _resize = self.resize.lock();
        self.release_empty_slabs(|slab| !slab.initial)
    }

    fn check_unused(&self, books: &Books<'_>) -> Result<()> {
        match books.used() as usize {
            0 => Ok(()),
            used_bytes => {
                let live_allocations = books.states.iter().map(|state| state.tally.live).sum();
                Err(Error::StillInUse {
                    live_allocations,
                    used_bytes,
                    holders: self.instruments.holders(),
                })
            }
        }
    }

    /// Gives back every slab of both engines, after which nothing can be allocated. If it fails,
    /// both go on working.
    pub fn shut_down(self: &Arc<Self>) -> Result<()> {
        self.with_pinned().for_each(|engine| engine.examine_all_freed());
        let _resizes: Vec<_> = self.with_pinned().map(|engine| engine.resize.lock()).collect();
        self.with_pinned()
            .try_for_each(|engine| engine.with_books(|books| engine.check_unused(books)))?;
        let device_slabs = self.take_all_slabs()?;
        // The pinned pool goes first, as it can always reserve its memory again.
        if let Some(lane) = &self.pinned
            && let Err(error) =
                lane.engine.take_all_slabs().and_then(|slabs| lane.engine.release(slabs))
        {
            let reserve = &mut self.centre.lock().reserve;
            device_slabs.into_iter().for_each(|(slab, fences)| reserve.take_back(slab, fences));
            return Err(error);
        }
        self.release(device_slabs)?;
        for engine in self.with_pinned() {
            let mut centre = engine.centre.lock();
            centre.reserve.shut_down = true;
            centre.reserve.resizes += 1;
        }
        self.instruments.flush();
        Ok(())
    }

    fn take_all_slabs(&self) -> Result<Vec<(Slab, Fences)>> {
        self.with_books(|books| self.check_unused(books).map(|()| books.take_empty_slabs(|_| true)))
    }

    fn release_empty_slabs(&self, wanted: impl Fn(&Slab) -> bool) -> Result<usize> {
        self.release(self.with_books(|books| books.take_empty_slabs(wanted)))
    }

    /// Frees slabs that are in no stock. Any that can't be freed go back to the reserve.
    fn release(&self, slabs: Vec<(Slab, Fences)>) -> Result<usize> {
        let (mut released, mut outcome) = (0, Ok(()));
        for (slab, fences) in slabs {
            let freed = self.free_slab(slab, &fences);
            let reserve = &mut self.centre.lock().reserve;
            if freed.is_ok() {
                reserve.resizes += 1;
                reserve.slabs.remove(slab.start);
                released += slab.len as usize;
            } else {
                reserve.take_back(slab, fences);
            }
            outcome = outcome.and(freed);
        }
        outcome.map(|()| released)
    }

    fn free_slab(&self, slab: Slab, last_uses: &Fences) -> Result<()> {
        last_uses.block()?;
        self.instruments.remove_slab(&*self.driver, slab.address);
        // SAFETY: no stock or buffer has any of the slab, and its last uses have finished.
        Ok(unsafe { self.driver.free(self.kind, slab.address) }?)
    }

    /// In pass-through mode, each block is a slab of its own.
    pub(super) fn pass_to_driver(&self, lane: &LaneRef, need: Need) -> Result<Lease> {
        let _resize = self.resize.lock();
        let fits = |reserve: &Reserve| {
            !reserve.shut_down && need.len <= self.limits.max as u64 - reserve.slabs.total()
        };
        if !fits(&self.centre.lock().reserve) {
            self.examine_all_freed();
        }
        let allowed = fits(&self.centre.lock().reserve);
        let slab = if allowed { self.reserve(need.len)? } else { None };
        self.with_books(|books| {
            let Some((address, len)) = slab else {
                let largest = self.largest_request(books);
                let mut error = self.out_of_memory(books, need, largest);
                if let Error::OutOfMemory(shortage) = &mut error
                    && allowed
                {
                    (shortage.shortage, shortage.driver_refused) = (Shortage::Full, true);
                }
                return Err(error);
            };
            books.bank_peak();
            let own = books.index_of(lane);
            let (reserve, state) = (&mut *books.reserve, &mut *books.states[own]);
            reserve.counters.driver_allocations += 1;
            reserve.counters.misses += 1;
            let range = reserve.slabs.add(address, len, false);
            reserve.slabs.lend(&range, &mut state.bases);
            let block = state.stock.heap.adopt(range);
            Ok(Lease::of_block(lane.share(state), state, block, need))
        })
    }

    /// Frees a pass-through block, blocking until its uses have finished.
    pub(super) fn return_to_driver(&self, held: Held, mut fences: Fences) -> Result<()> {
        let lane = held.lease.lane.clone();
        let Some(block @ Block::Run(run)) = held.lease.block else {
            unreachable!("a slab is a run")
        };
        let start = lane.lock().stock.heap.range(block).start;
        let slab = self.centre.lock().reserve.slabs.at(start);
        fences.add(Fence::now(&lane.timeline));
        if let Err(error) = self.free_slab(slab, &fences) {
            held.quarantine();
            return Err(error);
        }
        // `lane` outlives this lock, so the reference that `end` drops under it is not the last.
        let mut centre = self.centre.lock();
        held.end(|state, _| _ = state.stock.heap.evict(run));
        centre.reserve.slabs.remove(start);
        Ok(())
    }
}

impl Books<'_> {
    fn take_empty_slabs(&mut self, wanted: impl Fn(&Slab) -> bool) -> Vec<(Slab, Fences)> {
        self.bank_peak();
        let slabs: Vec<Slab> = self.reserve.slabs.iter().copied().filter(wanted).collect();
        let mut survey = self.survey(None);
        survey.tidy();
        let pieces = survey.all_pieces();
        let free: HashSet<_> = pieces.stretches().collect();
        let empty = slabs.into_iter().filter(|slab| free.contains(&slab.range()));
        empty.map(|slab| (slab, survey.carve(&pieces, &slab.range(), 0))).collect()
    }
}

impl Drop for Engine {
    /// Runs once the last lane has retired. A slab that can't be freed safely is left to the driver.
    fn drop(&mut self) {
        if self.release_empty_slabs(|_| true).is_err() {
            let _ = self.release_empty_slabs(|_| true);
        }
    }
}
