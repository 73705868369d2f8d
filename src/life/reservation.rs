//! Memory that is set aside for one piece of work.
//!
//! It is one block, which a second lane of the stream keeps as its reserve. Requests on that lane are
//! cut from it, and their blocks go back to it.

use std::panic::Location;
use std::time::Duration;

use super::request::count_failure;
use super::stream::{LaneRef, StreamState};
use super::waiting::acquire_in_turn;
use crate::error::Result;
use crate::heap::GRAIN;
use crate::inspect::Origin;
use crate::space::{Grant, Lease, Margins, Need};
use crate::trace::Note;

/// Returns the lane whose requests draw on the reservation.
#[track_caller]
pub(crate) fn reserve(stream: &LaneRef, bytes: usize, patience: Duration) -> Result<LaneRef> {
    stream.refuse_if_forked()?;
    let (memory, site) = (&stream.memory, Location::caller());
    let lane = StreamState::open_second(StreamState::own_lane(stream), site);
    let need = Need::new(memory.fit, bytes.max(1), GRAIN as usize, Margins::default());
    let need = Need { is_reserve: true, ..need };
    let Grant { slot, fences } = acquire_in_turn(&lane, need, None, patience)
        .inspect_err(|error| count_failure(&lane, error))?;
    let (lane, block) = Lease { home: lane, slot }.into_held().expect("the request has bytes");
    block.open_reserve(lane.lane());
    if let Some(log) = &memory.inspectors.log {
        log.reserved(lane.lane().serial(), need.bytes, &lane.timeline, Origin::caller());
    }
    let filled = memory.backing.free(&memory.space, lane.lane(), block, fences);
    filled.inspect_err(|_| end_reservation(&lane)).map(|()| lane)
}

/// Frees what no buffer has. Later requests on the lane are the stream's own.
pub(crate) fn end_reservation(lane: &LaneRef) {
    if lane.refuse_if_forked().is_ok() {
        lane.memory.inspectors.note(|| Note::Unreserved(lane.lane().serial()));
        lane.memory.space.close_reserve(lane.lane());
    }
}
