//! One stretch of addresses, the page at each of its places, and who may still be using them.

use std::ops::Range;

use super::addresses::Addresses;
use crate::backing::supply::Supply;
use crate::driver::RawPage;
use crate::error::Result;
use crate::heap::PageSize;
use crate::order::Fences;
use crate::space::Stay;

pub(super) struct Mapping {
    size: PageSize,
    address: u64,
    /// The offset of the page that is mapped at each place.
    places: Vec<Option<u64>>,
    /// That of its latest block.
    stay: Option<Stay>,
    /// What the blocks before that one may still be used behind.
    earlier_uses: Fences,
}

impl Mapping {
    /// The addresses of this many pages, none of which is mapped.
    pub fn new(size: PageSize, address: u64, pages: usize) -> Self {
        let (places, earlier_uses) = (vec![None; pages], Fences::default());
        Self { size, address, places, stay: None, earlier_uses }
    }

    pub fn address(&self) -> u64 {
        self.address
    }

    pub fn places(&self) -> &[Option<u64>] {
        &self.places
    }

    pub fn contains(&self, address: u64) -> bool {
        (self.address..self.address_of(self.places.len())).contains(&address)
    }

    pub fn has_block(&self) -> bool {
        self.stay.as_ref().is_some_and(|stay| !stay.is_over())
    }

    /// `None` while it has a block.
    pub fn last_uses(&self) -> Option<Fences> {
        let mut last_uses = self.earlier_uses.clone();
        if let Some(stay) = &self.stay {
            last_uses.merge(&stay.last_uses()?);
        }
        last_uses.forget_passed();
        Some(last_uses)
    }

    /// Gives the addresses to a new block, and returns the first.
    pub fn serve(&mut self, stay: Stay) -> u64 {
        self.earlier_uses = self.last_uses().expect("the mapping has no block");
        self.stay = Some(stay);
        self.address
    }

    /// Maps the page of its offset at each of these places that has none. Returns how many it mapped.
    pub fn fill(
        &mut self,
        supply: &Supply,
        places: Range<usize>,
        offsets: &[u64],
        page_at: impl Fn(u64) -> RawPage,
    ) -> Result<usize> {
        let empty: Vec<_> = places.filter(|&at| self.places[at].is_none()).collect();
        for run in empty.chunk_by(|at, next| at + 1 == *next) {
            let pages: Vec<_> = run.iter().map(|&at| page_at(offsets[at])).collect();
            // SAFETY: these places are reserved for this mapping, and have no page.
            unsafe { supply.driver.map(self.address_of(run[0]), self.page_bytes(), &pages) }?;
            run.iter().for_each(|&at| self.places[at] = Some(offsets[at]));
        }
        Ok(empty.len())
    }

    /// Empties the places for which `is_chosen` holds, given the place and its page's offset.
    ///
    /// # Safety
    /// All uses of those places have finished.
    pub unsafe fn unmap(
        &mut self,
        supply: &Supply,
        is_chosen: impl Fn(usize, u64) -> bool,
    ) -> Result<()> {
        for at in 0..self.places.len() {
            if self.places[at].is_some_and(|offset| is_chosen(at, offset)) {
                // SAFETY: a page is mapped there, and the caller says that it is not in use.
                unsafe { supply.driver.unmap(self.address_of(at), self.page_bytes()) }?;
                self.places[at] = None;
            }
        }
        Ok(())
    }

    /// Gives the addresses back.
    ///
    /// # Safety
    /// All their uses have finished, and `self` is not used again once this has succeeded.
    pub unsafe fn free(&mut self, supply: &Supply, addresses: &mut Addresses) -> Result<()> {
        // SAFETY: the caller's promise. Every place is unmapped before it is given back.
        unsafe {
            self.unmap(supply, |_, _| true)?;
            addresses.give_back(supply, self.address..self.address_of(self.places.len()))
        }
    }

    fn address_of(&self, place: usize) -> u64 {
        self.address + place as u64 * self.size.bytes()
    }

    fn page_bytes(&self) -> usize {
        self.size.bytes() as usize
    }
}
