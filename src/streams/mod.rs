//! Whose free memory is whose, and what must wait for what. Nothing here knows of slabs or buffers.
#![forbid(unsafe_code)]

mod fence;
mod stock;
mod survey;
mod timeline;
mod uses;

pub(crate) use fence::{Fence, Fences};
pub(crate) use stock::Stock;
pub(crate) use survey::{Holding, Pieces, Survey};
pub(crate) use timeline::Timeline;
pub(crate) use uses::Uses;
