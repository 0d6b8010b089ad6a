//! One side of HPF's posterior, the users or the items, and its variational updates.

use std::iter::repeat;
use std::ops::Range;

use rand_distr::{Distribution, Gamma};
use rayon::prelude::*;

use crate::archive::Parts;
use crate::data::{Key, Pairs};
use crate::error::{Result, ensure};
use crate::hash::{Purpose, combine, unit};
use crate::linalg::{Matrix, sum_in_order};
use crate::math::exp_digamma;
use crate::recommend::pass::{AHEAD, add_paired_rows, by_run, padded_row, poisson_ratio, runs, with_width};
use crate::recommend::{Side, noise};
use crate::runtime::{Job, Tasks, in_order, spans};
use crate::simd::*;

/// The rate of every factor's prior in the flat variant, and where rates start.
pub(super) const FLAT_RATE: f32 = 0.3;
/// Keeps the product of two geometric means from underflowing.
const FLOOR: f32 = 1e-15;
/// Shapes start up to this far above the prior. At the prior itself all factors would stay equal.
pub(super) const START_NOISE: f64 = 0.01;

/// The name of one of a side's arrays in a file.
pub(super) fn array_name(side: Side, part: &str) -> String {
    format!("{}.{part}", side.pick("theta", "beta"))
}

/// For users these are a, a′ and b′; for items c, c′ and d′.
#[derive(Clone, Copy)]
pub struct GammaPrior {
    pub shape: f32,
    pub activity_shape: f32,
    pub activity_mean: f32,
    pub hierarchical: bool,
}

/// A Gamma for each row and factor. Its rate is the row's rate plus the factor's.
pub struct Gammas {
    pub prior: GammaPrior,
    pub shapes: Matrix,
    pub row_rates: Vec<f32>,
    pub factor_rates: Vec<f64>,
    /// The rate of each row's activity or popularity.
    pub activity_rates: Vec<f32>,
    /// exp(E log θ), each row scaled by its maximum.
    pub(super) geometric: Matrix,
    /// For each factor, the sum of its means.
    pub totals: Vec<f64>,
}

impl GammaPrior {
    /// The shape of the posterior of every row's activity.
    pub(super) fn posterior_activity_shape(&self, factors: usize) -> f32 {
        self.activity_shape + factors as f32 * self.shape
    }

    /// A row's expected activity, which is its part of the next rates.
    pub fn row_rate(&self, factors: usize, activity_rate: f32) -> f32 {
        if self.hierarchical { self.posterior_activity_shape(factors) / activity_rate } else { FLAT_RATE }
    }
}

/// What a sweep does to each row's rates.
#[derive(Clone, Copy)]
enum RateUpdate<'a> {
    /// Nothing but the shapes changes.
    Later,
    /// From the row's activity, as in an iteration.
    Advance,
    AsStored,
    /// Noise from the seed and each row's key.
    Start(u64, &'a [Key]),
}

/// Some consecutive rows.
struct GammaRun<'a> {
    rows: Range<usize>,
    shapes: &'a mut [Line],
    geometric: &'a mut [Line],
    row_rates: &'a mut [f32],
    activity_rates: &'a mut [f32],
}

