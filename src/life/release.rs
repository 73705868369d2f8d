//! Ending a buffer's life when that takes more than the fast path.

use std::sync::Arc;

use super::capture::Capture;
use super::record::Record;
use super::remains::{Free, Remains};
use super::stream::StreamState;
use super::usage::Flag;
use crate::error::Result;
use crate::heap::{GRAIN, length};
use crate::order::Uses;
use crate::space::{Lease, Margins};
use crate::trace::Note;

/// The block is freed now, unless a graph or a hold shares the buffer's record.
#[cold]
pub(super) fn release(
    lease: Lease<StreamState>,
    record: Option<Arc<Record>>,
    free: Free<'_>,
) -> Result<()> {
    if let Err(forked) = lease.home.refuse_if_forked() {
        std::mem::forget((lease, record));
        return Err(forked);
    }
    let record = record.unwrap_or_else(|| Record::new(Uses::on(&lease.home.timeline, None)));
    // A buffer that merely crossed streams needs one visit to its lane, whose thread may be busy there.
    let is_watched = !lease.home.lane().allows_fast_path();
    if !is_watched && record.is_plain(&lease.home) {
        let last_uses = record.usage.uses.lock().seal(&Uses::ALL);
        lease.free_after(last_uses);
        return Ok(());
    }
    if !lease.slot.has_block() {
        return Ok(());
    }
    let (memory, usage) = (lease.home.memory.clone(), &record.usage);
    let stream = record.stream.as_ref().unwrap_or(&lease.home);
    // A check either finds the buffer gone, or has opened the hold that is looked for below.
    memory.inspectors.gone(lease.slot.address());
    if usage.has(Flag::Exported) && stream.is_in_foreign_capture().unwrap_or(true) {
        usage.set(Flag::Lost);
    }
    let capturing = stream.is_captured().then(|| stream.clone());
    // Guards and a sanitizer's regions describe one buffer a block, and a secret is wiped only once
    // the graph is gone. A reservation's block must not go to a request from outside it.
    let is_overwritten = memory.wipes_on_free || usage.has(Flag::Wipe);
    let is_reusable = memory.margins(1) == Margins::default()
        && lease.slot.alignment() == GRAIN
        && !is_overwritten
        && lease.home.reserved.is_none();

    let (data, timeline) = (lease.slot.data(), stream.timeline.clone());
    let Some((home, block)) = lease.into_held() else { return Ok(()) };
    let len = length(block.extent());
    if is_watched {
        memory.keep_if_held(len, || Box::new(record.clone()));
    }
    // Nobody can take a share of the record now, though its keepers may let go of theirs.
    let is_freed_later = Arc::strong_count(&record) > 1
        || capturing.is_some()
        || usage.has(Flag::Lost)
        || is_overwritten;
    memory.inspectors.freed(&data, &timeline, || match usage.other_users(&home.timeline) {
        _ if is_freed_later => Note::Kept,
        others if others.is_empty() => Note::None,
        others => Note::Used(others),
    });
    *record.remains.lock() = Some(Remains { home, block, is_freed_later });
    if let Some(stream) = capturing {
        Capture::with_any(&stream, |capture| {
            capture.note_drop(&record, is_reusable.then_some(len))
        });
    }
    Arc::into_inner(record).map_or(Ok(()), |mut record| record.dispose(free))
}
