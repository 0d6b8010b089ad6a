//! The two steps of subspace iteration, which finds a sparse matrix's top singular vectors.

use ndarray::{Axis, s};
use rayon::prelude::*;

use crate::data::Pairs;
use crate::error::Result;
use crate::linalg::{Cholesky, Matrix};
use crate::math::add_scaled;
use crate::recommend::pass::for_each_run;
use crate::runtime::{Job, Tasks};
use crate::simd::*;

const BLOCK_ROWS: usize = 512;

/// Sets `out` to a sparse matrix times a dense one.
pub fn multiply(sparse: &Pairs, dense: &Matrix, out: &mut Matrix, job: &Job) -> Result<()> {
    const AHEAD: usize = 12;
    let stride = dense.stride();
    for_each_run(out, dense, sparse, |lines, rows| {
        lines.fill(Line::default());
        vectorised!(simd => for (sums, row) in lines.chunks_mut(stride).zip(rows) {
            for at in sparse.span(row) {
                dense.prefetch_row(*sparse.indices.get(at + AHEAD).unwrap_or(&0) as usize);
                add_scaled(simd, sums, sparse.values[at], dense.row(sparse.indices[at] as usize));
            }
        });
        job.check()
    })
}

/// Makes the columns orthonormal, and keeps the space that they span.
pub fn orthonormalise(basis: &mut Matrix) {
    let factors = basis.factors;
    let gram = basis.sum_blocks(factors * factors, |rows, sums| {
        let block = basis.view().slice_move(s![rows, ..]);
        sums.iter_mut().zip(block.t().dot(&block)).for_each(|(sum, entry)| *sum = entry.into());
    });
    let mut system = Cholesky::default();
    system.factor(factors, |row, entries| {
        entries.iter_mut().zip(&gram[row * factors..]).for_each(|(entry, &sum)| *entry = sum as f32);
    });
    let whitening = system.whitening();
    let mut view = basis.view_mut();
    let blocks = Vec::from_iter(view.axis_chunks_iter_mut(Axis(0), BLOCK_ROWS));
    blocks.into_par_iter().run_each(|block| block.dot(&whitening).move_into(block));
}
