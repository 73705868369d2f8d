//! Arithmetic modulo a prime on the CPU, and the tables that the kernels need.

use super::workload::PRIMES;

pub fn mul(a: u64, b: u64, q: u64) -> u64 {
    (u128::from(a) * u128::from(b) % u128::from(q)) as u64
}

pub fn inverse(a: u64, q: u64) -> u64 {
    pow(a, q - 2, q)
}

fn pow(base: u64, exponent: u64, q: u64) -> u64 {
    (0..u64::BITS).rev().fold(1, |power, bit| match exponent >> bit & 1 {
        0 => mul(power, power, q),
        _ => mul(mul(power, power, q), base, q),
    })
}

pub struct Tables {
    pub degree: usize,
    /// For each prime, the powers of a root of X^degree + 1, in bit-reversed order.
    pub roots: Vec<u64>,
    pub inverse_roots: Vec<u64>,
    /// For each prime, its inverse modulo each prime.
    pub inverse_primes: Vec<u64>,
}

impl Tables {
    pub fn new(degree: usize) -> Self {
        let root = |q: u64| {
            let mut candidates = (2..q).map(|base| pow(base, q / (2 * degree as u64), q));
            candidates.find(|&root| pow(root, degree as u64, q) == q - 1).expect("q has a root")
        };
        let powers = |root: u64, q: u64| {
            let powers = std::iter::successors(Some(1), |&power| Some(mul(power, root, q)));
            let powers: Vec<u64> = powers.take(degree).collect();
            (0..degree).map(move |i| powers[i.reverse_bits() >> (usize::BITS - degree.ilog2())])
        };
        Self {
            degree,
            roots: PRIMES.iter().flat_map(|&q| powers(root(q), q)).collect(),
            inverse_roots: PRIMES.iter().flat_map(|&q| powers(inverse(root(q), q), q)).collect(),
            inverse_primes: PRIMES.iter().flat_map(|&p| PRIMES.map(|q| inverse(p, q))).collect(),
        }
    }
}
