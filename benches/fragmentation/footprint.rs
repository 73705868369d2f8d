//! The least slab that finishes each real log, over the log's peak live bytes.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use cuslab::trace::{Event, EventKind, Reader};

use crate::allocators::{Block, GRAIN, KINDS, Kind, assert_nodes_suffice};
use crate::table::{Table, Unit};

/// Every allocator with the streams ignored, and then `cuslab size`, which honours them.
pub fn tables(folder: &Path) -> Result<(Table, Table)> {
    let mut logs = Vec::new();
    for entry in fs::read_dir(folder)? {
        let file = entry?.file_name();
        logs.extend(file.to_str().and_then(|file| file.strip_suffix(".csv.xz")).map(String::from));
    }
    logs.sort();

    let mut one_stream = Table::of_allocators("Footprint, streams ignored", Unit::Ratio, "Log");
    let mut with_streams = Table::of_allocators("Footprint, streams honoured", Unit::Ratio, "Log");
    with_streams.headings.truncate(3);
    for log in logs {
        let path = folder.join(format!("{log}.csv.xz"));
        let mut reader = Reader::open(&path)?;
        let events: Vec<Event> = reader.by_ref().collect::<Result<_, _>>()?;
        let peak = reader.peak_live_bytes();
        let ratio = |bytes: u64| bytes as f64 / peak as f64;
        let name = match reader.streams() {
            1 => log.clone(),
            streams => format!("{log} ({streams} streams)"),
        };
        with_streams.rows.push((name, smallest_by_command(&path)?.map(ratio).into()));
        one_stream.rows.push((log, KINDS.map(|kind| ratio(smallest(kind, &events, peak))).into()));
    }
    Ok((summed_up(one_stream), summed_up(with_streams)))
}

/// For the tight fit, and for the other.
fn smallest_by_command(log: &Path) -> Result<[u64; 2]> {
    let output = crate::cuslab().args(["size", "--json"]).arg(log).output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let report: serde_json::Value = serde_json::from_slice(&output.stdout)?;
    let bytes = |fit: &serde_json::Value| fit["smallest_bytes"].as_u64().context("no slab fits");
    Ok([bytes(&report)?, bytes(&report["other_fit"])?])
}

/// Searches as the command does: up from the peak in steps of 0.5%, and then halving the last step
/// four times.
fn smallest(kind: Kind, events: &[Event], peak: u64) -> u64 {
    let (mut failed, mut size) = (peak - GRAIN, peak);
    while !fits(kind, events, size) {
        (failed, size) = (size, size + (size / 200 / GRAIN).max(1) * GRAIN);
    }
    for _ in 0..4 {
        match failed.midpoint(size) / GRAIN * GRAIN {
            middle if fits(kind, events, middle) => size = middle,
            middle => failed = middle,
        }
    }
    size
}

fn fits(kind: Kind, events: &[Event], slab: u64) -> bool {
    let mut allocator = kind.with_slab(slab);
    let mut live: Vec<Option<Block>> = Vec::new();
    events.iter().all(|event| {
        if event.slot == live.len() {
            live.push(None);
            assert_nodes_suffice(live.len());
        }
        match event.kind {
            EventKind::Allocate => live[event.slot] = allocator.allocate(event.bytes),
            EventKind::Free => allocator.free(live[event.slot].take().expect("the block is live")),
        }
        event.kind == EventKind::Free || live[event.slot].is_some()
    })
}

fn summed_up(mut table: Table) -> Table {
    let (mut means, mut worst) = (Vec::new(), Vec::new());
    for column in 0..table.headings.len() - 1 {
        let ratios = table.rows.iter().map(|(_, values)| values[column]);
        means.push((ratios.clone().map(f64::ln).sum::<f64>() / table.rows.len() as f64).exp());
        worst.push(ratios.fold(1.0, f64::max));
    }
    table.rows.extend([("Geometric mean".into(), means), ("Worst".into(), worst)]);
    table
}
