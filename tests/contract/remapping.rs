//! With remapping, a request fails only if the wholly free pages can't hold it.

use cuslab::{Buffer, Error, Pool, Shortage, Size, Stream};

use crate::rig::*;

#[apply(remap_only!)]
fn scattered_pages_serve_one_block_and_no_other_block_changes(rig: &Rig) -> Outcome {
    let pool = rig.pool(16 * PAGE);
    let kept = scatter(pool.default_stream())?;
    let addresses: Vec<_> = kept.iter().map(|buffer| buffer.address()).collect();
    assert_eq!(pool.status().largest_request_bytes, 8 * PAGE);

    let words = ramp(8 * PAGE / 4);
    let joined = pool.allocate_from(&words)?;
    assert!(joined.to_vec()? == words);
    kept.iter().for_each(|buffer| assert_filled(buffer, KEPT));
    assert!(kept.iter().map(|buffer| buffer.address()).eq(addresses));
    let status = pool.status();
    assert_eq!((status.total_bytes, status.free_bytes), (16 * PAGE, 0));
    assert_eq!(status.remapped_pages, 8);
    if let Some(gpu) = rig.if_simulated() {
        assert_eq!(gpu.counts().device_bytes, 16 * PAGE);
    }
    drop((joined, kept));
    assert_all_available(&pool);
    Ok(())
}

#[apply(remap_only!)]
fn a_remapped_block_takes_only_its_own_bytes_of_its_last_page(rig: &Rig) -> Outcome {
    let pool = rig.pool(4 * PAGE);
    let stream = pool.default_stream();
    let _kept = scatter(stream)?;
    let joined = filled(stream, PAGE + 1000, 1_u8)?;
    assert_eq!(joined.granted_bytes(), PAGE + 1024);
    let rest = filled(stream, PAGE - 1024, 2_u8)?;
    assert_eq!(pool.status().free_bytes, 0);
    assert_filled(&joined, 1);
    assert_filled(&rest, 2);
    Ok(())
}

#[apply(remap_only!)]
fn a_refusal_says_what_lies_in_partly_used_pages(rig: &Rig) -> Outcome {
    let pool = rig.pool(8 * PAGE);
    let stream = pool.default_stream();
    let mut quarters = exhaust(stream, PAGE / 4);
    quarters.sort_by_key(|buffer| buffer.address());
    // Pages 2 and 5 become free. Each other page keeps its second quarter.
    let is_kept = |at: usize| at % 4 == 1 && ![2, 5].contains(&(at / 4));
    let _kept: Vec<_> = quarters.into_iter().enumerate().filter(|(at, _)| is_kept(*at)).collect();

    let largest = PAGE / 2 + 2 * PAGE + PAGE / 4;
    let refusal = out_of_memory(stream.allocate::<u8>(largest + 1));
    assert_eq!(refusal.shortage, Shortage::Fragmented);
    let status = pool.status();
    for figures in [
        (refusal.largest_request_bytes, refusal.partly_used_page_bytes),
        (status.largest_request_bytes, status.partly_used_page_bytes),
    ] {
        assert_eq!(figures, (largest, 6 * 3 * PAGE / 4));
    }
    assert_mentions(&refusal, &["9.00 MiB", "partly used pages", "0 pages have been remapped"]);
    let words = ramp(largest / 4);
    assert!(stream.allocate_from(&words)?.to_vec()? == words);
    assert_eq!(out_of_memory(stream.allocate::<u8>(9 * PAGE)).shortage, Shortage::NeverFits);
    Ok(())
}

#[apply(remap_only!)]
fn a_block_on_both_ends_of_one_page_never_overlaps_itself(rig: &Rig) -> Outcome {
    let pool = rig.pool(PAGE);
    let stream = pool.default_stream();
    let [start, middle, end] = [2, 2, 4].map(|eighths| stream.allocate::<u8>(eighths * PAGE / 8));
    let mut middle = middle?;
    drop((start?, end?));
    let mut longest = 3 * PAGE / 4;
    for _ in 0..2 {
        middle.fill(KEPT)?;
        assert_eq!(pool.status().largest_request_bytes, longest);
        let words = ramp(longest / 4);
        assert!(stream.allocate_from(&words)?.to_vec()? == words);
        assert_filled(&middle, KEPT);
        longest += middle.len() / 2;
        middle.shrink(middle.len() / 2)?;
    }
    Ok(())
}

