//! The kernels in `kernels/rns.cu`, and their twins for the simulation.

use std::iter::zip;

use cudarc::driver::LaunchConfig;
use cuslab::simulation::KernelArgs;
use cuslab::{Kernel, Pool, Result};

use super::modular::mul;
use crate::loader::Loader;

pub const PTX: &str = include_str!("../kernels/rns.ptx");

/// For each limb, exactly this many threads: a multiple of 256.
pub fn shape(limbs: usize, threads: usize) -> LaunchConfig {
    let grid_dim = (threads as u32 / 256, limbs as u32, 1);
    LaunchConfig { grid_dim, block_dim: (256, 1, 1), shared_mem_bytes: 0 }
}

pub struct Kernels {
    pub forward_stage: Box<dyn Kernel>,
    pub inverse_stage: Box<dyn Kernel>,
    pub pointwise: Box<dyn Kernel>,
    pub rescale: Box<dyn Kernel>,
}

impl Kernels {
    pub fn load(pool: &Pool) -> Result<Self> {
        let loader = Loader::new(pool, PTX)?;
        Ok(Self {
            forward_stage: loader.load("forward_stage", forward_stage)?,
            inverse_stage: loader.load("inverse_stage", inverse_stage)?,
            pointwise: loader.load("pointwise", pointwise)?,
            rescale: loader.load("rescale", rescale)?,
        })
    }
}

fn forward_stage(args: &mut KernelArgs) {
    stage(args, |a, b, root, q| {
        let b = mul(b, root, q);
        ((a + b) % q, (a + q - b) % q)
    });
}

fn inverse_stage(args: &mut KernelArgs) {
    stage(args, |a, b, root, q| ((a + b) % q, mul(a + q - b, root, q)));
}

fn stage(args: &mut KernelArgs, butterfly: fn(u64, u64, u64, u64) -> (u64, u64)) {
    let [mut poly, roots, primes] = std::array::from_fn(|index| args.read::<u64>(index));
    let [n, groups] = [3, 4].map(|index| args.value::<u32>(index) as usize);
    for ((limb, roots), q) in zip(poly.chunks_mut(n), roots.chunks(n)).zip(primes) {
        for (group, &root) in zip(limb.chunks_mut(n / groups), &roots[groups..]) {
            let (low, high) = group.split_at_mut(n / groups / 2);
            zip(low, high).for_each(|(a, b)| (*a, *b) = butterfly(*a, *b, root, q));
        }
    }
    args.write(0, &poly);
}

fn pointwise(args: &mut KernelArgs) {
    let [a, b, primes] = [1, 2, 3].map(|index| args.read::<u64>(index));
    let n = args.value::<u32>(4) as usize;
    let at = |i: usize| {
        let q = primes[i / n];
        mul(mul(a[i], b[i], q), q - (q - 1) / n as u64, q)
    };
    args.write(0, &(0..a.len()).map(at).collect::<Vec<_>>());
}

fn rescale(args: &mut KernelArgs) {
    let [kept, last, inverses, primes] = std::array::from_fn(|index| args.read::<u64>(index));
    let n = args.value::<u32>(4) as usize;
    let at = |i: usize| {
        let q = primes[i / n];
        mul(kept[i] + q - last[i % n] % q, inverses[i / n], q)
    };
    args.write(0, &(0..kept.len()).map(at).collect::<Vec<_>>());
}
