//! Random workloads that run a slab out of memory, and the share of it that then holds requested
//! bytes. Every allocator gets the same seeds.

use fastrand::Rng;

use crate::allocators::{Allocator, Block, KINDS, Kind, assert_nodes_suffice};
use crate::table::{Table, Unit};

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;
/// Not a power of two, as a real slab seldom is.
const SLAB: u64 = 12_000 * MIB;
const FILL_SEEDS: u64 = 20;
const CHURN_SEEDS: u64 = 2;
const CHURN_REQUESTS: u32 = 50_000;
/// RMM's workload keeps its live bytes under this.
const RMM_LIMIT: u64 = 16_000 * MIB;
const RMM_ALLOCATIONS: u32 = 100_000;

#[derive(Clone, Copy)]
enum Sizes {
    /// From 1 B up to this.
    Uniform(u64),
    LogUniform,
    TwoPeaked,
    PowerOfTwo,
    CiphertextLadder,
}

const DISTRIBUTIONS: [(&str, Sizes); 5] = [
    ("uniform", Sizes::Uniform(64 * MIB)),
    ("log-uniform", Sizes::LogUniform),
    ("two-peaked", Sizes::TwoPeaked),
    ("power-of-two", Sizes::PowerOfTwo),
    ("ciphertext ladder", Sizes::CiphertextLadder),
];

impl Sizes {
    fn draw(self, random: &mut Rng) -> u64 {
        match self {
            Self::Uniform(most) => random.u64(1..=most),
            Self::LogUniform => (8.0 + 18.0 * random.f64()).exp2() as u64,
            Self::TwoPeaked if random.u8(..10) == 0 => random.u64(16 * MIB..=48 * MIB),
            Self::TwoPeaked => random.u64(4 * KIB..=28 * KIB),
            Self::PowerOfTwo => 1 << random.u32(8..=26),
            // Two or three polynomials of 2^16 words, with one limb for each level left.
            Self::CiphertextLadder => random.u64(2..=3) * random.u64(1..=30) * 512 * KIB,
        }
    }
}

/// An allocator with its live blocks.
struct Trial {
    allocator: Allocator,
    live: Vec<(Block, u64)>,
    requested: u64,
    random: Rng,
}

impl Trial {
    fn new(kind: Kind, slab: u64, seed: u64) -> Self {
        let (allocator, random) = (kind.with_slab(slab), Rng::with_seed(seed));
        Self { allocator, live: Vec::new(), requested: 0, random }
    }

    fn allocate(&mut self, bytes: u64) -> bool {
        let Some(block) = self.allocator.allocate(bytes) else { return false };
        self.live.push((block, bytes));
        assert_nodes_suffice(self.live.len());
        self.requested += bytes;
        true
    }

    fn free_any(&mut self) {
        if !self.live.is_empty() {
            let (block, bytes) = self.live.swap_remove(self.random.usize(..self.live.len()));
            self.allocator.free(block);
            self.requested -= bytes;
        }
    }

    /// Takes one step of a workload that mostly allocates. Returns false if a request failed.
    fn grow(&mut self, sizes: Sizes, limit: u64) -> bool {
        let bytes = sizes.draw(&mut self.random);
        if self.random.u8(..100) < 73 && self.requested + bytes < limit {
            return self.allocate(bytes);
        }
        self.free_any();
        true
    }
}

fn row(name: &str, seeds: u64, share: impl Fn(Kind, u64) -> f64) -> (String, Vec<f64>) {
    let mean = |kind| (0..seeds).map(|seed| share(kind, seed)).sum::<f64>() / seeds as f64;
    (name.into(), KINDS.map(mean).into())
}

pub fn first_failure() -> Table {
    let mut table = Table::of_allocators("Share at the first failure", Unit::Share, "Sizes");
    for (name, sizes) in DISTRIBUTIONS.into_iter().chain(rmm_distributions()) {
        table.rows.push(row(name, FILL_SEEDS, |kind, seed| {
            let mut trial = Trial::new(kind, SLAB, seed);
            while trial.grow(sizes, u64::MAX) {}
            trial.requested as f64 / SLAB as f64
        }));
    }
    table
}

/// As in a cache, a refused request has random blocks of as many bytes freed, and is tried again.
/// Dropping it would fill the slab with small blocks, and flatter every allocator.
pub fn churn() -> Table {
    let mut table = Table::of_allocators("Share over a churn near full", Unit::Share, "Sizes");
    for (name, sizes) in DISTRIBUTIONS.into_iter().chain(rmm_distributions()) {
        table.rows.push(row(name, CHURN_SEEDS, |kind, seed| {
            let (mut trial, mut requests) = (Trial::new(kind, SLAB, seed), Rng::with_seed(!seed));
            let mut sum = 0;
            // The first half fills the slab and ages it.
            for request in 0..2 * CHURN_REQUESTS {
                let bytes = sizes.draw(&mut requests);
                while !trial.allocate(bytes) {
                    let target = trial.requested.saturating_sub(bytes);
                    while trial.requested > target {
                        trial.free_any();
                    }
                }
                sum += if request < CHURN_REQUESTS { 0 } else { trial.requested };
            }
            sum as f64 / f64::from(CHURN_REQUESTS) / SLAB as f64
        }));
    }
    table
}

/// Three of the six ranges of RMM's `random_allocations`. `uniform` is a fourth.
fn rmm_distributions() -> [(&'static str, Sizes); 3] {
    [
        ("RMM's, to 256 MiB", Sizes::Uniform(256 * MIB)),
        ("RMM's, to 1024 MiB", Sizes::Uniform(1024 * MIB)),
        ("RMM's, to 4096 MiB", Sizes::Uniform(4096 * MIB)),
    ]
}

/// RMM's `random_allocations` whole, with its limit on live bytes: the peak's share of the first
/// slab, in steps of 1%, that finishes it.
pub fn rmm_workload() -> Table {
    let mut table = Table::of_allocators("RMM's workload", Unit::Share, "Sizes up to");
    for most in [1, 4, 64, 256, 1024, 4096] {
        table.rows.push(row(&format!("{most} MiB"), 1, |kind, seed| {
            let peak_in = |slab| {
                let mut trial = Trial::new(kind, slab, seed);
                (0..2 * RMM_ALLOCATIONS).try_fold(0, |peak, _| {
                    let served = trial.grow(Sizes::Uniform(most * MIB), RMM_LIMIT);
                    served.then(|| trial.requested.max(peak))
                })
            };
            let mut slabs = (100..).map(|percent| RMM_LIMIT / 100 * percent);
            let share = slabs.find_map(|slab| Some(peak_in(slab)? as f64 / slab as f64));
            share.expect("some slab is large enough")
        }));
    }
    table
}
