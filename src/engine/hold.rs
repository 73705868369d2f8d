//! Keeping freed blocks out of use while work that the pool can't see is in flight.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::Engine;
use super::record::Record;

#[derive(Default)]
pub(super) struct Holds {
    count: usize,
    /// Those of the buffers dropped since `count` was last 0.
    kept: Vec<Arc<Record>>,
}

impl Holds {
    pub fn count(&self) -> usize {
        self.count
    }
}

impl Engine {
    pub fn begin_hold(&self) {
        let mut centre = self.centre.lock();
        centre.holds.count += 1;
        centre.lanes.iter().for_each(|lane| _ = lane.detours.fetch_add(1, Relaxed));
    }

    pub fn end_hold(&self) {
        let mut centre = self.centre.lock();
        centre.holds.count -= 1;
        centre.lanes.iter().for_each(|lane| _ = lane.detours.fetch_sub(1, Relaxed));
        let released = (centre.holds.count == 0).then(|| std::mem::take(&mut centre.holds.kept));
        drop(centre);
        drop(released);
    }

    pub(super) fn is_held(&self) -> bool {
        self.centre.lock().holds.count > 0
    }

    pub(super) fn keep_if_held(&self, record: &Arc<Record>) {
        let holds = &mut self.centre.lock().holds;
        if holds.count > 0 {
            holds.kept.push(record.clone());
        }
    }
}
