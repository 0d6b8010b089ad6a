//! Several recommenders as one. Each one's scores are standardised for each user, and then averaged.
//!
//! A blend of factor models is one too: its factors are the members', side by side.

use std::sync::Arc;

use ndarray::{Array1, Array2};

use super::counts::Scaling;
use super::mixture::Mixture;
use super::scorer::Previous;
use super::{
    FactorModel, Factors, Histories, Interactions, ItemScorer, Recipe, Recommender, Record, Settings,
};
use crate::archive::{Archive, Parts, damaged};
use crate::data::Pairs;
use crate::error::{Result, ensure, invalid};
use crate::linalg::Matrix;
use crate::runtime::{Cached, Job};
use crate::settings::EnsembleSettings;

/// What brings a member's scores to mean 0 and variance 1 over the items, and then to its share.
struct Standard {
    share: f32,
    means: Vec<f32>,
    covariance: Array2<f64>,
}

impl Standard {
    fn of(items: &Matrix, share: f64) -> Self {
        let count = items.rows() as f64;
        let factors = items.factors;
        let means = Vec::from_iter(items.totals().into_iter().map(|total| (total / count) as f32));
        let sums = items.sum_blocks(factors * factors, |rows, sums| {
            for item in rows {
                let centred = Vec::from_iter(
                    items.values(item).iter().zip(&means).map(|(value, mean)| f64::from(value - mean)),
                );
                for (sums, left) in sums.chunks_mut(factors).zip(&centred) {
                    sums.iter_mut().zip(&centred).for_each(|(sum, right)| *sum += left * right);
                }
            }
        });
        let covariance = Array2::from_shape_vec((factors, factors), sums).expect("it is square") / count;
        Self { share: share as f32, means, covariance }
    }

    fn scale(&self, user: &[f32], out: &mut [f32]) {
        let user = Array1::from_iter(user.iter().map(|&value| f64::from(value)));
        let variance = self.covariance.dot(&user).dot(&user);
        let deviation = if variance > 1e-60 { variance.sqrt() } else { f64::INFINITY };
        out.iter_mut().zip(user).for_each(|(out, value)| *out = self.share * (value / deviation) as f32);
    }

    fn centre(&self, item: &[f32], out: &mut [f32]) {
        out.iter_mut().zip(item).zip(&self.means).for_each(|((out, value), mean)| *out = value - mean);
    }
}

struct Blend {
    members: Vec<Arc<Recommender>>,
    standards: Vec<Standard>,
    factors: Cached<Factors>,
}

fn factors_of(member: &Recommender) -> Result<&Factors> {
    member.factor_model()?.factors()
}

fn blended(members: Vec<Arc<Recommender>>, weighing: &EnsembleSettings) -> Result<Box<dyn ItemScorer>> {
    let shares = weighing.shares(members.len())?;
    let first = &members[0].data;
    for member in &members {
        let are_alike = member.data.users.keys()? == first.users.keys()?
            && member.data.items.keys()? == first.items.keys()?;
        ensure!(are_alike, "the models were fitted on different users or items; call fit on the Blend");
    }
    if members.iter().any(|member| member.scorer.as_factor_model().is_none()) {
        return Ok(Box::new(Mixture { members, shares }));
    }
    let standard =
        |(member, share): (&Arc<Recommender>, f64)| Ok(Standard::of(&factors_of(member)?.items, share));
    let standards = members.iter().zip(shares).map(standard).collect::<Result<_>>()?;
    Ok(Box::new(Blend { members, standards, factors: Cached::default() }))
}

impl Blend {
    /// A matrix for each member, side by side, each row as `change` makes it.
    fn joined(&self, parts: &[&Matrix], change: fn(&Standard, &[f32], &mut [f32])) -> Result<Matrix> {
        Matrix::build(parts[0].rows(), parts.iter().map(|part| part.factors).sum(), |row, mut values| {
            for (part, standard) in parts.iter().zip(&self.standards) {
                change(
                    standard,
                    part.values(row),
                    values.split_off_mut(..part.factors).expect("the widths add up"),
                );
            }
        })
    }
}

impl FactorModel for Blend {
    fn factors(&self) -> Result<&Factors> {
        self.factors.get(|| {
            let parts = self.members.iter().map(|member| factors_of(member)).collect::<Result<Vec<_>>>()?;
            let users =
                self.joined(&Vec::from_iter(parts.iter().map(|part| &part.users)), Standard::scale)?;
            let items =
                self.joined(&Vec::from_iter(parts.iter().map(|part| &part.items)), Standard::centre)?;
            Ok(Factors::new(users, items))
        })
    }

    fn fold_in(&self, histories: Histories, job: &Job) -> Result<Matrix> {
        let parts = self.members.iter().map(|member| member.factor_model()?.fold_in(histories, job));
        self.joined(&Vec::from_iter(&parts.collect::<Result<Vec<_>>>()?), Standard::scale)
    }

    /// Its file holds only its members.
    fn save<'a>(&'a self, _: &mut Parts<'a>) {}

    fn members(&self) -> &[Arc<Recommender>] {
        &self.members
    }
}

impl Recipe for EnsembleSettings {
    fn scaling(&self, _: &Pairs, _: bool) -> Scaling {
        Scaling::NONE
    }

    fn learn(
        &self,
        data: &Arc<Interactions>,
        _: Scaling,
        previous: Option<Previous>,
        job: &Job,
    ) -> Result<Box<dyn ItemScorer>> {
        let Previous { scorer, users, items } =
            previous.ok_or_else(|| invalid!("a Blend is made of fitted members"))?;
        let refitted =
            |member: &Arc<Recommender>| member.refitted(data.clone(), users, items, job).map(Arc::new);
        blended(scorer.members().iter().map(refitted).collect::<Result<_>>()?, self)
    }

    fn load(
        &self,
        _: &Arc<Interactions>,
        _: Scaling,
        _: Record,
        _: &Archive,
        _: &Job,
    ) -> Result<Box<dyn ItemScorer>> {
        Err(damaged("member.0"))
    }
}

/// The member whose events and scaling a blend has: one with times, if any has, so that the blend asks for them.
pub(super) fn leading(members: &[Arc<Recommender>]) -> Option<&Arc<Recommender>> {
    members.iter().min_by_key(|member| member.data.timeline.is_none())
}

/// The blend of models that were fitted on the same users and items.
pub fn of(weighing: &EnsembleSettings, members: Vec<Arc<Recommender>>) -> Result<Recommender> {
    let blend = blended(members, weighing)?;
    let first = leading(blend.members()).expect("shares need members").clone();
    let settings = Settings {
        description: weighing.description.clone(),
        recipe: Arc::new(weighing.clone()),
        half_life: first.settings.half_life.clone(),
    };
    Ok(Recommender::new(settings, first.roles.clone(), first.data.clone(), first.scaling, blend))
}
