//! Cached buffers are uploaded when they are needed, and the least recently used gives way first.

use std::sync::Barrier;
use std::thread;
use std::time::Duration;

use cuslab::{Cached, Error, Pool, Size, Stream};

use crate::rig::*;

const LEN: usize = MIB / 4;

/// Each is 1 MiB of its own index.
fn keys<const N: usize>(pool: &Pool) -> [Cached<u32>; N] {
    std::array::from_fn(|at| pool.cache(pool.allocate_pinned_from(&vec![at as u32; LEN]).unwrap()))
}

/// Hits, misses and evictions.
fn counts(pool: &Pool) -> [u64; 3] {
    let status = pool.status();
    [status.cache_hits, status.cache_misses, status.cache_evictions]
}

fn read(keys: &[Cached<u32>], stream: &Stream, order: &[usize]) -> Outcome {
    for &at in order {
        assert_filled(&keys[at].get(stream)?, at as u32);
    }
    Ok(())
}

#[apply(everywhere!)]
fn the_least_recently_used_goes_first_and_each_event_is_counted(rig: &Rig) -> Outcome {
    let pool = rig.pool(4 * MIB);
    let (keys, stream) = (keys::<6>(&pool), pool.default_stream());
    assert_eq!(pool.status().used_bytes, 0);
    read(&keys, stream, &[0, 1, 2, 3, 0])?;
    assert_eq!(counts(&pool), [1, 4, 0]);
    keys[1].prefetch(stream)?;
    keys[4].prefetch(stream)?;
    read(&keys, stream, &[5, 0, 1, 4])?;
    assert_eq!(counts(&pool), [4, 6, 2]);
    assert_mentions(pool.status(), &["4 hits, 6 misses, 2 evictions"]);
    assert_eq!((pinned_pool(&pool.status()).total_allocations, pool.status().failures), (6, 0));
    pool.reset_counters();
    assert_eq!(counts(&pool), [0; 3]);
    drop(keys);
    assert_all_available(&pool);
    Ok(())
}

#[apply(everywhere!)]
fn one_that_a_guard_or_a_graph_uses_stays(rig: &Rig) -> Outcome {
    let pool = rig.pool(2 * MIB);
    let (keys, stream) = (keys::<3>(&pool), pool.default_stream());
    let mut copy = rig.pool(2 * MIB).allocate::<u32>(LEN)?;
    let guards = [keys[0].get(stream)?, keys[0].get(stream)?];
    keys[1].prefetch(stream)?;
    let (mut graph, ()) = stream.capture(|| {
        assert_fails!(keys[2].get(stream), Error::Capturing { .. });
        stream.copy(&mut copy, &keys[1].get(stream)?)
    })?;
    let [first, second] = guards;
    drop(first);
    out_of_memory(keys[2].get(stream));
    assert_filled(&second, 0);
    drop(second);
    read(&keys, stream, &[2, 0, 2])?;
    // SAFETY: nothing else is at work.
    unsafe { graph.launch() }?;
    assert_filled(&copy, 1);
    Ok(())
}

#[apply(default_fit!)]
fn any_request_evicts_what_it_needs_before_a_handler_is_asked(rig: &Rig) -> Outcome {
    let pool = rig.pool(4 * MIB);
    let (keys, stream) = (keys::<4>(&pool), pool.default_stream());
    pool.set_out_of_memory_handler(|_| panic!("there are keys to evict"));
    read(&keys, stream, &[0, 1, 2, 3])?;
    let _buffer = pool.new_stream()?.allocate::<u8>(2 * MIB)?;
    assert_eq!(counts(&pool), [0, 4, 2]);
    let _room = stream.reserve(MIB, Duration::ZERO)?;
    read(&keys, stream, &[3])?;
    assert_eq!(counts(&pool), [1, 4, 3]);
    Ok(())
}

