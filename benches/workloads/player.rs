//! The one loop that drives every allocator.

use std::time::{Duration, Instant};

use super::script::{Operation, Script};
use super::{Allocator, Result};

/// Ends a setup that an allocator would take minutes over.
const SETUP_LIMIT: Duration = Duration::from_secs(5);

/// A script in progress on an allocator.
pub struct Player<'a, A: Allocator> {
    allocator: &'a A,
    streams: &'a [A::Stream],
    script: &'a Script,
    slots: Vec<Option<A::Block>>,
    /// Where in the lap the next operation is.
    next: usize,
}

impl Script {
    /// As many new streams as the script uses.
    pub fn streams_on<A: Allocator>(&self, allocator: &A) -> Result<Vec<A::Stream>> {
        (0..self.streams).map(|_| allocator.new_stream()).collect()
    }
}

impl<'a, A: Allocator> Player<'a, A> {
    /// Runs the script's setup.
    pub fn new(allocator: &'a A, streams: &'a [A::Stream], script: &'a Script) -> Result<Self> {
        let slots = (0..script.slots).map(|_| None).collect();
        let mut player = Self { allocator, streams, script, slots, next: 0 };
        let start = Instant::now();
        for operations in script.setup.chunks(256) {
            player.apply(operations)?;
            if start.elapsed() > SETUP_LIMIT {
                return Err(format!("the setup takes over {SETUP_LIMIT:?}").into());
            }
        }
        Ok(player)
    }

    /// Plays `most` operations, or up to the lap's end if that comes first, and returns how many.
    #[inline]
    pub fn play(&mut self, most: usize) -> Result<usize> {
        let rest = &self.script.lap[self.next..];
        let played = most.min(rest.len());
        self.next = if played == rest.len() { 0 } else { self.next + played };
        self.apply(&rest[..played]).map(|()| played)
    }

    pub fn is_between_laps(&self) -> bool {
        self.next == 0
    }

    #[inline(never)]
    fn apply(&mut self, operations: &[Operation]) -> Result<()> {
        for operation in operations {
            let stream = &self.streams[operation.stream as usize];
            let slot = &mut self.slots[operation.slot as usize];
            match slot.take() {
                Some(block) => self.allocator.free(stream, block)?,
                None => *slot = Some(self.allocator.allocate(stream, operation.bytes)?),
            }
        }
        Ok(())
    }
}

impl<A: Allocator> Drop for Player<'_, A> {
    fn drop(&mut self) {
        // No work uses the blocks, so any stream will do.
        for block in self.slots.drain(..).flatten() {
            self.allocator.discard(&self.streams[0], block);
        }
    }
}
