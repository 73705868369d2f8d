//! The cached buffers that are on the device, and the order in which they give way.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::heap::NumberMap;
use crate::space::Lane;
use crate::sync::Mutex;
use crate::sync::atomic::{AtomicU64, AtomicUsize};

/// An eviction that takes more than its request needs takes at most one idle buffer in this many.
const IDLE_PER_EVICTED: usize = 32;

/// A buffer that can be made again. Dropping its last share frees it.
pub(crate) trait Resident: Send + Sync {
    /// The bytes that this lane's requests would gain by its going.
    fn gain_for(&self, lane: &Lane) -> u64;

    /// Keeps its stream alive.
    fn share_of_stream(&self) -> Box<dyn Send>;
}

#[derive(Default)]
pub(crate) struct Residents {
    state: Mutex<State>,
    /// Each stands for a thread at work that has no room set aside, and so will soon want more.
    pub unreserved_uses: AtomicUsize,
    pub hits: AtomicU64,
    pub misses: AtomicU64,
    pub evictions: AtomicU64,
}

#[derive(Default)]
struct State {
    entries: NumberMap<Entry>,
    /// The entries that nobody is using, by when their last use ended.
    idle: BTreeMap<u64, u64>,
    clock: u64,
}

struct Entry {
    buffer: Arc<dyn Resident>,
    users: usize,
    /// Its key in `idle`, if it has no users.
    idle_since: u64,
}

impl Residents {
    /// Lists a buffer that has one user, and returns its number.
    pub fn add(&self, buffer: Arc<dyn Resident>) -> u64 {
        let state = &mut *self.state.lock();
        state.clock += 1;
        state.entries.insert(state.clock, Entry { buffer, users: 1, idle_since: 0 });
        state.clock
    }

    /// Counts one more user, and returns `false` if the buffer has been evicted.
    pub fn begin_use(&self, number: u64) -> bool {
        let State { entries, idle, .. } = &mut *self.state.lock();
        let Some(entry) = entries.get_mut(&number) else { return false };
        idle.remove(&entry.idle_since);
        entry.users += 1;
        true
    }

    /// Called once a user has let go of its share. Returns whether it was the last.
    pub fn end_use(&self, number: u64) -> bool {
        let State { entries, idle, clock } = &mut *self.state.lock();
        let Some(entry) = entries.get_mut(&number) else { return false };
        entry.users -= 1;
        if entry.users == 0 {
            *clock += 1;
            entry.idle_since = *clock;
            idle.insert(*clock, number);
        }
        entry.users == 0
    }

    /// Takes a buffer off the list, to be dropped outside the lock.
    pub fn remove(&self, number: u64) -> Option<Arc<dyn Resident>> {
        let State { entries, idle, .. } = &mut *self.state.lock();
        let entry = entries.remove(&number)?;
        idle.remove(&entry.idle_since);
        Some(entry.buffer)
    }

    /// Changes with each eviction.
    pub(super) fn generation(&self) -> u64 {
        self.evictions.load(Acquire)
    }

    /// Frees at least `bytes` for a lane that was refused in this `generation`, the least recently
    /// used buffers first. If all the idle ones are too few, it frees none. Returns whether to try again.
    pub(super) fn evict(
        &self,
        lane: &Lane,
        bytes: u64,
        generation: u64,
        before_freeing: impl FnOnce(),
    ) -> bool {
        // Buffers are dropped under the lock, so that no other request misses their memory. One may
        // be all that is left of its stream, which is slow to destroy, so the streams go after it.
        let mut streams = Vec::new();
        let State { entries, idle, .. } = &mut *self.state.lock();
        if self.generation() != generation {
            return true;
        }
        // Given one buffer at a time, threads would take each other's room, and be refused again.
        let batch = self.unreserved_uses.load(Relaxed).min(idle.len() / IDLE_PER_EVICTED);
        let (mut chosen, mut lacking) = (Vec::new(), bytes.max(1));
        for (&since, number) in &*idle {
            if lacking == 0 && chosen.len() >= batch {
                break;
            }
            let gain = entries[number].buffer.gain_for(lane);
            chosen.extend((gain > 0).then_some(since));
            lacking = lacking.saturating_sub(gain);
        }
        if lacking > 0 {
            return false;
        }
        before_freeing();
        for since in &chosen {
            let entry = idle.remove(since).and_then(|number| entries.remove(&number));
            streams.extend(entry.map(|entry| entry.buffer.share_of_stream()));
        }
        self.evictions.fetch_add(chosen.len() as u64, Release);
        true
    }

    pub fn reset_counters(&self) {
        [&self.hits, &self.misses, &self.evictions]
            .iter()
            .for_each(|count| count.store(0, Relaxed));
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::{Sender, channel};

    use super::*;
    use crate::simulation::Simulation;
    use crate::{Config, Pool};

    struct Key(Arc<LastStream>);

    /// Tells whether the list could be locked as it was destroyed.
    struct LastStream(Arc<Residents>, Sender<bool>);

    impl Resident for Key {
        fn gain_for(&self, _: &Lane) -> u64 {
            256
        }

        fn share_of_stream(&self) -> Box<dyn Send> {
            Box::new(self.0.clone())
        }
    }

    impl Drop for LastStream {
        fn drop(&mut self) {
            self.1.send(self.0.state.try_lock().is_some()).unwrap();
        }
    }

    #[test]
    fn an_eviction_destroys_its_buffers_streams_with_the_list_unlocked() {
        let config = Config::default().simulation(&Simulation::new(1 << 20));
        let (pool, residents) = (Pool::initialize(config).unwrap(), Arc::new(Residents::default()));
        let (sender, was_unlocked) = channel();
        for _ in 0..2 {
            let stream = Arc::new(LastStream(residents.clone(), sender.clone()));
            residents.end_use(residents.add(Arc::new(Key(stream))));
        }
        assert!(residents.evict(pool.default_stream().lane.lane(), 512, 0, || {}));
        assert_eq!(Vec::from_iter(was_unlocked.try_iter()), [true, true]);
    }
}