#[apply(default_fit!)]
fn an_eviction_takes_a_key_for_each_in_use_but_a_small_share_of_the_idle(rig: &Rig) -> Outcome {
    for (in_use, evicted) in [(0, 1), (1, 1), (2, 2), (3, 3), (8, 3), (64, 2), (127, 1)] {
        let pool = rig.pool(128 * MIB);
        let (keys, stream) = (keys::<129>(&pool), pool.default_stream());
        keys[..128].iter().try_for_each(|key| key.prefetch(stream))?;
        let guards = Vec::from_iter(keys[..in_use].iter().map(|key| key.get(stream).unwrap()));
        keys[128].prefetch(stream)?;
        assert_eq!(pool.status().cache_evictions, evicted as u64, "with {in_use} in use");
        drop(guards);
        keys[in_use + evicted..].iter().try_for_each(|key| key.prefetch(stream))?;
        assert_eq!(pool.status().cache_misses, 129, "only the oldest went");
    }
    Ok(())
}

#[apply(default_fit!)]
fn keys_in_use_through_a_reservation_or_no_longer_add_nothing_to_an_eviction(rig: &Rig) -> Outcome {
    let pool = rig.pool(129 * MIB);
    let (keys, stream) = (keys::<129>(&pool), pool.default_stream());
    let room = stream.reserve(MIB, Duration::ZERO)?;
    drop(Vec::from_iter(keys[..128].iter().map(|key| key.get(stream).unwrap())));
    let _guards = Vec::from_iter(keys[..8].iter().map(|key| key.get(&room).unwrap()));
    keys[128].prefetch(&room)?;
    assert_eq!(counts(&pool), [8, 129, 1]);
    Ok(())
}

#[apply(default_fit!)]
fn a_reservation_evicts_its_one_key_however_many_others_are_in_use(rig: &Rig) -> Outcome {
    let pool = rig.pool(72 * MIB);
    let (keys, stream) = (keys::<72>(&pool), pool.default_stream());
    let room = stream.reserve(MIB, Duration::ZERO)?;
    let mut guards = Vec::from_iter(keys[..71].iter().map(|key| key.get(stream).unwrap()));
    keys[71].prefetch(&room)?;
    guards.truncate(4);
    room.allocate::<u8>(MIB)?;
    assert_eq!(counts(&pool), [0, 72, 1]);
    Ok(())
}

#[apply(everywhere!)]
fn nothing_is_evicted_for_a_request_that_it_would_not_help(rig: &Rig) -> Outcome {
    let pool = rig.pool(4 * MIB);
    let (keys, stream) = (keys::<2>(&pool), pool.default_stream());
    let room = stream.reserve(2 * MIB, Duration::ZERO)?;
    read(&keys, stream, &[0, 1])?;
    out_of_memory(pool.allocate::<u8>(8 * MIB));
    out_of_memory(pool.allocate::<u8>(4 * MIB));
    assert_eq!(exhaust(&room, MIB).len(), 2);
    let hold = pool.hold_frees();
    out_of_memory(pool.allocate::<u8>(1));
    drop(hold);
    assert_eq!(counts(&pool), [0, 2, 0]);
    Ok(())
}

#[apply(everywhere!)]
fn a_reservation_takes_keys_only_when_the_pool_has_no_room(rig: &Rig) -> Outcome {
    let pool = rig.pool(2 * MIB);
    let keys = keys::<3>(&pool);
    let room = pool.new_stream()?.reserve(keys[0].size_bytes(), Duration::ZERO)?;
    read(&keys, &room, &[0, 1])?;
    let in_the_pool = keys[1].get(&room)?;
    assert_eq!(pool.status().reserved_bytes, MIB);
    read(&keys, &room, &[2, 0])?;
    assert_eq!((pool.status().reserved_bytes, pool.status().failures), (0, 0));
    // That key's memory would not go to the pool, but it does to the reservation.
    out_of_memory(pool.allocate::<u8>(1));
    assert_eq!(counts(&pool), [1, 4, 2]);
    room.allocate::<u8>(MIB)?;
    assert_filled(&in_the_pool, 1);
    Ok(())
}

#[apply(everywhere!)]
fn threads_that_ask_at_once_share_one_upload_and_wait_for_it_on_the_device(rig: &Rig) -> Outcome {
    let pool = rig.pool(2 * MIB);
    let ([_, key], streams) = (keys(&pool), new_streams::<8>(&pool));
    let elsewhere = rig.pool(8 * MIB);
    let mut copies = [(); 8].map(|()| elsewhere.allocate::<u32>(LEN).unwrap());
    let (start, gates) = (&Barrier::new(8), streams.each_ref().map(|stream| rig.hold(stream)));
    thread::scope(|scope| {
        for (stream, copy) in streams.iter().zip(&mut copies) {
            let key = &key;
            scope.spawn(move || {
                start.wait();
                rig.add(stream, copy, &key.get(stream).unwrap(), 1).unwrap();
            });
        }
    });
    assert_eq!(counts(&pool), [7, 1, 0]);
    gates.into_iter().rev().for_each(|gate| gate.open());
    copies.iter().for_each(|copy| assert_filled(copy, 2));
    Ok(())
}

