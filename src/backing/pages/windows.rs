//! Lists of free pages that a block sees side by side, at second addresses.
//!
//! A window outlives its block. When the same pages are free again, it serves another block. The
//! oldest such window is always the one taken, so a job that repeats its requests gets the same
//! answers.
//!
//! A job that only nearly repeats needs nearly the same pages. So a new window may take over the
//! mapping of one that has served only once, and replace the few pages that differ. The old window
//! stays listed. If it is chosen again it gets a mapping for good, so no two keep trading one.

use std::collections::BTreeMap;
use std::ops::Range;

use super::addresses::Addresses;
use super::frames::Frames;
use super::mapping::Mapping;
use crate::backing::supply::Supply;
use crate::error::Result;
use crate::heap::PageSize;
use crate::order::Fences;
use crate::space::Stay;

/// A request looks at each unused window of its length, so only this many are kept.
const MOST_UNUSED: usize = 4096;
/// Finding the oldest windows takes a look at all, so this share of a limit is closed at once.
const CLOSED_AT_ONCE: usize = 64;

/// Sorts by the number of pages, and then by age.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct WindowId {
    pages: usize,
    serial: u64,
}

pub(super) struct Window {
    /// The pool's offsets that it shows, in order. A block begins at the first.
    pub pieces: Vec<Range<u64>>,
    /// What its addresses are a multiple of, and at least a page.
    align: u64,
    /// Each of its places is empty, or has the page that `pieces` puts there.
    mapping: Option<Mapping>,
    blocks_served: u64,
    last_served: u64,
}

impl Window {
    pub fn is_aligned_to(&self, align: u64) -> bool {
        align <= self.align
    }

    /// Its mapping, if another window may take that.
    pub fn spare_mapping(&self) -> Option<&Mapping> {
        self.mapping.as_ref().filter(|_| self.blocks_served < 2)
    }

    fn offsets(&self, size: PageSize) -> Vec<u64> {
        self.pieces.iter().flat_map(|piece| size.starts(size.around(piece))).collect()
    }

    /// How far into its first page a block begins.
    pub fn lead(&self, size: PageSize) -> u64 {
        self.pieces[0].start % size.bytes()
    }

    fn has_block(&self) -> bool {
        self.mapping.as_ref().is_some_and(Mapping::has_block)
    }

    /// `None` while it has a block.
    fn last_uses(&self) -> Option<Fences> {
        self.mapping.as_ref().map_or(Some(Fences::default()), Mapping::last_uses)
    }
}

pub(super) struct Windows {
    size: PageSize,
    addresses: Addresses,
    all: BTreeMap<WindowId, Window>,
    /// Those that have a mapping, by its first address.
    by_address: BTreeMap<u64, WindowId>,
    /// The sum of their lengths, in pages.
    pages: usize,
    /// [`MOST_UNUSED`] more than the windows that had a block when they were last counted.
    most_listed: usize,
    /// Counts the windows listed and the blocks served.
    clock: u64,
}

/// Serving blocks.
impl Windows {
    pub fn new(size: PageSize) -> Self {
        let (addresses, all, by_address) = (Addresses::new(size), BTreeMap::new(), BTreeMap::new());
        Self { size, addresses, all, by_address, pages: 0, most_listed: MOST_UNUSED, clock: 0 }
    }

    /// The window that has this address, and the address at which its blocks begin.
    pub fn find(&self, address: u64) -> Option<(WindowId, u64)> {
        let (&start, &id) = self.by_address.range(..=address).next_back()?;
        let window = &self.all[&id];
        window.mapping.as_ref()?.contains(address).then(|| (id, start + window.lead(self.size)))
    }

    /// The windows that have no block and about the length for one, the shorter and older first.
    pub fn unused_for(&self, len: u64) -> impl Iterator<Item = (WindowId, &Window)> {
        let pages = self.size.count(len);
        let ids = WindowId { pages, serial: 0 }..WindowId { pages: pages + 2, serial: 0 };
        let windows = self.all.range(ids).map(|(&id, window)| (id, window));
        windows.filter(|(_, window)| !window.has_block())
    }

    /// Lists a window on the pages that these offsets touch. It has no mapping yet.
    pub fn add(&mut self, pieces: &[Range<u64>], align: u64) -> WindowId {
        self.clock += 1;
        let window = Window {
            pieces: to_end_of_page(self.size, pieces),
            align: align.max(self.size.bytes()),
            mapping: None,
            blocks_served: 0,
            last_served: self.clock,
        };
        let id = WindowId { pages: window.offsets(self.size).len(), serial: self.clock };
        self.pages += id.pages;
        self.all.insert(id, window);
        id
    }

    /// Moves a spare mapping to a new window, unless it is still in use.
    pub fn hand_over(&mut self, supply: &Supply, from: WindowId, to: WindowId) -> Result<()> {
        let offsets = self.all[&to].offsets(self.size);
        let giver = self.get_mut(from);
        let last_uses = giver.last_uses().expect("the window has no block");
        last_uses.query_and_record()?;
        if let Some(mapping) = giver.mapping.as_mut().filter(|_| last_uses.have_passed()) {
            // SAFETY: all uses of the mapping have just been seen to finish.
            unsafe { mapping.unmap(supply, |at, offset| offsets.get(at) != Some(&offset)) }?;
            let mapping = giver.mapping.take();
            self.give_mapping(to, mapping);
        }
        Ok(())
    }

