//! Saying who holds the memory, and reporting at an interval.

use std::sync::mpsc;
use std::time::Duration;

use cuslab::Error;

use crate::rig::*;

const OFTEN: Duration = Duration::from_millis(1);

#[apply(everywhere!)]
fn the_status_and_the_error_list_the_largest_holders_by_site_and_label(rig: &Rig) -> Outcome {
    let pool = rig.pool_with(rig.config(MIB).tracking(true));
    let (_few, line) = ([(); 3].map(|()| pool.allocate::<u8>(1000).unwrap()), line!());
    let key = pool.request::<u8>(100_000).label("galois key").allocate()?;

    let status = pool.status();
    let [first, second] = &status.holders[..] else { panic!("{status}") };
    assert_eq!(
        (first.label.as_deref(), first.bytes, first.allocations),
        (Some("galois key"), 100_000, 1)
    );
    assert_eq!((second.label.as_deref(), second.bytes, second.allocations), (None, 3000, 3));
    let site = format!("{}:{line}:", file!());
    assert_mentions(&status, &["galois key", &site]);
    let refusal = out_of_memory(pool.allocate::<u8>(MIB));
    assert_eq!(refusal.holders, status.holders);
    assert_mentions(refusal, &["galois key", &site]);
    drop(key);
    assert_eq!(pool.status().holders, status.holders[1..]);
    Ok(())
}

#[apply(default_fit!)]
fn every_way_to_allocate_names_the_callers_line(rig: &Rig) -> Outcome {
    let pool = rig.pool_with(rig.config(MIB).tracking(true));
    let zeroed = pool.allocate_zeroed::<u8>(100)?;
    let copied = pool.allocate_from(&[1_u8; 100])?;
    let _others = (zeroed.try_clone()?, pool.default_stream().arena(100)?);
    let _pinned = (copied.to_pinned()?, pool.allocate_pinned_from(&[1_u8])?);
    let status = pool.status();
    assert_eq!((status.holders.len(), pinned_pool(&status).holders.len()), (4, 2));
    for holder in status.holders.iter().chain(&pinned_pool(&status).holders) {
        assert!(holder.site.starts_with(file!()), "{holder}");
    }
    Ok(())
}

#[apply(default_fit!)]
fn a_holder_follows_its_buffer_through_shrinking_and_compaction(rig: &Rig) -> Outcome {
    let pool = rig.pool_with(rig.config(MIB).tracking(true));
    let gap = pool.allocate::<u8>(MIB / 2)?;
    let mut limbs = pool.request::<u8>(100_000).label("two\nlines").allocate()?;
    drop(gap);
    limbs.shrink(50_000)?;
    assert_eq!(pool.default_stream().compact(&mut [&mut limbs])?.moved_buffers, 1);
    let status = pool.status();
    assert_eq!(status.holders.iter().map(|holder| holder.bytes).collect::<Vec<_>>(), [50_000]);
    assert_mentions(status, &[r#""two\nlines""#]);
    Ok(())
}

#[apply(default_fit!)]
fn without_tracking_nobody_is_listed(rig: &Rig) -> Outcome {
    let pool = rig.pool(MIB);
    let _key = pool.request::<u8>(1000).label("key").allocate()?;
    assert_eq!(pool.status().holders, []);
    Ok(())
}

#[apply(default_fit!)]
fn a_reporter_hands_over_fresh_statuses_until_it_is_dropped(rig: &Rig) -> Outcome {
    let (pool, (sender, reports)) = (rig.pool(MIB), mpsc::channel());
    let calls_back = pool.clone();
    let reporter = pool.report_every(OFTEN, move |status| {
        calls_back.allocate::<u8>(1).unwrap();
        sender.send(status.used_bytes).unwrap();
    })?;
    assert_eq!(reports.recv()?, 0);
    let _live = pool.allocate::<u8>(4096)?;
    assert!(reports.iter().take(10_000).any(|used| used == 4096));
    drop(reporter);
    reports.try_iter().for_each(drop);
    assert_eq!(reports.try_recv(), Err(mpsc::TryRecvError::Disconnected));
    Ok(())
}

#[apply(default_fit!)]
fn a_reporter_stops_without_waiting_out_its_interval(rig: &Rig) -> Outcome {
    let (pool, (sender, reports)) = (rig.pool(MIB), mpsc::channel());
    drop(pool.report_every(Duration::MAX, move |status| sender.send(status).unwrap())?);
    assert_eq!(reports.iter().collect::<Vec<_>>(), [pool.status()]);
    assert_fails!(pool.report_every(Duration::ZERO, drop), Error::InvalidSetting { .. });
    Ok(())
}

#[apply(default_fit!)]
fn a_report_that_panics_leaves_the_pool_working(rig: &Rig) -> Outcome {
    let pool = rig.pool(MIB);
    drop(pool.report_every(OFTEN, |status| panic!("{status}"))?);
    assert_all_available(&pool);
    Ok(())
}

#[apply(default_fit!)]
fn memory_that_a_graph_keeps_is_listed_until_the_graph_goes(rig: &Rig) -> Outcome {
    let pool = rig.pool_with(rig.config(MIB).tracking(true));
    let temporary = || pool.request::<u8>(MIB).label("temporary").zeroed().map(drop);
    let (graph, ()) = pool.default_stream().capture(temporary)?;
    assert_mentions(out_of_memory(pool.allocate::<u8>(1)), &["temporary"]);
    assert_mentions(
        assert_fails!(pool.shutdown(), Error::StillInUse { .. }),
        &["graph", "temporary"],
    );
    drop(graph);
    assert_eq!(pool.status().holders, []);
    Ok(())
}
