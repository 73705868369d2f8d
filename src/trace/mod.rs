//! Allocation logs in RMM's CSV form: a [`Writer`], and a [`Reader`] that turns a log into events
//! ready to replay. `docs/log-format.md` describes the format. Nothing here knows of a pool.

#![deny(unsafe_code)]

mod reader;
mod recorder;
mod writer;

pub use reader::{
    Event, EventKind, MAX_LINE_BYTES, MAX_LIVE_BLOCKS, MAX_STREAMS, ReadError, Reader, Warning,
};
pub(crate) use recorder::Recorder;
pub use writer::{Action, Row, Writer};
