//! What is known of a buffer beyond its block. A buffer that stays on its own stream has none.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::remains::{Ending, Free, Remains};
use super::stream::LaneRef;
use super::usage::Usage;
use crate::error::Result;
use crate::inspect::Origin;
use crate::order::Uses;
use crate::sync::Mutex;
use crate::sync::atomic::AtomicUsize;

/// Graphs and holds share it with the buffer. The block is freed when the last lets go.
pub(super) struct Record {
    pub usage: Usage,
    /// The buffer's stream, if it was given one after its block was taken.
    pub stream: Option<LaneRef>,
    /// The alignment and the origin of an empty buffer, which has no block to keep them with.
    pub if_grown: Option<Box<(usize, Origin)>>,
    /// The block, once the buffer is gone.
    pub remains: Mutex<Option<Remains>>,
    /// The number of [`InGraph`]s.
    graphs: AtomicUsize,
}

impl Record {
    pub fn new(uses: Uses) -> Arc<Self> {
        let (usage, graphs) = (Usage::new(uses), AtomicUsize::new(0));
        Arc::new(Self { usage, stream: None, if_grown: None, remains: Mutex::new(None), graphs })
    }

    /// Whether it says nothing but which streams have used a block of this lane.
    pub fn is_plain(&self, home: &LaneRef) -> bool {
        let is_at_home = self.stream.as_ref().is_none_or(|stream| stream.is(home));
        !self.usage.has_any_flag() && is_at_home && !self.is_in_a_graph()
    }

    pub fn is_in_a_graph(&self) -> bool {
        self.graphs.load(SeqCst) > 0
    }

    /// Frees the block, if the buffer has left it here.
    pub fn dispose(&mut self, free: Free<'_>) -> Result<()> {
        let ending = Ending { usage: &self.usage, stream: self.stream.as_ref(), free };
        self.remains.get_mut().take().map_or(Ok(()), |remains| remains.dispose(ending))
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        // A failure leaves the block quarantined and counted.
        let _ = self.dispose(Free::Drop);
    }
}

/// A graph's share of a record. While there is one, the block stays whole and where it is.
pub(super) struct InGraph(Arc<Record>);

impl InGraph {
    pub fn new(record: &Arc<Record>) -> Self {
        record.graphs.fetch_add(1, Relaxed);
        Self(record.clone())
    }
}

impl Deref for InGraph {
    type Target = Record;

    fn deref(&self) -> &Record {
        &self.0
    }
}

impl Drop for InGraph {
    fn drop(&mut self) {
        // A cached buffer may be evicted now. Its record always names its stream, and so its pool.
        if self.0.graphs.fetch_sub(1, SeqCst) == 1
            && let Some(stream) = &self.0.stream
            && stream.refuse_if_forked().is_ok()
        {
            stream.memory.space.wake_listeners();
        }
    }
}
