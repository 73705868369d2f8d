//! A GPU memory pool.

mod driver;
pub mod trace;

pub use driver::simulation;
pub use driver::{DriverError, RawStream};
