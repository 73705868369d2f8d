//! Runs an example on the GPU, or on the simulation if there is none.

use anyhow::{Result, ensure};
use cuslab::simulation::Simulation;
use cuslab::{Config, Error, Pool, Size};

/// What an example scales down for the simulation.
pub struct Scale {
    pub problem_size: usize,
    pub slab_bytes: usize,
}

/// Calls `job` with a pool and a problem size, and checks that it leaves the pool empty.
pub fn run(
    on_gpu: Scale,
    simulated: Scale,
    job: impl Fn(&Pool, usize) -> Result<()>,
) -> Result<()> {
    let config = |scale: &Scale| Config::default().size(Size::bytes(scale.slab_bytes));
    match Pool::initialize(config(&on_gpu)) {
        Ok(pool) => {
            println!("Running on {}.", pool.device_name()?);
            job(&pool, on_gpu.problem_size)?;
            pool.shutdown()?;
        }
        Err(why @ (Error::NoDriver { .. } | Error::NoDevice)) => {
            println!("Running a smaller problem on the simulation, not a GPU ({why}).");
            let simulation = Simulation::new(1 << 30);
            let pool = Pool::initialize(config(&simulated).simulation(&simulation))?;
            job(&pool, simulated.problem_size)?;
            pool.shutdown()?;
            let races = simulation.races();
            ensure!(races.is_empty(), "the simulation saw races: {races:#?}");
        }
        Err(error) => return Err(error.into()),
    }
    Ok(())
}
