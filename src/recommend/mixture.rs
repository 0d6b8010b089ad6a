//! A blend in which some member has no factors, so that each user's scores are standardised from whole rows.

use std::sync::Arc;

use super::{Histories, ItemScorer, Recommender};
use crate::archive::Parts;
use crate::error::Result;
use crate::rank::{Filter, Scores, Shortlist};
use crate::runtime::Job;

/// Queries whose whole rows are held at a time.
const TOGETHER: usize = 8;

pub(super) struct Mixture {
    pub members: Vec<Arc<Recommender>>,
    pub shares: Vec<f64>,
}

struct Mixed<'a> {
    parts: Vec<Box<dyn Scores + 'a>>,
    shares: &'a [f64],
    items: usize,
}

fn add_standardised(row: &[f32], share: f64, sums: &mut [f32]) {
    let mean_of = |term: &dyn Fn(f64) -> f64| {
        row.iter().map(|&score| term(score.into())).sum::<f64>() / row.len() as f64
    };
    let mean = mean_of(&|score| score);
    let variance = mean_of(&|score| (score - mean).powi(2));
    let scale = if variance > 1e-60 { share / variance.sqrt() } else { 0.0 };
    sums.iter_mut().zip(row).for_each(|(sum, &score)| *sum += ((f64::from(score) - mean) * scale) as f32);
}

impl Scores for Mixed<'_> {
    fn queries(&self) -> usize {
        self.parts[0].queries()
    }

    fn items(&self) -> usize {
        self.items
    }

    fn offer(&self, queries: &[u32], shortlists: &mut [Shortlist], job: &Job) -> Result<()> {
        for (queries, shortlists) in queries.chunks(TOGETHER).zip(shortlists.chunks_mut(TOGETHER)) {
            let mut sums = vec![vec![0.0; self.items]; queries.len()];
            let mut offered = vec![vec![false; self.items]; queries.len()];
            for (part, &share) in self.parts.iter().zip(self.shares) {
                let mut rows =
                    Vec::from_iter(queries.iter().map(|_| Shortlist::new(usize::MAX, Filter::default())));
                part.offer(queries, &mut rows, job)?;
                for ((scores, sums), offered) in rows.into_iter().zip(&mut sums).zip(&mut offered) {
                    let mut row = vec![0.0; self.items];
                    for (item, score) in scores.into_unordered() {
                        row[item as usize] = score;
                        offered[item as usize] = true;
                    }
                    add_standardised(&row, share, sums);
                }
            }
            for ((sums, offered), shortlist) in sums.into_iter().zip(offered).zip(shortlists) {
                // An item that no member lists as similar would tie with all its like.
                let listed = (0..).zip(sums).filter(|&(item, _)| offered[item as usize]);
                listed.for_each(|(item, score)| shortlist.offer(item, score));
            }
        }
        Ok(())
    }
}

impl Mixture {
    fn mixed<'a>(
        &'a self,
        scores: impl Fn(&'a dyn ItemScorer) -> Result<Box<dyn Scores + 'a>>,
    ) -> Result<Box<dyn Scores + 'a>> {
        let parts = self.members.iter().map(|member| scores(&*member.scorer)).collect::<Result<_>>()?;
        Ok(Box::new(Mixed { parts, shares: &self.shares, items: self.members[0].data.items.count() }))
    }
}

impl ItemScorer for Mixture {
    fn scores<'a>(
        &'a self,
        histories: Option<Histories<'a>>,
        _: Option<&[u32]>,
        job: &Job,
    ) -> Result<Box<dyn Scores + 'a>> {
        self.mixed(|member| member.scores(histories, None, job))
    }

    fn similarities(&self, job: &Job) -> Result<Box<dyn Scores + '_>> {
        self.mixed(|member| member.similarities(job))
    }

    /// Its file holds only its members.
    fn save<'a>(&'a self, _: &mut Parts<'a>) {}

    fn members(&self) -> &[Arc<Recommender>] {
        &self.members
    }
}
