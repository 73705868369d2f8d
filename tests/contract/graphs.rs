//! Captures begun on our streams: the graph keeps its memory, and its launches are ordered.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread;

use cuslab::{Error, Graph, Spillable};

use crate::rig::*;

const LEN: usize = MIB / 4;

fn launch(graph: &mut Graph) -> cuslab::Result<()> {
    // SAFETY: no test here has another thread, an adapter or a pinned slice at work meanwhile.
    unsafe { graph.launch() }
}

#[apply(everywhere!)]
fn a_graph_keeps_its_temporaries_while_the_pool_serves_others(rig: &Rig) -> Outcome {
    let pool = rig.pool(4 * MIB);
    let [stream, other] = new_streams(&pool);
    let mut state = filled(&stream, LEN, 0)?;
    rig.snapshot(&stream, &state)?;
    let (mut graph, ()) = stream.capture(|| {
        let temporary = rig.snapshot(&stream, &state)?;
        rig.add(&stream, &mut state, &temporary, 1)
    })?;
    assert_filled(&state, 0);
    assert_eq!(pool.status().held_bytes, MIB);

    for (round, asker) in (1..=4).zip([&stream, &other].into_iter().cycle()) {
        let mut others = exhaust(asker, MIB);
        assert_eq!(others.len(), 2);
        others.iter_mut().try_for_each(|buffer| buffer.fill(0xEE))?;
        launch(&mut graph)?;
        assert_filled(&state, round);
        others.iter().for_each(|buffer| assert_filled(buffer, 0xEE));
    }
    drop((graph, state));
    assert_all_available(&pool);
    Ok(())
}

#[apply(everywhere!)]
fn a_graph_keeps_earlier_allocations_until_it_is_dropped_and_has_run(rig: &Rig) -> Outcome {
    let pool = rig.pool(2 * MIB);
    let [home, stream] = new_streams(&pool);
    let (input, mut output) = (filled(&home, LEN, 7_u32)?, stream.allocate(LEN)?);
    let (mut graph, ()) = stream.capture(|| stream.copy(&mut output, &input))?;
    drop(input);
    out_of_memory(home.allocate::<u8>(1));
    assert_fails!(pool.shutdown(), Error::StillInUse { .. });

    let gate = rig.hold(&stream);
    launch(&mut graph)?;
    drop(graph);
    let _next_owner = filled(&home, LEN, 9_u32)?;
    gate.open();
    assert_filled(&output, 7);
    Ok(())
}

#[apply(everywhere!)]
fn blocks_are_reused_within_a_capture(rig: &Rig) -> Outcome {
    let pool = rig.pool(2 * MIB);
    let stream = pool.default_stream();
    rig.snapshot(stream, &filled(stream, 1, 0)?)?;
    let (mut graph, result) = stream.capture(|| {
        (0..20).try_fold(filled(stream, LEN, 0)?, |last, _| {
            let mut next = stream.allocate(LEN)?;
            rig.add(stream, &mut next, &last, 1).map(|()| next)
        })
    })?;
    launch(&mut graph)?;
    assert_filled(&result, 20);
    Ok(())
}

#[apply(everywhere!)]
fn a_launch_is_ordered_with_other_streams_as_a_kernel_is(rig: &Rig) -> Outcome {
    let pool = rig.pool(4 * MIB);
    let [writer, stream, reader] = new_streams(&pool);
    let (mut input, mut output) = (filled(&writer, LEN, 1)?, filled(&stream, LEN, 0)?);
    let (mut graph, ()) = stream.capture(|| stream.copy(&mut output, &input))?;
    let gate = rig.hold(&writer);
    input.fill(2)?;
    launch(&mut graph)?;
    let seen = rig.snapshot(&reader, &output)?;
    gate.open();
    assert_filled(&seen, 2);
    Ok(())
}

#[apply(everywhere!)]
fn a_block_taken_in_a_capture_follows_its_last_owner_at_the_launch(rig: &Rig) -> Outcome {
    let pool = rig.pool(MIB);
    let [last_owner, stream] = new_streams(&pool);
    let gate = rig.hold(&last_owner);
    drop(filled(&last_owner, LEN, 1_u32)?);
    let (mut graph, result) = stream.capture(|| filled(&stream, LEN, 2_u32))?;
    launch(&mut graph)?;
    gate.open();
    last_owner.synchronize()?;
    assert_filled(&result, 2);
    Ok(())
}

#[apply(default_fit!)]
fn what_cannot_be_captured_is_refused_and_the_capture_stays_valid(rig: &Rig) -> Outcome {
    let pool = rig.pool(MIB);
    let stream = pool.default_stream();
    let mut buffer = filled(stream, 100, 1_u32)?;
    let (mut graph, ()) = stream.capture(|| {
        assert_fails!(buffer.to_vec(), Error::Capturing { .. });
        assert_fails!(stream.synchronize(), Error::Capturing { .. });
        assert_fails!(stream.capture(|| Ok(())), Error::Capturing { .. });
        assert_fails!(stream.compact(&mut [&mut buffer]), Error::Capturing { .. });
        out_of_memory(stream.allocate::<u8>(MIB));
        let elsewhere = thread::scope(|scope| scope.spawn(|| buffer.fill(3)).join().unwrap());
        assert_fails!(elsewhere, Error::Capturing { .. });
        buffer.fill(2)
    })?;
    launch(&mut graph)?;
    assert_filled(&buffer, 2);
    Ok(())
}

