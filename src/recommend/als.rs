//! Implicit ALS: Hu, Koren and Volinsky, "Collaborative Filtering for Implicit Feedback Datasets" (2008). Rows are
//! solved as in Takács et al., "Applications of the Conjugate Gradient Method for Implicit Feedback Collaborative
//! Filtering" (2011).
//!
//! Every pair has the target 1 with confidence 1 + alpha·y, and every other cell 0 with confidence 1.

use super::algorithm::*;
use super::factors::{Alternation, FactorSettings};
use super::pass::{AHEAD, add_paired_rows, for_each_run, with_width};
use crate::archive::damaged;
use crate::error::ensure;
use crate::math::{add_scaled, dot};
use crate::simd::*;

/// These keep a confidence, the penalty and their squares inside the range of a float.
const MAX_CONFIDENCE: f32 = 1e7;
const MAX_L2: f64 = 1e9;
/// A row starts at its last solution, so a few steps are enough. Each is one more pass over the pairs.
const STEPS: usize = 3;

#[derive(Clone, Copy, Serialize)]
struct Als {
    #[serde(flatten)]
    alternation: Alternation,
    alpha: f64,
    l2: Auto<f64>,
}

pub(super) struct AlsScorer {
    pub factors: Factors,
    pub scaling: Scaling,
    alpha: f64,
    l2: f64,
    /// [`negated_gram`] of the items, which every fold-in needs.
    gram: Cached<Matrix>,
}

pub fn settings(arguments: &Arguments) -> Result<RecommenderSettings> {
    RecommenderSettings::read("ALS", arguments, |given| {
        let shared = FactorSettings::read(given, 64, "log")?;
        Ok(Als {
            alternation: Alternation { shared, iterations: given.or("iterations", 15).count()? },
            alpha: given.or("alpha", 2.0).number(0.0, 1e9)?,
            l2: given.or("l2", "auto").number_or_auto(0.0, MAX_L2)?,
        })
    })
}

impl Als {
    /// l2 shrinks singular values, and those of noise are near the root of the pairs in a row.
    fn auto_l2(&self, pairs: &Pairs) -> f64 {
        let count = pairs.count() as f64;
        let confidence = 1.0 + self.alpha * pairs.sum(|value| value) / count;
        (confidence * (count / (pairs.rows() as f64 * pairs.columns as f64).sqrt()).sqrt()).min(MAX_L2)
    }

    fn scorer(&self, scaling: Scaling, factors: Factors, l2: f64) -> DynScorer {
        Arc::new(AlsScorer { factors, scaling, alpha: self.alpha, l2, gram: Cached::default() })
    }
}

impl RecommenderAlgorithm for Als {
    fn scaling(&self, pairs: &Pairs, _: bool) -> Scaling {
        self.alternation.shared.scaling(pairs)
    }

    fn iterations(&self, is_update: bool) -> Option<usize> {
        Some(self.alternation.iterations(is_update))
    }

    fn fit(&self, train: &ScaledLog, warm: Option<WarmStart>, job: &Job) -> Result<DynScorer> {
        let pairs = train.pairs();
        let l2 = self.l2.fixed().unwrap_or_else(|| self.auto_l2(&pairs));
        let solver = ConjugateGradient { alpha: self.alpha as f32, l2: l2 as f32, steps: STEPS };
        let step = |own: &mut _, others: &_, pairs: &_| solver.step(own, others, pairs, job);
        let factors = self.alternation.fit(&train.data, &pairs, -0.1..0.1, warm, step, job)?;
        Ok(self.scorer(train.scaling, factors, l2))
    }

    fn load(&self, train: &ScaledLog, record: Value, archive: &Archive, _: &Job) -> Result<DynScorer> {
        let factors = Factors::load(archive, &train.data, self.alternation.shared.factors)?;
        Ok(self.scorer(train.scaling, factors, record["l2"].as_f64().ok_or_else(|| damaged("l2"))?))
    }
}

impl AlsScorer {
    /// The factors of users who have these scaled pairs.
    pub fn solve_users(&self, pairs: &Pairs, job: &Job) -> Result<Matrix> {
        let items = &self.factors.items;
        // Exact arithmetic would need a step for each factor.
        let solver =
            ConjugateGradient { alpha: self.alpha as f32, l2: self.l2 as f32, steps: 2 * items.factors };
        let gram = self.gram.get(|| negated_gram(items, solver.l2))?;
        let mut users = Matrix::zeros(pairs.rows(), items.factors)?;
        solver.solve_rows(&mut users, items, pairs, gram, job).map(|()| users)
    }
}

impl ItemScorer for AlsScorer {
    fn factors(&self) -> Result<Option<&Factors>> {
        Ok(Some(&self.factors))
    }

    fn fold_in(&self, queries: Queries, job: &Job) -> Result<Matrix> {
        self.solve_users(&self.scaling.apply(queries), job)
    }

    fn record(&self) -> Value {
        json!({ "l2": self.l2 })
    }
}

#[derive(Clone, Copy)]
pub struct ConjugateGradient {
    pub alpha: f32,
    pub l2: f32,
    /// For each row.
    pub steps: usize,
}

