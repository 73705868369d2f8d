//! Points in streams' work that memory must wait for.

use std::sync::Arc;

use super::timeline::{Delay, Timeline};
use crate::error::Result;

#[derive(Clone)]
pub(crate) struct Fence {
    pub(super) timeline: Arc<Timeline>,
    pub(super) number: u64,
}

impl Fence {
    /// Covers all the work that has been queued on the timeline by now.
    pub fn now(timeline: &Arc<Timeline>) -> Self {
        Self { timeline: timeline.clone(), number: timeline.now() }
    }

    pub(super) fn has_passed(&self) -> bool {
        self.timeline.has_passed(self.number)
    }
}

/// At most one fence of each timeline, in the timelines' order.
#[derive(Clone, Default)]
pub(crate) struct Fences(Vec<Fence>);

impl Fences {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Adds a fence, unless it is known to have passed.
    pub fn add(&mut self, fence: Fence) {
        match self.0.binary_search_by_key(&fence.timeline.id(), |known| known.timeline.id()) {
            Ok(at) => self.0[at].number = self.0[at].number.max(fence.number),
            Err(_) if fence.has_passed() => {}
            Err(at) => self.0.insert(at, fence),
        }
    }

    pub fn merge(&mut self, others: &Self) {
        others.0.iter().for_each(|fence| self.add(fence.clone()));
    }

    /// Leaves out the fence that a timeline's own work follows anyway.
    pub fn without(mut self, timeline: &Timeline) -> Self {
        self.0.retain(|fence| fence.timeline.id() != timeline.id());
        self
    }

    /// Orders the later work of `waiter`, which must not be capturing, after all of these.
    pub fn hold_back(&self, waiter: &Timeline) -> Result<()> {
        self.0.iter().try_for_each(|fence| waiter.wait_for(&fence.timeline, fence.number))
    }

    /// Blocks the host until all of these have passed.
    pub fn block(&self) -> Result<()> {
        self.0.iter().try_for_each(|fence| fence.timeline.block_until(fence.number))
    }

    /// Learns which have passed, and records the events of the rest. Never blocks.
    pub fn poll(&self) -> Result<()> {
        self.0.iter().try_for_each(|fence| fence.timeline.poll(fence.number))
    }

    /// Records their events now, so that they cover no later work. A failure only leaves an event
    /// to be recorded when it is needed.
    pub fn pin(&self) {
        self.0.iter().for_each(|fence| _ = fence.timeline.pin(fence.number));
    }

    pub fn forget_passed(&mut self) {
        self.0.retain(|fence| !fence.has_passed());
    }

    pub(super) fn iter(&self) -> std::slice::Iter<'_, Fence> {
        self.0.iter()
    }

    pub(super) fn delay_for(&self, waiter: &Timeline) -> Delay {
        let ahead =
            self.0.iter().filter(|fence| fence.timeline.id() != waiter.id() && !fence.has_passed());
        ahead.map(|fence| fence.timeline.delay()).max().unwrap_or(Delay::None)
    }
}

impl From<Fence> for Fences {
    fn from(fence: Fence) -> Self {
        let mut fences = Self::default();
        fences.add(fence);
        fences
    }
}
