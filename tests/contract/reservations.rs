//! Reserved memory is its holder's alone, and its holder gets no more.

use std::time::Duration;

use cuslab::{Buffer, Config, Error, Pool, Reservation, Shortage, Size, Stream};

use crate::rig::*;

#[track_caller]
fn reserve(stream: &Stream, bytes: usize) -> cuslab::Result<Reservation> {
    stream.reserve(bytes, Duration::ZERO)
}

/// Used, reserved and free bytes.
fn figures(pool: &Pool) -> [usize; 3] {
    let status = pool.status();
    assert_adds_up(&status);
    [status.used_bytes, status.reserved_bytes, status.free_bytes]
}

#[apply(everywhere!)]
fn nobody_else_gets_reserved_memory_even_after_it_was_used_and_freed(rig: &Rig) -> Outcome {
    for passes_through in [false, true] {
        let config = rig.config(8 * MIB).remap(rig.remaps && !passes_through);
        let pool = rig.pool_with(config.pass_through(passes_through));
        let [stream, other] = new_streams(&pool);
        let room = reserve(&stream, 4 * MIB)?;
        assert_eq!(figures(&pool), [4 * MIB, 4 * MIB, 4 * MIB]);
        drop([filled(&room, MIB, 1_u8)?, filled(&room, 256, 1)?]);
        for asker in [&stream, &other] {
            let taken = exhaust(asker, MIB);
            assert_eq!(taken.len(), 4);
            out_of_memory(asker.allocate::<u8>(1));
            assert_filled(&filled(&room, 4 * MIB, 2_u8)?, 2);
        }
        let buffer = room.allocate::<u8>(MIB)?;
        assert_eq!(figures(&pool), [4 * MIB, 3 * MIB, 4 * MIB]);
        assert_mentions(pool.status(), &["reserved           3.00 MiB"]);
        assert_eq!((pool.status().streams, pool.status().live_allocations), (3, 1));
        pool.check()?;
        drop((room, buffer));
        assert_all_available(&pool);
    }
    Ok(())
}

#[apply(everywhere!)]
fn a_reservation_takes_no_more_than_it_has_and_the_error_names_it(rig: &Rig) -> Outcome {
    for passes_through in [false, true] {
        let config = rig.config(8 * MIB).remap(rig.remaps && !passes_through);
        let pool = rig.pool_with(config.pass_through(passes_through));
        pool.set_out_of_memory_handler(|_| panic!("what this frees would not help"));
        let (room, line) = (pool.default_stream().reserve(2 * MIB, Duration::ZERO)?, line!());
        let first = room.allocate::<u8>(MIB)?;
        let _clone = first.try_clone()?;
        let full = out_of_memory(first.try_clone());
        assert_eq!((full.within_reservation, full.shortage), (true, Shortage::Full));
        assert_eq!((full.total_bytes, full.free_bytes), (2 * MIB, 0));
        let site = format!("reservation made at {}:{line}", file!());
        assert_mentions(full, &["out of reserved memory", &site, "not the pool's"]);
        let request = room.request::<u8>(4 * MIB).wait(Duration::MAX);
        assert_eq!(out_of_memory(request.allocate()).shortage, Shortage::NeverFits);

        let mut first = Some(first);
        room.request::<u8>(MIB).on_out_of_memory(|_| Ok(first.take().is_some())).allocate()?;
        assert_eq!(pool.status().used_bytes, 2 * MIB);
    }
    Ok(())
}

/// With remapping, the reservation is made of scattered pages. Also returns what scatters them.
fn crowded(rig: &Rig, pool: &Pool, pages: usize) -> Outcome<(Reservation, Vec<Buffer<u8>>)> {
    let mut others = if rig.remaps { scatter(pool.default_stream())? } else { Vec::new() };
    let room = reserve(&pool.new_stream()?, pages * PAGE)?;
    others.extend(exhaust(pool.default_stream(), PAGE));
    Ok((room, others))
}

