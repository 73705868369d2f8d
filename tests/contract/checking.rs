//! Finding users' overruns and uses after free: by the checking mode, and by compute-sanitizer.

use std::thread;

use cuslab::simulation::Simulation;
use cuslab::{Config, Corruption, Damage, Error, Pool, Size, Spillable};

use crate::rig::*;

const SANITIZER: [&str; 3] = ["compute-sanitizer", "--tool=memcheck", "--error-exitcode=86"];

fn checked(rig: &Rig) -> Pool {
    rig.pool_with(rig.config(16 * MIB).checking(true))
}

#[track_caller]
fn the_damage(result: cuslab::Result<()>) -> Corruption {
    match result {
        Err(Error::Corruption(mut found)) if found.len() == 1 => found.remove(0),
        other => panic!("not one finding: {other:?}"),
    }
}

/// Buffers cross streams, shrink and move, and are freed while their work is queued.
fn correct_program(rig: &Rig, pool: &Pool) -> Outcome {
    let streams = new_streams::<3>(pool);
    let mut state = filled(pool.default_stream(), 5000, 0)?;
    for stream in streams.iter().cycle().take(300) {
        let mut next = stream.allocate(state.len())?;
        rig.add(stream, &mut next, &state, 1)?;
        next.shrink(state.len() - 7)?;
        state = next;
    }
    streams[0].compact(&mut [&mut state])?;
    let mut key = Spillable::from(state);
    key.spill()?;
    let (stream, state) = (&streams[1], key.restore(&streams[1])?);
    let (mut graph, result) =
        stream.capture(|| rig.snapshot(stream, &rig.snapshot(stream, state)?))?;
    // SAFETY: nothing else is using its buffers.
    unsafe { graph.launch() }?;
    assert_filled(&result, 300);
    Ok(pool.deallocate(result)?)
}

#[apply(everywhere!)]
fn a_write_one_element_out_of_bounds_is_reported_with_the_buffers_call_site(rig: &Rig) -> Outcome {
    let pool = checked(rig);
    for len in [1, 64, 1000, 65_536] {
        for (offset, damage) in [(4 * len as isize, Damage::Overrun), (-4, Damage::Underrun)] {
            let (mut buffer, line) = (pool.request::<u32>(len).label("field").allocate()?, line!());
            let _neighbour = pool.allocate::<u32>(len)?;
            let stray = buffer.address().wrapping_add_signed(offset as i64);
            rig.poke(pool.default_stream(), stray, 0, Some(&mut buffer))?;

            let found = the_damage(pool.check());
            assert_eq!((found.damage, found.offset, found.buffer.bytes), (damage, offset, 4 * len));
            assert_mentions(&found, &["field", &format!("{}:{line}:", file!())]);
            assert_eq!(the_damage(pool.deallocate(buffer)), found);
        }
    }
    Ok(())
}

#[apply(everywhere!)]
fn an_overrun_is_still_reported_after_the_buffer_is_dropped_or_shrunk(rig: &Rig) -> Outcome {
    let pool = checked(rig);
    let mut buffer = pool.allocate::<u32>(5000)?;
    buffer.shrink(100)?;
    rig.poke(pool.default_stream(), buffer.address() + 400, 0, Some(&mut buffer))?;
    drop(buffer);
    assert_eq!(the_damage(pool.check()).damage, Damage::Overrun);
    Ok(())
}

#[apply(everywhere!)]
fn a_write_after_the_free_is_reported(rig: &Rig) -> Outcome {
    let pool = checked(rig);
    let (address, line) = (pool.allocate::<u32>(100)?.address(), line!());
    let _would_get_the_block = pool.allocate::<u32>(100)?;
    rig.poke(pool.default_stream(), address + 40, 0, None)?;
    let found = the_damage(pool.check());
    assert_eq!((found.damage, found.offset), (Damage::WriteAfterFree, 40));
    assert_mentions(found, &["after the free", &format!("{}:{line}:", file!())]);
    Ok(())
}

#[apply(everywhere!)]
fn fresh_and_freed_memory_is_poisoned(rig: &Rig) -> Outcome {
    let pool = checked(rig);
    assert!(pool.allocate::<f64>(100)?.to_vec()?.iter().all(|x| x.is_nan()));
    assert!(pool.allocate_pinned::<f32>(100)?.as_slice()?.iter().all(|x| x.is_nan()));
    let address = filled(pool.default_stream(), 100, 7_u8)?.address();
    assert!(!rig.foreign().read(pool.default_stream().raw(), address, 100)?.contains(&7));
    Ok(())
}

#[apply(everywhere!)]
fn a_correct_program_is_silent_and_can_still_fill_the_pool(rig: &Rig) -> Outcome {
    let pool = checked(rig);
    correct_program(rig, &pool)?;
    pool.check()?;
    let largest = pool.status().largest_request_bytes;
    assert!(largest > 15 * MIB);
    for _ in 0..3 {
        pool.allocate::<u8>(largest)?;
    }
    Ok(())
}

#[apply(default_fit!)]
fn the_environment_switches_checking_on_in_any_program(rig: &Rig) -> Outcome {
    if rig.role().is_some() {
        let pool = Pool::initialize(rig.on_device(Config::default().size(Size::bytes(MIB))))?;
        let mut buffer = pool.allocate::<u32>(100)?;
        rig.poke(pool.default_stream(), buffer.address() + 400, 0, Some(&mut buffer))?;
    } else {
        let printed = rig.rerun("overrun").env("CUSLAB_CHECKING", "1").succeed()?;
        assert_mentions(printed, &["a write past the end", file!()]);
    }
    Ok(())
}

