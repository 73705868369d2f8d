//! Launches of the kernels in `kernels/cg.cu`, and their twins for the simulation.

use std::iter::zip;

use cudarc::driver::LaunchConfig;
use cuslab::simulation::KernelArgs;
use cuslab::{Buffer, Kernel, Pool, Result, Slice, Stream};

use crate::loader::Loader;

pub const PTX: &str = include_str!("../kernels/cg.ptx");

/// The threads in a block, as in `cg.cu`.
pub const BLOCK: usize = 256;

/// A thread for each of `len` elements.
pub fn shape(len: usize) -> LaunchConfig {
    let (blocks, threads) = (len.div_ceil(BLOCK) as u32, BLOCK as u32);
    LaunchConfig { grid_dim: (blocks, 1, 1), block_dim: (threads, 1, 1), shared_mem_bytes: 0 }
}

pub struct Kernels {
    laplacian: Box<dyn Kernel>,
    partial_dots: Box<dyn Kernel>,
    sum: Box<dyn Kernel>,
    advance: Box<dyn Kernel>,
    turn: Box<dyn Kernel>,
}

impl Kernels {
    pub fn load(pool: &Pool) -> Result<Self> {
        let loader = Loader::new(pool, PTX)?;
        Ok(Self {
            laplacian: loader.load("laplacian", laplacian)?,
            partial_dots: loader.load("partial_dots", partial_dots)?,
            sum: loader.load("sum", sum)?,
            advance: loader.load("advance", advance)?,
            turn: loader.load("turn", turn)?,
        })
    }

    pub fn laplacian(&self, stream: &Stream, u: &Slice<f64>, side: usize) -> Result<Buffer<f64>> {
        assert_eq!(u.len(), side * side);
        let mut out = stream.allocate(u.len())?;
        let mut launch = stream.launch_builder(&self.laplacian);
        // SAFETY: these are the kernel's parameters, and both grids have that side.
        unsafe { launch.arg(&mut out).arg(u).arg(&(side as u32)).launch(shape(u.len())) }?;
        Ok(out)
    }

    /// The dot product, as a buffer of one element.
    pub fn dot(&self, stream: &Stream, x: &Slice<f64>, y: &Slice<f64>) -> Result<Buffer<f64>> {
        assert_eq!(x.len(), y.len());
        let (n, blocks) = (x.len(), x.len().div_ceil(BLOCK));
        let mut parts = stream.allocate::<f64>(blocks)?;
        let mut launch = stream.launch_builder(&self.partial_dots);
        // SAFETY: these are the kernel's parameters, with a part for each block.
        unsafe { launch.arg(&mut parts).arg(x).arg(y).arg(&(n as u32)).launch(shape(n)) }?;

        let mut total = stream.allocate(1)?;
        let mut launch = stream.launch_builder(&self.sum);
        // SAFETY: these are the kernel's parameters, and its one block writes one element.
        unsafe { launch.arg(&mut total).arg(&parts).arg(&(blocks as u32)).launch(shape(1)) }?;
        Ok(total)
    }

    /// `x += alpha * p` and `r -= alpha * q`, where `alpha` is `rr / pq`.
    pub fn advance(
        &self,
        stream: &Stream,
        [x, r]: [&mut Slice<f64>; 2],
        [p, q]: [&Slice<f64>; 2],
        [rr, pq]: [&Slice<f64>; 2],
    ) -> Result<()> {
        let n = x.len();
        assert_eq!([r.len(), p.len(), q.len(), rr.len(), pq.len()], [n, n, n, 1, 1]);
        let mut launch = stream.launch_builder(&self.advance);
        launch.arg(x).arg(r).arg(p).arg(q).arg(rr).arg(pq);
        // SAFETY: these are the kernel's parameters, and their lengths were just checked.
        unsafe { launch.arg(&(n as u32)).launch(shape(n)) }
    }

    /// `p = r + next_rr / rr * p`.
    pub fn turn(
        &self,
        stream: &Stream,
        p: &mut Slice<f64>,
        r: &Slice<f64>,
        [next_rr, rr]: [&Slice<f64>; 2],
    ) -> Result<()> {
        let n = p.len();
        assert_eq!([r.len(), next_rr.len(), rr.len()], [n, 1, 1]);
        let mut launch = stream.launch_builder(&self.turn);
        // SAFETY: these are the kernel's parameters, and their lengths were just checked.
        unsafe { launch.arg(p).arg(r).arg(next_rr).arg(rr).arg(&(n as u32)).launch(shape(n)) }
    }
}

fn laplacian(args: &mut KernelArgs) {
    let (u, side) = (args.read::<f64>(1), args.value::<u32>(2) as usize);
    let at = |i: usize| {
        let (row, column) = (i / side, i % side);
        let neighbours = [
            (row > 0).then(|| u[i - side]),
            (row + 1 < side).then(|| u[i + side]),
            (column > 0).then(|| u[i - 1]),
            (column + 1 < side).then(|| u[i + 1]),
        ];
        4.0 * u[i] - neighbours.into_iter().flatten().sum::<f64>()
    };
    args.write(0, &(0..u.len()).map(at).collect::<Vec<_>>());
}

fn partial_dots(args: &mut KernelArgs) {
    let (x, y) = (args.read::<f64>(1), args.read::<f64>(2));
    let blocks = zip(x.chunks(BLOCK), y.chunks(BLOCK));
    let parts: Vec<f64> = blocks.map(|(x, y)| zip(x, y).map(|(x, y)| x * y).sum()).collect();
    args.write(0, &parts);
}

fn sum(args: &mut KernelArgs) {
    args.write(0, &[args.read::<f64>(1).iter().sum::<f64>()]);
}

fn advance(args: &mut KernelArgs) {
    let [x, r, p, q, rr, pq] = std::array::from_fn(|index| args.read::<f64>(index));
    args.write(0, &add_scaled(&x, rr[0] / pq[0], &p));
    args.write(1, &add_scaled(&r, -rr[0] / pq[0], &q));
}

fn turn(args: &mut KernelArgs) {
    let [p, r, next_rr, rr] = std::array::from_fn(|index| args.read::<f64>(index));
    args.write(0, &add_scaled(&r, next_rr[0] / rr[0], &p));
}

fn add_scaled(x: &[f64], scale: f64, y: &[f64]) -> Vec<f64> {
    zip(x, y).map(|(x, y)| x + scale * y).collect()
}
