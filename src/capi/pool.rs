//! Handles to the process-wide pools, and the calls that concern a whole pool.

use std::ffi::c_int;
use std::mem::MaybeUninit;

use super::config::{self, cuslab_config};
use super::error::{Failure, cuslab_result, guarded};
use super::required;
use crate::config::Config;
use crate::pool::Pool;
use crate::sync::Mutex;

/// A device's pool, with the pinned host pool beside it. A pointer to one is never freed and never
/// dangles: after a shutdown, allocating through it is an error.
pub struct cuslab_pool(pub(super) Pool);

/// One handle for each pool. They are leaked so that no call has to count references, and so that
/// C++ statics may free their memory in any order at exit.
fn handle_of(pool: Pool) -> &'static cuslab_pool {
    static HANDLES: Mutex<Vec<&cuslab_pool>> = Mutex::new(Vec::new());
    let mut handles = HANDLES.lock();
    if let Some(handle) = handles.iter().rfind(|handle| handle.0 == pool) {
        return handle;
    }
    let handle = Box::leak(Box::new(cuslab_pool(pool)));
    handles.push(handle);
    handle
}

/// Makes a device's pool, with one driver allocation. `config` may be NULL, for the defaults.
/// Calling it again with equal settings gives the same pool. On failure `*pool` is NULL.
///
/// # Safety
/// The config's strings and list are properly ended.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuslab_initialize(
    config: *const cuslab_config,
    pool: Option<&mut MaybeUninit<Option<&'static cuslab_pool>>>,
) -> cuslab_result {
    guarded(|| {
        let pool = required(pool, "pool")?.write(None);
        // SAFETY: the caller's promise is passed on.
        let config = unsafe { config::read(config) }?;
        *pool = Some(handle_of(Pool::initialize_global(config)?));
        Ok(())
    })
}

/// Finds the pool that a device already has, whether C, Python or Rust's Pool::initialize_global
/// made it. On failure `*pool` is NULL.
#[unsafe(no_mangle)]
pub extern "C" fn cuslab_get_pool(
    device: c_int,
    pool: Option<&mut MaybeUninit<Option<&'static cuslab_pool>>>,
) -> cuslab_result {
    guarded(|| {
        let pool = required(pool, "pool")?.write(None);
        let device = match config::device_number(device)? {
            Some(device) => device,
            None => Config::from_env()?.device_number(),
        };
        *pool = Some(handle_of(Pool::global(device).ok_or(Failure::NoPool(device))?));
        Ok(())
    })
}

/// Waits for queued work and gives all the memory back to the driver, or fails saying what is
/// still in use. The device can then have a new pool. A program need not call it before it exits.
#[unsafe(no_mangle)]
pub extern "C" fn cuslab_shutdown(pool: Option<&cuslab_pool>) -> cuslab_result {
    guarded(|| Ok(required(pool, "pool")?.0.shutdown()?))
}

/// Gives the empty slabs that growth added back to the driver, waiting for their last work.
/// `released_bytes` may be NULL.
#[unsafe(no_mangle)]
pub extern "C" fn cuslab_trim(
    pool: Option<&cuslab_pool>,
    released_bytes: Option<&mut MaybeUninit<usize>>,
) -> cuslab_result {
    guarded(|| {
        let bytes = required(pool, "pool")?.0.trim()?;
        if let Some(released_bytes) = released_bytes {
            released_bytes.write(bytes);
        }
        Ok(())
    })
}

/// Verifies the pool's books. With "checking=1" it also reports writes out of bounds or after a
/// free. Synchronise your streams first.
#[unsafe(no_mangle)]
pub extern "C" fn cuslab_check(pool: Option<&cuslab_pool>) -> cuslab_result {
    guarded(|| Ok(required(pool, "pool")?.0.check()?))
}
