//! The locks and atomics that cuslab uses. Neither lock poisons: no user code runs under them.
//!
//! They all come through here, so that `--cfg cuslab_shuttle` can put the real pool under a
//! scheduler that explores its threads' interleavings.

mod brief;
#[cfg_attr(cuslab_shuttle, path = "scheduled.rs")]
mod native;

use std::sync::PoisonError;

pub(crate) use brief::{BriefGuard, BriefLock};
use native::Backoff;
pub(crate) use native::{MutexGuard, atomic, thread};

/// A lock whose waiters sleep, for the slow paths.
#[derive(Debug, Default)]
pub(crate) struct Mutex<T>(native::Mutex<T>);

impl<T> Mutex<T> {
    pub const fn new(value: T) -> Self {
        Self(native::Mutex::new(value))
    }

    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn get_mut(&mut self) -> &mut T {
        self.0.get_mut().unwrap_or_else(PoisonError::into_inner)
    }
}
