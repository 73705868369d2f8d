//! The last few small blocks freed of each length, kept whole for the next request of that length.
//!
//! It saves coalescing a block only to split it off again. Its limits are fixed, and it is emptied
//! before the heap asks for more memory, so it neither strands memory nor lets placement depend on
//! the slab's size.

use super::Block;
use super::fit::GRAIN;
use super::nodes::RunId;

const LENGTHS: usize = 128;
const DEPTH: usize = 8;

pub(super) struct Recent {
    counts: [u8; LENGTHS],
    /// Blocks with their offsets. Made on first use, as many heaps never need it.
    stacks: Vec<[(Block, u64); DEPTH]>,
}

#[inline(always)]
fn stack_of(len: u64) -> usize {
    (len / GRAIN - 1) as usize
}

impl Recent {
    pub fn new() -> Self {
        Self { counts: [0; LENGTHS], stacks: Vec::new() }
    }

    #[inline(always)]
    pub fn pop(&mut self, len: u64) -> Option<(Block, u64)> {
        let count = self.counts.get_mut(stack_of(len))?;
        *count = count.checked_sub(1)?;
        Some(self.stacks[stack_of(len)][usize::from(*count) % DEPTH])
    }

    /// Returns whether it had room.
    #[inline(always)]
    pub fn push(&mut self, block: Block, start: u64, len: u64) -> bool {
        let Some(count) =
            self.counts.get_mut(stack_of(len)).filter(|count| usize::from(**count) < DEPTH)
        else {
            return false;
        };
        if self.stacks.is_empty() {
            self.stacks = vec![[(Block::Run(RunId::NONE), 0); DEPTH]; LENGTHS];
        }
        self.stacks[stack_of(len)][usize::from(*count)] = (block, start);
        *count += 1;
        true
    }

    pub fn blocks(&self) -> impl Iterator<Item = Block> {
        let stacks = self.stacks.iter().zip(self.counts);
        stacks.flat_map(|(stack, count)| &stack[..usize::from(count)]).map(|(block, _)| *block)
    }

    pub fn take_all(&mut self) -> Vec<Block> {
        if self.counts == [0; LENGTHS] {
            return Vec::new();
        }
        let blocks = self.blocks().collect();
        self.counts = [0; LENGTHS];
        blocks
    }
}
