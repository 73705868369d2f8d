//! Conjugate gradients for the 2-D Poisson equation, with every vector and scalar in the pool.

pub mod kernels;
pub mod problem;

use cuslab::{Buffer, Result, Stream};

use kernels::Kernels;
use problem::Problem;

/// Reading the residual makes the host wait, so it is done only this often.
pub const STEPS_PER_CHECK: usize = 50;

/// The state between two steps.
pub struct Solver<'a> {
    stream: &'a Stream,
    kernels: &'a Kernels,
    side: usize,
    /// The solution so far, its residual, and the search direction.
    x: Buffer<f64>,
    r: Buffer<f64>,
    p: Buffer<f64>,
    /// One element: the dot product of `r` with itself.
    rr: Buffer<f64>,
}

impl<'a> Solver<'a> {
    /// Starts from a solution of all zeros.
    pub fn new(stream: &'a Stream, kernels: &'a Kernels, problem: &Problem) -> Result<Self> {
        let r = stream.allocate_from(&problem.source)?;
        let (x, p) = (stream.allocate_zeroed(r.len())?, r.try_clone()?);
        let rr = kernels.dot(stream, &r, &r)?;
        Ok(Self { stream, kernels, side: problem.side, x, r, p, rr })
    }

    /// Queues one step. Its five temporaries are dropped before their kernels have run.
    pub fn step(&mut self) -> Result<()> {
        let Self { stream, kernels, side, x, r, p, rr } = self;
        let q = kernels.laplacian(stream, p, *side)?;
        let pq = kernels.dot(stream, p, &q)?;
        kernels.advance(stream, [x, r], [p, &q], [rr, &pq])?;
        let next_rr = kernels.dot(stream, r, r)?;
        kernels.turn(stream, p, r, [&next_rr, rr])?;
        // A copy rather than a move, so that a captured step ends with its state where it began.
        rr.copy_from(&next_rr)
    }

    /// Waits for the steps so far, and returns the residual's norm.
    pub fn residual(&self) -> Result<f64> {
        Ok(self.rr.to_vec()?[0].sqrt())
    }

    pub fn solution(&self) -> Result<Vec<f64>> {
        self.x.to_vec()
    }
}