#[apply(tight_slabs_only!)]
fn a_slab_says_when_remapping_would_have_served(rig: &Rig) -> Outcome {
    let pool = rig.pool(8 * PAGE);
    let kept = scatter(pool.default_stream())?;
    assert_mentions(out_of_memory(pool.allocate::<u8>(4 * PAGE)), &["`remap`", "would have"]);
    drop(kept);

    let mut halves = exhaust(pool.default_stream(), PAGE / 2);
    halves.sort_by_key(|buffer| buffer.address());
    let _kept: Vec<_> = halves.into_iter().step_by(2).collect();
    let refusal = out_of_memory(pool.allocate::<u8>(2 * PAGE));
    assert_eq!(refusal.shortage, Shortage::Fragmented);
    assert!(!refusal.to_string().contains("remap"), "{refusal}");
    Ok(())
}

#[apply(remap_only!)]
fn the_asking_stream_waits_for_the_pages_last_users_and_the_host_does_not(rig: &Rig) -> Outcome {
    let pool = rig.pool(8 * PAGE);
    let [a, b, c] = new_streams(&pool);
    let mut tally = Tally::new(rig, &rig.pool(PAGE).new_stream()?)?;
    let _kept = scatter(&a)?;
    let gate = rig.hold(&a);
    drop((0..4).map(|_| filled(&a, PAGE, 1_u8)).collect::<Result<Vec<_>, _>>()?);

    // The first makes a window. The second finds it, and waits for its own use of it too.
    drop(filled(&b, 4 * PAGE, 2_u8)?);
    let joined = filled(&c, 4 * PAGE, 3_u8)?;
    assert_eq!(pool.status().remapped_pages, 4);
    gate.open();
    a.synchronize()?;
    tally.verify(&joined, 3)?;
    tally.assert_clean();
    Ok(())
}

#[apply(remap_only!)]
fn a_page_is_reused_in_the_slab_only_after_its_uses_in_a_window(rig: &Rig) -> Outcome {
    let pool = rig.pool(8 * PAGE);
    let [a, b] = new_streams(&pool);
    let elsewhere = rig.pool(2 * PAGE).new_stream()?;
    let _kept = scatter(&a)?;
    let joined = filled(&a, 2 * PAGE / 4, 7_u32)?;
    let mut seen = b.allocate::<u32>(2 * PAGE / 4)?;
    let gate = rig.hold(&b);
    b.copy(&mut seen, &joined)?;
    drop(joined);
    let _next_owners = [filled(&a, PAGE, 0xEE_u8)?, filled(&a, PAGE, 0xEE_u8)?];
    gate.open();
    assert_filled(&elsewhere.allocate_from(&seen)?, 7);
    Ok(())
}

/// Requests of irregular sizes, which keep the pool nearly full.
fn run_round(pool: &Pool, seed: u64) -> Outcome {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut live: Vec<_> = (0..12).map(|_| None).collect();
    for _ in 0..200 {
        let slot = &mut live[random.usize(..12)];
        *slot = None;
        let most = (pool.status().largest_request_bytes / 2).max(1);
        let mut buffer = pool.allocate::<u8>(random.usize(1..=16 * PAGE).min(most))?;
        buffer.slice_mut(..1)?.fill(1)?;
        *slot = Some(buffer);
    }
    Ok(())
}

#[apply(remap_only!)]
fn a_job_that_repeats_stops_remapping(rig: &Rig) -> Outcome {
    for seed in 0..3 {
        let pool = rig.pool(64 * PAGE);
        let _lasting = pool.allocate::<u8>(5 * PAGE + 777)?;
        (0..4).try_for_each(|_| run_round(&pool, seed))?;
        let settled = pool.status().remapped_pages;
        assert!(settled > 0);
        (0..10).try_for_each(|_| run_round(&pool, seed))?;
        assert_eq!(pool.status().remapped_pages, settled, "seed {seed}");
    }
    Ok(())
}

/// Replaces four arrays by turns, each on its own stream, and waits for streams at random.
fn replace_arrays(
    streams: &[Stream; 4],
    job: u64,
    timing: &mut fastrand::Rng,
) -> Result<(), Error> {
    let mut sizes = fastrand::Rng::with_seed(job);
    let mut arrays: [Option<Buffer<u8>>; 4] = Default::default();
    for step in 0..60 {
        let (stream, len) = (&streams[step % 4], sizes.usize(7 * PAGE..10 * PAGE));
        let _scratch = stream.allocate::<u8>(sizes.usize(len / 2..len))?;
        let mut next = stream.allocate::<u8>(len)?;
        next.slice_mut(..1)?.fill(1)?;
        arrays[step % 4] = Some(next);
        streams[timing.usize(..4)].synchronize()?;
    }
    Ok(())
}

/// Whether a stream takes idle memory rather than a held stream's.
fn prefers_idle_memory(rig: &Rig, pool: &Pool, streams: &[Stream; 4]) -> Outcome<bool> {
    streams.iter().try_for_each(Stream::synchronize)?;
    drop(streams[0].allocate::<u8>(pool.status().total_bytes)?);
    let _kept = filled(&streams[1], PAGE, KEPT)?;
    streams.iter().try_for_each(Stream::synchronize)?;
    let (gate, waits) = (rig.hold(&streams[0]), pool.status().cross_stream_waits);
    drop(filled(&streams[0], PAGE, 1_u8)?);
    drop(filled(&streams[1], PAGE, 2_u8)?);
    gate.open();
    Ok(pool.status().cross_stream_waits == waits)
}

