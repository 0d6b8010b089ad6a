//! The smoothest part of the graph of users and items: its top singular vectors, by subspace iteration.

use ndarray::{Array2, Axis, s};
use rayon::prelude::*;

use crate::data::{Key, Pairs};
use crate::error::Result;
use crate::linalg::{Matrix, Symmetric};
use crate::math::add_scaled;
use crate::recommend::noise;
use crate::recommend::pass::by_run;
use crate::runtime::Job;
use crate::simd::*;

const MOST_FACTORS: usize = 256;
/// Each factor needs about so many users, and items, to be more than noise.
const ROWS_A_FACTOR: usize = 30;
const ITERATIONS: usize = 5;
const BLOCK_ROWS: usize = 512;

fn factors(pairs: &Pairs) -> usize {
    (pairs.rows().min(pairs.columns) / ROWS_A_FACTOR).clamp(1, MOST_FACTORS)
}

/// Sets `out` to a sparse matrix times a dense one.
fn multiply(sparse: &Pairs, dense: &Matrix, out: &mut Matrix, job: &Job) -> Result<()> {
    const AHEAD: usize = 12;
    let stride = dense.stride();
    let runs = sparse.balanced_runs();
    (by_run(out.lines_mut(), stride, &runs), runs).into_par_iter().with_max_len(1).try_for_each(
        |(lines, rows)| {
            lines.fill(Line::default());
            vectorised!(simd => for (sums, row) in lines.chunks_mut(stride).zip(rows) {
                for at in sparse.span(row) {
                    dense.prefetch_row(*sparse.indices.get(at + AHEAD).unwrap_or(&0) as usize);
                    add_scaled(simd, sums, sparse.values[at], dense.row(sparse.indices[at] as usize));
                }
            });
            job.check()
        },
    )
}

/// Makes the columns orthonormal, and keeps the space that they span.
fn orthonormalise(basis: &mut Matrix) {
    let factors = basis.factors;
    let gram = basis.sum_blocks(factors * factors, |rows, sums| {
        let block = basis.view().slice_move(s![rows, ..]);
        sums.iter_mut().zip(block.t().dot(&block)).for_each(|(sum, entry)| *sum = entry.into());
    });
    let mut system = Symmetric::default();
    system.reset(factors);
    for row in 0..factors {
        system
            .row_mut(row)
            .iter_mut()
            .zip(&gram[row * factors..])
            .for_each(|(entry, &sum)| *entry = sum as f32);
    }
    system.factor();
    let columns = Vec::from_iter((0..factors).flat_map(|column| system.whitening_column(column)));
    let whitening =
        Array2::from_shape_vec((factors, factors), columns).expect("it is square").reversed_axes();
    let mut view = basis.view_mut();
    let blocks = Vec::from_iter(view.axis_chunks_iter_mut(Axis(0), BLOCK_ROWS));
    blocks.into_par_iter().for_each(|mut block| {
        let whitened = block.dot(&whitening);
        block.assign(&whitened);
    });
}

/// A row for each item. An item scores its number of users times its row's dot product with the sum of a
/// history's rows.
pub fn learn(pairs: &Pairs, keys: &[Key], seed: u64, job: &Job) -> Result<Matrix> {
    let inverse_roots =
        |sizes: Vec<u32>| Vec::from_iter(sizes.into_iter().map(|size| (size.max(1) as f32).sqrt().recip()));
    let user_scales = inverse_roots(pairs.row_sizes());
    let item_scales = inverse_roots(pairs.column_sizes());
    let by_user =
        pairs.filter_map(|pair| Some(user_scales[pair.row as usize] * item_scales[pair.column as usize]));
    let by_item = by_user.transposed(job)?;
    let mut items = noise(keys, factors(pairs), -1.0..1.0, seed)?;
    let mut users = Matrix::zeros(pairs.rows(), items.factors)?;
    for _ in 0..ITERATIONS {
        multiply(&by_user, &items, &mut users, job)?;
        multiply(&by_item, &users, &mut items, job)?;
        orthonormalise(&mut items);
    }
    for (item, scale) in item_scales.into_iter().enumerate() {
        items.values_mut(item).iter_mut().for_each(|value| *value *= scale);
    }
    Ok(items)
}
