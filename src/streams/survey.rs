//! Finding memory across every stock, when a stream's own and the idle memory don't suffice.
//!
//! A survey looks before it touches: memory moves only once a place has been found, and only what
//! that place overlaps, so other streams keep their working sets.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::fence::{Fence, Fences};
use super::stock::{Stock, Ticket};
use super::timeline::{Delay, Timeline};
use crate::buddy::{Block, ROOT_BYTES, RootId, RunId, length};

pub(crate) struct Holding<'a> {
    pub stock: &'a mut Stock,
    /// `None` for the pool's own stock.
    pub owner: Option<&'a Arc<Timeline>>,
    /// Whether its heap will still be there to take a block back.
    pub lends: bool,
}

/// Every stock of a pool, locked. The first is the pool's own.
pub(crate) struct Survey<'a> {
    pub holdings: Vec<Holding<'a>>,
    /// Who the memory is for. With nobody, all of it counts, whatever it waits for.
    pub asker: Option<&'a Timeline>,
}

enum Source {
    Free(RunId),
    Waiting(Ticket),
    /// It counts in a report, but the stocks are tidied before anything is taken.
    Recent,
    /// A root in which every block is free or waiting.
    Root(RootId, Vec<Ticket>),
}

struct Piece {
    range: Range<u64>,
    delay: Delay,
    holding: usize,
    source: Source,
}

/// Free memory in address order. It holds until the stocks change.
pub(crate) struct Pieces(Vec<Piece>);

impl Pieces {
    fn sorted(mut pieces: Vec<Piece>) -> Self {
        pieces.retain(|piece| piece.delay != Delay::Forever);
        pieces.sort_unstable_by_key(|piece| piece.range.start);
        Self(pieces)
    }

    /// The longest ranges that are free throughout.
    pub fn stretches(&self) -> impl Iterator<Item = Range<u64>> {
        self.stretches_within(Delay::Host)
    }

    /// The end of the piece that holds this offset.
    pub fn end_of_piece(&self, offset: u64) -> Option<u64> {
        let piece = self.0.get(self.0.partition_point(|piece| piece.range.end <= offset))?;
        piece.range.contains(&offset).then_some(piece.range.end)
    }

    fn stretches_within(&self, delay: Delay) -> impl Iterator<Item = Range<u64>> {
        let mut ranges = self
            .0
            .iter()
            .filter(move |piece| piece.delay <= delay)
            .map(|piece| &piece.range)
            .peekable();
        std::iter::from_fn(move || {
            let mut stretch = ranges.next()?.clone();
            while let Some(next) = ranges.next_if(|next| next.start == stretch.end) {
                stretch.end = next.end;
            }
            Some(stretch)
        })
    }

    /// Of the places that `place` finds in stretches, one with the least wait, in the shortest.
    pub fn choose(&self, place: impl Fn(&Range<u64>) -> Option<Range<u64>>) -> Option<Range<u64>> {
        [Delay::None, Delay::LikelyNone, Delay::Device, Delay::Host].into_iter().find_map(|delay| {
            let places = self
                .stretches_within(delay)
                .filter_map(|free| Some((length(&free), place(&free)?)));
            places.min_by_key(|(len, _)| *len).map(|(_, place)| place)
        })
    }
}

/// A partly used root, as it would be with its waiting and recent blocks freed.
struct Gap {
    bytes: u64,
    delay: Delay,
    holding: usize,
    root: RootId,
    tickets: Vec<Ticket>,
}

/// The blocks of one root that are free, but not yet to its bitmaps.
#[derive(Default)]
struct Unmerged {
    waiting: Vec<Ticket>,
    recent: Vec<Block>,
}

