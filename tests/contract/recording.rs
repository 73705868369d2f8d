//! Recording a pool's allocations as a log that can be replayed.

use std::path::Path;
use std::thread;

use cuslab::trace::EventKind::{self, Allocate, Free};
use cuslab::trace::Reader;
use cuslab::{Config, Error, Pool, Size};

use crate::rig::*;

/// Each event's kind, bytes and stream. The reader refuses an allocation of a live address.
fn events(path: &Path) -> Outcome<Vec<(EventKind, u64, usize)>> {
    let events = Reader::open(path)?.map(|event| event.map(|it| (it.kind, it.bytes, it.stream)));
    Ok(events.collect::<Result<_, _>>()?)
}

#[apply(default_fit!)]
fn the_log_has_each_allocation_with_its_size_and_stream(rig: &Rig) -> Outcome {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("run.csv");
    let pool = rig.pool_with(rig.config(MIB).log(&path));
    let (first, mut second) =
        (pool.allocate::<u8>(70_000)?, pool.new_stream()?.allocate::<u32>(9000)?);
    out_of_memory(pool.allocate::<u8>(MIB));
    drop(first);
    pool.default_stream().compact(&mut [&mut second])?;
    second.shrink(10)?;
    drop(second);
    pool.shutdown()?;

    let first = [(Allocate, 70_000, 0), (Allocate, 36_000, 1), (Free, 70_000, 0)];
    let moved = [(Free, 36_000, 1), (Allocate, 36_000, 1)];
    let shrunk = [(Free, 36_000, 1), (Allocate, 40, 1), (Free, 40, 1)];
    assert_eq!(events(&path)?, [&first[..], &moved, &shrunk].concat());
    assert_mentions(std::fs::read_to_string(path)?, &["allocate failure"]);
    Ok(())
}

#[apply(everywhere!)]
fn sixteen_threads_churn_and_the_log_never_allocates_a_live_address(rig: &Rig) -> Outcome {
    const ROUNDS: usize = 300;
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("churn.csv");
    let pool = rig.pool_with(rig.config(4 * MIB).log(&path));
    let shared = pool.new_stream()?;
    let churn = |seed| -> Outcome {
        let (own, mut random) = (pool.new_stream()?, fastrand::Rng::with_seed(seed));
        let mut live = [None, None];
        for _ in 0..ROUNDS {
            let stream = if random.bool() { &own } else { &shared };
            live[random.usize(..2)] = Some(stream.allocate::<u8>(random.usize(1..32 * KIB))?);
        }
        drop(live);
        Ok(())
    };
    thread::scope(|scope| {
        let threads: Vec<_> = (0..16).map(|seed| scope.spawn(move || churn(seed))).collect();
        threads.into_iter().try_for_each(|thread| thread.join().unwrap())
    })?;
    let status = pool.status();
    assert_eq!((status.used_bytes, status.requested_bytes, status.live_allocations), (0, 0, 0));
    assert_eq!(status.total_allocations, 16 * ROUNDS as u64);
    pool.shutdown()?;
    assert_eq!(events(&path)?.len(), 2 * 16 * ROUNDS);
    Ok(())
}

#[apply(default_fit!)]
fn the_environment_records_any_program_up_to_its_exit(rig: &Rig) -> Outcome {
    if rig.role().is_some() {
        let pool = Pool::initialize(rig.on_device(Config::default().size(Size::bytes(MIB))))?;
        let _never_freed = pool.allocate::<u8>(1234)?;
        std::process::exit(0);
    }
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("run.csv");
    rig.rerun("record").env("CUSLAB_LOG", &path).succeed()?;
    assert_eq!(events(&path)?, [(Allocate, 1234, 0)]);
    Ok(())
}

#[apply(default_fit!)]
fn a_log_that_cannot_be_created_is_an_error_that_names_it(rig: &Rig) -> Outcome {
    let folder = tempfile::tempdir()?;
    let config = rig.config(MIB).log(folder.path().join("absent/run.csv"));
    assert_mentions(
        assert_fails!(Pool::initialize(config), Error::Log { .. }),
        &["absent/run.csv"],
    );
    Ok(())
}