    /// Gives a window addresses, unless it has some. Returns `false` if the driver has too few.
    pub fn reserve(&mut self, supply: &Supply, id: WindowId) -> Result<bool> {
        let window = &self.all[&id];
        if window.mapping.is_none() {
            let len = id.pages as u64 * self.size.bytes();
            let address = self.addresses.take(supply, len, window.align)?;
            self.give_mapping(id, address.map(|start| Mapping::new(self.size, start, id.pages)));
        }
        Ok(self.all[&id].mapping.is_some())
    }

    /// Maps the pages under these bytes of a block, in a window that has addresses. Returns how many
    /// were not there yet. Any other page may have been trimmed.
    pub fn map(
        &mut self,
        supply: &Supply,
        id: WindowId,
        bytes: Range<u64>,
        frames: &Frames,
    ) -> Result<usize> {
        if bytes.is_empty() {
            return Ok(0);
        }
        let (size, window) = (self.size, self.get_mut(id));
        let (lead, offsets) = (window.lead(size), window.offsets(size));
        let places = ((lead + bytes.start) / size.bytes()) as usize..size.count(lead + bytes.end);
        let mapping = window.mapping.as_mut().expect("the window has addresses");
        mapping.fill(supply, places, &offsets, |offset| frames.page_at(offset))
    }

    /// Gives a window that has addresses and no block to a new block, and returns its address.
    pub fn serve(&mut self, id: WindowId, stay: Stay) -> u64 {
        self.clock += 1;
        let (size, now, window) = (self.size, self.clock, self.get_mut(id));
        (window.blocks_served, window.last_served) = (window.blocks_served + 1, now);
        window.lead(size) + window.mapping.as_mut().expect("the window has addresses").serve(stay)
    }

    fn give_mapping(&mut self, id: WindowId, mapping: Option<Mapping>) {
        self.by_address.extend(mapping.iter().map(|mapping| (mapping.address(), id)));
        self.get_mut(id).mapping = mapping;
    }

    fn get_mut(&mut self, id: WindowId) -> &mut Window {
        self.all.get_mut(&id).expect("the window is listed")
    }
}

/// Lengthens the last piece, so that a slightly longer block can use the window too.
fn to_end_of_page(size: PageSize, pieces: &[Range<u64>]) -> Vec<Range<u64>> {
    let (first, mut pieces) = (pieces[0].start, pieces.to_vec());
    if let Some(last) = pieces.last_mut() {
        // The first piece may be the end of that same page.
        let rest = last.end..size.around(last).end;
        last.end = if rest.contains(&first) { first } else { rest.end };
    }
    pieces
}

/// Giving pages and addresses back.
impl Windows {
    /// Closes windows that are no longer in use, those that served longest ago first, once there
    /// are more than `pages` in all, or too many unused. It spares one, and never waits for the GPU.
    pub fn close_finished(
        &mut self,
        supply: &Supply,
        pages: usize,
        spared: WindowId,
    ) -> Result<()> {
        if self.pages <= pages && self.all.len() <= self.most_listed {
            return Ok(());
        }
        let mut unused = self.unused_but(spared);
        unused.sort_by_cached_key(|(id, _)| self.all[id].last_served);
        self.most_listed = self.all.len() - unused.len() + MOST_UNUSED;
        let excess = |now: usize, most: usize| now.saturating_sub(most - most / CLOSED_AT_ONCE);
        let (mut excess_pages, excess_windows) =
            (excess(self.pages, pages), excess(unused.len(), MOST_UNUSED));
        for (asked, (id, last_uses)) in unused.into_iter().enumerate() {
            if excess_pages == 0 && asked >= excess_windows {
                break;
            }
            last_uses.query_and_record()?;
            if last_uses.have_passed() {
                self.close(supply, id)?;
            }
            // One that is still in use counts too, so that only the oldest few are asked about.
            excess_pages = excess_pages.saturating_sub(id.pages);
        }
        Ok(())
    }

    /// Closes every other window that has no block, and waits for the GPU as long as that takes.
    pub fn close_unused(&mut self, supply: &Supply, spared: WindowId) -> Result<()> {
        self.unused_but(spared).into_iter().try_for_each(|(id, last_uses)| {
            last_uses.block()?;
            self.close(supply, id)
        })
    }

    /// Takes the chosen pages out of every window, and closes those that are left with none and
    /// have no block.
    ///
    /// # Safety
    /// All uses of those pages have finished.
    pub unsafe fn unmap(&mut self, supply: &Supply, is_chosen: impl Fn(u64) -> bool) -> Result<()> {
        let mut empty = Vec::new();
        for (&id, window) in &mut self.all {
            if let Some(mapping) = &mut window.mapping {
                // SAFETY: the caller's promise.
                unsafe { mapping.unmap(supply, |_, offset| is_chosen(offset)) }?;
            }
            let is_empty = window.mapping.iter().flat_map(Mapping::places).all(Option::is_none);
            if is_empty && !window.has_block() {
                empty.push(id);
            }
        }
        empty.into_iter().try_for_each(|id| self.close(supply, id))
    }

    fn unused_but(&self, spared: WindowId) -> Vec<(WindowId, Fences)> {
        let others = self.all.iter().filter(|(id, _)| **id != spared);
        others.filter_map(|(&id, window)| Some((id, window.last_uses()?))).collect()
    }

    /// The window has no block, and all uses of what is mapped in it have finished.
    fn close(&mut self, supply: &Supply, id: WindowId) -> Result<()> {
        if let Some(mapping) = self.all.get_mut(&id).and_then(|window| window.mapping.as_mut()) {
            // SAFETY: each caller has seen the uses finish, and the mapping is dropped below.
            unsafe { mapping.free(supply, &mut self.addresses) }?;
            self.by_address.remove(&mapping.address());
        }
        self.all.remove(&id);
        self.pages -= id.pages;
        Ok(())
    }
}
