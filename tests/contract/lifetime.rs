//! The ends of streams and pools, in any order, and shutting a pool down.

use std::thread;

use cuslab::{Error, Pool};

use crate::rig::*;

#[apply(default_fit!)]
fn clones_are_one_pool_and_pools_are_independent(rig: &Rig) -> Outcome {
    let (pool, other) = (rig.pool(MIB), rig.pool(MIB));
    let clone = pool.clone();
    assert!(clone == pool && clone != other);
    let _all = thread::spawn(move || clone.allocate::<u8>(MIB)).join().unwrap()?;
    out_of_memory(pool.allocate::<u8>(1));
    assert_all_available(&other);
    Ok(())
}

#[apply(everywhere!)]
fn ten_thousand_streams_come_and_go_and_leave_nothing_behind(rig: &Rig) -> Outcome {
    let pool = rig.pool(MIB);
    for round in 0..10_000 {
        let stream = pool.new_stream()?;
        let buffer = filled(&stream, [256, 64 * KIB, 20_000][round % 3], 1_u8)?;
        if round % 2 == 0 {
            drop((stream, buffer))
        } else {
            drop((buffer, stream))
        }
        if let Some(device) = rig.if_simulated() {
            let counts = device.counts();
            assert!(counts.live_streams <= 2 && counts.live_events <= 200, "{round}: {counts:?}");
            // Each stream with unfinished work may need an event, so the device must keep up.
            if round % 100 == 0 {
                device.advance(usize::MAX);
            }
        }
    }
    assert_eq!(pool.status().streams, 1);
    assert_all_available(&pool);
    Ok(())
}

#[apply(everywhere!)]
fn a_buffer_outlives_its_streams_handle(rig: &Rig) -> Outcome {
    let pool = rig.pool(MIB);
    let mut buffer = filled(&pool.new_stream()?, 1000, 1_u32)?;
    buffer.slice_mut(..999)?.fill(2)?;
    assert_eq!(buffer.slice(998..)?.to_vec()?, [2, 1]);
    drop(buffer);
    assert_eq!(pool.status().streams, 1);
    assert_all_available(&pool);
    Ok(())
}

#[apply(everywhere!)]
fn buffers_stay_usable_after_their_pool_is_dropped(rig: &Rig) -> Outcome {
    let pool = Pool::initialize(rig.config(MIB))?;
    let (mut buffer, pinned) = (pool.allocate(1000)?, pool.allocate_pinned_from(&ramp(1000))?);
    drop(pool);
    buffer.copy_from(&pinned)?;
    drop(pinned);
    assert_eq!(buffer.try_clone()?.to_vec()?, ramp(1000));
    Ok(())
}

#[apply(default_fit!)]
fn a_slab_goes_back_to_the_driver_only_after_its_last_work(rig: &Rig) -> Outcome {
    let (pool, other) = (Pool::initialize(rig.config(MIB))?, rig.pool(MIB));
    let data = filled(pool.default_stream(), 1000, 7)?;
    let gate = rig.hold(other.default_stream());
    let seen = rig.snapshot(other.default_stream(), &data)?;
    gate.open_during(|| drop((pool, data)));
    assert_filled(&seen, 7);
    Ok(())
}

#[apply(everywhere!)]
fn shutdown_says_what_is_live_and_changes_nothing(rig: &Rig) -> Outcome {
    let pool = rig.pool_with(rig.config(MIB).tracking(true));
    let key = pool.request::<u8>(1000).label("relinearisation key").zeroed()?;
    let message = assert_fails!(
        pool.shutdown(),
        Error::StillInUse { live_allocations: 1, used_bytes: 1024, .. }
    );
    assert_mentions(message, &["relinearisation key", file!()]);
    let pinned = key.to_pinned()?;
    drop(key);
    assert_fails!(pool.shutdown(), Error::StillInUse { live_allocations: 1, .. });
    assert_all(pinned.as_slice()?, 0);
    assert_all_available(&pool);
    Ok(())
}

#[apply(everywhere!)]
fn shutdown_gives_all_memory_back_while_handles_live(rig: &Rig) -> Outcome {
    let (free_before, _) = rig.memory();
    let pool = rig.pool(GIB);
    let stream = pool.new_stream()?;
    filled(&stream, 1000, 1_u8)?.to_pinned()?;
    pool.shutdown()?;
    assert_eq!((pool.status().total_bytes, pinned_pool(&pool.status()).total_bytes), (0, 0));
    assert!(rig.memory().0 + GIB / 2 > free_before);
    assert_fails!(stream.allocate::<u8>(1), Error::ShutDown);
    assert_fails!(pool.allocate_pinned::<u8>(1), Error::ShutDown);
    pool.shutdown()?;
    Ok(())
}
