//! The two locks that cuslab uses. Neither poisons: no user code runs under them.

use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use std::sync::PoisonError;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crossbeam_utils::Backoff;

pub(crate) use std::sync::MutexGuard;

/// A lock whose waiters sleep, for the slow paths.
#[derive(Debug, Default)]
pub(crate) struct Mutex<T>(std::sync::Mutex<T>);

impl<T> Mutex<T> {
    pub const fn new(value: T) -> Self {
        Self(std::sync::Mutex::new(value))
    }

    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn get_mut(&mut self) -> &mut T {
        self.0.get_mut().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A lock for sections of nanoseconds that make no driver call.
///
/// It keeps no list of waiters, so unlocking is a plain store and a visit costs one atomic
/// read-modify-write where a mutex costs two. Waiters spin, then yield, then nap.
#[derive(Default)]
pub(crate) struct BriefLock<T> {
    locked: AtomicBool,
    value: UnsafeCell<T>,
}

// SAFETY: `value` is reached only through a guard, and at most one guard exists at a time.
unsafe impl<T: Send> Sync for BriefLock<T> {}

pub(crate) struct BriefGuard<'a, T> {
    lock: &'a BriefLock<T>,
    /// Makes the guard `Sync` only if `T` is.
    _borrow: std::marker::PhantomData<&'a mut T>,
}

impl<T> BriefLock<T> {
    pub fn new(value: T) -> Self {
        Self { locked: AtomicBool::new(false), value: UnsafeCell::new(value) }
    }

    #[inline(always)]
    pub fn lock(&self) -> BriefGuard<'_, T> {
        if self.locked.swap(true, Ordering::Acquire) {
            self.wait_for_turn();
        }
        BriefGuard { lock: self, _borrow: std::marker::PhantomData }
    }

    #[cold]
    fn wait_for_turn(&self) {
        let backoff = Backoff::new();
        while self.locked.load(Ordering::Relaxed) || self.locked.swap(true, Ordering::Acquire) {
            if backoff.is_completed() {
                // The holder may have lost its core, and yielding need not hand it back.
                std::thread::sleep(Duration::from_micros(20));
            } else {
                backoff.snooze();
            }
        }
    }
}

impl<T> Deref for BriefGuard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: this guard is the only one, and took the lock with acquire ordering.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T> DerefMut for BriefGuard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: as for `deref`, and the guard is borrowed exclusively.
        unsafe { &mut *self.lock.value.get() }
    }
}

impl<T> Drop for BriefGuard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        self.lock.locked.store(false, Ordering::Release);
    }
}