#[inline(always)]
fn sweep_run<S: Simd, const WIDTH: usize>(
    simd: S,
    run: GammaRun,
    counts: Option<(&Gammas, &Pairs)>,
    update: RateUpdate,
    prior: GammaPrior,
    factor_rates: &[f64],
) -> Vec<f64> {
    let GammaRun { rows, shapes, geometric, row_rates, activity_rates } = run;
    let factors = factor_rates.len();
    let live = padded_row(factors, repeat(1.0));
    let mut rates = padded_row(factors, factor_rates.iter().map(|&rate| rate as f32));
    let stride = if WIDTH > 0 { WIDTH } else { live.len() };
    let mut totals = vec![Line::default(); live.len()];
    for (nth, row) in rows.enumerate() {
        let shapes = &mut shapes[nth * stride..][..stride];
        let geometric = &mut geometric[nth * stride..][..stride];
        if let Some((other, pairs)) = counts {
            shapes.fill(Line::default());
            let row = (&other.geometric, pairs, row);
            add_paired_rows::<S, WIDTH>(simd, geometric, row, poisson_ratio, AHEAD, shapes);
            for line in 0..stride {
                let from_prior = live[line].load(simd) * prior.shape;
                let shape = shapes[line].load(simd).mul_add(geometric[line].load(simd), from_prior);
                shapes[line].store(shape);
            }
        }
        match update {
            RateUpdate::Later => continue,
            RateUpdate::Advance => row_rates[nth] = prior.row_rate(factors, activity_rates[nth]),
            RateUpdate::AsStored => {}
            RateUpdate::Start(seed, keys) => {
                let seed = combine(seed, keys[row]);
                let draw = |factor| 0.1 * unit(combine(seed, factor));
                (0..).zip(floats_mut(&mut rates)).for_each(|(factor, rate)| *rate = draw(factor));
            }
        }
        let [mut means, mut largest] = [f32x16::splat(simd, 0.0); 2];
        for line in 0..stride {
            let shape = shapes[line].load(simd);
            let per_rate = live[line].load(simd) / (rates[line].load(simd) + row_rates[nth]);
            let mean = shape * per_rate;
            let typical = exp_digamma(shape.max(1e-3)) * per_rate;
            let total = totals[line].load(simd);
            totals[line].store(total + mean);
            geometric[line].store(typical);
            means += mean;
            largest = largest.max(typical);
        }
        let scale = largest.reduce_max().max(1e-37).recip();
        for line in 0..stride {
            let scaled = (geometric[line].load(simd) * scale).max(FLOOR);
            geometric[line].store(scaled * live[line].load(simd));
        }
        activity_rates[nth] = prior.activity_shape / prior.activity_mean + means.reduce_sum();
    }
    floats(&totals)[..factors].iter().map(|&total| total.into()).collect()
}

impl Gammas {
    fn new(
        prior: GammaPrior,
        shapes: Matrix,
        row_rates: Vec<f32>,
        factor_rates: Vec<f64>,
        rates: RateUpdate,
        job: &Job,
    ) -> Result<Self> {
        shapes.expect_shape(row_rates.len(), factor_rates.len())?;
        let geometric = Matrix::zeros(shapes.rows(), shapes.factors)?;
        let activity_rates = vec![0.0; shapes.rows()];
        let mut gammas =
            Self { prior, shapes, row_rates, factor_rates, activity_rates, geometric, totals: Vec::new() };
        gammas.sweep(None, rates, job).map(|()| gammas)
    }

    /// The starting point. Its rates are noise, and are not kept.
    pub fn start(prior: GammaPrior, keys: &[Key], factors: usize, seed: u64, job: &Job) -> Result<Self> {
        let shapes = noise(keys, factors, prior.shape..prior.shape + START_NOISE as f32, seed)?;
        let rates = RateUpdate::Start(Purpose::Start.seed(!seed), keys);
        Self::new(prior, shapes, vec![FLAT_RATE; keys.len()], vec![0.0; factors], rates, job)
    }

    pub fn restore(
        prior: GammaPrior,
        shapes: Matrix,
        row_rates: Vec<f32>,
        factor_rates: Vec<f64>,
        job: &Job,
    ) -> Result<Self> {
        let is_positive = |row| shapes.values(row).iter().all(|&shape| shape > 0.0);
        let positive = (0..shapes.rows()).into_par_iter().all_hold(is_positive)
            && row_rates.iter().all(|rate| rate.is_normal() && *rate > 0.0)
            && factor_rates.iter().all(|rate| (0.0..1e38).contains(rate));
        ensure!(positive, "it is damaged: its shapes and rates are not all positive");
        Self::new(prior, shapes, row_rates, factor_rates, RateUpdate::AsStored, job)
    }