#[apply(gpu_only!)]
fn compute_sanitizer_reports_an_overrun_and_a_write_after_free(rig: &Rig) -> Outcome {
    if let Some(role) = rig.role() {
        rig.expect_remains();
        let pool = Pool::initialize(rig.config(16 * MIB))?;
        let (_scattered, len) = match rig.remaps {
            true => (scatter(pool.default_stream())?, PAGE + 256),
            false => (Vec::new(), 256),
        };
        let (buffer, _neighbour) = (pool.allocate::<u8>(len)?, pool.allocate::<u32>(64)?);
        let stray = buffer.address() + if role == "overrun" { len as u64 } else { 0 };
        let _kept = (role == "overrun").then_some(buffer);
        rig.poke(pool.default_stream(), stray, 0, None)?;
        // The tool may end the context at the write, or let it pass.
        let _ = pool.default_stream().synchronize();
    } else {
        for role in ["overrun", "write after free"] {
            let (code, printed) = rig.rerun_under(&SANITIZER, role).finish()?;
            assert_mentions(&printed, &["Invalid __global__ write of size 4", "poke"]);
            assert_eq!(code, Some(86), "{printed}");
        }
    }
    Ok(())
}

#[apply(gpu_only!)]
fn compute_sanitizer_knows_the_end_of_a_buffer_that_grew(rig: &Rig) -> Outcome {
    if let Some(role) = rig.role() {
        rig.expect_remains();
        let pool = Pool::initialize(rig.config(16 * MIB))?;
        let mut buffer = pool.allocate::<u8>(40_000)?;
        let address = buffer.address();
        buffer.resize(100_000)?;
        // Under the tool a remapping pool passes through, and there a buffer always moves.
        assert_eq!(buffer.address() == address, !rig.remaps);
        let offset = if role == "overrun" { 100_000 } else { 99_996 };
        rig.poke(pool.default_stream(), buffer.address() + offset, 0, None)?;
        // The tool may end the context at the write, or let it pass.
        let _ = pool.default_stream().synchronize();
    } else {
        assert_mentions(rig.rerun_under(&SANITIZER, "correct").succeed()?, &["SUMMARY: 0 errors"]);
        let (code, printed) = rig.rerun_under(&SANITIZER, "overrun").finish()?;
        assert_mentions(&printed, &["Invalid __global__ write of size 4", "poke"]);
        assert_eq!(code, Some(86), "{printed}");
    }
    Ok(())
}

#[apply(gpu_only!)]
fn compute_sanitizer_is_silent_on_a_correct_program(rig: &Rig) -> Outcome {
    if rig.role().is_some() {
        let pool = rig.pool(16 * MIB);
        correct_program(rig, &pool)?;
        // What needs remapping without the tool must fit under it too.
        let _scattered = if rig.remaps { scatter(pool.default_stream())? } else { Vec::new() };
        let long = filled(pool.default_stream(), PAGE / 4 + 100, 7)?;
        assert_filled(&rig.snapshot(pool.default_stream(), &long)?, 7);
        Ok(())
    } else {
        assert_mentions(rig.rerun_under(&SANITIZER, "correct").succeed()?, &["SUMMARY: 0 errors"]);
        Ok(())
    }
}

#[apply(gpu_only!)]
fn compute_sanitizer_is_silent_on_the_checking_modes_own_reads(rig: &Rig) -> Outcome {
    if rig.role().is_some() {
        let pool = checked(rig);
        correct_program(rig, &pool)?;
        Ok(pool.check()?)
    } else {
        assert_mentions(rig.rerun_under(&SANITIZER, "correct").succeed()?, &["SUMMARY: 0 errors"]);
        Ok(())
    }
}

#[apply(tight_slabs_only!)]
fn a_check_does_not_read_memory_that_another_thread_gives_back_meanwhile(rig: &Rig) -> Outcome {
    let pool = rig.pool_with(rig.config(MIB).checking(true).pass_through(true));
    let (stream, freed) = (pool.new_stream()?, pool.allocate::<u8>(512)?);
    let mut busy = stream.allocate::<u8>(256)?;
    let gate = rig.hold(&stream);
    busy.fill(1)?;
    thread::scope(|scope| {
        let check = scope.spawn(|| pool.check());
        // The free comes while the check waits for the held stream.
        let free = scope.spawn(|| {
            let_others_start();
            drop(freed);
        });
        gate.open_during(|| free.join().unwrap());
        Ok(check.join().unwrap()?)
    })
}

#[apply(simulation_only!)]
fn a_capture_on_another_device_does_not_hinder_a_check(rig: &Rig) -> Outcome {
    let pool = checked(rig);
    let elsewhere = Pool::initialize(rig.config(PAGE).simulation(&Simulation::new(GIB)))?;
    let _live = pool.allocate::<u8>(100)?;
    elsewhere.default_stream().capture(|| pool.check())?;
    Ok(())
}

#[apply(default_fit!)]
fn a_check_waits_for_a_compaction_on_a_stream_that_is_gone(rig: &Rig) -> Outcome {
    let pool = rig.pool_with(rig.config(MIB).checking(true));
    let (gap, mut lent) = (pool.allocate::<u8>(64 * KIB)?, pool.allocate::<u8>(1000)?);
    drop(gap);
    assert_eq!(pool.new_stream()?.compact(&mut [&mut lent])?.moved_buffers, 1);
    Ok(pool.check()?)
}
