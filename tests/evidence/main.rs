//! Evidence for the pool's promises: seeded random programs on the simulation, through the public
//! API, held against the race detector and against models that share no code with the pool.
//!
//! `EVIDENCE_SEEDS` (such as `0..20000`) and `EVIDENCE_OPERATIONS` (for each seed) set how much
//! runs. A seed of a one-thread program repeats exactly.

mod audit;
mod failures;
mod model;
mod operations;
mod plan;
mod program;
mod random;
mod world;
