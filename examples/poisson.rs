//! Solves a 2-D Poisson problem by conjugate gradients, taking every temporary from the pool, and
//! compares the solution with the CPU's. The solver is in `cg/mod.rs`.

mod cg;
mod device;
#[path = "kernels/loader.rs"]
mod loader;

use anyhow::Result;
use cuslab::Pool;

use cg::kernels::Kernels;
use cg::problem::Problem;
use cg::{STEPS_PER_CHECK, Solver};
use device::Scale;

fn main() -> Result<()> {
    let on_gpu = Scale { problem_size: 512, slab_bytes: 16 << 20 };
    let simulated = Scale { problem_size: 48, slab_bytes: 1 << 20 };
    device::run(on_gpu, simulated, solve)
}

fn solve(pool: &Pool, side: usize) -> Result<()> {
    let (problem, kernels) = (Problem::new(side), Kernels::load(pool)?);
    let mut solver = Solver::new(pool.default_stream(), &kernels, &problem)?;

    for steps in (STEPS_PER_CHECK..).step_by(STEPS_PER_CHECK) {
        for _ in 0..STEPS_PER_CHECK {
            solver.step()?;
        }
        let (residual, status) = (solver.residual()?, pool.status());
        println!(
            "step {steps:4}: residual {residual:.1e}, {} of {} B used, {} allocations so far",
            status.used_bytes, status.total_bytes, status.total_allocations
        );
        if problem.is_solved(residual, steps)? {
            break;
        }
    }
    pool.print_status();

    let error = problem.check(&solver.solution()?)?;
    println!("The {side} x {side} solution agrees with the CPU's: relative error {error:.1e}.");
    Ok(())
}