/// Makes random requests that the documented rule says must succeed, now and then to the last byte.
fn try_the_rule(rig: &Rig, is_stack: bool) -> Outcome {
    let pool = rig.pool(8 * PAGE);
    let (room, others) = crowded(rig, &pool, 4)?;
    let mut tally = Tally::apart(rig, &room)?;
    let (mut random, mut live, mut counted) = (fastrand::Rng::with_seed(7), Vec::new(), 0);
    let (mut is_filling_up, mut times_filled) = (false, 0);
    for step in 0..600 {
        let (left, most) = (4 * PAGE - counted, 1 << random.u32(8..23));
        is_filling_up = left > 0 && (is_filling_up || step % 60 == 0);
        let (bytes, align) = match is_filling_up {
            true => (1 << left.ilog2(), 256),
            false => (random.usize(1..=most), if step % 5 == 0 { 4096 } else { 256 }),
        };
        let with_padding = bytes + align - 256;
        let cost = rig.fit.granted_bytes(with_padding).unwrap();
        if cost <= left && (is_filling_up || random.bool()) {
            let mut buffer = room.request::<u8>(bytes).align(align).allocate()?;
            assert!(buffer.address().is_multiple_of(align as u64));
            buffer.fill(step as u8)?;
            live.push((buffer, step as u8, cost));
            counted += cost;
            times_filled += usize::from(counted == 4 * PAGE);
        } else if !live.is_empty() {
            let at = if is_stack { live.len() - 1 } else { random.usize(..live.len()) };
            let (buffer, stamp, cost) = live.remove(at);
            tally.verify(&buffer, stamp)?;
            counted -= if is_stack { cost } else { 0 };
            counted = if live.is_empty() { 0 } else { counted };
        }
    }
    assert!(times_filled > 3, "{times_filled}");
    assert_eq!(pool.status().remapped_pages > 0, rig.remaps);
    tally.assert_clean();
    others.iter().filter(|_| rig.remaps).for_each(|other| assert_filled(other, KEPT));
    Ok(pool.check()?)
}

#[apply(everywhere!)]
fn buffers_that_come_and_go_like_a_stack_fit_whenever_their_live_bytes_do(rig: &Rig) -> Outcome {
    try_the_rule(rig, true)
}

#[apply(everywhere!)]
fn in_any_order_buffers_fit_while_all_since_it_was_empty_do(rig: &Rig) -> Outcome {
    try_the_rule(rig, false)
}

#[apply(everywhere!)]
fn its_free_parts_are_not_joined(rig: &Rig) -> Outcome {
    let pool = rig.pool(8 * PAGE);
    let room = reserve(pool.default_stream(), 4 * PAGE)?;
    let _kept: Vec<_> = exhaust(&room, PAGE).into_iter().step_by(2).collect();
    let refusal = out_of_memory(room.allocate::<u8>(2 * PAGE));
    assert_eq!((refusal.shortage, refusal.largest_request_bytes), (Shortage::Fragmented, PAGE));
    Ok(())
}

#[apply(everywhere!)]
fn buffers_outlive_it_and_the_rest_goes_back_at_once(rig: &Rig) -> Outcome {
    let pool = rig.pool(8 * PAGE);
    let (room, others) = crowded(rig, &pool, 4)?;
    let (scratch, mut long) = (filled(&room, PAGE, 1_u8)?, filled(&room, 2 * PAGE, 2_u8)?);
    let (short, stream) = (filled(&room, PAGE / 2, 3_u8)?, Stream::clone(&room));
    drop((scratch, room));
    assert_eq!(figures(&pool), [13 * PAGE / 2, 0, 3 * PAGE / 2]);
    let mut next = exhaust(&stream, PAGE / 2);
    assert_eq!(next.len(), 3);
    next.iter_mut().try_for_each(|buffer| buffer.fill(0xEE))?;
    assert!(!out_of_memory(short.try_clone()).within_reservation);
    long.shrink(PAGE)?;
    filled(&stream, PAGE, 0xEE_u8)?;
    assert_filled(&long, 2);
    assert_filled(&short, 3);
    pool.check()?;
    drop((long, short, next, others));
    assert_all_available(&pool);
    Ok(())
}

#[apply(remap_only!)]
fn only_the_pages_under_a_buffer_that_spans_two_pieces_are_mapped(rig: &Rig) -> Outcome {
    let pool = rig.pool(16 * PAGE);
    let (room, others) = crowded(rig, &pool, 6)?;
    let mut buffers = Vec::new();
    // Sizes in quarter pages, and the pages mapped by then.
    for (stamp, (quarters, mapped)) in (1_u8..).zip([(4, 0), (2, 0), (4, 2), (1, 2), (2, 3)]) {
        buffers.push((filled(&room, quarters * PAGE / 4, stamp)?, stamp));
        assert_eq!(pool.status().remapped_pages, mapped);
    }
    buffers.iter().for_each(|(buffer, stamp)| assert_filled(buffer, *stamp));
    others[..8].iter().for_each(|other| assert_filled(other, KEPT));
    Ok(())
}

