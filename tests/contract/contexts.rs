//! Contexts and streams that the user made, and threads on which another context is current.

use std::ffi::c_uint;
use std::sync::Arc;
use std::thread;

use cuslab::cudarc::driver::{CudaContext, LaunchConfig, result, sys};
use cuslab::simulation::{HostKernel, Simulation};
use cuslab::{Error, Pool};

use crate::raw;
use crate::rig::*;

/// A context beside the primary one. cudarc makes those only for some versions of CUDA, while every
/// driver has this call.
fn new_context(rig: &Rig) -> Outcome<Arc<CudaContext>> {
    type Create = unsafe extern "C" fn(&mut sys::CUcontext, c_uint, sys::CUdevice) -> sys::CUresult;
    let (device, mut context) = (rig.context().cu_device(), std::ptr::null_mut());
    // SAFETY: the library is loaded already, this is the function's type in cuda.h, and the new
    // context has no other owner.
    unsafe {
        let driver = libloading::Library::new("libcuda.so.1")?;
        driver.get::<Create>(b"cuCtxCreate_v2\0")?(&mut context, 0, device).result()?;
        Ok(CudaContext::from_raw_context(0, device, context)?)
    }
}

/// Allocates, uses and drops, on the device and the host, across streams.
fn exercise(pool: &Pool) -> Outcome {
    let buffer = pool.allocate_from(&ramp(1000))?;
    assert_eq!(pool.new_stream()?.to_pinned(&*buffer.try_clone()?)?.as_slice()?, ramp(1000));
    Ok(())
}

#[apply(default_fit!)]
fn a_thread_with_no_context_allocates_uses_and_drops(rig: &Rig) -> Outcome {
    let pool = Pool::initialize(rig.config(MIB))?;
    let (buffer, clone) = (filled(pool.default_stream(), 100, 7_u8)?, pool.clone());
    thread::spawn(move || exercise(&clone)).join().unwrap()?;
    assert_filled(&buffer, 7);
    thread::spawn(move || drop((pool, buffer))).join().unwrap();
    Ok(())
}

#[apply(gpu_only!)]
fn another_context_that_is_current_stays_current(rig: &Rig) -> Outcome {
    let other = new_context(rig)?;
    other.bind_to_thread()?;
    let assert_current = || assert_eq!(result::ctx::get_current().unwrap(), Some(other.cu_ctx()));
    let pool = Pool::initialize(rig.config(MIB))?;
    assert_current();
    exercise(&pool)?;
    assert_current();
    pool.default_stream().capture(|| pool.allocate_zeroed::<u8>(100))?;
    assert_current();
    drop(pool);
    assert_current();
    Ok(())
}

#[apply(gpu_only!)]
fn a_pool_lives_in_the_users_own_context(rig: &Rig) -> Outcome {
    let own = new_context(rig)?;
    let pool = Pool::initialize(rig.config(MIB).context(own.clone()))?;
    assert_eq!(pool.context()?.cu_ctx(), own.cu_ctx());
    let stream = pool.attach(own.new_stream()?)?;
    drop(own);
    exercise(&pool)?;
    assert_filled(&*filled(&stream, 100, 7_u8)?, 7);
    Ok(())
}

#[apply(default_fit!)]
fn a_stream_of_another_context_is_refused_by_name(rig: &Rig) -> Outcome {
    let pool = rig.pool(MIB);
    let other = Pool::initialize(match rig.is_gpu() {
        true => rig.config(MIB).context(new_context(rig)?),
        false => rig.config(MIB).simulation(&Simulation::new(GIB)),
    })?;
    let (theirs, mut buffer) = (other.default_stream(), filled(pool.default_stream(), 100, 7_u8)?);
    let mut refusals = vec![theirs.fill(&mut buffer, 0), theirs.to_vec(&buffer).map(drop)];
    if rig.is_gpu() {
        refusals.push(pool.attach(theirs.cudarc()?.clone()).map(drop));
        refusals.push(buffer.on(theirs).map(drop));
        refusals.push(raw::allocate(&pool, 100, theirs.raw()).map(drop));
    }
    for refusal in refusals {
        let message = assert_fails!(refusal, Error::ForeignStream { stream: named, .. } if *named == theirs.raw());
        assert_mentions(message, &[&format!("{:p}", theirs.raw().as_ptr::<()>())]);
    }
    assert_filled(&buffer, 7);
    Ok(())
}

#[apply(gpu_only!)]
fn an_attached_stream_is_kept_alive_and_fenced_like_any_other(rig: &Rig) -> Outcome {
    let pool = rig.pool(MIB);
    for theirs in [rig.context().new_stream()?, rig.context().default_stream()] {
        let stream = pool.attach(theirs)?;
        let gate = rig.hold(&stream);
        drop((filled(&stream, MIB, 1_u8)?, stream));
        let next_owner = filled(pool.default_stream(), MIB, 2_u8)?;
        gate.open();
        rig.context().synchronize()?;
        assert_filled(&next_owner, 2);
    }
    assert_fails!(pool.attach(rig.context().per_thread_stream()), Error::PerThreadStream);
    Ok(())
}

#[apply(default_fit!)]
fn each_device_refuses_what_only_the_other_can_do(rig: &Rig) -> Outcome {
    let pool = rig.pool(MIB);
    let stream = pool.default_stream();
    if rig.is_gpu() {
        let kernel = HostKernel::new(|_| ());
        // SAFETY: the kernel takes nothing and does nothing.
        let launched =
            unsafe { stream.launch_builder(&kernel).launch(LaunchConfig::for_num_elems(1)) };
        assert_fails!(launched, Error::NeedsSimulation);
    } else {
        assert_fails!(pool.allocate::<u8>(1)?.on(stream), Error::NeedsGpu { .. });
        assert_fails!(stream.cudarc(), Error::NeedsGpu { .. });
        assert_mentions(assert_fails!(pool.context(), Error::NeedsGpu { .. }), &["simulated"]);
    }
    Ok(())
}