#[apply(everywhere!)]
fn an_evicted_key_is_overwritten_only_after_its_queued_readers(rig: &Rig) -> Outcome {
    let pool = rig.pool(2 * MIB);
    let (keys, [loader, reader]) = (keys::<3>(&pool), new_streams(&pool));
    let mut copy = rig.pool(2 * MIB).allocate::<u32>(LEN)?;
    keys[1].prefetch(&loader)?;
    let gate = rig.hold(&reader);
    rig.add(&reader, &mut copy, &keys[1].get(&reader)?, 0)?;
    keys[0].prefetch(&loader)?;
    keys[2].prefetch(&loader)?;
    assert_eq!(counts(&pool), [1, 3, 1]);
    gate.open();
    assert_filled(&copy, 1);
    Ok(())
}

#[apply(everywhere!)]
fn an_evicted_keys_memory_does_not_wait_for_its_loaders_later_work(rig: &Rig) -> Outcome {
    let pool = rig.pool(4 * MIB);
    let (keys, [loader, taker]) = (keys::<3>(&pool), new_streams(&pool));
    let (mut busy, mut copy) = (loader.allocate::<u8>(MIB)?, taker.allocate::<u32>(LEN)?);
    for key in &keys[..2] {
        key.prefetch(&loader)?;
        taker.copy(&mut copy, &key.get(&taker)?)?;
    }
    let gate = rig.hold(&loader);
    loader.fill(&mut busy, 1)?;
    read(&keys, &taker, &[2, 0])?;
    assert_eq!(counts(&pool), [2, 4, 2]);
    gate.open();
    Ok(())
}

#[apply(everywhere!)]
fn the_device_copy_has_the_pinned_ones_wiping_and_label(rig: &Rig) -> Outcome {
    let pool = rig.pool_with(rig.config(2 * MIB).tracking(true));
    let secret = pool.request_pinned(2 * MIB).label("secret key").wipe_on_free();
    let key = pool.cache(secret.copy_of(&vec![0x5E_u8; 2 * MIB])?);
    assert_filled(&key.get(pool.default_stream())?, 0x5E);
    assert_eq!(pool.status().labels[0].label.as_deref(), Some("secret key"));
    assert_filled(&pool.allocate::<u8>(2 * MIB)?, 0);
    Ok(())
}

#[apply(default_fit!)]
fn the_pool_grows_before_it_evicts(rig: &Rig) -> Outcome {
    let pool = rig.pool_with(rig.config(2 * MIB).max_size(Size::bytes(4 * MIB)));
    read(&keys::<5>(&pool), pool.default_stream(), &[0, 1, 2, 3, 0, 4])?;
    assert_eq!(counts(&pool), [1, 5, 1]);
    Ok(())
}

#[apply(everywhere!)]
fn another_pools_stream_is_refused_and_empty_data_takes_nothing(rig: &Rig) -> Outcome {
    let pool = rig.pool(2 * MIB);
    let key = pool.cache(pool.allocate_pinned::<u64>(0)?);
    assert_fails!(key.get(rig.pool(2 * MIB).default_stream()), Error::ForeignBuffer);
    assert!(key.get(pool.default_stream())?.is_empty());
    assert_all_available(&pool);
    Ok(())
}

#[apply(everywhere!)]
fn a_clone_of_a_key_does_not_draw_on_the_reservation_that_the_key_lies_in(rig: &Rig) -> Outcome {
    let pool = rig.pool(2 * MIB);
    let [key] = keys(&pool);
    let room = pool.new_stream()?.reserve(2 * MIB, Duration::ZERO)?;
    key.prefetch(&room)?;
    let refusal = out_of_memory(key.get(pool.default_stream())?.try_clone());
    assert!(!refusal.within_reservation);
    Ok(())
}
