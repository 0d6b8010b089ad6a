//! Several scorers as one. Each one's scores are standardised for each query, and then averaged.
//!
//! A blend of factor models is one too: its factors are the members', side by side. Any other blend
//! standardises whole rows of scores.

use std::sync::Arc;

use ndarray::{Array1, Array2};

use super::factors::Factors;
use super::log::{Interactions, Queries};
use super::scorer::{DynScorer, FactorModel, ItemScorer};
use crate::archive::Parts;
use crate::error::{Result, ensure};
use crate::linalg::Matrix;
use crate::rank::{DynScores, Filter, Scores, Shortlist};
use crate::runtime::{Cached, Job};

/// Scores with less variance than this are all the same, and add nothing.
const LEAST_VARIANCE: f64 = 1e-60;
/// The queries whose whole rows are held at a time: as many as a factor model scores at once.
const ROWS_AT_ONCE: usize = 8;

pub struct BlendMember {
    pub scorer: DynScorer,
    /// The log that it was fitted on.
    pub data: Arc<Interactions>,
    pub share: f64,
}

pub fn blend(members: Vec<BlendMember>) -> Result<DynScorer> {
    let first = &members[0].data;
    for BlendMember { data, .. } in &members {
        let are_alike =
            data.users.keys()? == first.users.keys()? && data.items.keys()? == first.items.keys()?;
        ensure!(are_alike, "the models were fitted on different users or items; call fit on the Blend");
    }
    if members.iter().any(|member| member.scorer.as_factor_model().is_none()) {
        return Ok(Arc::new(RowBlend(members)));
    }
    let members = members.into_iter().map(Standardised::new).collect::<Result<_>>()?;
    Ok(Arc::new(FactorBlend { members, factors: Cached::default() }))
}

/// A factor model, with what brings its scores to mean 0 and variance 1 over the items, and then to its share.
struct Standardised {
    scorer: DynScorer,
    share: f32,
    means: Vec<f32>,
    covariance: Array2<f64>,
}

fn factor_model(scorer: &DynScorer) -> &dyn FactorModel {
    scorer.as_factor_model().expect("only factor models are standardised")
}

impl Standardised {
    fn new(BlendMember { scorer, share, .. }: BlendMember) -> Result<Self> {
        let items = &factor_model(&scorer).factors()?.items;
        let count = items.rows() as f64;
        let factors = items.factors;
        let means = Vec::from_iter(items.totals().into_iter().map(|total| (total / count) as f32));
        let sums = items.sum_blocks(factors * factors, |rows, sums| {
            for item in rows {
                let values = items.values(item).iter().zip(&means);
                let centred = Vec::from_iter(values.map(|(value, mean)| f64::from(value - mean)));
                for (sums, left) in sums.chunks_mut(factors).zip(&centred) {
                    sums.iter_mut().zip(&centred).for_each(|(sum, right)| *sum += left * right);
                }
            }
        });
        let covariance = Array2::from_shape_vec((factors, factors), sums).expect("it is square") / count;
        Ok(Self { scorer, share: share as f32, means, covariance })
    }

    fn scale_user(&self, user: &[f32], out: &mut [f32]) {
        let user = Array1::from_iter(user.iter().map(|&value| f64::from(value)));
        let variance = self.covariance.dot(&user).dot(&user);
        let deviation = if variance > LEAST_VARIANCE { variance.sqrt() } else { f64::INFINITY };
        out.iter_mut().zip(user).for_each(|(out, value)| *out = self.share * (value / deviation) as f32);
    }

    fn centre_item(&self, item: &[f32], out: &mut [f32]) {
        out.iter_mut().zip(item).zip(&self.means).for_each(|((out, value), mean)| *out = value - mean);
    }
}

struct FactorBlend {
    members: Vec<Standardised>,
    factors: Cached<Factors>,
}

impl FactorBlend {
    fn each<'a, T>(&'a self, work: impl Fn(&'a dyn FactorModel) -> Result<T>) -> Result<Vec<T>> {
        self.members.iter().map(|member| work(factor_model(&member.scorer))).collect()
    }