#[apply(remap_only!)]
fn a_job_on_several_streams_settles_whatever_their_timing(rig: &Rig) -> Outcome {
    let pool = rig.pool(60 * PAGE);
    let (streams, timing) = (new_streams(&pool), &mut fastrand::Rng::with_seed(0));
    (0..10).try_for_each(|_| replace_arrays(&streams, 0, timing))?;
    let settled = pool.status().remapped_pages;
    (0..10).try_for_each(|_| replace_arrays(&streams, 0, timing))?;
    assert_eq!(pool.status().remapped_pages, settled);
    assert!(!prefers_idle_memory(rig, &pool, &streams)?);

    // A long phase that needs no window ends that.
    let small = (0..20_000).map(|at| streams[at % 2].allocate::<u8>(768));
    drop(small.collect::<Result<Vec<_>, _>>()?);
    assert!(prefers_idle_memory(rig, &pool, &streams)?);
    Ok(())
}

#[apply(remap_only!)]
fn a_job_that_does_not_settle_gets_idle_memory_again(rig: &Rig) -> Outcome {
    let pool = rig.pool(60 * PAGE);
    let (streams, timing) = (new_streams(&pool), &mut fastrand::Rng::with_seed(0));
    for job in 0..1000 {
        // A few of these jobs peak so near the pool's size that their partly used pages don't fit.
        match replace_arrays(&streams, job, timing) {
            Err(Error::OutOfMemory(lack)) => {
                assert!(lack.requested_bytes > lack.free_bytes - lack.partly_used_page_bytes);
            }
            result => result?,
        }
        if pool.status().remapped_pages > 26 * 60 {
            break;
        }
    }
    assert!(pool.status().remapped_pages > 26 * 60);
    assert!(prefers_idle_memory(rig, &pool, &streams)?);
    Ok(())
}

#[apply(remap_only!)]
fn a_job_that_nearly_repeats_maps_only_the_pages_that_differ(rig: &Rig) -> Outcome {
    let pool = rig.pool(16 * PAGE);
    let stream = pool.default_stream();
    let mut kept = scatter(stream)?;
    drop(filled(stream, 8 * PAGE, 1_u8)?);
    stream.synchronize()?;
    kept[0] = filled(stream, PAGE, KEPT)?;

    let words = ramp(8 * PAGE / 4);
    assert!(stream.allocate_from(&words)?.to_vec()? == words);
    assert_eq!(pool.status().remapped_pages, 8 + 1);
    kept.iter().for_each(|buffer| assert_filled(buffer, KEPT));
    Ok(())
}

#[apply(remap_only!)]
fn no_page_is_replaced_in_a_window_that_is_still_in_use(rig: &Rig) -> Outcome {
    let pool = rig.pool(16 * PAGE);
    let [a, b] = new_streams(&pool);
    let mut tally = Tally::new(rig, &rig.pool(PAGE).new_stream()?)?;
    let mut kept = scatter(&a)?;
    let mut first = a.allocate::<u8>(8 * PAGE)?;
    let gate = rig.hold(&b);
    b.fill(&mut first, 1)?;
    drop(first);
    kept[0] = filled(&a, PAGE, KEPT)?;

    let second = filled(&a, 8 * PAGE, 2_u8)?;
    assert_eq!(pool.status().remapped_pages, 8 + 8);
    gate.open();
    tally.verify(&second, 2)?;
    tally.assert_clean();
    kept.iter().for_each(|buffer| assert_filled(buffer, KEPT));
    Ok(())
}

#[test]
fn a_job_that_never_repeats_exhausts_no_addresses() -> Outcome {
    for most_pages in [64, 4096] {
        let gpu = cuslab::simulation::Simulation::address_only(16 * GIB);
        let config =
            cuslab::Config::default().simulation(&gpu).remap(true).no_log().checking(false);
        let config = config.size(Size::bytes(64 * PAGE)).max_size(Size::bytes(most_pages * PAGE));
        let pool = Pool::initialize(config)?;
        for seed in 0..100 {
            run_round(&pool, seed)?;
            pool.default_stream().synchronize()?;
            let in_windows = gpu.counts().reserved_address_bytes - most_pages * PAGE;
            assert!(in_windows <= 19 * pool.status().total_bytes, "{:?}", gpu.counts());
        }
        assert!(pool.status().remapped_pages > 100 * 64);
    }
    Ok(())
}

