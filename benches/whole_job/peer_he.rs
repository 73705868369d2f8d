//! The `he_keys` example on a peer's memory, with every key on the device.
//!
//! A peer can't shrink a block, so a dropped limb is freed only with the rest of its polynomial.

use std::sync::Arc;

use anyhow::Result;
use cudarc::driver::{CudaContext, CudaFunction, CudaSlice, PushKernelArg};
use cudarc::nvrtc::Ptx;

use crate::he::kernels::{PTX, shape};
use crate::he::modular::Tables;
use crate::he::workload::{LIMBS, PRIMES, Workload, products};
use crate::peer::Peer;

pub struct PeerHe {
    peer: Peer,
    context: Arc<CudaContext>,
    forward_stage: CudaFunction,
    inverse_stage: CudaFunction,
    pointwise: CudaFunction,
    rescale: CudaFunction,
}

impl PeerHe {
    pub fn load(peer: Peer) -> Result<Self> {
        let context = peer.context()?;
        let module = context.load_module(Ptx::from_src(PTX))?;
        Ok(Self {
            peer,
            context,
            forward_stage: module.load_function("forward_stage")?,
            inverse_stage: module.load_function("inverse_stage")?,
            pointwise: module.load_function("pointwise")?,
            rescale: module.load_function("rescale")?,
        })
    }

    pub fn run(&self, tables: &Tables, workload: &Workload) -> Result<Vec<Vec<u64>>> {
        let (degree, n) = (tables.degree, tables.degree as u32);
        let setup = self.context.new_stream()?;
        let upload = |data: &[u64]| self.peer.upload(&setup, data);
        let (primes, inverse_primes) = (upload(&PRIMES)?, upload(&tables.inverse_primes)?);
        let (roots, inverse_roots) = (upload(&tables.roots)?, upload(&tables.inverse_roots)?);

        let stage = |kernel, poly: &mut CudaSlice<u64>, roots: &CudaSlice<u64>, limbs, stage| {
            let (stream, groups) = (poly.stream().clone(), 1_u32 << stage);
            let mut launch = stream.launch_builder(kernel);
            launch.arg(poly).arg(roots).arg(&*primes).arg(&n).arg(&groups);
            // SAFETY: these are both stage kernels' parameters, with a thread for each butterfly.
            unsafe { launch.launch(shape(limbs, degree / 2)) }.map(drop)
        };
        let ntt = |poly: &mut CudaSlice<u64>, limbs| {
            (0..n.ilog2()).try_for_each(|i| stage(&self.forward_stage, poly, &roots, limbs, i))
        };

        let mut polys = Vec::new();
        for input in &workload.inputs {
            polys.push(self.peer.upload(&self.context.new_stream()?, input)?);
        }
        let mut keys = Vec::new();
        for key in &workload.keys {
            let mut key = upload(key)?;
            ntt(&mut key, LIMBS)?;
            keys.push(key);
        }
        setup.synchronize()?;

        for level in (1..LIMBS).rev() {
            let limbs = level + 1;
            for (poly, key) in products(level) {
                let (stream, poly) = (polys[poly].stream().clone(), &mut polys[poly]);
                let mut factor =
                    std::mem::replace(poly, self.peer.allocate(&stream, limbs * degree)?);
                ntt(&mut factor, limbs)?;
                let mut launch = stream.launch_builder(&self.pointwise);
                launch.arg(&mut **poly).arg(&*factor).arg(&*keys[key]).arg(&*primes).arg(&n);
                // SAFETY: these are the kernel's parameters, and all three have these limbs.
                unsafe { launch.launch(shape(limbs, degree)) }?;
                for i in (0..n.ilog2()).rev() {
                    stage(&self.inverse_stage, poly, &inverse_roots, limbs, i)?;
                }
            }
            for poly in &mut polys {
                let stream = poly.stream().clone();
                let (mut kept, last) = poly.split_at_mut(level * degree);
                let (last, inverses) = (last.as_view(), inverse_primes.slice(level * LIMBS..));
                let mut launch = stream.launch_builder(&self.rescale);
                launch.arg(&mut kept).arg(&last).arg(&inverses).arg(&*primes).arg(&n);
                // SAFETY: these are the kernel's parameters, and the grid covers the kept limbs.
                unsafe { launch.launch(shape(level, degree)) }?;
            }
        }
        polys.iter().map(|poly| Ok(poly.stream().clone_dtoh(&poly.slice(..degree))?)).collect()
    }
}
