//! Real programs' logs, replayed through the pool with their streams.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use cuslab::Pool;
use cuslab::simulation::Simulation;
use cuslab::trace::{Event, EventKind, Reader};

use crate::rig::*;

struct Log {
    events: Vec<Event>,
    streams: usize,
    peak_live_bytes: usize,
}

/// Cargo and the packed folder's script both run the tests from the folder that holds `tests`.
fn paths() -> Outcome<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in std::fs::read_dir("tests/data/traces")? {
        paths.extend(Some(entry?.path()).filter(|path| path.extension() == Some("xz".as_ref())));
    }
    paths.sort();
    assert_eq!(paths.len(), 14);
    Ok(paths)
}

fn read(path: &Path) -> Outcome<Log> {
    println!("{}", path.display());
    let mut reader = Reader::open(path)?;
    let events = reader.by_ref().collect::<Result<_, _>>()?;
    Ok(Log {
        events,
        streams: reader.streams(),
        peak_live_bytes: reader.peak_live_bytes() as usize,
    })
}

#[apply(default_fit!)]
fn every_log_replays_with_each_block_stamped_and_checked_on_the_device(rig: &Rig) -> Outcome {
    for path in paths()? {
        let log = read(&path)?;
        let pool = Pool::initialize(rig.config(log.peak_live_bytes / 4 * 5 + GIB / 2))?;
        let streams: Vec<_> =
            (0..log.streams).map(|_| pool.new_stream()).collect::<Result<_, _>>()?;
        let mut tallies: Vec<_> =
            streams.iter().map(|stream| Tally::new(rig, stream)).collect::<Result<_, _>>()?;
        let mut live = HashMap::new();
        for event in &log.events {
            match event.kind {
                EventKind::Allocate => {
                    let stamp = 1 + (event.line % 251) as u8;
                    let block = filled(&streams[event.stream], event.bytes as usize, stamp)?;
                    live.insert(event.slot, (block, stamp));
                }
                EventKind::Free => {
                    let (block, stamp) = live.remove(&event.slot).unwrap();
                    tallies[event.stream].verify(&block, stamp)?;
                }
            }
        }
        live.into_values().try_for_each(|(block, stamp)| tallies[0].verify(&block, stamp))?;
        tallies.into_iter().for_each(Tally::assert_clean);
        assert_all_available(&pool);
        pool.check()?;
    }
    Ok(())
}

#[test]
fn every_log_on_one_stream_repeats_at_its_high_water_mark_and_above() -> Outcome {
    let config = cuslab::Config::default().checking(false).no_log();
    for path in paths()? {
        let log = read(&path)?;
        let mark_in = |bytes| -> Outcome<usize> {
            let device = Simulation::address_only(128 * GIB);
            let pool = Pool::initialize(
                config.clone().simulation(&device).size(cuslab::Size::bytes(bytes)),
            )?;
            let mut live = HashMap::new();
            for event in &log.events {
                match event.kind {
                    EventKind::Allocate => {
                        live.insert(event.slot, pool.allocate::<u8>(event.bytes as usize)?)
                    }
                    EventKind::Free => live.remove(&event.slot),
                };
            }
            Ok(pool.status().high_water_bytes)
        };
        let mark = mark_in(100 * GIB)?;
        assert_eq!([mark_in(mark)?, mark_in(mark + 256)?, mark_in(mark + mark / 7)?], [mark; 3]);
    }
    Ok(())
}