/// Sets `out` to the sum of some rows, each times its weight.
#[inline(always)]
fn combine_rows<S: Simd, const WIDTH: usize>(simd: S, rows: &[Line], weights: &[f32], out: &mut [Line]) {
    out.fill(Line::default());
    if WIDTH == 0 {
        for (row, &weight) in rows.chunks_exact(out.len()).zip(weights) {
            add_scaled(simd, out, weight, row);
        }
        return;
    }
    // The even and the odd rows are summed apart, so that each addition need not wait for the last.
    let mut halves = [[Line::default(); WIDTH]; 2];
    let pairs = rows.chunks_exact(2 * WIDTH);
    add_scaled(simd, &mut halves[0], weights[rows.len() / WIDTH - 1], pairs.remainder());
    for (pair, weights) in pairs.zip(weights.as_chunks::<2>().0) {
        add_scaled(simd, &mut halves[0], weights[0], &pair[..WIDTH]);
        add_scaled(simd, &mut halves[1], weights[1], &pair[WIDTH..]);
    }
    for line in 0..WIDTH {
        out[line].store(halves[0][line].load(simd) + halves[1][line].load(simd));
    }
}

/// −(YᵀY + l2·I)
fn negated_gram(others: &Matrix, l2: f32) -> Result<Matrix> {
    const ROWS: usize = 64;
    let factors = others.factors;
    let stride = others.stride();
    let sums = others.sum_blocks(factors * factors, |rows, sums| {
        let mut product = vec![Line::default(); stride];
        for block in others.lines()[rows.start * stride..rows.end * stride].chunks(ROWS * stride) {
            with_width!(stride, WIDTH => vectorised!(simd => for (factor, sums) in sums.chunks_mut(factors).enumerate() {
                let mut column = [0.0; ROWS];
                column.iter_mut().zip(block.chunks_exact(stride)).for_each(|(entry, row)| *entry = floats(row)[factor]);
                combine_rows::<_, WIDTH>(simd, block, &column, &mut product);
                for (sum, &part) in sums.iter_mut().zip(floats(&product)) {
                    *sum += f64::from(part);
                }
            }));
        }
    });
    Matrix::build(factors, factors, |row, values| {
        values.iter_mut().zip(&sums[row * factors..]).for_each(|(value, &sum)| *value = -sum as f32);
        values[row] -= l2;
    })
}

#[inline(always)]
fn solve<S: Simd, const WIDTH: usize>(
    simd: S,
    x: &mut [Line],
    row: (&Matrix, &Pairs, usize),
    (gram, solver): (&Matrix, ConjugateGradient),
    [residual, direction, change]: &mut [Vec<Line>; 3],
) {
    // A pair's part of the residual b − A·x when `target` is 1, and of −A·x when it is 0.
    let weight = |target: f32| {
        move |value: f32, dot: f32| (solver.alpha * value).min(MAX_CONFIDENCE) * (target - dot) + target
    };
    combine_rows::<S, WIDTH>(simd, gram.lines(), floats(x), residual);
    add_paired_rows::<S, WIDTH>(simd, x, row, weight(1.0), AHEAD, residual);
    direction.copy_from_slice(residual);
    let mut error = dot(simd, residual, residual);
    let enough = (error * 1e-12).max(1e-20);
    for _ in 0..solver.steps {
        combine_rows::<S, WIDTH>(simd, gram.lines(), floats(direction), change);
        add_paired_rows::<S, WIDTH>(simd, direction, row, weight(0.0), 0, change);
        let length = error / -dot(simd, direction, change);
        if error <= enough || !length.is_normal() || length < 0.0 {
            break;
        }
        add_scaled(simd, x, length, direction);
        add_scaled(simd, residual, length, change);
        let before = std::mem::replace(&mut error, dot(simd, residual, residual));
        for (direction, residual) in direction.iter_mut().zip(residual.iter()) {
            direction.store(direction.load(simd).mul_add(error / before, residual.load(simd)));
        }
    }
}

impl ConjugateGradient {
    /// Updates one side, with the other held fixed.
    pub fn step(self, own: &mut Matrix, others: &Matrix, pairs: &Pairs, job: &Job) -> Result<()> {
        self.solve_rows(own, others, pairs, &negated_gram(others, self.l2)?, job)
    }

    fn solve_rows(
        self,
        own: &mut Matrix,
        others: &Matrix,
        pairs: &Pairs,
        gram: &Matrix,
        job: &Job,
    ) -> Result<()> {
        let stride = own.stride();
        for_each_run(own, others, pairs, |lines, rows| {
            let mut scratch = [(); 3].map(|()| vec![Line::default(); stride]);
            for (x, row) in lines.chunks_mut(stride).zip(rows) {
                job.check()?;
                if pairs.span(row).is_empty() {
                    x.fill(Line::default());
                    continue;
                }
                with_width!(stride, WIDTH => vectorised!(simd => {
                    solve::<_, WIDTH>(simd, x, (others, pairs, row), (gram, self), &mut scratch)
                }));
            }
            let finite = floats(lines).iter().fold(true, |all, value| all & value.is_finite());
            ensure!(finite, "the fit diverged: the factors overflowed; lower alpha or scale, or raise l2");
            Ok(())
        })
    }
}
