//! The allocator. It deals in offsets, and knows nothing of memory, streams or locks.
//!
//! A [`Heap`] holds any set of ranges of one offset space. Large requests take a run. Small ones
//! take a buddy block inside a root, which is itself a run of 16 KiB.
#![forbid(unsafe_code)]

mod bins;
mod fit;
mod nodes;
mod recent;
mod roots;
mod runs;
#[cfg(test)]
mod tests;
mod treap;
mod tree;

use std::ops::Range;

pub use fit::Fit;
pub(crate) use fit::GRAIN;
pub(crate) use nodes::RunId;
use recent::Recent;
pub(crate) use roots::RootId;
use roots::Roots;
use runs::Runs;
use tree::ROOT_ORDER;

pub(crate) const ROOT_BYTES: u64 = GRAIN << ROOT_ORDER;

#[inline(always)]
pub(crate) fn length(range: &Range<u64>) -> u64 {
    range.end - range.start
}

/// Memory taken from a heap, meaningful to that heap alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Block {
    Run(RunId),
    Buddy { root: RootId, first: u8, grains: u8 },
}

impl Block {
    pub fn root(self) -> Option<RootId> {
        match self {
            Self::Run(_) => None,
            Self::Buddy { root, .. } => Some(root),
        }
    }
}

/// What a heap holds, for a self-check.
pub(crate) struct Holdings {
    pub ranges: Vec<Range<u64>>,
    pub used_bytes: u64,
}

/// Every length passed in is one that the heap's [`Fit`] grants, and is not 0.
pub(crate) struct Heap {
    runs: Runs,
    roots: Roots,
    /// These are still used blocks to `runs` and `roots`.
    recent: Recent,
}

/// Whether a length is served by buddy blocks. Only exact ones are, so that rounding wastes nothing.
#[inline(always)]
fn prefers_root(len: u64) -> bool {
    len < ROOT_BYTES && len & (len - 1) == 0
}

#[inline(always)]
fn order_of(len: u64) -> usize {
    (len / GRAIN).next_power_of_two().ilog2() as usize
}

impl Heap {
    pub fn new(fit: Fit) -> Self {
        Self { runs: Runs::new(fit), roots: Roots::new(), recent: Recent::default() }
    }

    /// Returns a block and its offset.
    #[inline(always)]
    pub fn allocate(&mut self, len: u64) -> Option<(Block, u64)> {
        if let Some(found) = self.recent.pop(len) {
            return Some(found);
        }
        if prefers_root(len) {
            let order = (len / GRAIN).trailing_zeros() as usize;
            if let Some(root) = self.roots.with_room(order).or_else(|| self.add_root()) {
                let first = self.roots.update(root, |tree| tree.split(order));
                let start = self.roots.get(root).start + u64::from(first) * GRAIN;
                return Some((Block::Buddy { root, first, grains: 1 << order }, start));
            }
        }
        let run = self.runs.allocate(len)?;
        Some((Block::Run(run), self.runs.range(run).start))
    }

    /// Frees a block whose length is likely to be asked for again. Given its range, keeping it
    /// touches none of the other bookkeeping, which among many blocks is far from the CPU's cache.
    #[inline(always)]
    pub fn recycle(&mut self, block: Block, range: Range<u64>) {
        debug_assert_eq!(self.range(block), range);
        if !self.recent.push(block, range.start, length(&range)) {
            self.free(block);
        }
    }

    #[inline(always)]
    pub fn free(&mut self, block: Block) {
        match block {
            Block::Run(run) => self.runs.free(run),
            Block::Buddy { root, first, grains } => {
                self.roots.update(root, |tree| tree.free(first, grains));
                // One unused root is kept, or small temporaries would make and unmake it.
                if self.roots.is_surplus(root) {
                    self.release_root(root);
                }
            }
        }
    }

    #[inline(always)]
    pub fn range(&self, block: Block) -> Range<u64> {
        match block {
            Block::Run(run) => self.runs.range(run),
            Block::Buddy { root, first, grains } => {
                let start = self.roots.get(root).start + u64::from(first) * GRAIN;
                start..start + u64::from(grains) * GRAIN
            }
        }
    }

    /// Cuts a block in two after `len` bytes, a multiple of the grain inside it.
    pub fn split(&mut self, block: Block, len: u64) -> (Block, Block) {
        match block {
            Block::Run(run) => (block, Block::Run(self.runs.split(run, len))),
            Block::Buddy { root, first, grains } => {
                let kept = (len / GRAIN) as u8;
                let part = |first, grains| Block::Buddy { root, first, grains };
                (part(first, kept), part(first + kept, grains - kept))
            }
        }
    }

    /// Coalesces what was kept aside for speed: the recent blocks, and an unused root.
    pub fn tidy(&mut self) {
        for block in self.recent.take_all() {
            self.free(block);
        }
        if let Some(root) = self.unused_root() {
            self.release_root(root);
        }
    }

    #[inline(never)]
    fn add_root(&mut self) -> Option<RootId> {
        let run = self.runs.allocate(ROOT_BYTES)?;
        Some(self.roots.add(run, self.runs.range(run).start))
    }

    #[inline(never)]
    fn release_root(&mut self, root: RootId) {
        self.runs.free(self.roots.remove(root));
    }
}