    /// A matrix for each member, side by side, each row as `change` makes it.
    fn joined(&self, parts: &[&Matrix], change: fn(&Standardised, &[f32], &mut [f32])) -> Result<Matrix> {
        Matrix::build(parts[0].rows(), parts.iter().map(|part| part.factors).sum(), |row, mut values| {
            for (part, member) in parts.iter().zip(&self.members) {
                let out = values.split_off_mut(..part.factors).expect("the widths add up");
                change(member, part.values(row), out);
            }
        })
    }
}

impl FactorModel for FactorBlend {
    fn factors(&self) -> Result<&Factors> {
        self.factors.get(|| {
            let users =
                self.joined(&self.each(|model| Ok(&model.factors()?.users))?, Standardised::scale_user)?;
            let items =
                self.joined(&self.each(|model| Ok(&model.factors()?.items))?, Standardised::centre_item)?;
            Ok(Factors::new(users, items))
        })
    }

    fn fold_in(&self, queries: Queries, job: &Job) -> Result<Matrix> {
        self.joined(
            &Vec::from_iter(&self.each(|model| model.fold_in(queries, job))?),
            Standardised::scale_user,
        )
    }

    /// Its file holds only its members.
    fn save<'a>(&'a self, _: &mut Parts<'a>) {}
}

struct RowBlend(Vec<BlendMember>);

struct RowBlendScores<'a> {
    members: &'a [BlendMember],
    /// Each member's.
    scores: Vec<DynScores<'a>>,
}

impl RowBlend {
    fn of<'a>(&'a self, scores: impl Fn(&'a BlendMember) -> Result<DynScores<'a>>) -> Result<DynScores<'a>> {
        Ok(Box::new(RowBlendScores {
            members: &self.0,
            scores: self.0.iter().map(scores).collect::<Result<_>>()?,
        }))
    }
}

impl ItemScorer for RowBlend {
    fn scores<'a>(&'a self, queries: Queries<'a>, _: Option<&[u32]>, job: &Job) -> Result<DynScores<'a>> {
        self.of(|member| {
            member.scorer.scores(if queries.are_known { member.data.queries() } else { queries }, None, job)
        })
    }

    fn similarities(&self, job: &Job) -> Result<DynScores<'_>> {
        self.of(|member| member.scorer.similarities(job))
    }

    /// Its file holds only its members.
    fn save<'a>(&'a self, _: &mut Parts<'a>) {}
}

fn add_standardised(row: &[f32], share: f64, sums: &mut [f32]) {
    let scores = row.iter().map(|&score| f64::from(score));
    let mean = scores.clone().sum::<f64>() / row.len() as f64;
    let variance = scores.clone().map(|score| (score - mean).powi(2)).sum::<f64>() / row.len() as f64;
    let scale = if variance > LEAST_VARIANCE { share / variance.sqrt() } else { 0.0 };
    sums.iter_mut().zip(scores).for_each(|(sum, score)| *sum += ((score - mean) * scale) as f32);
}

impl Scores for RowBlendScores<'_> {
    fn queries(&self) -> usize {
        self.scores[0].queries()
    }

    fn items(&self) -> usize {
        self.members[0].data.items.count()
    }

    fn offer(&self, queries: &[u32], shortlists: &mut [Shortlist], job: &Job) -> Result<()> {
        for (queries, shortlists) in queries.chunks(ROWS_AT_ONCE).zip(shortlists.chunks_mut(ROWS_AT_ONCE)) {
            let mut sums = vec![vec![0.0; self.items()]; queries.len()];
            let mut offered = vec![vec![false; self.items()]; queries.len()];
            for (scores, member) in self.scores.iter().zip(self.members) {
                let mut rows = vec![Shortlist::new(usize::MAX, Filter::default()); queries.len()];
                scores.offer(queries, &mut rows, job)?;
                for ((scores, sums), offered) in rows.into_iter().zip(&mut sums).zip(&mut offered) {
                    let mut row = vec![0.0; self.items()];
                    for (item, score) in scores.into_unordered() {
                        row[item as usize] = score;
                        offered[item as usize] = true;
                    }
                    add_standardised(&row, member.share, sums);
                }
            }
            for ((sums, offered), shortlist) in sums.into_iter().zip(offered).zip(shortlists) {
                // An item that no member lists as similar would tie with all its like.
                shortlist.offer_all((0..).zip(sums).filter(|&(item, _)| offered[item as usize]));
            }
        }
        Ok(())
    }
}