impl Survey<'_> {
    /// Coalesces all that can be. It comes before `all_pieces` if any are to be taken.
    pub fn tidy(&mut self) {
        self.holdings.iter_mut().for_each(|holding| holding.stock.heap.tidy());
    }

    /// Whether there are so many free blocks that merging them all is worth avoiding.
    pub fn is_crowded(&self) -> bool {
        const CROWD: usize = 256;
        let blocks = self
            .holdings
            .iter()
            .map(|each| each.stock.heap.free_runs() + each.stock.waiting_blocks());
        blocks.sum::<usize>() > CROWD
    }

    /// The free runs that need no wait: the idle ones, and the asker's own.
    pub fn ready_pieces(&self) -> Pieces {
        let mut pieces = Vec::new();
        for at in (0..self.holdings.len()).filter(|&at| at == 0 || self.is_asker(at)) {
            self.holdings[at]
                .stock
                .heap
                .for_each_free_run(|run, _| pieces.push(self.free_piece(at, run)));
        }
        Pieces::sorted(pieces)
    }

    /// A few pieces from each stock that are long enough on their own.
    pub fn likely_pieces(&self, len: u64) -> Pieces {
        /// Enough to find a steady stream's block without walking a long queue.
        const LOOK_AHEAD: usize = 32;
        let mut pieces = Vec::new();
        for (at, Holding { stock, .. }) in self.holdings.iter().enumerate() {
            pieces.extend(stock.heap.best_fit(len).map(|run| self.free_piece(at, run)));
            let own = self.asker.map(|asker| Ticket::first_of(asker.id()));
            let oldest = stock.waiting.iter().take(LOOK_AHEAD);
            let beyond = own
                .filter(|own| stock.waiting.keys().nth(LOOK_AHEAD).is_some_and(|next| next <= own));
            let behind_asker =
                beyond.into_iter().flat_map(|own| stock.waiting.range(own..).take(LOOK_AHEAD));
            let long =
                oldest.chain(behind_asker).filter(|(_, (block, _))| stock.len(*block) >= len);
            pieces.extend(long.filter_map(|(&ticket, _)| self.waiting_piece(at, ticket)));
        }
        Pieces::sorted(pieces)
    }

    /// All free memory but the gaps in partly used roots.
    pub fn all_pieces(&self) -> Pieces {
        self.pieces_of(0..self.holdings.len())
    }

    fn pieces_of(&self, holdings: Range<usize>) -> Pieces {
        let mut pieces = Vec::new();
        for at in holdings {
            let stock = &self.holdings[at].stock;
            stock.heap.for_each_free_run(|run, _| pieces.push(self.free_piece(at, run)));
            pieces
                .extend(stock.waiting.keys().filter_map(|&ticket| self.waiting_piece(at, ticket)));
            let recent = stock.heap.recent_blocks().filter_map(|block| match block {
                Block::Run(run) => {
                    Some(Piece { source: Source::Recent, ..self.free_piece(at, run) })
                }
                Block::Buddy { .. } => None,
            });
            pieces.extend(recent);
            let unused =
                stock.heap.unused_root().map(|root| self.gap(at, root, Unmerged::default()));
            for gap in self.waiting_gaps(at).chain(unused).filter(|gap| gap.bytes == ROOT_BYTES) {
                let (range, source) =
                    (stock.heap.root_range(gap.root), Source::Root(gap.root, gap.tickets));
                pieces.push(Piece { range, delay: gap.delay, holding: at, source });
            }
        }
        Pieces::sorted(pieces)
    }

    /// Takes a window of free memory out of the stocks, and returns what its last users were.
    /// What is left of a piece keeps its fences, and its owner unless it has `hoard` bytes or more.
    /// `pieces` can be used again only if the window took whole ones.
    pub fn carve(&mut self, pieces: &Pieces, window: &Range<u64>, hoard: u64) -> Fences {
        let mut all = Fences::default();
        let first = pieces.0.partition_point(|piece| piece.range.end <= window.start);
        for piece in pieces.0[first..].iter().take_while(|piece| piece.range.start < window.end) {
            let own_fences = self.withdraw(piece);
            let mut with_owner = own_fences.clone();
            self.holdings[piece.holding].owner.inspect(|owner| with_owner.add(Fence::now(owner)));
            let rests = [piece.range.start..window.start, window.end..piece.range.end];
            for rest in rests.into_iter().filter(|rest| !rest.is_empty()) {
                // Behind one fence, a hoard soon becomes idle. Left with a busy stream, it would cost
                // a new wait for each block.
                let is_hoard = length(&rest) >= hoard && !self.is_asker(piece.holding);
                let (keeper, fences) =
                    if is_hoard { (0, &with_owner) } else { (piece.holding, &own_fences) };
                let stock = &mut self.holdings[keeper].stock;
                let block = stock.heap.adopt(rest);
                stock.free_after(block, fences.clone());
            }
            all.merge(&with_owner);
        }
        all
    }

    /// Hands all the memory of a stock that has no used block to the pool's own.
    pub fn disband(&mut self, holding: usize) {
        self.holdings[holding].stock.heap.tidy();
        for piece in &self.pieces_of(holding..holding + 1).0 {
            let mut fences = self.withdraw(piece);
            self.holdings[holding].owner.inspect(|owner| fences.add(Fence::now(owner)));
            let block = self.holdings[0].stock.heap.adopt(piece.range.clone());
            self.holdings[0].stock.free_after(block, fences);
        }
    }

    /// The largest gap in a partly used root.
    pub fn largest_gap(&self) -> u64 {
        self.gaps().map(|gap| gap.bytes).max().unwrap_or(0)
    }

    /// Takes a small block from a partly used root. It stays in that root's heap, whose place among
    /// the holdings is returned too.
    pub fn take_gap(&mut self, len: u64) -> Option<(usize, Block, Fences)> {
        let gap =
            self.gaps().filter(|gap| gap.bytes >= len).min_by_key(|gap| (gap.delay, gap.bytes))?;
        let Holding { stock, owner, .. } = &mut self.holdings[gap.holding];
        let (freed, mut fences) = unpark_all(stock, &gap.tickets);
        let block = stock.heap.take_gap(gap.root, &freed, len);
        if !fences.is_empty() {
            // The waiting blocks have merged with the root's free ones, so all of those wait now.
            for rest in stock.heap.take_all_gaps(gap.root) {
                stock.park(rest, fences.clone());
            }
        }
        owner.inspect(|owner| fences.add(Fence::now(owner)));
        Some((gap.holding, block, fences))
    }

    fn gaps(&self) -> impl Iterator<Item = Gap> {
        let of_holding = |at: usize| {
            let heap = &self.holdings[at].stock.heap;
            let roomiest = heap.roomiest_root().map(|root| {
                let recent =
                    heap.recent_blocks().filter(|block| block.root() == Some(root)).collect();
                self.gap(at, root, Unmerged { waiting: Vec::new(), recent })
            });
            self.waiting_gaps(at).chain(roomiest)
        };
        (0..self.holdings.len())
            .filter(|&at| self.holdings[at].lends)
            .flat_map(of_holding)
            .filter(|gap| gap.bytes < ROOT_BYTES && gap.delay != Delay::Forever)
    }

    fn waiting_gaps(&self, at: usize) -> impl Iterator<Item = Gap> {
        let mut by_root = BTreeMap::<RootId, Unmerged>::new();
        for (&ticket, (block, _)) in &self.holdings[at].stock.waiting {
            if let Some(root) = block.root() {
                by_root.entry(root).or_default().waiting.push(ticket);
            }
        }
        for block in self.holdings[at].stock.heap.recent_blocks() {
            if let Some(root) = block.root() {
                by_root.entry(root).or_default().recent.push(block);
            }
        }
        by_root.into_iter().map(move |(root, unmerged)| self.gap(at, root, unmerged))
    }

    fn gap(&self, holding: usize, root: RootId, unmerged: Unmerged) -> Gap {
        let stock = &self.holdings[holding].stock;
        let Unmerged { waiting: tickets, recent } = unmerged;
        let blocks: Vec<Block> =
            tickets.iter().map(|ticket| stock.waiting[ticket].0).chain(recent).collect();
        let delays = tickets.iter().map(|ticket| self.delay(holding, &stock.waiting[ticket].1));
        let delay = delays.max().unwrap_or_else(|| self.delay(holding, &Fences::default()));
        Gap { bytes: stock.heap.gap_without(root, &blocks), delay, holding, root, tickets }
    }

    fn free_piece(&self, holding: usize, run: RunId) -> Piece {
        let range = self.holdings[holding].stock.heap.range(Block::Run(run));
        Piece {
            range,
            delay: self.delay(holding, &Fences::default()),
            holding,
            source: Source::Free(run),
        }
    }

    fn waiting_piece(&self, holding: usize, ticket: Ticket) -> Option<Piece> {
        let stock = &self.holdings[holding].stock;
        let (block @ Block::Run(_), fences) = &stock.waiting[&ticket] else { return None };
        let (range, delay) = (stock.heap.range(*block), self.delay(holding, fences));
        Some(Piece { range, delay, holding, source: Source::Waiting(ticket) })
    }

    fn delay(&self, holding: usize, fences: &Fences) -> Delay {
        let Some(asker) = self.asker else { return Delay::None };
        let other = self.holdings[holding].owner.filter(|_| !self.is_asker(holding));
        fences.delay_for(asker).max(other.map_or(Delay::None, |owner| owner.delay()))
    }

    fn is_asker(&self, holding: usize) -> bool {
        self.asker
            .zip(self.holdings[holding].owner)
            .is_some_and(|(asker, owner)| asker.id() == owner.id())
    }

    /// Removes a piece from its stock, and returns what it waits for besides its owner.
    fn withdraw(&mut self, piece: &Piece) -> Fences {
        let stock = &mut self.holdings[piece.holding].stock;
        match &piece.source {
            Source::Free(run) => {
                stock.heap.evict(*run);
                Fences::default()
            }
            Source::Recent => unreachable!("the stocks were tidied"),
            Source::Waiting(ticket) => {
                let Some((Block::Run(run), fences)) = stock.unpark(*ticket) else {
                    unreachable!("a waiting piece is a run, and is withdrawn once")
                };
                stock.heap.evict(run);
                fences
            }
            Source::Root(root, tickets) => {
                let (blocks, fences) = unpark_all(stock, tickets);
                stock.heap.evict_root(*root, &blocks);
                fences
            }
        }
    }
}

fn unpark_all(stock: &mut Stock, tickets: &[Ticket]) -> (Vec<Block>, Fences) {
    let mut all = Fences::default();
    let unparked = tickets.iter().filter_map(|&ticket| stock.unpark(ticket));
    let blocks =
        unparked.inspect(|(_, fences)| all.merge(fences)).map(|(block, _)| block).collect();
    (blocks, all)
}
