//! One live buffer on several streams and threads: what waits for what, and what does not.

use std::sync::{Barrier, mpsc};
use std::thread;

use cuslab::Buffer;

use crate::rig::*;

const LEN: usize = 4096;

#[apply(everywhere!)]
fn a_read_waits_for_a_write_on_another_stream(rig: &Rig) -> Outcome {
    let pool = rig.pool(MIB);
    let [a, b] = new_streams(&pool);
    let mut data = a.allocate_from(&[1; LEN])?;
    let gate = rig.hold(&a);
    data.fill(2)?;
    let seen = rig.snapshot(&b, &data)?;
    gate.open();
    assert_filled(&seen, 2);
    Ok(())
}

#[apply(everywhere!)]
fn reads_overlap_and_a_write_waits_for_all_of_them(rig: &Rig) -> Outcome {
    let pool = rig.pool(MIB);
    let [a, b, c, d] = new_streams(&pool);
    let mut data = filled(&a, LEN, 1)?;
    let gate = rig.hold(&b);
    let seen = [rig.snapshot(&b, &data)?, rig.snapshot(&c, &data)?];
    c.synchronize()?;
    d.fill(&mut data, 2)?;
    gate.open();
    seen.iter().for_each(|seen| assert_filled(seen, 1));
    assert_filled(&data, 2);
    Ok(())
}

#[apply(everywhere!)]
fn disjoint_views_do_not_wait_for_each_other_and_a_read_of_the_whole_sees_both(
    rig: &Rig,
) -> Outcome {
    let pool = rig.pool(MIB);
    let [a, b, c] = new_streams(&pool);
    // The buffer's own stream is the held one, which is the harder case.
    for home in [&c, &a] {
        let mut data = filled(home, 2 * LEN, 0)?;
        let (mut front, mut back) = data.split_at_mut(LEN)?;
        let gate = rig.hold(&a);
        a.fill(&mut front, 1)?;
        b.fill(&mut back, 2)?;
        b.synchronize()?;
        let seen = rig.snapshot(&c, &data)?;
        gate.open();
        assert_filled(&*seen.slice(..LEN)?, 1);
        assert_filled(&*seen.slice(LEN..)?, 2);
    }
    Ok(())
}

#[apply(everywhere!)]
fn limbs_wait_for_uses_before_the_split(rig: &Rig) -> Outcome {
    let pool = rig.pool(MIB);
    let streams = new_streams::<4>(&pool);
    let gate = rig.hold(pool.default_stream());
    let mut limbs = filled(pool.default_stream(), 4 * LEN, 99)?;
    for (index, mut limb) in limbs.chunks_mut(LEN)?.enumerate() {
        streams[index].fill(&mut limb, index)?;
    }
    gate.open();
    for (index, limb) in limbs.chunks(LEN)?.enumerate() {
        assert_filled(&limb, index);
    }
    Ok(())
}

#[apply(default_fit!)]
fn a_declared_write_is_ordered_like_an_argument(rig: &Rig) -> Outcome {
    let pool = rig.pool(MIB);
    let [a, b] = new_streams(&pool);
    let mut word = filled(&a, 1, 0)?;
    let gate = rig.hold(&b);
    rig.poke(&b, word.address(), 9, Some(&mut word))?;
    let seen = rig.snapshot(&a, &word)?;
    gate.open();
    assert_filled(&seen, 9);
    Ok(())
}

#[apply(default_fit!)]
fn a_buffer_may_be_used_on_another_pools_stream(rig: &Rig) -> Outcome {
    let (pool, other) = (rig.pool(4 * LEN), rig.pool(MIB));
    let data = filled(pool.default_stream(), LEN, 1)?;
    let gate = rig.hold(other.default_stream());
    let seen = rig.snapshot(other.default_stream(), &data)?;
    drop(data);
    let _next_owner = filled(pool.default_stream(), LEN, 2_u32)?;
    gate.open();
    assert_filled(&seen, 1);
    Ok(())
}

#[apply(default_fit!)]
fn two_threads_that_share_a_borrow_both_follow_the_write_and_delay_the_next(rig: &Rig) -> Outcome {
    let pool = rig.pool(MIB);
    let [writer, b, c] = new_streams(&pool);
    let mut data = filled(&writer, LEN, 0)?;
    // On one stream, a thread must not rely on a wait that the other has yet to queue.
    for (round, readers) in (1..=40).zip([[&b, &c], [&b, &b]].into_iter().cycle()) {
        let (written, read) = (rig.hold(&writer), rig.hold(&c));
        data.fill(round)?;
        let start = Barrier::new(2);
        let seen = thread::scope(|scope| {
            let read = |stream| {
                start.wait();
                rig.snapshot(stream, &data)
            };
            readers.map(|stream| scope.spawn(move || read(stream))).map(|each| each.join().unwrap())
        });
        data.fill(0)?;
        written.open();
        read.open();
        for seen in seen {
            assert_filled(&*seen?, round);
        }
    }
    Ok(())
}

#[apply(everywhere!)]
fn buffers_handed_between_threads_keep_their_data_in_a_crowded_pool(rig: &Rig) -> Outcome {
    const THREADS: usize = 4;
    let pool = &rig.pool(2 * MIB);
    let (mut senders, receivers): (Vec<_>, Vec<_>) =
        (0..THREADS).map(|_| mpsc::channel::<(Buffer<u8>, u8)>()).unzip();
    senders.rotate_left(1);
    thread::scope(|scope| {
        let spawn = |(seed, (next, inbox)): (u64, (mpsc::Sender<_>, mpsc::Receiver<_>))| {
            scope.spawn(move || -> Outcome {
                let (stream, mut random) = (pool.new_stream()?, fastrand::Rng::with_seed(seed));
                let mut tally = Tally::new(rig, &stream)?;
                for _ in 0..300 {
                    let (bytes, stamp) = (random.usize(1..64 * KIB), random.u8(..));
                    next.send((filled(&stream, bytes, stamp)?, stamp))?;
                    let (theirs, stamp) = inbox.recv()?;
                    tally.verify(&theirs, stamp)?;
                }
                tally.assert_clean();
                Ok(())
            })
        };
        let threads: Vec<_> = (0..).zip(senders.into_iter().zip(receivers)).map(spawn).collect();
        threads.into_iter().try_for_each(|thread| thread.join().unwrap())
    })?;
    assert_all_available(pool);
    Ok(())
}
