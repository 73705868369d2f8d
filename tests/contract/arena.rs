//! The scratch arena: one reservation, bump allocations, and scopes that nest and rewind.

use std::panic::{AssertUnwindSafe, catch_unwind};

use cuslab::{Arena, Error};

use crate::rig::*;

#[apply(everywhere!)]
fn typed_allocations_share_one_reservation_and_stay_apart(rig: &Rig) -> Outcome {
    let pool = rig.pool(MIB);
    let mut arena = pool.default_stream().arena(4096)?;
    let (mut bytes, mut reals) = (arena.allocate::<u8>(257)?, arena.allocate::<f64>(100)?);
    reals.fill(1.5)?;
    bytes.fill(7)?;
    assert_filled(&bytes, 7);
    assert_filled(&reals, 1.5);
    assert_eq!((pool.status().total_allocations, pool.status().used_bytes), (1, 4096));

    assert_fails!(
        arena.allocate::<u8>(2561),
        Error::ArenaFull { requested_bytes: 2561, available_bytes: 2560, .. }
    );
    assert_fails!(arena.allocate::<u8>(usize::MAX), Error::ArenaFull { .. });
    assert_fails!(arena.allocate::<u64>(usize::MAX), Error::SizeOverflow { .. });
    arena.reset();
    assert_eq!(arena.allocate::<u8>(4096)?.len(), 4096);
    Ok(())
}

#[apply(default_fit!)]
fn scopes_nest_and_rewind_as_a_multigrid_cycle_recurses(rig: &Rig) -> Outcome {
    fn w_cycle(arena: &Arena, points: usize) -> Outcome {
        let mut residual = arena.allocate::<usize>(points)?;
        residual.fill(points)?;
        let left = arena.available_bytes();
        for _ in (0..2).filter(|_| points > 32) {
            arena.scope(|coarser| w_cycle(coarser, points / 2))?;
            assert_eq!(arena.available_bytes(), left);
        }
        assert_filled(&residual, points);
        Ok(())
    }
    // Exactly one grid of each level fits.
    w_cycle(&rig.pool(MIB).default_stream().arena(8 * (1024 - 32))?, 512)
}

#[apply(default_fit!)]
fn only_the_innermost_scope_allocates_and_a_panic_rewinds_it(rig: &Rig) -> Outcome {
    let arena = rig.pool(MIB).default_stream().arena(4096)?;
    arena.scope(|_| assert_fails!(arena.allocate::<u8>(1), Error::ScopeOpen));
    let fails = || arena.scope(|inner| panic!("{:?}", inner.allocate::<u8>(1000)));
    assert!(catch_unwind(AssertUnwindSafe(fails)).is_err());
    assert_eq!(arena.available_bytes(), 4096);
    Ok(())
}

#[apply(default_fit!)]
fn rewound_space_waits_for_its_readers_on_other_streams(rig: &Rig) -> Outcome {
    let pool = rig.pool(MIB);
    let (arena, reader) = (pool.default_stream().arena(4096)?, pool.new_stream()?);
    let gate = rig.hold(&reader);
    let seen = arena.scope(|scope| {
        let mut scratch = scope.allocate(1024)?;
        scratch.fill(7)?;
        let seen = rig.snapshot(&reader, &scratch);
        std::mem::forget(scratch);
        seen
    })?;
    arena.allocate::<u8>(4096)?.fill(0xEE)?;
    gate.open();
    assert_filled(&seen, 7);
    Ok(())
}

#[apply(everywhere!)]
fn a_dropped_arena_returns_in_stream_order(rig: &Rig) -> Outcome {
    let pool = rig.pool(8192);
    let (arena, reader) = (pool.default_stream().arena(4096)?, pool.new_stream()?);
    let mut scratch = arena.allocate(1024)?;
    scratch.fill(7)?;
    let gate = rig.hold(&reader);
    let seen = rig.snapshot(&reader, &scratch)?;
    drop(scratch);
    drop(arena);
    let _next_owner = filled(pool.default_stream(), 4096, 0xEE_u8)?;
    gate.open();
    assert_filled(&seen, 7);
    Ok(())
}
