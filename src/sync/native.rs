//! The standard library's primitives, for ordinary builds.

use std::time::Duration;

pub(crate) use std::sync::{Mutex, MutexGuard, atomic};
pub(crate) use std::thread;

/// Spins, then yields, then naps.
pub(super) struct Backoff(crossbeam_utils::Backoff);

impl Backoff {
    pub fn new() -> Self {
        Self(crossbeam_utils::Backoff::new())
    }

    pub fn pause(&self) {
        if self.0.is_completed() {
            // The holder may have lost its core, and yielding need not hand it back.
            thread::sleep(Duration::from_micros(20));
        } else {
            self.0.snooze();
        }
    }
}
