//! The last few small blocks freed of each length, kept whole for the next request of that length.
//!
//! It saves coalescing a block only to split it off again. Its limits are fixed, and it is emptied
//! before the heap asks for more memory, so it neither strands memory nor lets placement depend on
//! the slab's size.

use super::Block;
use super::fit::GRAIN;

const LENGTHS: usize = 128;
const DEPTH: usize = 32;

#[derive(Default)]
pub(super) struct Recent {
    /// Blocks with their offsets, for each length up to the longest so far.
    stacks: Vec<Vec<(Block, u64)>>,
    /// False only if every stack is empty.
    used: bool,
}

#[inline(always)]
fn stack_of(len: u64) -> usize {
    (len / GRAIN - 1) as usize
}

impl Recent {
    #[inline(always)]
    pub fn pop(&mut self, len: u64) -> Option<(Block, u64)> {
        self.stacks.get_mut(stack_of(len))?.pop()
    }

    /// Returns whether it had room.
    #[inline(always)]
    pub fn push(&mut self, block: Block, start: u64, len: u64) -> bool {
        let index = stack_of(len);
        if index >= LENGTHS {
            return false;
        }
        if index >= self.stacks.len() {
            self.stacks.resize_with(index + 1, Vec::new);
        }
        let stack = &mut self.stacks[index];
        let has_room = stack.len() < DEPTH;
        if has_room {
            stack.push((block, start));
            self.used = true;
        }
        has_room
    }

    pub fn blocks(&self) -> impl Iterator<Item = Block> {
        self.stacks.iter().flatten().map(|(block, _)| *block)
    }

    pub fn take_all(&mut self) -> Vec<Block> {
        if !std::mem::take(&mut self.used) {
            return Vec::new();
        }
        self.stacks.iter_mut().flat_map(|stack| stack.drain(..)).map(|(block, _)| block).collect()
    }
}
