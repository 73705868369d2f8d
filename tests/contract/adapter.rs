//! Pool memory in cudarc's own calls, and in cuBLAS, cuFFT and cuRAND.

use cuslab::cudarc::cublas::{CudaBlas, Gemv, GemvConfig, sys::cublasOperation_t};
use cuslab::cudarc::cufft::{CudaFft, FftDirection, sys as cufft};
use cuslab::cudarc::curand::CudaRng;
use cuslab::cudarc::driver::{LaunchConfig, PushKernelArg};
use num_complex::Complex64;

use crate::rig::*;

const LEN: usize = MIB / 4;

#[apply(gpu_only!)]
fn cudarcs_copies_take_buffers_and_views(rig: &Rig) -> Outcome {
    let pool = rig.pool(MIB);
    let stream = pool.new_stream()?;
    let (cudarc, mut buffer) = (stream.cudarc()?, pool.allocate::<u32>(8)?);
    cudarc.memcpy_htod(&ramp(8), &mut buffer.on_mut(&stream)?)?;
    cudarc.memset_zeros(&mut buffer.slice_mut(1..3)?.on_mut(&stream)?)?;
    let theirs = cudarc.clone_dtod(&buffer.slice(6..)?.on(&stream)?)?;
    cudarc.memcpy_dtod(&theirs, &mut buffer.slice_mut(3..5)?.on_mut(&stream)?)?;
    assert_eq!(cudarc.clone_dtoh(&buffer.on(&stream)?)?, [0, 0, 0, 6, 7, 5, 6, 7]);
    Ok(())
}

#[apply(gpu_only!)]
fn a_launch_by_cudarcs_builder_is_tracked_though_the_adapter_is_forgotten(rig: &Rig) -> Outcome {
    let (pool, add) = (rig.pool(2 * MIB), rig.function("add"));
    let [a, b] = new_streams(&pool);
    let (written, read) = (rig.hold(&a), rig.hold(&b));
    let (input, mut output) = (filled(&a, LEN, 7_u32)?, b.allocate::<u32>(LEN)?);
    let (from, mut to) = (input.on(&b)?, output.on_mut(&b)?);
    let mut launch = b.cudarc()?.launch_builder(&add);
    launch.arg(&mut to).arg(&from).arg(&1_u32).arg(&LEN);
    // SAFETY: these are the kernel's parameters, on the adapters' stream.
    unsafe { launch.launch(LaunchConfig::for_num_elems(LEN as u32)) }?;
    #[allow(clippy::forget_non_drop, reason = "no safety may come to rest on a drop")]
    std::mem::forget((from, to));
    drop(input);
    let _next_owner = filled(&a, LEN, 0_u32)?;
    written.open();
    read.open();
    assert_filled(&output, 8);
    Ok(())
}

#[apply(gpu_only!)]
fn an_adapter_used_on_another_stream_than_named_stays_safe(rig: &Rig) -> Outcome {
    let pool = rig.pool(MIB);
    let (named, actual) = (pool.default_stream(), rig.context().new_stream()?);
    let mut seen = actual.alloc_zeros::<u32>(LEN)?;
    let written = rig.hold(named);
    let read = rig.hold_raw(cuslab::RawStream::from_ptr(actual.cu_stream()));
    let data = filled(named, LEN, 7_u32)?;
    actual.memcpy_dtod(&data.on(named)?, &mut seen)?;
    drop(data);
    written.open();
    let _next_owner = read.open_during(|| filled(named, LEN, 9_u32))?;
    assert_all(&actual.clone_dtoh(&seen)?, 7);
    Ok(())
}

#[apply(gpu_only!)]
fn cublas_multiplies_views(rig: &Rig) -> Outcome {
    let pool = rig.pool(MIB);
    let stream = pool.new_stream()?;
    let data = pool.allocate_from(&[1.0_f64, 2.0, 3.0, 4.0, 10.0, 100.0])?;
    let ((matrix, x), mut y) = (data.split_at(4)?, stream.allocate::<f64>(2)?);
    let trans = cublasOperation_t::CUBLAS_OP_N;
    let shape = GemvConfig { trans, m: 2, n: 2, alpha: 1.0, lda: 2, incx: 1, beta: 0.0, incy: 1 };
    let blas = CudaBlas::new(stream.cudarc()?.clone())?;
    // SAFETY: the shape is that of the operands.
    unsafe { blas.gemv(shape, &matrix.on(&stream)?, &x.on(&stream)?, &mut y.on_mut(&stream)?) }?;
    assert_eq!(y.to_vec()?, [310.0, 420.0]);
    Ok(())
}

#[apply(gpu_only!)]
fn cufft_transforms_complex_numbers(rig: &Rig) -> Outcome {
    const N: usize = 64;
    let pool = rig.pool(MIB);
    let stream = pool.new_stream()?;
    let wave = |at| Complex64::cis(std::f64::consts::TAU * 5.0 * at as f64 / N as f64);
    let mut signal = pool.allocate_from(&(0..N).map(wave).collect::<Vec<_>>())?;
    let mut spectrum = stream.allocate::<Complex64>(N)?;
    let plan =
        CudaFft::plan_1d(N as i32, cufft::cufftType::CUFFT_Z2Z, 1, stream.cudarc()?.clone())?;
    // SAFETY: any bits are a pair of doubles.
    let (mut from, mut to) = unsafe {
        (
            signal.on_mut(&stream)?.transmute::<cufft::double2>()?,
            spectrum.on_mut(&stream)?.transmute::<cufft::double2>()?,
        )
    };
    plan.exec_z2z(&mut from, &mut to, FftDirection::Forward)?;
    for (frequency, amplitude) in spectrum.to_vec()?.into_iter().enumerate() {
        let expected = if frequency == 5 { N as f64 } else { 0.0 };
        assert!((amplitude - expected).norm() < 1e-9, "{amplitude} at {frequency}");
    }
    Ok(())
}

#[apply(gpu_only!)]
fn curand_fills_a_view_and_nothing_beside_it(rig: &Rig) -> Outcome {
    let pool = rig.pool(MIB);
    let (stream, mut buffer) =
        (pool.new_stream()?, filled(pool.default_stream(), 10_002, -1.0_f32)?);
    let generator = CudaRng::new(1, stream.cudarc()?.clone())?;
    generator.fill_with_uniform(&mut buffer.slice_mut(1..10_001)?.on_mut(&stream)?)?;
    let [-1.0, drawn @ .., -1.0] = &buffer.to_vec()?[..] else { panic!("it wrote out of bounds") };
    assert!(drawn.iter().all(|x| (0.0..=1.0).contains(x)));
    assert!((drawn.iter().sum::<f32>() - 5000.0).abs() < 200.0);
    Ok(())
}