#[apply(simulated_remap_only!)]
fn a_failure_to_map_leaves_it_all_its_room_and_all_its_waits(rig: &Rig) -> Outcome {
    let pool = rig.pool(8 * PAGE);
    let _others = scatter(pool.default_stream())?;
    let [stream, reader] = new_streams(&pool);
    let room = reserve(&stream, 4 * PAGE)?;
    let mut tally = Tally::apart(rig, &reader)?;
    let (buffer, gate) = (filled(&room, PAGE, 1)?, rig.hold(&reader));
    tally.verify(&buffer, 1)?;
    drop(buffer);

    rig.simulation().fail_call(0);
    assert_fails!(room.allocate::<u8>(4 * PAGE), Error::Driver(_));
    assert_eq!((pool.status().reserved_bytes, pool.status().remapped_pages), (4 * PAGE, 0));
    pool.check()?;
    let whole = filled(&room, 4 * PAGE, 0xEE_u8)?;
    gate.open();
    tally.assert_clean();
    assert_filled(&whole, 0xEE);
    Ok(())
}

#[apply(remap_only!)]
fn a_trim_spares_its_window_before_any_page_is_mapped_there(rig: &Rig) -> Outcome {
    let pool = rig.pool_with(rig.config(8 * PAGE).max_size(Size::bytes(8 * PAGE)));
    let _others = scatter(pool.default_stream())?;
    let room = reserve(&pool.new_stream()?, 2 * PAGE)?;
    assert_eq!(pool.trim()?, 2 * PAGE);
    assert_filled(&filled(&room, 2 * PAGE, 3_u8)?, 3);
    assert_eq!(pool.status().remapped_pages, 2);
    Ok(())
}

#[apply(remap_only!)]
fn its_window_serves_no_other_while_a_buffer_lies_in_it(rig: &Rig) -> Outcome {
    let pool = rig.pool(16 * PAGE);
    let (room, mut others) = crowded(rig, &pool, 6)?;
    drop(room.allocate::<u8>(6 * PAGE)?);
    let survivor = filled(&room, 2 * PAGE, 5_u8)?;
    room.synchronize()?;
    drop(room);
    others.truncate(8);
    // Most pages of that window are free again, so this would take it over and replace the rest.
    filled(pool.default_stream(), 6 * PAGE, 0xEE_u8)?;
    pool.default_stream().synchronize()?;
    assert_filled(&survivor, 5);
    Ok(())
}

#[apply(everywhere!)]
fn every_handover_of_its_memory_waits_for_the_last_use(rig: &Rig) -> Outcome {
    let pool = rig.pool(2 * MIB);
    let [stream, reader, other] = new_streams(&pool);
    let mut tally = Tally::apart(rig, &reader)?;
    let mut read_late = |owner: &Stream, stamp| -> Outcome<_> {
        let (buffer, gate) = (filled(owner, 2 * MIB, stamp)?, rig.hold(&reader));
        Ok(tally.verify(&buffer, stamp).map(|()| gate)?)
    };
    // Into the reservation, within it, and out of it.
    let gate = read_late(&other, 1)?;
    let room = reserve(&stream, 2 * MIB)?;
    filled(&room, 2 * MIB, 0xEE_u8)?;
    gate.open();
    let gate = read_late(&room, 2)?;
    filled(&room, 2 * MIB, 0xEE_u8)?;
    gate.open();
    let gate = read_late(&room, 3)?;
    drop(room);
    filled(&other, 2 * MIB, 0xEE_u8)?;
    gate.open();
    tally.assert_clean();

    // Its own stream's uses count too.
    let (room, mut tally) = (reserve(&stream, 2 * MIB)?, Tally::apart(rig, &stream)?);
    let (buffer, gate) = (filled(&room, 2 * MIB, 4)?, rig.hold(&stream));
    tally.verify(&buffer, 4)?;
    drop((buffer, room));
    filled(&other, 2 * MIB, 0xEE_u8)?;
    gate.open();
    tally.assert_clean();
    Ok(())
}

