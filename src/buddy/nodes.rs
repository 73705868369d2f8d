//! The list of runs that tiles the offset space, in address order.
//!
//! There is one node for each run that exists, so bookkeeping follows the number of blocks and not
//! the size of the slab.

use std::ops::{Index, IndexMut, Range};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct RunId(pub(super) u32);

impl RunId {
    /// The node that closes the list into a ring. In a tree it means "no child".
    pub(super) const NONE: Self = Self(0);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    Free,
    Used,
    /// Another heap's memory, or none at all.
    Absent,
    /// Only [`RunId::NONE`].
    Edge,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Node {
    pub start: u64,
    pub len: u64,
    pub before: RunId,
    /// For a recycled node, the next recycled one.
    pub after: RunId,
    /// Its two neighbours in a bin's list, or children in its treap; meaningful only while this one is in a bin.
    pub links: [RunId; 2],
    /// The heap's clock when this run was taken; meaningful only while it is used.
    pub born: u32,
    pub state: State,
}

impl Node {
    #[inline]
    pub fn end(&self) -> u64 {
        self.start + self.len
    }

    pub fn range(&self) -> Range<u64> {
        self.start..self.end()
    }
}

pub(super) struct Nodes {
    nodes: Vec<Node>,
    recycled: RunId,
}

impl Nodes {
    /// A list of one absent run that covers every offset, and that run.
    pub fn new() -> (Self, RunId) {
        let all = RunId(1);
        let ring = |len, other, state| Node {
            start: 0,
            len,
            before: other,
            after: other,
            links: [RunId::NONE; 2],
            born: 0,
            state,
        };
        let nodes = vec![ring(0, all, State::Edge), ring(u64::MAX, RunId::NONE, State::Absent)];
        (Self { nodes, recycled: RunId::NONE }, all)
    }

    /// Makes the first `len` bytes of a longer run a run of their own, in the same state.
    #[inline(always)]
    pub fn split_front(&mut self, id: RunId, len: u64) -> RunId {
        let old = self[id];
        let front = self.store(Node { len, after: id, ..old });
        let rest = &mut self[id];
        (rest.start, rest.len, rest.before) = (old.start + len, old.len - len, front);
        self[old.before].after = front;
        front
    }

    /// Makes the last `len` bytes of a longer run a run of their own, in the same state.
    #[inline(always)]
    pub fn split_back(&mut self, id: RunId, len: u64) -> RunId {
        let old = self[id];
        let back = self.store(Node { start: old.end() - len, len, before: id, ..old });
        let rest = &mut self[id];
        (rest.len, rest.after) = (old.len - len, back);
        self[old.after].before = back;
        back
    }

    /// Grows `id` over the run next to it, whose node is recycled.
    #[inline(always)]
    pub fn absorb(&mut self, id: RunId, neighbour: RunId) {
        let Node { start, len, before, after, .. } = self[neighbour];
        self[neighbour].after = std::mem::replace(&mut self.recycled, neighbour);
        self[before].after = after;
        self[after].before = before;
        let node = &mut self[id];
        node.start = node.start.min(start);
        node.len += len;
    }

    pub fn in_address_order(&self) -> impl Iterator<Item = RunId> {
        std::iter::successors(Some(self[RunId::NONE].after), |&id| Some(self[id].after))
            .take_while(|&id| id != RunId::NONE)
    }

    #[inline(always)]
    fn store(&mut self, node: Node) -> RunId {
        if self.recycled == RunId::NONE {
            self.add_spare();
        }
        let id = self.recycled;
        self.recycled = std::mem::replace(&mut self[id], node).after;
        id
    }

    #[cold]
    fn add_spare(&mut self) {
        let count = self.nodes.len();
        if count == self.nodes.capacity() {
            // Doubling would leave up to half of the bookkeeping unused.
            self.nodes.reserve_exact(count / 4 + 16);
        }
        self.recycled = RunId(u32::try_from(count).expect("fewer than 2^32 runs"));
        self.nodes.push(Node { after: RunId::NONE, ..self.nodes[0] });
    }
}

impl Index<RunId> for Nodes {
    type Output = Node;

    #[inline(always)]
    fn index(&self, id: RunId) -> &Node {
        &self.nodes[id.0 as usize]
    }
}

impl IndexMut<RunId> for Nodes {
    #[inline(always)]
    fn index_mut(&mut self, id: RunId) -> &mut Node {
        &mut self.nodes[id.0 as usize]
    }
}