    /// Given `counts`, which are the other side and the pairs with it, the shapes are updated first.
    fn sweep(&mut self, counts: Option<(&Self, &Pairs)>, update: RateUpdate, job: &Job) -> Result<()> {
        let runs = match counts {
            Some((other, pairs)) => runs(&self.shapes, &other.geometric, pairs)?,
            None => spans(0..self.shapes.rows(), 1024),
        };
        let stride = self.shapes.stride();
        let shapes = by_run(self.shapes.lines_mut(), stride, &runs);
        let geometric = by_run(self.geometric.lines_mut(), stride, &runs);
        let row_rates = by_run(&mut self.row_rates, 1, &runs);
        let activity_rates = by_run(&mut self.activity_rates, 1, &runs);
        let runs = (runs, shapes, geometric, row_rates, activity_rates).into_par_iter().with_max_len(1);
        let totals = in_order(runs.map(|(rows, shapes, geometric, row_rates, activity_rates)| {
            job.check()?;
            let run = GammaRun { rows, shapes, geometric, row_rates, activity_rates };
            Ok(with_width!(stride, WIDTH => vectorised!(simd => {
                sweep_run::<_, WIDTH>(simd, run, counts, update, self.prior, &self.factor_rates)
            })))
        }))?;
        if !matches!(update, RateUpdate::Later) {
            self.totals = sum_in_order(self.shapes.factors, &totals);
            ensure!(
                self.totals.iter().all(|total| total.is_finite()),
                "the fit diverged: the factors overflowed; lower scale"
            );
        }
        Ok(())
    }

    /// Updates the shapes alone, so that the other side can still use the same split of each count.
    pub fn update_shapes(&mut self, other: &Self, pairs: &Pairs, job: &Job) -> Result<()> {
        self.sweep(Some((other, pairs)), RateUpdate::Later, job)
    }

    /// Updates the rates and, if given the pairs, the shapes in the same pass.
    pub fn update(&mut self, other: &Self, pairs: Option<&Pairs>, job: &Job) -> Result<()> {
        ensure!(other.totals.len() == self.shapes.factors, "the two sides have different factors");
        self.factor_rates.clone_from(&other.totals);
        self.sweep(Some(other).zip(pairs), RateUpdate::Advance, job)
    }

    /// Each row's part of the rates that the next update will use.
    pub(super) fn next_row_rates(&self) -> Vec<f32> {
        self.activity_rates.iter().map(|&rate| self.prior.row_rate(self.shapes.factors, rate)).collect()
    }

    /// Each factor's shape and rate in a row.
    pub(super) fn row(&self, row: usize) -> impl Iterator<Item = (f32, f32)> {
        let rates = self.factor_rates.iter().map(move |&rate| rate as f32 + self.row_rates[row]);
        self.shapes.values(row).iter().copied().zip(rates)
    }

    pub fn rates(&self) -> Result<Matrix> {
        Matrix::build(self.shapes.rows(), self.shapes.factors, |row, rates| {
            rates.iter_mut().zip(self.row(row)).for_each(|(out, (_, rate))| *out = rate);
        })
    }

    pub fn means(&self) -> Result<Matrix> {
        Matrix::build(self.shapes.rows(), self.shapes.factors, |row, means| {
            means.iter_mut().zip(self.row(row)).for_each(|(mean, (shape, rate))| *mean = shape / rate);
        })
    }

    /// A sample of the rows that are wanted, and zeros. A row's sample does not depend on which others are drawn.
    pub fn draw(&self, is_wanted: impl Fn(u32) -> bool + Sync, seed: u64, job: &Job) -> Result<Matrix> {
        let drawn = Matrix::build(self.shapes.rows(), self.shapes.factors, |row, values| {
            if !is_wanted(row as u32) || job.check().is_err() {
                return;
            }
            let mut random = Purpose::Draw.generator(seed, row as u64);
            for (value, (shape, rate)) in values.iter_mut().zip(self.row(row)) {
                let sample = Gamma::new(f64::from(shape), 1.0).map_or(0.0, |gamma| gamma.sample(&mut random));
                // The floor keeps later products out of the slow subnormal range.
                *value = ((sample / f64::from(rate)) as f32).max(1e-18);
            }
        });
        job.check().and(drawn)
    }

    pub(super) fn save<'a>(&'a self, parts: &mut Parts<'a>, side: Side) {
        self.shapes.save(parts, &array_name(side, "shapes"));
        parts.put(&array_name(side, "row_rates"), &self.row_rates);
        parts.put(&array_name(side, "factor_rates"), &self.factor_rates);
    }
}
