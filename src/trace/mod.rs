//! Allocation logs in RMM's CSV form.

#![deny(unsafe_code)]

#[allow(dead_code)]
mod recorder;
mod writer;

#[allow(unused_imports)]
pub(crate) use recorder::Recorder;
pub use writer::{Action, Row, Writer};
