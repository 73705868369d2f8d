//! Sliding lent buffers together. The simulation faults on a copy that overlaps itself.

use cuslab::{Buffer, Error, Pool, Shortage, Spillable};

use crate::rig::*;

const LEN: usize = MIB / 4;

/// No two buffers, and no two elements of one, are alike.
fn contents(seed: usize, len: usize) -> Vec<u32> {
    (0..len).map(|at| ((seed << 20) + at) as u32).collect()
}

/// A buffer of `len` elements that lies behind a free gap.
fn behind_a_gap(pool: &Pool, gap_bytes: usize, len: usize) -> Outcome<Buffer<u32>> {
    let _gap = pool.allocate::<u8>(gap_bytes)?;
    Ok(pool.allocate_from(&ramp(len))?)
}

#[apply(everywhere!)]
fn a_request_that_was_fragmented_fits_afterwards(rig: &Rig) -> Outcome {
    let pool = rig.pool(8 * MIB);
    let all: Result<Vec<_>, _> = (0..8).map(|i| pool.allocate_from(&contents(i, LEN))).collect();
    let mut kept: Vec<_> = all?.into_iter().skip(1).step_by(2).collect();
    assert_eq!(out_of_memory(pool.allocate::<u8>(4 * MIB)).shortage, Shortage::Fragmented);

    let done = pool.default_stream().compact(&mut [&mut kept])?;
    assert_eq!((done.moved_buffers, done.moved_bytes), (4, 4 * MIB));
    let _large = filled(pool.default_stream(), 4 * MIB, 0xEE_u8)?;
    for (index, buffer) in kept.iter().enumerate() {
        assert!(buffer.to_vec()? == contents(2 * index + 1, LEN));
    }
    Ok(())
}

#[apply(default_fit!)]
fn all_the_free_bytes_but_1_percent_join_with_any_mix_of_sizes_and_streams(rig: &Rig) -> Outcome {
    const SLAB: usize = 4 * MIB;
    for (seed, largest_order) in (0..).zip([6, 9, 11, 13, 15, 17, 18, 12, 16]) {
        let pool = rig.pool(SLAB);
        let (streams, mut random) = (new_streams::<4>(&pool), fastrand::Rng::with_seed(seed));
        let (mut seeds, mut buffers) = (Vec::new(), Vec::new());
        for round in 0..2 {
            for attempt in 0..1500 {
                let scale = 1 << random.u32(4..=largest_order);
                let len = if random.bool() { scale } else { random.usize(1..=scale) };
                if let Ok(mut buffer) = streams[random.usize(..4)].allocate::<u32>(len) {
                    seeds.push(2 * attempt + round);
                    streams[random.usize(..4)]
                        .upload_staged(&mut buffer, &contents(2 * attempt + round, len))?;
                    buffers.push(buffer);
                }
            }
            for _ in 0..buffers.len() / 2 {
                let victim = random.usize(..buffers.len());
                drop((seeds.swap_remove(victim), buffers.swap_remove(victim)));
            }
            let used = pool.status().used_bytes;
            streams[round].compact(&mut [&mut buffers])?;
            pool.check()?;
            let status = pool.status();
            assert_eq!(status.used_bytes, used);
            assert!(
                status.largest_request_bytes + SLAB / 100 >= status.free_bytes,
                "seed {seed}: {status}"
            );
            filled(&streams[3], status.free_bytes - SLAB / 100, 0xEE_u8)?;
        }
        for (&seed, buffer) in seeds.iter().zip(&buffers) {
            assert!(buffer.to_vec()? == contents(seed, buffer.len()));
        }
    }
    Ok(())
}

#[apply(default_fit!)]
fn a_buffer_longer_than_its_gap_moves_in_pieces(rig: &Rig) -> Outcome {
    let pool = rig.pool(2 * MIB);
    let mut buffer = behind_a_gap(&pool, 100 * KIB, LEN)?;
    assert_eq!(pool.default_stream().compact(&mut [&mut buffer])?.copies, 11);
    assert!(buffer.to_vec()? == ramp(LEN));
    Ok(())
}

#[apply(default_fit!)]
fn a_gap_too_small_to_be_worth_it_is_skipped(rig: &Rig) -> Outcome {
    let pool = rig.pool(64 * MIB);
    let gap = pool.allocate::<u8>(768)?;
    let mut buffer = pool.allocate::<u8>(32 * MIB)?;
    drop(gap);
    assert_eq!(pool.default_stream().compact(&mut [&mut buffer])?.copies, 0);
    Ok(())
}

