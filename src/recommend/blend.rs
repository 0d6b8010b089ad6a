//! Several scorers as one. Each one's scores are standardised for each query, and then averaged.
//!
//! A blend of factor models is one too: its factors are the members', side by side. Any other blend
//! standardises whole rows of scores. Neither is ever saved: a blend's file holds only its members.

use std::borrow::Borrow;
use std::iter::zip;

use ndarray::{Array1, Array2};

use super::algorithm::*;
use super::log::Interactions;
use crate::data::Shape;
use crate::error::ensure;
use crate::rank::{Filter, Scores, Shortlist, scores_by};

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
    let mut have_factors = true;
    for BlendMember { data, scorer, .. } in &members {
        let are_alike =
            data.users.keys()? == first.users.keys()? && data.items.keys()? == first.items.keys()?;
        ensure!(are_alike, "the models were fitted on different users or items; call fit on the Blend");
        have_factors &= scorer.factors()?.is_some();
    }
    if !have_factors {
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

impl Standardised {
    fn new(BlendMember { scorer, share, .. }: BlendMember) -> Result<Self> {
        let items = &scorer.require_factors()?.items;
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
    /// A matrix `of` each member, side by side, each row as `change` makes it.
    fn joined<'a, M: Borrow<Matrix>>(
        &'a self,
        of: impl Fn(&'a DynScorer) -> Result<M>,
        change: fn(&Standardised, &[f32], &mut [f32]),
    ) -> Result<Matrix> {
        let parts = self.members.iter().map(|member| of(&member.scorer)).collect::<Result<Vec<_>>>()?;
        let parts = Vec::from_iter(parts.iter().map(M::borrow));
        Matrix::build(parts[0].rows(), parts.iter().map(|part| part.factors).sum(), |row, mut values| {
            for (part, member) in parts.iter().zip(&self.members) {
                let out = values.split_off_mut(..part.factors).expect("the widths add up");
                change(member, part.values(row), out);
            }
        })
    }
}

impl ItemScorer for FactorBlend {
    fn factors(&self) -> Result<Option<&Factors>> {
        let join = || {
            let users = self.joined(|model| Ok(&model.require_factors()?.users), Standardised::scale_user)?;
            let items =
                self.joined(|model| Ok(&model.require_factors()?.items), Standardised::centre_item)?;
            Ok(Factors::new(users, items))
        };
        self.factors.get(join).map(Some)
    }

    fn fold_in(&self, queries: Queries, job: &Job) -> Result<Matrix> {
        self.joined(|model| model.fold_in(queries, job), Standardised::scale_user)
    }
}

struct RowBlend(Vec<BlendMember>);

impl ItemScorer for RowBlend {
    fn scores<'a>(&'a self, queries: Queries<'a>, _: Option<&[u32]>, job: &Job) -> Result<Scores<'a>> {
        self.of(|member| {
            member.scorer.scores(if queries.are_known { member.data.queries() } else { queries }, None, job)
        })
    }

    fn similarities(&self, job: &Job) -> Result<Scores<'_>> {
        self.of(|member| member.scorer.similarities(job))
    }
}

fn add_standardised(row: &[f32], share: f64, sums: &mut [f32]) {
    let scores = row.iter().map(|&score| f64::from(score));
    let mean = scores.clone().sum::<f64>() / row.len() as f64;
    let variance = scores.clone().map(|score| (score - mean).powi(2)).sum::<f64>() / row.len() as f64;
    let scale = if variance > LEAST_VARIANCE { share / variance.sqrt() } else { 0.0 };
    sums.iter_mut().zip(scores).for_each(|(sum, score)| *sum += ((score - mean) * scale) as f32);
}

impl RowBlend {
    fn of<'a>(&'a self, scores: impl Fn(&'a BlendMember) -> Result<Scores<'a>>) -> Result<Scores<'a>> {
        let scores = self.0.iter().map(scores).collect::<Result<Vec<_>>>()?;
        let items = self.0[0].data.items.count();
        Ok(scores_by(Shape { rows: scores[0].queries, columns: items }, move |queries, shortlists, job| {
            for (queries, shortlists) in
                zip(queries.chunks(ROWS_AT_ONCE), shortlists.chunks_mut(ROWS_AT_ONCE))
            {
                let mut sums = vec![vec![0.0; items]; queries.len()];
                let mut offered = vec![vec![false; items]; queries.len()];
                for (scores, member) in scores.iter().zip(&self.0) {
                    let mut rows = vec![Shortlist::new(usize::MAX, Filter::default()); queries.len()];
                    (scores.offer)(queries, &mut rows, job)?;
                    for ((scores, sums), offered) in rows.into_iter().zip(&mut sums).zip(&mut offered) {
                        let mut row = vec![0.0; items];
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
        }))
    }
}
