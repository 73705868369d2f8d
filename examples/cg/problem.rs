//! The Poisson problem, and its solution on the CPU by another method: the sine transform.

use std::f64::consts::PI;
use std::iter::zip;

use anyhow::{Result, ensure};

/// Two opposite charges in a grounded square of `side` by `side` points.
pub struct Problem {
    pub side: usize,
    /// The right-hand side, row by row. Its norm is 1.
    pub source: Vec<f64>,
}

impl Problem {
    pub fn new(side: usize) -> Self {
        let charge = |i: usize, (x0, y0): (f64, f64)| {
            let [x, y] = [i % side, i / side].map(|k| (k + 1) as f64 / (side + 1) as f64);
            (-200.0 * ((x - x0).powi(2) + (y - y0).powi(2))).exp()
        };
        let density: Vec<_> =
            (0..side * side).map(|i| charge(i, (0.3, 0.4)) - charge(i, (0.8, 0.55))).collect();
        let norm = density.iter().map(|d| d * d).sum::<f64>().sqrt();
        Self { side, source: density.iter().map(|d| d / norm).collect() }
    }

    /// Whether a residual is small enough to stop at. It fails if the solver is getting nowhere.
    pub fn is_solved(&self, residual: f64, steps: usize) -> Result<bool> {
        ensure!(steps < 20 * self.side, "the residual is still {residual:e} after {steps} steps");
        Ok(residual < 1e-10)
    }

    /// The distance from the CPU's solution, relative to that solution's norm. It fails above 1e-8.
    pub fn check(&self, solution: &[f64]) -> Result<f64> {
        let expected = self.solve_on_cpu();
        let distance: f64 = zip(solution, &expected).map(|(a, b)| (a - b).powi(2)).sum();
        let error = (distance / expected.iter().map(|b| b * b).sum::<f64>()).sqrt();
        ensure!(error < 1e-8, "the solution differs from the CPU's by {error:e}");
        Ok(error)
    }

    /// Sines are the Laplacian's eigenvectors, so in their basis solving is a division.
    fn solve_on_cpu(&self) -> Vec<f64> {
        let (side, angle) = (self.side, PI / (self.side + 1) as f64);
        let scale = (2.0 / (side + 1) as f64).sqrt();
        let sines: Vec<Vec<f64>> = (1..=side)
            .map(|k| (1..=side).map(|j| scale * (angle * (j * k) as f64).sin()).collect())
            .collect();
        // It transforms the rows and transposes, so doing it twice transforms both ways.
        let pass = |grid: &[f64]| -> Vec<f64> {
            let project = |sine| grid.chunks(side).map(move |row| dot(row, sine));
            sines.iter().map(Vec::as_slice).flat_map(project).collect()
        };
        let eigenvalue = |k: usize| 4.0 * (angle * (k + 1) as f64 / 2.0).sin().powi(2);
        let mut spectrum = pass(&pass(&self.source));
        for (i, mode) in spectrum.iter_mut().enumerate() {
            *mode /= eigenvalue(i / side) + eigenvalue(i % side);
        }
        pass(&pass(&spectrum))
    }
}

fn dot(x: &[f64], y: &[f64]) -> f64 {
    zip(x, y).map(|(x, y)| x * y).sum()
}
