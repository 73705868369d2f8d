//! Choosing the free pages for a block. Nothing here changes anything.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ops::Range;

use super::windows::{Window, WindowId, Windows};
use crate::heap::{PageSize, Stitchable, length};
use crate::order::Timeline;
use crate::space::{Need, Usable};

pub(super) enum Choice {
    /// A free has made room since the search, or the pool has grown.
    InPlace,
    Reuse(WindowId),
    /// A new window, on the pages that the offsets touch. Most are at the same places in the model.
    Open {
        model: Option<WindowId>,
    },
}

pub(super) struct Chooser<'a> {
    pub size: PageSize,
    pub windows: &'a Windows,
    pub waiter: &'a Timeline,
    pub need: Need,
}

impl Chooser<'_> {
    /// Returns the choice and the offsets that the block takes, or else how many pages are lacking.
    pub fn choose(&self, free: &Usable<'_>) -> Result<(Choice, Vec<Range<u64>>), usize> {
        if let Some(place) = free.place_for(self.need) {
            return Ok((Choice::InPlace, vec![place]));
        }
        let Need { len, align, .. } = self.need;
        let mut found = free.stitchable(self.size);
        found.head.start = found.head.start.next_multiple_of(align).min(found.head.end);
        if found.bytes() < len {
            return Err(self.size.count(len - found.bytes()));
        }
        let reuse = |(id, window): (WindowId, &Window)| {
            let pieces = first_bytes(window.pieces.iter().cloned(), len);
            let serves = window.is_aligned_to(align)
                && window.lead(self.size).is_multiple_of(align)
                && pieces.iter().map(length).sum::<u64>() == len
                && pieces.iter().all(|piece| self.is_available(free, piece));
            serves.then_some((Choice::Reuse(id), pieces))
        };
        if let Some(reused) = self.windows.unused_for(len).find_map(reuse) {
            return Ok(reused);
        }
        // A reserve would unmap the model's other pages, and might never use those that it gains.
        let wants_model = found.page_bytes() >= len && !self.need.is_reserve;
        Ok(match wants_model.then(|| self.find_model(free)).flatten() {
            Some((id, places)) => {
                (Choice::Open { model: Some(id) }, self.mend(free, places, found))
            }
            None => (Choice::Open { model: None }, self.pick(free, found)),
        })
    }

    /// The spare mapping that lacks the fewest pages, if it has most of them. Returns its window, and
    /// the free page at each place of the block. One that is known to be unused comes first.
    fn find_model(&self, free: &Usable<'_>) -> Option<(WindowId, Vec<Option<u64>>)> {
        let pages = self.size.count(self.need.len);
        let is_free =
            |&offset: &u64| self.is_available(free, &(offset..offset + self.size.bytes()));
        let consider = |(id, window): (WindowId, &Window)| {
            let mapping =
                window.spare_mapping().filter(|_| window.is_aligned_to(self.need.align))?;
            let places: Vec<_> =
                mapping.places()[..pages].iter().map(|page| page.filter(is_free)).collect();
            let lacking = places.iter().filter(|page| page.is_none()).count();
            let is_in_use = !mapping.last_uses()?.is_empty();
            (2 * lacking < pages).then_some(((is_in_use, lacking), (id, places)))
        };
        let models = self.windows.unused_for(self.need.len).filter_map(consider);
        models.min_by_key(|(cost, _)| *cost).map(|(_, model)| model)
    }

    /// Gives the empty places other free pages, of which there are enough.
    fn mend(
        &self,
        free: &Usable<'_>,
        mut places: Vec<Option<u64>>,
        found: Stitchable,
    ) -> Vec<Range<u64>> {
        // A window that began and ended in one page has it twice.
        let mut taken = BTreeSet::new();
        places.iter_mut().for_each(|page| *page = page.filter(|&offset| taken.insert(offset)));
        let all =
            self.best_first(free, found.pages).into_iter().flat_map(|it| self.size.starts(it));
        let mut others = all.filter(|offset| !taken.contains(offset));
        let offsets: Vec<_> = places.iter().filter_map(|it| it.or_else(|| others.next())).collect();
        first_bytes(self.size.runs(&offsets), self.need.len)
    }

    /// Partly used pages are a last resort, as a window on them is less likely to serve again.
    fn pick(&self, free: &Usable<'_>, found: Stitchable) -> Vec<Range<u64>> {
        let needs_head = found.bytes() - length(&found.head) < self.need.len;
        let head = Some(found.head).filter(|_| needs_head);
        let pages = self.best_first(free, found.pages);
        first_bytes(head.into_iter().chain(pages).chain([found.tail]), self.need.len)
    }

    fn is_available(&self, free: &Usable<'_>, run: &Range<u64>) -> bool {
        free.ranges().containing(run.start).is_some_and(|stretch| run.end <= stretch.end)
            && !free.fences_of(run).without(self.waiter).block_the_host()
    }

    /// Pages that need no wait come first. Among equals, the longest runs make the fewest pieces, and
    /// on the public logs also the fewest windows.
    fn best_first(&self, free: &Usable<'_>, mut runs: Vec<Range<u64>>) -> Vec<Range<u64>> {
        runs.sort_by_cached_key(|run| {
            let fences = free.fences_of(run).without(self.waiter);
            (fences.block_the_host(), !fences.is_empty(), Reverse(length(run)))
        });
        runs
    }
}

/// The first `len` bytes of these ranges.
fn first_bytes(ranges: impl Iterator<Item = Range<u64>>, mut len: u64) -> Vec<Range<u64>> {
    let take = |range: Range<u64>| {
        let taken = length(&range).min(len);
        len -= taken;
        (taken > 0).then(|| range.start..range.start + taken)
    };
    ranges.map_while(take).collect()
}
