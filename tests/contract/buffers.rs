//! Typed buffers and their views: element types, fills, splits, casts and shrinking.

use std::fmt::Debug;
use std::thread;

use bytemuck::{Pod, Zeroable};
use cuslab::{Buffer, Error, Graph, PinnedBuffer, Pool, Refused, Stream, View, ViewMut};
use half::{bf16, f16};
use num_complex::Complex;

use crate::rig::*;

#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
struct Particle {
    position: [f32; 3],
    charge: i16,
    kind: [u8; 2],
    mass: f32,
}

#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C, align(1024))]
struct Tile([u8; 1024]);

#[test]
fn handles_buffers_and_errors_cross_threads() {
    fn crosses<T: Send + Sync>() {}
    crosses::<(Pool, Stream, Graph, Error, Buffer<f64>, PinnedBuffer<f64>)>();
    crosses::<(View<'_, f64>, ViewMut<'_, f64>)>();
}

#[apply(everywhere!)]
fn every_plain_data_type_is_stored_zeroed_and_filled(rig: &Rig) -> Outcome {
    fn exercise<T: Pod + PartialEq + Debug>(pool: &Pool, one: T, other: T) -> Outcome {
        let data = [one, other, other, one, other];
        let mut buffer = pool.allocate_from(&data)?;
        assert_eq!((buffer.len(), buffer.size_bytes()), (5, size_of_val(&data)));
        assert_eq!(buffer.address() % align_of::<T>() as u64, 0);
        assert_eq!(buffer.to_vec()?, data);
        buffer.slice_mut(1..4)?.fill(one)?;
        assert_eq!(buffer.to_vec()?, [one, one, one, one, other]);
        assert_filled(&*filled(pool.default_stream(), 333, other)?, other);
        assert_filled(&*pool.allocate_zeroed::<T>(333)?, T::zeroed());
        Ok(())
    }
    let pool = &rig.pool(4 * MIB);
    exercise(pool, 1_u8, 0xFE)?;
    exercise(pool, -2_i16, 0x0102)?;
    exercise(pool, 1.5_f32, -0.25)?;
    exercise(pool, 1e300_f64, -3.0)?;
    exercise(pool, u64::MAX, 0x0102_0304_0506_0708)?;
    exercise(pool, u128::MAX - 1, 1)?;
    exercise(pool, [1_u8, 2, 3], [4, 5, 6])?;
    exercise(pool, f16::from_f32(1.5), f16::MIN)?;
    exercise(pool, bf16::from_f32(1.5), bf16::MAX)?;
    exercise(pool, Complex::new(1.0_f32, -1.0), Complex::new(0.0, 2.0))?;
    exercise(pool, Complex::new(1.0_f64, -1.0), Complex::new(0.0, 2.0))?;
    let proton = Particle { position: [1.0, 2.0, 3.0], charge: 1, kind: *b"p+", mass: 938.3 };
    exercise(pool, proton, Particle { charge: -1, ..proton })?;
    exercise(pool, Tile([1; 1024]), Tile([2; 1024]))
}

#[apply(everywhere!)]
fn a_zeroed_buffer_hides_its_blocks_last_contents(rig: &Rig) -> Outcome {
    let pool = rig.pool(4096);
    drop(filled(pool.default_stream(), 4096, 0xAB_u8)?);
    assert_filled(&*pool.new_stream()?.allocate_zeroed::<u8>(4096)?, 0);
    Ok(())
}

#[apply(everywhere!)]
fn empty_buffers_and_zero_sized_types_take_nothing_from_a_full_pool(rig: &Rig) -> Outcome {
    let pool = rig.pool(MIB);
    let _all = pool.allocate::<u8>(MIB)?;
    let use_nothing = || -> Outcome {
        let stream = pool.new_stream()?;
        for _ in 0..50 {
            let mut empty = stream.allocate_zeroed::<f64>(0)?;
            empty.copy_from_host(&[])?;
            pool.default_stream().copy(&mut empty, &pool.allocate_pinned::<f64>(0)?)?;
            assert_eq!((empty.try_clone()?.to_vec()?, empty.granted_bytes()), (vec![], 0));
            pool.deallocate(empty)?;

            let mut units = stream.allocate_from(&[(); 7])?;
            units.fill(())?;
            assert_eq!((units.try_clone()?.to_vec()?.len(), units.granted_bytes()), (7, 0));
            assert_eq!(pool.allocate::<()>(usize::MAX)?.len(), usize::MAX);
        }
        Ok(())
    };
    thread::scope(|scope| {
        let threads = [(); 8].map(|()| scope.spawn(use_nothing));
        threads.into_iter().try_for_each(|thread| thread.join().unwrap())
    })?;
    let status = pool.status();
    assert_eq!((status.used_bytes, status.live_allocations, status.failures), (MIB, 1, 0));
    Ok(())
}

