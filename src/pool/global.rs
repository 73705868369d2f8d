//! The optional process-wide pool of each device.

use super::Pool;
use crate::config::Config;
use crate::error::{Error, Result};
use crate::sync::Mutex;

static POOLS: Mutex<Vec<(Config, Pool)>> = Mutex::new(Vec::new());

impl Pool {
    /// Makes the process-wide pool of the device that `config` names; a simulation counts as device
    /// 0. Calling it again with equal settings returns the same pool, and with others is an error.
    /// The pool lasts until [`shutdown`](Self::shutdown).
    pub fn initialize_global(config: Config) -> Result<Self> {
        let (device, config) = (config.device_number(), config.spelled_out()?);
        let mut pools = POOLS.lock();
        match pools.iter().find(|(existing, _)| existing.device_number() == device) {
            Some((existing, pool)) if *existing == config => pool.engine().map(|_| pool.clone()),
            Some((_, pool)) => pool.engine().and(Err(Error::AlreadyInitialized { device })),
            None => {
                Self::initialize(config.clone()).inspect(|pool| pools.push((config, pool.clone())))
            }
        }
    }

    /// The process-wide pool of a device, if it has one. Keep the handle rather than asking often.
    pub fn global(device: usize) -> Option<Self> {
        let pools = POOLS.lock();
        pools
            .iter()
            .find(|(config, _)| config.device_number() == device)
            .map(|(_, pool)| pool.clone())
    }
}

/// The caller's handle keeps this from being the pool's last.
pub(super) fn forget(pool: &Pool) {
    POOLS.lock().retain(|(_, listed)| listed != pool);
}
