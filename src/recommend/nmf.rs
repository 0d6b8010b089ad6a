//! Non-negative matrix factorization under the KL loss, by the multiplicative updates of Lee and Seung,
//! "Algorithms for Non-negative Matrix Factorization" (2001).

use super::algorithm::*;
use super::factors::{Alternation, FactorSettings};
use super::pass::{AHEAD, add_paired_rows, for_each_run, padded_row, poisson_ratio, with_width};
use crate::simd::*;

/// A factor at exactly 0 could never grow again.
const FLOOR: f32 = 1e-9;
/// As many as a fit has by default, since the updates converge slowly.
const FOLD_IN_ITERATIONS: usize = 100;

#[derive(Serialize)]
struct Nmf(Alternation);

struct NmfScorer {
    factors: Factors,
    scaling: Scaling,
}

pub fn settings(arguments: &Arguments) -> Result<RecommenderSettings> {
    RecommenderSettings::read("NMF", arguments, |given| {
        let shared = FactorSettings::read(given, 100, "auto")?;
        Ok(Nmf(Alternation { shared, iterations: given.or("iterations", 100).count()? }))
    })
}

impl RecommenderAlgorithm for Nmf {
    fn scaling(&self, pairs: &Pairs, _: bool) -> Scaling {
        self.0.shared.scaling(pairs)
    }

    fn iterations(&self, is_update: bool) -> Option<usize> {
        Some(self.0.iterations(is_update))
    }

    fn fit(&self, train: &ScaledLog, warm: Option<WarmStart>, job: &Job) -> Result<DynScorer> {
        let pairs = train.pairs();
        // The first products are about the mean cell.
        let cells = pairs.rows() as f64 * pairs.columns as f64;
        let typical = (pairs.sum(|value| value) / cells / self.0.shared.factors as f64).sqrt();
        let start = (0.5 * typical) as f32..(1.5 * typical) as f32;
        let step = |own: &mut _, others: &_, pairs: &_| step(own, others, pairs, job);
        let factors = self.0.fit(&train.data, &pairs, start, warm, step, job)?;
        Ok(Arc::new(NmfScorer { factors, scaling: train.scaling }))
    }

    fn load(&self, train: &ScaledLog, _: Value, archive: &Archive, _: &Job) -> Result<DynScorer> {
        let factors = Factors::load(archive, &train.data, self.0.shared.factors)?;
        Ok(Arc::new(NmfScorer { factors, scaling: train.scaling }))
    }
}

impl ItemScorer for NmfScorer {
    fn factors(&self) -> Result<Option<&Factors>> {
        Ok(Some(&self.factors))
    }

    fn fold_in(&self, queries: Queries, job: &Job) -> Result<Matrix> {
        let pairs = self.scaling.apply(queries);
        let items = &self.factors.items;
        let mut users = Matrix::filled(pairs.rows(), items.factors, 1.0)?;
        (0..FOLD_IN_ITERATIONS).try_for_each(|_| step(&mut users, items, &pairs, job)).map(|()| users)
    }
}

/// Updates one side, with the other held fixed.
fn step(own: &mut Matrix, others: &Matrix, pairs: &Pairs, job: &Job) -> Result<()> {
    let stride = own.stride();
    let per_total =
        padded_row(own.factors, others.totals().into_iter().map(|total| (total as f32).max(FLOOR).recip()));
    let floor = padded_row(own.factors, std::iter::repeat(FLOOR));
    for_each_run(own, others, pairs, |lines, rows| {
        let mut sums = vec![Line::default(); stride];
        with_width!(stride, WIDTH => vectorised!(simd => for (own, row) in lines.chunks_mut(stride).zip(rows) {
            sums.fill(Line::default());
            add_paired_rows::<_, WIDTH>(simd, own, (others, pairs, row), poisson_ratio, AHEAD, &mut sums);
            for line in 0..stride {
                let updated = own[line].load(simd) * sums[line].load(simd) * per_total[line].load(simd);
                own[line].store(updated.max(floor[line].load(simd)));
            }
        }));
        job.check()
    })
}