/// Moving memory between heaps.
impl Heap {
    /// Takes in memory that this heap does not hold, as a used run.
    pub fn adopt(&mut self, range: Range<u64>) -> Block {
        Block::Run(self.runs.adopt(range))
    }

    /// Takes in memory that this heap does not hold, as free memory.
    pub fn add(&mut self, range: Range<u64>) {
        let run = self.runs.adopt(range);
        self.runs.free(run);
    }

    /// Gives up a run, free or used.
    pub fn evict(&mut self, run: RunId) -> Range<u64> {
        self.runs.evict(run)
    }

    /// Gives up `len` bytes of a free run that has them: of the top, its lowest.
    pub fn evict_part(&mut self, run: RunId, len: u64) -> Range<u64> {
        let part = self.runs.cut(run, len);
        self.runs.evict(part)
    }

    /// Gives up a root, given all of its blocks.
    pub fn evict_root(&mut self, root: RootId, blocks: &[Block]) -> Range<u64> {
        self.roots.update(root, |tree| free_all(tree, blocks));
        self.runs.evict(self.roots.remove(root))
    }

    /// The free run at the highest memory held, which is used last.
    pub fn top(&self) -> Option<RunId> {
        self.runs.top()
    }

    /// The free run that `len` bytes would be cut from.
    pub fn best_fit(&self, len: u64) -> Option<RunId> {
        self.runs.best_fit(len)
    }

    pub fn free_runs(&self) -> usize {
        self.runs.free_runs()
    }

    pub fn for_each_free_run(&self, mut visit: impl FnMut(RunId, Range<u64>)) {
        self.runs.for_each_free(|run| visit(run, self.runs.range(run)));
    }
}

/// Gaps in roots, which serve any small request when no run is left.
impl Heap {
    pub fn unused_root(&self) -> Option<RootId> {
        self.roots.with_room(ROOT_ORDER)
    }

    pub fn root_range(&self, root: RootId) -> Range<u64> {
        self.runs.range(self.roots.get(root).run)
    }

    /// The root with the largest gap, of those that are partly used.
    pub fn roomiest_root(&self) -> Option<RootId> {
        let mut roots = (0..ROOT_ORDER).rev().filter_map(|order| self.roots.with_room(order));
        roots.find(|&root| !self.roots.get(root).tree.is_unused())
    }

    /// The largest gap that a root would have with these blocks of it freed.
    pub fn gap_without(&self, root: RootId, blocks: &[Block]) -> u64 {
        let mut tree = self.roots.get(root).tree;
        free_all(&mut tree, blocks);
        tree.largest().map_or(0, |order| GRAIN << order)
    }

    /// Frees these blocks of a root, then takes `len` bytes from a gap that has them.
    pub fn take_gap(&mut self, root: RootId, freed: &[Block], len: u64) -> Block {
        let (order, grains) = (order_of(len), (len / GRAIN) as u8);
        self.roots.update(root, |tree| {
            free_all(tree, freed);
            let first = tree.split(order);
            tree.free(first + grains, (1 << order) - grains);
            Block::Buddy { root, first, grains }
        })
    }

    /// Takes `len` bytes, fewer than a root's but of any number, from a root that has a gap for them.
    pub fn allocate_in_gap(&mut self, len: u64) -> Option<Block> {
        let root = self.roots.with_room(order_of(len))?;
        Some(self.take_gap(root, &[], len))
    }

    /// Takes every gap of a partly used root.
    pub fn take_all_gaps(&mut self, root: RootId) -> Vec<Block> {
        std::iter::from_fn(|| {
            let order = self.roots.get(root).tree.largest()?;
            Some(self.take_gap(root, &[], GRAIN << order))
        })
        .collect()
    }

    /// The blocks that are free but not yet coalesced.
    pub fn recent_blocks(&self) -> impl Iterator<Item = Block> {
        self.recent.blocks()
    }

    /// The number of free blocks that are not free runs, and their bytes.
    pub fn small_free_blocks(&self) -> (usize, u64) {
        let each = self.roots.not_full().map(|root| self.roots.get(root).tree.free_blocks());
        let recent = self.recent.blocks().map(|block| self.range(block));
        let each = each.chain(recent.map(|range| (1, length(&range) / GRAIN)));
        each.fold((0, 0), |sum, (blocks, grains)| (sum.0 + blocks, sum.1 + grains * GRAIN))
    }

    /// Checks every invariant of the heap, in time that grows with its blocks.
    pub fn check(&self) -> Result<Holdings, &'static str> {
        if !self.roots.is_consistent() {
            return Err("a root's bitmaps or lists are wrong");
        }
        let held = self.runs.check()?;
        let used = held.iter().filter(|(_, free)| !free).map(|(run, _)| length(run));
        let used_bytes =
            used.sum::<u64>().checked_sub(self.small_free_blocks().1).ok_or("a root has no run")?;
        Ok(Holdings { ranges: held.into_iter().map(|(run, _)| run).collect(), used_bytes })
    }
}

fn free_all(tree: &mut tree::Tree, blocks: &[Block]) {
    for block in blocks {
        if let Block::Buddy { first, grains, .. } = *block {
            tree.free(first, grains);
        }
    }
}