#[apply(everywhere!)]
fn another_stream_takes_the_memory_that_a_capturing_stream_had_freed(rig: &Rig) -> Outcome {
    let pool = rig.pool(MIB);
    let [stream, other] = new_streams(&pool);
    let gate = rig.hold(&stream);
    drop(filled(&stream, LEN, 1_u32)?);
    let (_graph, taken) = stream.capture(|| filled(&other, LEN, 2_u32))?;
    gate.open();
    stream.synchronize()?;
    assert_filled(&taken, 2);
    Ok(())
}

#[apply(everywhere!)]
fn a_capture_that_fails_or_panics_gives_its_memory_back(rig: &Rig) -> Outcome {
    let pool = rig.pool(MIB);
    let stream = pool.default_stream();
    out_of_memory(stream.capture(|| filled(stream, LEN, 1_u32)?.try_clone()));
    let panics = || stream.capture::<()>(|| panic!("{:?}", filled(stream, LEN, 1_u32)));
    assert!(catch_unwind(AssertUnwindSafe(panics)).is_err());
    assert_filled(&*filled(stream, LEN, 2_u32)?, 2);
    Ok(())
}

#[apply(default_fit!)]
fn a_graph_keeps_the_pinned_buffers_that_it_copies(rig: &Rig) -> Outcome {
    let pool = rig.pool(MIB);
    let (source, mut target) = (pool.allocate_pinned_from(&ramp(64))?, pool.allocate(64)?);
    let (mut graph, ()) = pool.default_stream().capture(|| target.copy_from(&source))?;
    drop(source);
    let _other = pool.allocate_pinned_from(&[0_u32; 64])?;
    launch(&mut graph)?;
    assert_eq!(target.to_vec()?, ramp(64));
    Ok(())
}

#[apply(everywhere!)]
fn spilling_and_restoring_are_refused_in_a_capture_and_lose_nothing(rig: &Rig) -> Outcome {
    let pool = rig.pool(2 * MIB);
    let stream = pool.default_stream();
    let mut resident = Spillable::from(filled(stream, LEN, 7_u32)?);
    let mut spilled = Spillable::from(pool.allocate_pinned_from(&[8_u32; 100])?);
    stream.capture(|| {
        assert_fails!(resident.spill(), Error::Capturing { .. });
        assert_fails!(spilled.restore(stream), Error::Capturing { .. });
        Ok(())
    })?;
    assert_filled(resident.on_device().unwrap(), 7);
    assert_filled(spilled.restore(stream)?, 8);
    Ok(())
}

#[apply(everywhere!)]
fn a_wiped_buffers_block_is_not_reused_within_a_capture(rig: &Rig) -> Outcome {
    let pool = rig.pool(4096);
    let stream = pool.default_stream();
    stream.allocate_zeroed::<u8>(4096)?;
    let (mut graph, later) = stream.capture(|| {
        stream.request::<u8>(512).wipe_on_free().allocate()?.fill(0x5E)?;
        stream.allocate::<u8>(512)
    })?;
    launch(&mut graph)?;
    assert_filled(&later, 0);
    Ok(())
}

#[apply(everywhere!)]
fn an_input_that_the_graph_would_overwrite_is_refused(rig: &Rig) -> Outcome {
    let pool = rig.pool(MIB);
    let stream = pool.default_stream();
    let (_graph, (mut input, _output)) = stream.capture(|| {
        drop(filled(stream, 512, 1_u8)?);
        let input = stream.allocate::<u8>(512)?;
        input.try_clone().map(|output| (input, output))
    })?;
    assert_mentions(assert_fails!(input.fill(9), Error::GraphInput), &["before the capture"]);
    Ok(())
}

#[apply(default_fit!)]
fn a_key_that_a_graph_uses_is_not_spilled(rig: &Rig) -> Outcome {
    let pool = rig.pool(4 * MIB);
    let stream = pool.default_stream();
    let (key, mut seen) = (filled(stream, MIB, 1_u8)?, stream.allocate(MIB)?);
    let (mut graph, ()) = stream.capture(|| stream.copy(&mut seen, &key))?;
    let mut keys = [key, filled(stream, MIB, 1_u8)?].map(Spillable::from);
    assert!(Spillable::spill_first(&mut keys)? && keys[1].on_host().is_some());
    assert!(!Spillable::spill_first(&mut keys)?);
    keys[0].restore(stream)?.fill(2)?;
    // SAFETY: none of its buffers is borrowed.
    unsafe { graph.launch() }?;
    assert_filled(&seen, 2);
    drop(graph);
    assert!(keys[0].spill()?);
    Ok(())
}
