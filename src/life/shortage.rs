//! Getting a block when memory may be short: the search, remapping, growth, eviction from the cache,
//! and the user's handlers.

use std::cell::Cell;

use super::explanation::{explain, explain_within, splitters};
use super::memory::Memory;
use super::stream::LaneRef;
use crate::error::{Error, OutOfMemory, Result, Shortage};
use crate::inspect::{Checker, Log};
use crate::space::{Grant, Lease, Need};
use crate::trace::Note;

/// Returns whether to try again.
pub(super) type Handler<'a> = dyn FnMut(&OutOfMemory) -> Result<bool> + 'a;

/// A handler that keeps asking for a retry while nothing changes must not hang the program.
const FRUITLESS_RETRIES: u32 = 100;

/// How often a request empties the checking mode's queue, while other threads keep filling it.
const RECALLS: u32 = 16;

/// Asks the request's handler and then the pool's to make room, for as long as one says that it has.
pub(super) fn acquire(
    lane: &LaneRef,
    need: Need,
    mut handler: Option<&mut Handler<'_>>,
) -> Result<Grant> {
    let (memory, mut fruitless) = (&*lane.memory, 0);
    let mut before: Option<Box<OutOfMemory>> = None;
    loop {
        let mut shortage = match acquire_with_evictions(lane, need) {
            Err(Error::OutOfMemory(shortage)) => shortage,
            result => return result,
        };
        // What the pool's handler frees would not come to a reservation.
        let asks_pool = !shortage.within_reservation && memory.handler.lock().is_some();
        let room = |of: &OutOfMemory| (of.free_bytes, of.largest_request_bytes);
        let unhelped = before.filter(|before| room(before) == room(&shortage));
        fruitless = if unhelped.is_some() { fruitless + 1 } else { 0 };
        // What a handler frees under a hold stays in use. It can help only by ending that hold.
        let is_futile = shortage.held_back.is_some_and(|held| {
            (shortage.free_bytes + held) < need.len as usize
                || unhelped.is_some_and(|before| before.held_back < Some(held))
        });
        let may_help = shortage.shortage != Shortage::NeverFits
            && !is_futile
            && fruitless < FRUITLESS_RETRIES
            && (handler.is_some() || asks_pool);
        if may_help {
            log_shortage(lane, need);
        }
        let retry = may_help
            && (handler.as_mut().map_or(Ok(false), |handler| handler(&shortage))?
                || (asks_pool && ask_pool_handler(memory, &shortage)?));
        if !retry {
            shortage.splitters = splitters(lane, need, &shortage);
            return Err(Error::OutOfMemory(shortage));
        }
        before = Some(shortage);
    }
}

/// Tells the log that the program is adapting to its pool's size. What a reservation lacks, it would
/// lack in any pool.
pub(super) fn log_shortage(lane: &LaneRef, need: Need) {
    if !lane.lane().has_reserve() {
        lane.memory.inspectors.note(|| Note::Short(need.bytes as u64, Log::handle(&lane.timeline)));
    }
}

/// A pool's handler is not called for the requests that a handler itself makes.
fn ask_pool_handler(memory: &Memory, shortage: &OutOfMemory) -> Result<bool> {
    thread_local!(static HANDLING: Cell<bool> = const { Cell::new(false) });
    struct Done;
    impl Drop for Done {
        fn drop(&mut self) {
            HANDLING.set(false);
        }
    }
    let handler = memory.handler.lock().clone();
    let Some(handler) = handler.filter(|_| !HANDLING.replace(true)) else { return Ok(false) };
    let _done = Done;
    handler(shortage)
}

fn acquire_with_evictions(lane: &LaneRef, need: Need) -> Result<Grant> {
    loop {
        let generation = lane.memory.residents.generation();
        match acquire_within(lane, need).unwrap_or_else(|| acquire_with_recalls(lane, need)) {
            Err(Error::OutOfMemory(shortage)) if evict(lane, need, &shortage, generation) => {}
            result => return result,
        }
    }
}

/// Blocks that the checking mode has detained count as free, so they are recalled before the pool
/// grows or refuses.
fn acquire_with_recalls(lane: &LaneRef, need: Need) -> Result<Grant> {
    let (memory, mut recalls) = (&*lane.memory, 0);
    let (space, checker) = (&memory.space, memory.inspectors.checker.as_ref());
    loop {
        let releases = checker.map(Checker::releases);
        let mut refusal = match space.take(lane.lane(), need)? {
            Ok(grant) => return Ok(grant),
            Err(refusal) => refusal,
        };
        memory.inspectors.release_detained();
        if recalls < RECALLS && releases != checker.map(Checker::releases) {
            recalls += 1;
            continue;
        }
        // Another thread may have been growing the pool, or had its memory out for compaction.
        let rearrangement = space.rearrange();
        if rearrangement.has_outdated(&refusal) {
            refusal = match space.take(lane.lane(), need)? {
                Ok(grant) => return Ok(grant),
                Err(refusal) => refusal,
            };
        }
        if refusal.room.is_closed {
            return Err(Error::ShutDown);
        }
        let obstacle =
            match memory.backing.extend(&rearrangement, lane.lane(), need, &mut refusal)? {
                Ok(grant) => return Ok(grant),
                Err(obstacle) => obstacle,
            };
        // An attempt to grow may have given empty slabs back.
        if rearrangement.has_outdated(&refusal) {
            refusal.room = space.figures().room;
        }
        drop(rearrangement);
        lane.timeline.check_for_fault()?;
        return Err(Error::out_of_memory(explain(
            lane,
            need,
            memory.backing.room(refusal.room),
            obstacle,
        )));
    }
}

/// `None` if the lane has no reserve, or no longer.
fn acquire_within(lane: &LaneRef, need: Need) -> Option<Result<Grant>> {
    let memory = &*lane.memory;
    lane.reserved.as_ref()?;
    // A buffer placed above a detained block would split the room that later ones are sure of.
    if memory.inspectors.checker.is_some() && lane.lane().has_reserve_with_held_blocks() {
        memory.inspectors.release_detained();
    }
    let room = match memory.space.take_reserved(lane.lane(), need)? {
        Ok(grant) if grant.slot.is_stitched() => return Some(map_cut(lane, grant)),
        Ok(grant) => return Some(Ok(grant)),
        Err(room) => room,
    };
    // A backing that reuses no memory has only promised it, and serves the request in its usual way.
    let is_promised = !memory.backing.reuses_memory() && need.len <= room.free;
    (!is_promised).then(|| Err(Error::out_of_memory(explain_within(lane, need, room))))
}

/// A reserve's pages are mapped only when a block lies across them. After a failure, the block is the
/// reserve's again.
fn map_cut(lane: &LaneRef, Grant { slot, fences }: Grant) -> Result<Grant> {
    let (memory, lease) = (&*lane.memory, Lease { home: lane.clone(), slot });
    let Err(error) = memory.backing.map_cut(&memory.space, lease.extent()) else {
        return Ok(Grant { slot: lease.slot, fences });
    };
    let (_, block) = lease.into_held().expect("the request has bytes");
    block.free_after(lane.lane(), fences);
    Err(error)
}

/// Drops cached buffers, unless that can't help. Returns whether to try again.
fn evict(lane: &LaneRef, need: Need, shortage: &OutOfMemory, generation: u64) -> bool {
    let within_reach = shortage.free_bytes + shortage.headroom();
    shortage.shortage != Shortage::NeverFits
        && shortage.held_back.is_none()
        && lane.memory.residents.evict(
            lane.lane(),
            need.len.saturating_sub(within_reach as u64),
            generation,
            || log_shortage(lane, need),
        )
}
