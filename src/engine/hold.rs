//! Keeping freed blocks out of use while work that the pool can't see is in flight.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::Engine;
use super::record::Record;

/// A block waits only for the holds that were open when it was freed. So a pipeline that always
/// opens the next hold before it closes the last still gets its memory back.
#[derive(Default)]
pub(super) struct Holds {
    begun: u64,
    open: BTreeSet<u64>,
    /// Dropped buffers, oldest first, each with the newest hold that was open then.
    kept: VecDeque<(u64, Arc<Record>)>,
}

impl Holds {
    pub fn count(&self) -> usize {
        self.open.len()
    }
}

/// An open hold on one engine.
pub(crate) struct Hold {
    engine: Arc<Engine>,
    number: u64,
}

impl Engine {
    pub fn hold(self: &Arc<Self>) -> Hold {
        let mut centre = self.centre.lock();
        centre.holds.begun += 1;
        let number = centre.holds.begun;
        centre.holds.open.insert(number);
        centre.lanes.iter().for_each(|lane| _ = lane.detours.fetch_add(1, Relaxed));
        Hold { engine: self.clone(), number }
    }

    pub(super) fn is_held(&self) -> bool {
        self.centre.lock().holds.count() > 0
    }

    pub(super) fn keep_if_held(&self, record: &Arc<Record>) {
        let holds = &mut self.centre.lock().holds;
        if !holds.open.is_empty() {
            holds.kept.push_back((holds.begun, record.clone()));
        }
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        if !self.engine.process.is_current() {
            return;
        }
        let mut centre = self.engine.centre.lock();
        centre.lanes.iter().for_each(|lane| _ = lane.detours.fetch_sub(1, Relaxed));
        let holds = &mut centre.holds;
        holds.open.remove(&self.number);
        let oldest = holds.open.first().copied().unwrap_or(u64::MAX);
        let due = holds.kept.partition_point(|(newest, _)| *newest < oldest);
        let released: Vec<_> = holds.kept.drain(..due).collect();
        drop(centre);
        drop(released);
    }
}
