//! Captures one conjugate-gradient step as a CUDA graph, temporaries included, and replays it until
//! the Poisson problem is solved. Between replays, other buffers take the rest of the slab. If the
//! graph shared a byte with them, their contents or the solution would be wrong.

mod cg;
mod device;
#[path = "kernels/loader.rs"]
mod loader;

use anyhow::{Result, ensure};
use cuslab::{Buffer, Pool};

use cg::kernels::Kernels;
use cg::problem::Problem;
use cg::{STEPS_PER_CHECK, Solver};
use device::Scale;

/// As part of an `f64`, this is a NaN.
const JUNK: u8 = 0xFF;

fn main() -> Result<()> {
    let on_gpu = Scale { problem_size: 512, slab_bytes: 16 << 20 };
    let simulated = Scale { problem_size: 48, slab_bytes: 256 << 10 };
    device::run(on_gpu, simulated, solve)
}

fn solve(pool: &Pool, side: usize) -> Result<()> {
    let (problem, kernels) = (Problem::new(side), Kernels::load(pool)?);
    let stream = pool.new_stream()?;
    let mut solver = Solver::new(&stream, &kernels, &problem)?;

    let (mut step, ()) = stream.capture(|| solver.step())?;
    println!("The graph keeps {} B of temporaries.", pool.status().held_bytes);

    for steps in 1.. {
        let junk = fill_the_slab(pool)?;
        // SAFETY: nothing borrows the solver's buffers now, and `kernels` outlives the graph.
        unsafe { step.launch() }?;

        if steps % STEPS_PER_CHECK == 0 {
            let residual = solver.residual()?;
            println!("replay {steps:4}: residual {residual:.1e}, {} junk buffers", junk.len());
            for buffer in &junk {
                ensure!(buffer.to_vec()?.iter().all(|&byte| byte == JUNK), "{buffer:?} changed");
            }
            if problem.is_solved(residual, steps)? {
                break;
            }
        }
    }
    pool.print_status();

    let error = problem.check(&solver.solution()?)?;
    println!("The {side} x {side} solution agrees with the CPU's: relative error {error:.1e}.");
    Ok(())
}

/// Takes all that the pool will give, on another stream than the graph's, and overwrites it.
fn fill_the_slab(pool: &Pool) -> Result<Vec<Buffer<u8>>> {
    let mut junk = Vec::new();
    while let bytes @ 1.. = pool.status().largest_request_bytes {
        let mut buffer = pool.allocate(bytes)?;
        buffer.fill(JUNK)?;
        junk.push(buffer);
    }
    Ok(junk)
}
