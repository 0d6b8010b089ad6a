//! Small positive definite systems, by Cholesky's elimination from the last row to the first.

use std::ops::Range;

use ndarray::{Array2, aview1};

use crate::math::add_scaled;
use crate::simd::*;

/// A row whose pivot has shrunk to this share of its diagonal depends on the others, and is left out.
const LEAST_PIVOT: f32 = 1e-5;
/// The rows that are eliminated at once. It divides `LANES`.
const TOGETHER: usize = 4;

/// The lower triangle of a symmetric matrix. Its memory serves one system after another.
#[derive(Default)]
pub struct Cholesky {
    lines: Vec<Line>,
    size: usize,
    /// The diagonal; once it is factored, the inverse of each pivot.
    pivots: Vec<f32>,
}

/// Where a row's lines start. Each row has just enough of them to reach the diagonal.
#[inline(always)]
fn start(row: usize) -> usize {
    let full = row / LANES;
    LANES * full * (full + 1) / 2 + row % LANES * (full + 1)
}

impl Cholesky {
    /// A row up to its diagonal.
    #[inline(always)]
    fn row(&self, row: usize) -> &[f32] {
        &floats(&self.lines[start(row)..])[..=row]
    }

    /// Factors the matrix whose rows `fill` writes, each up to its diagonal.
    pub fn factor(&mut self, size: usize, fill: impl Fn(usize, &mut [f32])) {
        self.size = size;
        self.lines.clear();
        self.lines.resize(start(size), Line::default());
        (0..size).for_each(|row| fill(row, &mut floats_mut(&mut self.lines[start(row)..])[..=row]));
        self.pivots = (0..self.size).map(|row| self.row(row)[row]).collect();
        vectorised!(simd => for first in (0..self.size).step_by(TOGETHER).rev() {
            let end = self.size.min(first + TOGETHER);
            for last in (first..end).rev() {
                let (earlier, rest) = self.lines.split_at_mut(start(last));
                let pivot = floats(rest)[last];
                let inverse = if pivot > LEAST_PIVOT * self.pivots[last] { pivot.recip() } else { 0.0 };
                self.pivots[last] = inverse;
                for row in first..last {
                    add_scaled(simd, &mut earlier[start(row)..start(row + 1)], -floats(rest)[row] * inverse, rest);
                }
            }
            self.eliminate(simd, first..end);
        });
    }

    /// Takes a few finished rows out of all the earlier ones, each of which is so read and written only once.
    #[inline(always)]
    fn eliminate<S: Simd>(&mut self, simd: S, finished: Range<usize>) {
        let (earlier, rest) = self.lines.split_at_mut(start(finished.start));
        let width = finished.start / LANES + 1;
        let mut sources = [&rest[..width]; TOGETHER];
        let mut inverses = [0.0; TOGETHER];
        for (place, row) in finished.clone().rev().enumerate() {
            sources[place] = &rest[(row - finished.start) * width..][..width];
            inverses[place] = self.pivots[row];
        }
        // The rows of a band have the same number of lines.
        for band in 0..width {
            let mut scales = [Line::default(); TOGETHER];
            for place in 0..TOGETHER {
                scales[place].store(-sources[place][band].load(simd) * inverses[place]);
            }
            let rows = earlier[start(band * LANES)..].chunks_exact_mut(band + 1);
            for (lane, row) in (0..LANES).zip(rows) {
                for (line, entries) in (0..width).zip(row) {
                    let mut sum = entries.load(simd);
                    for place in 0..TOGETHER {
                        sum = sources[place][line].load(simd).mul_add(scales[place].0[lane], sum);
                    }
                    entries.store(sum);
                }
            }
        }
    }

    /// The second half of a solution.
    fn substitute(&self, values: &mut [f32]) {
        vectorised!(simd => for row in 0..self.size {
            let mut sum = f32x16::splat(simd, 0.0);
            for first in (0..row).step_by(LANES) {
                sum = self.lines[start(row) + first / LANES].load(simd).mul_add(padded(simd, &values[first..row]), sum);
            }
            values[row] -= sum.reduce_sum() * self.pivots[row];
        });
    }

    /// Replaces the right-hand side with the solution.
    pub fn solve(&self, values: &mut [f32]) {
        vectorised!(_ => for row in (0..self.size).rev() {
            let (earlier, rest) = values.split_at_mut(row);
            rest[0] *= self.pivots[row];
            earlier.iter_mut().zip(self.row(row)).for_each(|(value, entry)| *value -= rest[0] * entry);
        });
        self.substitute(values);
    }

    /// The matrix M for which Mᵀ·A·M is the identity.
    pub fn whitening(&self) -> Array2<f32> {
        let mut columns = Array2::from_diag(&aview1(&self.pivots).sqrt());
        for column in columns.rows_mut() {
            self.substitute(column.into_slice().expect("a row is consecutive"));
        }
        columns.reversed_axes()
    }
}

#[cfg(test)]
mod tests {
    use ndarray::Array1;

    use super::*;
    use crate::hash::{combine, unit};

    #[test]
    fn solutions_and_whitenings_satisfy_their_equations() {
        for size in [1, 15, 16, 17, 100] {
            let draw = |(row, column): (usize, usize)| unit(combine(row as u64, column as u64)) - 0.5;
            let tall = Array2::from_shape_fn((3 * size, size), draw);
            let gram = tall.t().dot(&tall);
            let mut system = Cholesky::default();
            system.factor(size, |row, entries| entries.copy_from_slice(&gram.row(row).to_vec()[..=row]));

            let wanted = Array1::from_shape_fn(size, |row| draw((999, row)));
            let mut found = gram.dot(&wanted).to_vec();
            system.solve(&mut found);
            assert!((Array1::from(found) - wanted).iter().all(|error| error.abs() < 1e-4));

            let whitening = system.whitening();
            let errors = whitening.t().dot(&gram).dot(&whitening) - Array2::<f32>::eye(size);
            assert!(errors.iter().all(|error| error.abs() < 1e-4));
        }
    }
}
