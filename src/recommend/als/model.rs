//! ALS's settings, its fit and its scorer.

use super::cluster;
use super::solver::{ConjugateGradient, START, STEPS, negated_gram};
use crate::archive::damaged;
use crate::data::Shape;
use crate::recommend::algorithm::*;
use crate::recommend::factors::{Alternation, FactorSettings};

/// Keeps the penalty and its square inside the range of a float.
const MAX_L2: f64 = 1e9;

#[derive(Clone, Copy, Serialize)]
pub struct Als {
    #[serde(flatten)]
    alternation: Alternation,
    alpha: f64,
    l2: Auto<f64>,
}

pub struct AlsScorer {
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
    /// For so many pairs, whose scaled values have this `sum`.
    fn l2_for(&self, pairs: usize, sum: f64, shape: Shape) -> f64 {
        // l2 shrinks singular values, and those of noise are near the root of the pairs in a row.
        let count = pairs as f64;
        let confidence = 1.0 + self.alpha * sum / count;
        let suited = confidence * (count / (shape.rows as f64 * shape.columns as f64).sqrt()).sqrt();
        self.l2.fixed().unwrap_or(suited.min(MAX_L2))
    }

    fn solver(&self, l2: f64) -> ConjugateGradient {
        ConjugateGradient { alpha: self.alpha as f32, l2: l2 as f32, steps: STEPS }
    }

    pub fn scorer_on_cluster(&self, log: &ShardedLog, scaling: Scaling, job: &Job) -> Result<Arc<AlsScorer>> {
        let l2 = self.l2_for(log.pairs, log.scaled_sum(scaling, job)?, log.shape());
        let factors =
            log.cluster.retrying(|| cluster::fit(self.alternation, self.solver(l2), scaling, log, job))?;
        Ok(self.scorer(scaling, factors, l2))
    }

    fn scorer(&self, scaling: Scaling, factors: Factors, l2: f64) -> Arc<AlsScorer> {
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
        let l2 = self.l2_for(pairs.count(), pairs.sum(|value| value), pairs.shape());
        let solver = self.solver(l2);
        let step = |own: &mut _, others: &_, pairs: &_| solver.step(own, others, pairs, job);
        let factors = self.alternation.fit(&train.data, &pairs, START, warm, step, job)?;
        Ok(self.scorer(train.scaling, factors, l2))
    }

    fn fit_on_cluster(&self, log: &ShardedLog, sample: &ScaledLog, job: &Job) -> Result<SavedScorer> {
        SavedScorer::of(&*self.scorer_on_cluster(log, sample.scaling, job)?)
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