#[apply(default_fit!)]
fn views_cover_exactly_their_range(rig: &Rig) -> Outcome {
    let mut buffer = rig.pool(MIB).allocate_from(&ramp(10))?;
    assert_eq!(buffer.slice(2..=7)?.slice(1..3)?.to_vec()?, [3, 4]);
    assert!(buffer.slice(10..)?.is_empty());
    let (front, back) = buffer.split_at(3)?;
    assert_eq!((front.to_vec()?, back.len()), (vec![0, 1, 2], 7));
    let chunks: Result<Vec<_>, _> = buffer.chunks(4)?.map(|chunk| chunk.to_vec()).collect();
    assert_eq!(chunks?, [&[0, 1, 2, 3][..], &[4, 5, 6, 7], &[8, 9]]);

    let (mut front, back) = buffer.split_at_mut(5)?;
    front.copy_from(&back)?;
    buffer.chunks_mut(4)?.next_back().unwrap().fill(0)?;
    assert_eq!(buffer.to_vec()?, [5, 6, 7, 8, 9, 5, 6, 7, 0, 0]);
    Ok(())
}

#[apply(default_fit!)]
fn a_view_out_of_range_is_refused(rig: &Rig) -> Outcome {
    let mut buffer = rig.pool(MIB).allocate::<u32>(10)?;
    let (low, high) = (2, 5);
    assert_fails!(buffer.slice(4..11), Error::OutOfRange { start: 4, end: 11, len: 10, .. });
    assert_fails!(buffer.slice_mut(high..low), Error::OutOfRange { .. });
    assert_fails!(buffer.slice(..=usize::MAX), Error::OutOfRange { .. });
    assert_fails!(buffer.split_at_mut(11), Error::OutOfRange { .. });
    assert_fails!(buffer.chunks_mut(0), Error::EmptyChunks);
    Ok(())
}

#[apply(default_fit!)]
fn views_are_kernel_arguments(rig: &Rig) -> Outcome {
    let pool = rig.pool(MIB);
    let mut buffer = pool.allocate_from(&ramp(6))?;
    let (mut front, back) = buffer.split_at_mut(3)?;
    rig.add(&pool.new_stream()?, &mut front.slice_mut(1..)?, &back.slice(..2)?, 100)?;
    assert_eq!(buffer.to_vec()?, [0, 103, 104, 3, 4, 5]);
    Ok(())
}

#[apply(default_fit!)]
fn casts_keep_the_bytes_and_check_length_and_alignment(rig: &Rig) -> Outcome {
    let mut buffer = rig.pool(MIB).allocate_from(&[1.0_f32, 2.0, 3.0])?;
    assert_eq!(buffer.cast::<u32>()?.to_vec()?, [1.0, 2.0, 3.0].map(f32::to_bits));
    buffer.slice_mut(..2)?.cast_mut::<Complex<f32>>()?.fill(Complex::new(8.0, 9.0))?;
    assert_fails!(buffer.cast::<f64>(), Error::InvalidCast { bytes: 12, to: "f64", .. });
    assert_fails!(buffer.slice(1..)?.cast::<f64>(), Error::InvalidCast { bytes: 8, .. });
    assert_fails!(buffer.cast::<()>(), Error::InvalidCast { .. });

    let Refused { buffer, .. } = buffer.into_cast::<u64>().unwrap_err();
    assert_eq!(buffer.into_cast::<[f32; 3]>()?.to_vec()?, [[8.0, 9.0, 3.0]]);
    Ok(())
}

#[apply(everywhere!)]
fn a_clone_is_independent_and_can_fail(rig: &Rig) -> Outcome {
    let pool = rig.pool(8 * KIB);
    let mut original = pool.allocate_from(&ramp(1024))?;
    let clone = original.try_clone()?;
    original.fill(0)?;
    assert_eq!(clone.to_vec()?, ramp(1024));
    out_of_memory(clone.try_clone());
    Ok(())
}

#[apply(everywhere!)]
fn shrinking_keeps_the_front_in_place_and_frees_the_rest(rig: &Rig) -> Outcome {
    let pool = rig.pool(MIB);
    let mut limbs = pool.allocate_from(&ramp(MIB / 4))?;
    let address = limbs.address();
    assert_fails!(limbs.shrink(MIB), Error::OutOfRange { .. });
    for len in [MIB / 8, 30_000, 1024, 100, 1] {
        limbs.shrink(len)?;
        let status = pool.status();
        assert_eq!(Some(status.used_bytes), rig.fit.granted_bytes(4 * len));
        assert_eq!((status.requested_bytes, limbs.address()), (4 * len, address));
        filled(pool.default_stream(), status.largest_request_bytes, 0xEE_u8)?;
        assert_eq!(limbs.to_vec()?, ramp(len));
    }
    limbs.shrink(0)?;
    assert_all_available(&pool);
    Ok(())
}