#[apply(everywhere!)]
fn moves_follow_other_streams_work_and_later_uses_follow_the_moves(rig: &Rig) -> Outcome {
    let (pool, results) = (rig.pool(2 * MIB), rig.pool(4 * MIB));
    let [gap_reader, writer, later] = new_streams(&results);
    let (gap, mut buffer) = (filled(pool.default_stream(), LEN, 1)?, pool.allocate(LEN)?);
    let gates = [rig.hold(&writer), rig.hold(&gap_reader)];
    let gap_seen = rig.snapshot(&gap_reader, &gap)?;
    writer.fill(&mut buffer, 2)?;
    drop(gap);

    assert_eq!(pool.new_stream()?.compact(&mut [&mut buffer])?.moved_buffers, 1);
    let moved_seen = rig.snapshot(&later, &buffer)?;
    let _in_the_old_place = filled(pool.default_stream(), LEN, 3_u32)?;
    gates.into_iter().for_each(|gate| gate.open());
    assert_filled(&gap_seen, 1);
    assert_filled(&moved_seen, 2);
    Ok(())
}

#[apply(default_fit!)]
fn buffers_of_any_type_and_in_containers_can_be_lent(rig: &Rig) -> Outcome {
    let pool = rig.pool(MIB);
    let gap = pool.allocate::<u8>(MIB / 2)?;
    let mut key = Spillable::from(filled(pool.default_stream(), 5000, 1.5_f64)?);
    let mut mask = Some(filled(pool.default_stream(), 700, 7_u8)?);
    let mut empty = pool.allocate::<u8>(0)?;
    drop(gap);
    let done = pool.default_stream().compact(&mut [&mut key, &mut mask, &mut empty])?;
    assert_eq!((done.moved_buffers, pool.status().fragmentation), (2, 0.0));
    assert_filled(key.on_device().unwrap(), 1.5);
    assert_filled(&mask.unwrap(), 7);

    let mut theirs = rig.pool(MIB).allocate::<u8>(1)?;
    assert_fails!(pool.default_stream().compact(&mut [&mut theirs]), Error::ForeignBuffer);
    Ok(())
}

#[apply(everywhere!)]
fn a_buffer_whose_address_was_exported_stays_put(rig: &Rig) -> Outcome {
    let pool = rig.pool(2 * MIB);
    let mut buffer = behind_a_gap(&pool, MIB, LEN)?;
    let address = buffer.slice(1..)?.address();
    assert_eq!(pool.default_stream().compact(&mut [&mut buffer])?.moved_buffers, 0);
    assert_eq!(buffer.address() + 4, address);
    Ok(())
}

#[apply(everywhere!)]
fn a_buffer_stays_put_while_a_graph_or_a_guard_holds_it(rig: &Rig) -> Outcome {
    let pool = rig.pool(2 * MIB);
    let (stream, mut buffer) = (pool.default_stream(), behind_a_gap(&pool, MIB, LEN)?);
    let (graph, ()) = stream.capture(|| buffer.fill(1))?;
    assert_eq!(stream.compact(&mut [&mut buffer])?.moved_buffers, 0);
    let guard = pool.hold_frees()?;
    drop(graph);
    assert_eq!(stream.compact(&mut [&mut buffer])?.moved_buffers, 0);
    drop(guard);
    assert_eq!(stream.compact(&mut [&mut buffer])?.moved_buffers, 1);
    Ok(())
}

#[apply(simulation_only!)]
fn a_move_that_fails_midway_poisons_that_buffer_and_no_other(rig: &Rig) -> Outcome {
    let (device, mut poisoned) = (rig.simulation(), 0);
    for nth in 0.. {
        let pool = rig.pool(MIB);
        let gap = pool.allocate::<u8>(16 * KIB)?;
        let mut buffers = [pool.allocate_from(&ramp(16_384))?, pool.allocate_from(&ramp(16_384))?];
        drop(gap);
        let calls_before = device.counts().calls;
        device.fail_call(nth);
        let outcome = pool.new_stream().and_then(|stream| stream.compact(&mut [&mut buffers]));
        let calls = device.counts().calls - calls_before;
        device.fail_call(u64::MAX);

        let mut lost = 0;
        for buffer in &buffers {
            match buffer.to_vec() {
                Err(Error::Poisoned) => lost += 1,
                elements => assert!(elements? == ramp(16_384)),
            }
        }
        assert!(lost <= usize::from(outcome.is_err()));
        poisoned += lost;
        pool.check()?;
        drop(buffers);
        assert_all_available(&pool);
        if calls <= nth {
            break;
        }
    }
    // A block of the power-of-two fit never overlaps its old place, so it moves in one copy.
    assert_eq!(poisoned, if rig.fit == cuslab::Fit::Tight { 6 } else { 0 });
    Ok(())
}