#[apply(everywhere!)]
fn what_a_shrink_a_hold_or_a_graph_gives_up_goes_back_to_it(rig: &Rig) -> Outcome {
    let pool = rig.pool(4 * MIB);
    let stream = pool.new_stream()?;
    let room = reserve(&stream, 2 * MIB)?;
    assert_eq!(*room, stream);
    let mut buffer = filled(&room, 2 * MIB / 4, 1_u32)?;
    rig.snapshot(&stream, &buffer)?;
    buffer.shrink(MIB / 4)?;
    assert_eq!(figures(&pool), [2 * MIB, MIB, 2 * MIB]);

    let hold = pool.hold_frees();
    drop(room.allocate::<u8>(MIB)?);
    out_of_memory(room.allocate::<u8>(1));
    drop(hold);

    let (mut graph, outside) = room.capture(|| {
        let temporary = rig.snapshot(&room, &buffer)?;
        rig.add(&stream, &mut buffer, &temporary, 1)?;
        drop(temporary);
        stream.allocate::<u8>(MIB)
    })?;
    assert_eq!(figures(&pool), [3 * MIB, 0, MIB]);
    // SAFETY: nothing else is at work.
    unsafe { graph.launch() }?;
    assert_filled(&buffer, 2);
    drop((graph, outside));
    assert_eq!(figures(&pool), [2 * MIB, MIB, 2 * MIB]);
    Ok(())
}

#[apply(tight_slabs_only!)]
fn a_compaction_moves_its_buffers_only_once_it_has_ended(rig: &Rig) -> Outcome {
    let pool = rig.pool(4 * MIB);
    let stream = pool.default_stream();
    let below = stream.allocate::<u8>(2 * MIB)?;
    let room = reserve(stream, 2 * MIB)?;
    let mut buffer = filled(&room, MIB, 7_u8)?;
    drop(below);
    assert_eq!(stream.compact(&mut [&mut buffer])?.moved_buffers, 0);
    drop(room);
    assert_eq!(stream.compact(&mut [&mut buffer])?.moved_buffers, 1);
    assert_filled(&buffer, 7);
    Ok(())
}

#[apply(default_fit!)]
fn wiping_and_the_checking_mode_work_within_it(rig: &Rig) -> Outcome {
    let settings: [fn(Config) -> Config; 2] = [|it| it.wipe_on_free(true), |it| it.checking(true)];
    for setting in settings {
        let pool = rig.pool_with(setting(rig.config(4 * MIB)));
        let room = reserve(pool.default_stream(), MIB)?;
        let largest = out_of_memory(room.allocate::<u8>(2 * MIB)).largest_request_bytes;
        for _ in 0..3 {
            drop(filled(&room, largest, 0x5E_u8)?);
            assert_eq!(pool.status().free_bytes, 3 * MIB);
            assert!(!room.allocate::<u8>(largest)?.to_vec()?.contains(&0x5E));
        }
    }
    Ok(())
}

#[apply(everywhere!)]
fn absurd_sizes_are_refused_and_tiny_ones_get_a_grain(rig: &Rig) -> Outcome {
    let pool = rig.pool(2 * MIB);
    for bytes in [2 * MIB + 1, usize::MAX / 2, usize::MAX] {
        let refusal = out_of_memory(pool.default_stream().reserve(bytes, Duration::MAX));
        assert_eq!((refusal.shortage, refusal.within_reservation), (Shortage::NeverFits, false));
    }
    let _other = pool.new_stream()?.allocate::<u8>(1)?;
    for bytes in [0, 1, 256] {
        assert_eq!(exhaust(&*reserve(pool.default_stream(), bytes)?, 1).len(), 1);
    }
    Ok(())
}

#[apply(default_fit!)]
fn a_block_that_the_checking_mode_detains_moves_no_later_buffer(rig: &Rig) -> Outcome {
    let pool = rig.pool_with(rig.config(64 * MIB).checking(true));
    let (room, with_guards) = (reserve(pool.default_stream(), 4096)?, |bytes: usize| bytes - 512);
    drop(room.allocate::<u8>(with_guards(2048))?);
    let _first = room.allocate::<u8>(with_guards(1024))?;
    Ok(room.allocate::<u8>(with_guards(3072)).map(drop)?)
}
