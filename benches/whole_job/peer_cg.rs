//! The `poisson` example on a peer's memory: the same allocations, launches and copies.

use std::sync::Arc;

use anyhow::Result;
use cudarc::driver::{CudaContext, CudaFunction, CudaSlice, CudaStream, PushKernelArg};
use cudarc::nvrtc::Ptx;

use crate::cg::STEPS_PER_CHECK;
use crate::cg::kernels::{BLOCK, PTX, shape};
use crate::cg::problem::Problem;
use crate::peer::{Block, Peer};

pub struct PeerCg {
    peer: Peer,
    context: Arc<CudaContext>,
    laplacian: CudaFunction,
    partial_dots: CudaFunction,
    sum: CudaFunction,
    advance: CudaFunction,
    turn: CudaFunction,
}

impl PeerCg {
    pub fn load(peer: Peer) -> Result<Self> {
        let context = peer.context()?;
        let module = context.load_module(Ptx::from_src(PTX))?;
        Ok(Self {
            peer,
            context,
            laplacian: module.load_function("laplacian")?,
            partial_dots: module.load_function("partial_dots")?,
            sum: module.load_function("sum")?,
            advance: module.load_function("advance")?,
            turn: module.load_function("turn")?,
        })
    }

    pub fn run(&self, problem: &Problem) -> Result<Vec<f64>> {
        let (stream, len) = (&self.context.new_stream()?, problem.source.len());
        let (side, n) = (problem.side as u32, len as u32);
        let mut r = self.peer.upload(stream, &problem.source)?;
        let mut x = self.peer.allocate::<f64>(stream, len)?;
        stream.memset_zeros(&mut *x)?;
        let mut p = self.peer.allocate::<f64>(stream, len)?;
        stream.memcpy_dtod(&*r, &mut *p)?;
        let mut rr = self.dot(stream, &r, &r)?;

        for steps in 1.. {
            let mut q = self.peer.allocate::<f64>(stream, len)?;
            let mut launch = stream.launch_builder(&self.laplacian);
            // SAFETY: these are the kernel's parameters, and both grids have that side.
            unsafe { launch.arg(&mut *q).arg(&*p).arg(&side).launch(shape(len)) }?;

            let pq = self.dot(stream, &p, &q)?;
            let mut launch = stream.launch_builder(&self.advance);
            launch.arg(&mut *x).arg(&mut *r).arg(&*p).arg(&*q).arg(&*rr).arg(&*pq).arg(&n);
            // SAFETY: these are the kernel's parameters, and the vectors have `n` elements.
            unsafe { launch.launch(shape(len)) }?;

            let next_rr = self.dot(stream, &r, &r)?;
            let mut launch = stream.launch_builder(&self.turn);
            launch.arg(&mut *p).arg(&*r).arg(&*next_rr).arg(&*rr).arg(&n);
            // SAFETY: as above.
            unsafe { launch.launch(shape(len)) }?;
            stream.memcpy_dtod(&*next_rr, &mut *rr)?;

            if steps % STEPS_PER_CHECK == 0
                && problem.is_solved(stream.clone_dtoh(&*rr)?[0].sqrt(), steps)?
            {
                break;
            }
        }
        Ok(stream.clone_dtoh(&*x)?)
    }

    fn dot(
        &self,
        stream: &Arc<CudaStream>,
        x: &CudaSlice<f64>,
        y: &CudaSlice<f64>,
    ) -> Result<Block<f64>> {
        let (n, blocks) = (x.len() as u32, x.len().div_ceil(BLOCK) as u32);
        let mut parts = self.peer.allocate::<f64>(stream, blocks as usize)?;
        let mut launch = stream.launch_builder(&self.partial_dots);
        // SAFETY: these are the kernel's parameters, with equal vectors and a part for each block.
        unsafe { launch.arg(&mut *parts).arg(x).arg(y).arg(&n).launch(shape(x.len())) }?;

        let mut total = self.peer.allocate(stream, 1)?;
        let mut launch = stream.launch_builder(&self.sum);
        // SAFETY: these are the kernel's parameters, and its one block writes one element.
        unsafe { launch.arg(&mut *total).arg(&*parts).arg(&blocks).launch(shape(1)) }?;
        Ok(total)
    }
}