#[apply(simulated_remap_only!)]
fn many_windows_share_few_of_the_drivers_reservations(rig: &Rig) -> Outcome {
    let pool = Pool::initialize(rig.config(64 * PAGE))?;
    let (stream, mut random) = (pool.default_stream(), fastrand::Rng::with_seed(1));
    let counts = || rig.simulation().counts();
    let (mut kept, mut windows, mut reservations) = (Vec::new(), 0, 0);
    for _ in 0..600 {
        kept.extend(exhaust(stream, PAGE));
        random.shuffle(&mut kept);
        kept.truncate(62);
        let before = counts();
        stream.allocate::<u8>(2 * PAGE)?;
        windows += u32::from(counts().page_maps > before.page_maps);
        reservations += u32::from(counts().reserved_address_bytes > before.reserved_address_bytes);
    }
    assert!(windows > 400 && reservations < 40, "{windows} windows took {reservations}");
    Ok(())
}

#[apply(remap_only!)]
fn a_window_is_unmapped_only_after_its_last_use(rig: &Rig) -> Outcome {
    let pool = rig.pool(16 * PAGE);
    let [a, b] = new_streams(&pool);
    let mut tally = Tally::new(rig, &b)?;
    let _rest_of_its_page = b.allocate::<u8>(PAGE - 256)?;
    let mut kept = Vec::new();
    let gate = rig.hold(&b);
    // Each round frees other pages, so there are soon more windows than the pool keeps.
    let mut random = fastrand::Rng::with_seed(1);
    for stamp in 0..60 {
        kept.extend(exhaust(&a, PAGE));
        random.shuffle(&mut kept);
        kept.truncate(8);
        tally.verify(&filled(&a, 7 * PAGE, stamp)?, stamp)?;
    }
    assert!(pool.status().remapped_pages > 16 * 16);
    gate.open();
    tally.assert_clean();
    Ok(())
}

#[apply(remap_only!)]
fn it_grows_by_what_it_lacks_and_trims_any_free_page(rig: &Rig) -> Outcome {
    let pool = rig.pool_with(rig.config(8 * PAGE).max_size(Size::bytes(32 * PAGE)));
    let stream = pool.default_stream();
    let pages = (0..8).map(|_| filled(stream, PAGE, KEPT)).collect::<Result<Vec<_>, _>>()?;
    let kept: Vec<_> = pages.into_iter().step_by(2).collect();
    let mut joined = filled(stream, 7 * PAGE, 1_u8)?;
    assert_eq!(pool.status().total_bytes, 11 * PAGE);
    assert_eq!(out_of_memory(stream.allocate::<u8>(22 * PAGE)).total_bytes, 11 * PAGE);

    // These pages are still in the window of a live block.
    joined.shrink(2 * PAGE + 1)?;
    let free_before = rig.memory().0;
    assert_eq!(pool.trim()?, 4 * PAGE);
    assert_eq!(rig.memory().0 - free_before, 4 * PAGE);
    assert_filled(&joined, 1);
    drop(joined);
    assert_eq!(pool.trim()?, 3 * PAGE);
    assert_eq!(pool.status().total_bytes, 4 * PAGE);

    assert_filled(&filled(stream, 28 * PAGE, 2_u8)?, 2);
    kept.iter().for_each(|buffer| assert_filled(buffer, KEPT));
    drop(kept);
    assert_eq!(pool.trim()?, 32 * PAGE);
    assert_filled(&filled(stream, 1, 3_u8)?, 3);
    Ok(())
}

#[apply(remap_only!)]
fn a_window_whose_last_page_was_trimmed_serves_a_shorter_block(rig: &Rig) -> Outcome {
    let pool = rig.pool_with(rig.config(6 * PAGE).max_size(Size::bytes(8 * PAGE)));
    let stream = pool.default_stream();
    let pages =
        |count| (0..count).map(|_| stream.allocate::<u8>(PAGE)).collect::<Result<Vec<_>, _>>();
    let _kept: Vec<_> = pages(6)?.into_iter().skip(1).step_by(2).collect();
    drop(stream.allocate::<u8>(3 * PAGE)?);

    let mut lower = pages(3)?;
    lower.sort_by_key(|buffer| buffer.address());
    lower.pop();
    assert_eq!(pool.trim()?, PAGE);
    drop(lower);
    assert_filled(&filled(stream, 2 * PAGE, 1_u8)?, 1);
    assert_eq!(pool.status().remapped_pages, 3);
    Ok(())
}

#[apply(remap_only!)]
fn a_pool_of_fixed_size_keeps_its_pages(rig: &Rig) -> Outcome {
    let pool = rig.pool_with(rig.defaults().size(Size::bytes(5 * PAGE - 256)));
    assert_eq!((pool.trim()?, pool.status().total_bytes), (0, 4 * PAGE));
    Ok(())
}
