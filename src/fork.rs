//! Noticing that the process has forked.
//!
//! A child can't use its parent's CUDA context, and inherits locks whose holders are gone. So every
//! entry point asks here before it takes a lock.

use std::sync::atomic::{AtomicU32, Ordering};

static FORKS: AtomicU32 = AtomicU32::new(0);

/// The process in which something was made.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Process(u32);

impl Process {
    pub fn current() -> Self {
        #[cfg(unix)]
        watch_for_forks();
        Self(FORKS.load(Ordering::Relaxed))
    }

    #[inline(always)]
    pub fn is_current(self) -> bool {
        self.0 == FORKS.load(Ordering::Relaxed)
    }
}

#[cfg(unix)]
fn watch_for_forks() {
    type Handler = Option<extern "C" fn()>;
    unsafe extern "C" {
        fn pthread_atfork(prepare: Handler, parent: Handler, child: Handler) -> std::ffi::c_int;
    }
    extern "C" fn count_fork() {
        FORKS.fetch_add(1, Ordering::Relaxed);
    }
    static WATCHING: std::sync::Once = std::sync::Once::new();
    WATCHING.call_once(|| {
        // SAFETY: the handler only touches an atomic, which a forked child may do.
        unsafe { pthread_atfork(None, None, Some(count_fork)) };
    });
}
