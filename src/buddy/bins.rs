//! Free runs by size, for an exact best fit.
//!
//! Each power of two is cut into 64 bins, and two levels of bitmaps find the next bin that holds a
//! run. A bin is a treap ordered by length and then offset. It nearly always holds a run or two,
//! and stays logarithmic when a program leaves thousands of equal holes.

use super::fit::GRAIN;
use super::nodes::{Nodes, RunId};

const BIN_BITS: u32 = 6;
const BINS: usize = 1 << BIN_BITS;
const SMALLER: usize = 0;
const LARGER: usize = 1;
const NONE: RunId = RunId::NONE;

#[derive(Clone)]
struct Level {
    /// Bit `i` is set exactly when `trees[i]` holds a run.
    occupied: u64,
    trees: [RunId; BINS],
}

#[derive(Default)]
pub(super) struct Bins {
    /// Bit `i` is set exactly when `levels[i]` holds a run.
    occupied: u64,
    /// As many as the longest run so far has needed.
    levels: Vec<Level>,
}

/// The level and bin of a length. Lengths below 128 grains have a bin each.
#[inline(always)]
fn locate(len: u64) -> (usize, usize) {
    let grains = len / GRAIN;
    let shift = (grains | BINS as u64).ilog2() - BIN_BITS;
    let index = ((shift as usize) << BIN_BITS) + (grains >> shift) as usize;
    (index / BINS, index % BINS)
}

impl Bins {
    #[inline(always)]
    pub fn insert(&mut self, nodes: &mut Nodes, id: RunId) {
        let (level, bin) = locate(nodes[id].len);
        if level >= self.levels.len() {
            self.add_levels(level + 1);
        }
        self.occupied |= 1 << level;
        let level = &mut self.levels[level];
        level.occupied |= 1 << bin;
        nodes[id].children = [NONE; 2];
        let tree = &mut level.trees[bin];
        *tree = if *tree == NONE { id } else { insert(nodes, *tree, id) };
    }

    #[inline(always)]
    pub fn remove(&mut self, nodes: &mut Nodes, id: RunId) {
        let (index, bin) = locate(nodes[id].len);
        let level = &mut self.levels[index];
        let tree = &mut level.trees[bin];
        if *tree == id && nodes[id].children == [NONE; 2] {
            *tree = NONE;
            level.occupied &= !(1 << bin);
            self.occupied &= !(u64::from(level.occupied == 0) << index);
        } else {
            *tree = remove(nodes, *tree, id);
        }
    }

    /// The shortest run of at least `len` bytes, and of those the lowest.
    #[inline(always)]
    pub fn best_fit(&self, nodes: &Nodes, len: u64) -> Option<RunId> {
        let (index, bin) = locate(len);
        let mut level = self.levels.get(index)?;
        // The request's own bin may hold shorter runs, but also the hole that it left last time.
        if let Some(id) = first_fit(nodes, level.trees[bin], len) {
            return Some(id);
        }
        let mut bins = level.occupied & (!1 << bin);
        if bins == 0 {
            let levels = self.occupied & (!1 << index);
            level = self.levels.get(levels.trailing_zeros() as usize)?;
            bins = level.occupied;
        }
        let mut id = level.trees[bins.trailing_zeros() as usize % BINS];
        while nodes[id].children[SMALLER] != NONE {
            id = nodes[id].children[SMALLER];
        }
        Some(id)
    }

    /// Visits every run, in order of length and then offset.
    pub fn for_each(&self, nodes: &Nodes, visit: &mut impl FnMut(RunId)) {
        fn walk(nodes: &Nodes, tree: RunId, visit: &mut impl FnMut(RunId)) {
            if tree != NONE {
                walk(nodes, nodes[tree].children[SMALLER], visit);
                visit(tree);
                walk(nodes, nodes[tree].children[LARGER], visit);
            }
        }
        for level in self.levels.iter().filter(|level| level.occupied != 0) {
            level.trees.iter().for_each(|&tree| walk(nodes, tree, visit));
        }
    }

    #[cold]
    fn add_levels(&mut self, count: usize) {
        self.levels.resize(count, Level { occupied: 0, trees: [NONE; BINS] });
    }
}

/// A scramble of the node's number, which is unrelated to its place in the order.
#[inline(always)]
fn priority(id: RunId) -> u32 {
    let mixed = id.0.wrapping_mul(0x9E37_79B1);
    (mixed ^ (mixed >> 15)).wrapping_mul(0x85EB_CA6B)
}

/// The side of `parent` on which `id` belongs.
#[inline(always)]
fn side(nodes: &Nodes, parent: RunId, id: RunId) -> usize {
    let key = |id: RunId| u128::from(nodes[id].len) << 64 | u128::from(nodes[id].start);
    usize::from(key(id) > key(parent))
}

#[inline(always)]
fn first_fit(nodes: &Nodes, mut tree: RunId, len: u64) -> Option<RunId> {
    let mut found = NONE;
    while tree != NONE {
        let too_short = nodes[tree].len < len;
        found = if too_short { found } else { tree };
        tree = nodes[tree].children[usize::from(too_short)];
    }
    (found != NONE).then_some(found)
}

/// Adds the childless `id` to a tree, and returns the tree's new top.
fn insert(nodes: &mut Nodes, tree: RunId, id: RunId) -> RunId {
    let (mut above, mut below) = (None, tree);
    while below != NONE && priority(below) > priority(id) {
        let side = side(nodes, below, id);
        (above, below) = (Some((below, side)), nodes[below].children[side]);
    }
    // What hung here is dealt out to the two sides of `id`.
    let mut open = [(id, SMALLER), (id, LARGER)];
    while below != NONE {
        let side = side(nodes, id, below);
        let (parent, slot) = std::mem::replace(&mut open[side], (below, 1 - side));
        nodes[parent].children[slot] = below;
        below = std::mem::replace(&mut nodes[below].children[1 - side], NONE);
    }
    hang(nodes, tree, above, id)
}

/// Takes `id` out of the tree that holds it, and returns the tree's new top.
fn remove(nodes: &mut Nodes, mut tree: RunId, id: RunId) -> RunId {
    let (mut above, mut at) = (None, tree);
    while at != id {
        let side = side(nodes, at, id);
        (above, at) = (Some((at, side)), nodes[at].children[side]);
    }
    // Its two subtrees are zipped together by priority.
    let mut halves = nodes[id].children;
    while halves[SMALLER] != NONE && halves[LARGER] != NONE {
        let side = usize::from(priority(halves[LARGER]) > priority(halves[SMALLER]));
        let winner = halves[side];
        tree = hang(nodes, tree, above, winner);
        above = Some((winner, 1 - side));
        halves[side] = nodes[winner].children[1 - side];
    }
    hang(nodes, tree, above, halves[SMALLER].max(halves[LARGER]))
}

/// Puts `id` under a parent, or else at the top. Returns the top.
#[inline(always)]
fn hang(nodes: &mut Nodes, tree: RunId, above: Option<(RunId, usize)>, id: RunId) -> RunId {
    match above {
        Some((parent, side)) => {
            nodes[parent].children[side] = id;
            tree
        }
        None => id,
    }
}
