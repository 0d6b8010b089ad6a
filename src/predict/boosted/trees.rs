//! The fitted trees of all outputs, with their shares beside the effects.
//!
//! An output's standard score is `share · effects + (1 − share) · base + forest`, where the base is the score of the
//! mean label.

use std::borrow::Cow;

use super::features::TreeFeatures;
use super::forests::{Bag, TreeRows};
use super::spread::{factor_of, fit_spread};
use super::stacking::StackingWeights;
use crate::archive::{Archive, Parts, sound};
use crate::error::Result;
use crate::predict::effects::{Forecast, Posterior, ResidualSample};
use crate::runtime::Job;
use crate::trees::{BinnedFeature, Forest};

#[derive(Clone)]
pub struct StackedTrees {
    /// For each output.
    effects_shares: Vec<f32>,
    forests: Vec<Forest>,
    /// For numbers: what corrects the effects' spread, and the latest residuals in the corrected one.
    spread: Forest,
    pub residuals: ResidualSample,
    /// Whether they were fitted while nothing drifted. They are then shown the score without its drift, which is
    /// added to theirs.
    pub predate_drift: bool,
    /// The share of what they change that the rows since their fit have borne out, from 0 to 1.
    pub trust: f32,
    /// The places of some counts. Where one is 0, the row is unlike any that the trees saw, and the effects stand alone.
    pub needed_counts: Vec<usize>,
    /// The log-likelihood by which they beat the effects on held-out rows, for each unit of those rows' weight.
    pub held_gain: f64,
}

impl StackedTrees {
    /// They leave the effects as they are.
    pub fn none(posterior: &Posterior) -> Self {
        let outputs = posterior.config.outputs();
        Self {
            effects_shares: vec![1.0; outputs],
            forests: vec![Forest::default(); outputs],
            spread: Forest::default(),
            residuals: posterior.residuals.clone(),
            predate_drift: false,
            trust: 1.0,
            needed_counts: Vec::new(),
            held_gain: 0.0,
        }
    }

    /// `features` are those of the first bag.
    pub fn of(rows: &TreeRows, bags: &[Bag], features: &[&BinnedFeature], job: &Job) -> Result<Self> {
        let loss = rows.posterior.config.loss;
        let mut trees = Self::none(rows.posterior);
        for output in 0..rows.labels.len() {
            let own = Vec::from_iter(bags.iter().map(|bag| &bag.outputs[output]));
            let weights = StackingWeights::best(loss, &own, rows.has_independent());
            trees.effects_shares[output] = weights.effects_share(rows.head_start());
            trees.forests[output] = weights.forest(&own);
            trees.held_gain += weights.held_gain(loss, &own);
            if let Some(spread) = fit_spread(rows, bags, features, weights, job)? {
                (trees.spread, trees.residuals) = spread;
            }
        }
        Ok(trees)
    }

    pub fn change_no_score(&self) -> bool {
        self.effects_shares.iter().all(|&share| share == 1.0)
            && self.forests.iter().all(|forest| forest.count() == 0)
    }

    fn is_unlike_any(&self, values: &[f32]) -> bool {
        self.needed_counts.iter().any(|&place| values[place] == 0.0)
    }

    /// Row after row, given the rows' `values` of the features.
    pub fn standard_scores(
        &self,
        posterior: &Posterior,
        features: &TreeFeatures,
        values: &[f32],
    ) -> Vec<f32> {
        let mut scores = self.whole_scores(posterior, features, values);
        if self.trust < 1.0 {
            for (scores, values) in scores.chunks_mut(self.forests.len()).zip(values.chunks(features.width()))
            {
                scores.iter_mut().zip(values).for_each(|(score, of_effects)| {
                    *score = self.trust * *score + (1.0 - self.trust) * of_effects
                });
            }
        }
        scores
    }

    /// Likewise, if they were wholly trusted.
    pub fn whole_scores(&self, posterior: &Posterior, features: &TreeFeatures, values: &[f32]) -> Vec<f32> {
        let width = features.width();
        let scales = posterior.score_scales();
        let base = |output: usize| {
            features.layout.base_score(&posterior.config, output) + scales[output].sampling_offset
        };
        let of_base = Vec::from_iter(
            self.effects_shares.iter().enumerate().map(|(output, share)| (1.0 - share) * base(output)),
        );
        let mut shown = Cow::Borrowed(values);
        let drifts = if self.predate_drift { features.drifts(posterior, values) } else { Vec::new() };
        for (place, drift) in drifts.iter().enumerate() {
            shown.to_mut()[place / scales.len() * width + place % scales.len()] -= drift;
        }
        let mut scores = Vec::with_capacity(values.len() / width * scales.len());
        for values in shown.chunks(width) {
            scores.extend(
                (0..scales.len())
                    .map(|output| self.effects_shares[output] * values[output] + of_base[output]),
            );
        }
        Forest::score_each(&self.forests, &shown, width, &mut scores);
        scores.iter_mut().zip(drifts).for_each(|(score, drift)| *score += drift);
        for (scores, values) in scores.chunks_mut(scales.len()).zip(values.chunks(width)) {
            if self.is_unlike_any(values) {
                scores.copy_from_slice(&values[..scales.len()]);
            }
        }
        scores
    }

    /// For numbers, given each row's exposure.
    pub fn forecasts(
        &self,
        posterior: &Posterior,
        features: &TreeFeatures,
        values: &[f32],
        exposures: &[f32],
    ) -> Vec<Forecast> {
        let scale = posterior.score_scales()[0];
        let scores = self.standard_scores(posterior, features, values);
        let mut spreads = vec![0.0; scores.len()];
        self.spread.score(values, features.width(), &mut spreads);
        let forecast = |(row, values): (usize, &[f32])| {
            let Forecast { mean, spread } =
                scale.forecast(scores[row], values[features.variance_place()], exposures[row]);
            Forecast {
                mean,
                spread: spread * factor_of(if self.is_unlike_any(values) { 0.0 } else { spreads[row] }),
            }
        };
        values.chunks(features.width()).enumerate().map(forecast).collect()
    }

    pub fn save<'a>(&'a self, parts: &mut Parts<'a>) {
        parts.put("effects_shares", &self.effects_shares);
        for (output, forest) in self.forests.iter().enumerate() {
            forest.save(parts, &format!("trees.{output}"));
        }
        parts.put_json("tree_limits", &(self.predate_drift, self.trust, &self.needed_counts));
        self.spread.save(parts, "spread");
        self.residuals.save(parts, "spread.residuals");
    }

    pub fn load(archive: &Archive, outputs: usize, width: usize) -> Result<Self> {
        let forest = |name: &str| Forest::load(archive, name, width);
        let (predate_drift, trust, needed_counts): (bool, f32, Vec<usize>) =
            archive.take_json("tree_limits")?;
        sound(
            "tree_limits",
            (0.0..=1.0).contains(&trust) && needed_counts.iter().all(|&place| place < width),
        )?;
        let mut residuals = ResidualSample::default();
        residuals.extend_from(archive, "spread.residuals")?;
        Ok(Self {
            effects_shares: archive.take_checked("effects_shares", outputs, f32::is_finite)?,
            forests: (0..outputs).map(|output| forest(&format!("trees.{output}"))).collect::<Result<_>>()?,
            spread: forest("spread")?,
            residuals,
            predate_drift,
            trust,
            needed_counts,
            held_gain: 0.0,
        })
    }
}
